//! The ledger, rebuilt from stored objects alone: nodes, bound pods, DRA claims and admissions.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
};

use jiff::Timestamp;
use lattice_common::{
    api::{Admission, JobPhase, LatticeJob, LatticeJobStatus},
    duration::between,
};

use crate::{
    admission::{Ledger, Policy, Shape},
    fleet::{
        Fleet, PodIndex, PodInfo,
        devices::{DraClaim, DraDevice},
        pods::PodFacts,
    },
};

/// A job whose admission is stored, or is being written.
pub(crate) struct AdmittedJob<'a> {
    pub(crate) job: &'a LatticeJob,
    pub(crate) status: &'a LatticeJobStatus,
    pub(crate) admission: &'a Admission,
    pub(crate) shape: Option<&'a Shape>,
    /// Whether a preemption could be written now.
    pub(crate) is_writable: bool,
    /// It is of a kind that runs until someone deletes it.
    pub(crate) is_endless: bool,
}

impl<'a> AdmittedJob<'a> {
    pub(crate) fn uid(&self) -> &'a str {
        self.job.metadata.uid.as_deref().unwrap_or_default()
    }

    /// Whether a reservation could wait for it for ever.
    pub(super) fn is_lasting(&self, policy: &Policy, now: Timestamp) -> bool {
        let is_long = between(self.admission.time.0, now) >= policy.reserve_for;
        self.job.spec.timeout.is_none() && (self.is_endless || is_long)
    }

    /// What the ledger knows its room by.
    pub(crate) fn attempt(&self) -> &'a str {
        self.admission.child.as_deref().unwrap_or(self.uid())
    }
}

/// What repairs mean for other work.
#[derive(Default)]
pub(crate) struct Repairs {
    /// Nodes with no fence that are to take no work, and why.
    pub(crate) withheld: BTreeMap<String, &'static str>,
    /// The UIDs of checks' pods that go as soon as work is admitted to their node.
    pub(crate) giving_way: HashSet<String>,
    /// By a pod's UID: why its attempt must end.
    pub(crate) drained: HashMap<String, String>,
}

pub(crate) struct Snapshot<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) pods: &'a PodIndex,
    pub(crate) dra_devices: Vec<Rc<Vec<DraDevice>>>,
    pub(crate) dra_claims: Vec<Rc<DraClaim>>,
    pub(crate) admitted: Vec<AdmittedJob<'a>>,
    /// Stand-ins for the pods of admitted gangs that are not bound yet.
    pub(crate) expected: &'a [PodFacts],
    pub(crate) repairs: &'a Repairs,
    pub(crate) now: Timestamp,
}

impl Snapshot<'_> {
    pub(crate) fn ledger(&self) -> Ledger<'_> {
        let Repairs { withheld, giving_way, .. } = self.repairs;
        let gives_way = |pod: &Rc<PodInfo>| pod.check.is_some() && giving_way.contains(&pod.uid);
        let mut ledger = Ledger::of_cluster(
            self.fleet.gpu_nodes().map(|node| (node.member(), &node.standing)),
            self.pods
                .live()
                .filter(|pod| !gives_way(pod))
                .map(|pod| &pod.facts)
                .chain(self.expected),
            self.dra_devices.iter().flat_map(|slice| slice.iter()),
            self.dra_claims.iter().map(|claim| &**claim),
            self.now,
        );
        for (node, why) in withheld {
            ledger.withhold(node, why);
        }
        if !giving_way.is_empty() {
            let checks = self.pods.live().filter(|pod| gives_way(pod));
            checks.filter_map(|pod| pod.node.as_deref()).for_each(|node| ledger.note_check(node));
        }
        for admitted in &self.admitted {
            self.hold_for_unbound_workers(admitted, &mut ledger);
            if admitted.admission.ending.is_some() {
                ledger.release_soon(admitted.attempt());
            }
        }
        ledger
    }

    fn hold_for_unbound_workers<'a>(&self, admitted: &AdmittedJob<'a>, ledger: &mut Ledger<'a>) {
        let AdmittedJob { job, status, admission, shape: Some(shape), .. } = admitted else {
            return;
        };
        let [namespace, name] = [&job.metadata.namespace, &job.metadata.name]
            .map(|field| field.as_deref().unwrap_or_default());
        let pods = self.pods.of_attempt(namespace, name, admission.child.as_deref());
        let mut bound: Vec<_> = pods.iter().filter_map(|pod| pod.node.as_deref()).collect();
        let has_run = status.phase == JobPhase::Running && !pods.is_empty();
        if has_run || bound.len() >= job.spec.workers as usize {
            return;
        }
        bound.sort_unstable();
        for (node, planned) in &admission.nodes {
            let here = bound.partition_point(|found| *found <= node.as_str())
                - bound.partition_point(|found| *found < node.as_str());
            ledger.add_hold(
                admitted.attempt(),
                shape,
                node,
                planned.saturating_sub(here.try_into().unwrap_or(u32::MAX)),
            );
        }
    }
}
