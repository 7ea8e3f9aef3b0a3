//! The work on each GPU node.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{JobPhase, LatticeJob, names},
    duration::between,
};

use super::{EVICT, checks, pod_object};
use crate::{
    cache::{JobIndex, key},
    fleet::{Fleet, PodInfo, Role, devices},
    lifecycle::{self, NodeState},
    reconcile::Context,
    repair::{Site, Work, WorkKind},
    writer::WriteError,
};

/// So long after its grace period, a pod hangs in the driver, and only the repair can end it.
const HUNG: Duration = Duration::from_mins(1);
/// A pod that has found no node for this long waits for something else than a check.
const HOPELESS: Duration = Duration::from_mins(10);
/// Time for the scheduler to bind a pod that fits.
const BINDING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Survey {
    idle_since: HashMap<String, Timestamp>,
}

fn of_job<'a>(job: &LatticeJob, name: String) -> Work<'a> {
    let until = job.annotations().get(names::CHECKPOINT_ANNOTATION);
    Work {
        kind: WorkKind::Job,
        has_gpus: job.spec.gpu.is_some(),
        is_preemptible: job.spec.preemptible,
        checkpoints_until: until.and_then(|text| text.trim().parse().ok()),
        name,
        ..Work::default()
    }
}

/// The job whose present attempt it belongs to.
fn job_of<'a>(pod: &PodInfo, jobs: &'a JobIndex) -> Option<&'a LatticeJob> {
    let info = jobs.unfinished.get(key(&pod.namespace, pod.job.as_deref()?).as_str())?;
    let child = info.job.admission()?.child.as_ref();
    (pod.workload.as_deref() == Some(info.uid())
        && child.is_none_or(|uid| pod.attempt.as_ref() == Some(uid)))
    .then_some(&**info.job)
}

fn of_pod<'a>(
    context: &Context<'a>,
    fleet: &Fleet,
    pod: &'a PodInfo,
    job: Option<&LatticeJob>,
    has_gpus: bool,
) -> Work<'a> {
    let name = format!("{}/{}", pod.namespace, pod.name);
    let work = match job {
        Some(job) => of_job(job, name),
        None if pod.role == Role::Replica => {
            Work { name, kind: WorkKind::Replica, ..Work::default() }
        }
        None if pod.admission().is_some() => Work { name, kind: WorkKind::Job, ..Work::default() },
        None => Work { name, ..Work::default() },
    };
    let node = pod.node.as_deref().unwrap_or_default();
    let is_sick = fleet.get(node).is_some_and(|node| !node.standing.reason.is_empty());
    let is_faulted = has_gpus
        && is_sick
        && matches!(
            lifecycle::node_state(fleet, node, Some(pod), false, context.now),
            NodeState::Faulted { .. }
        );
    let error = context.writes.error(&pod_object(context, pod).target(), EVICT);
    Work { pod: Some(pod), has_gpus, is_faulted, refusal: error.map(WriteError::cause), ..work }
}

impl Survey {
    /// Also returns whether a GPU pod that our planner does not place waits for a node.
    pub(super) fn take<'a>(
        &mut self,
        context: &Context<'a>,
        fleet: &'a Fleet,
        jobs: &JobIndex,
    ) -> (BTreeMap<&'a str, Site<'a>>, bool) {
        let site =
            |node| Site { node, work: Vec::new(), clients: Vec::new(), idle_for: Duration::ZERO };
        let mut sites: BTreeMap<_, _> =
            fleet.gpu_nodes().map(|node| (node.name(), site(node))).collect();
        let is_work_waiting = add_pods(context, fleet, jobs, &mut sites);
        add_unbound_workers(context, jobs, &mut sites);
        self.idle_since.retain(|name, _| sites.get(name.as_str()).is_some_and(Site::is_idle));
        for (name, site) in sites.iter_mut().filter(|(_, site)| site.is_idle()) {
            let since = self.idle_since.entry((*name).to_owned()).or_insert(context.now);
            site.idle_for = between(*since, context.now);
        }
        (sites, is_work_waiting)
    }
}

fn add_pods<'a>(
    context: &Context<'a>,
    fleet: &Fleet,
    jobs: &JobIndex,
    sites: &mut BTreeMap<&'a str, Site<'a>>,
) -> bool {
    let claims = context.cache.dra_claims.all();
    let claimants: HashSet<_> = claims
        .iter()
        .filter(|claim| !claim.devices.is_empty())
        .filter_map(|claim| claim.pod_uid.as_deref())
        .collect();
    let mut is_work_waiting = false;
    for pod in context.index.pods.live() {
        let is_check = checks::is_ours(context, pod);
        let job = job_of(pod, jobs);
        let has_gpus = claimants.contains(pod.uid.as_str())
            || pod
                .requests
                .iter()
                .any(|(name, count)| *count > 0 && devices::is_gpu_resource(name));
        let Some(node) = &pod.node else {
            let is_planned =
                job.and_then(LatticeJob::admission).is_some_and(|found| !found.nodes.is_empty());
            let is_waiting = (BINDING..HOPELESS).contains(&between(pod.created, context.now));
            is_work_waiting |=
                has_gpus && is_waiting && !is_planned && !is_check && pod.gate().is_none();
            continue;
        };
        let Some(site) = sites.get_mut(node.as_str()) else { continue };
        let is_hung = pod.deleting.is_some_and(|deadline| between(deadline, context.now) > HUNG);
        if is_check {
            site.clients.push(pod);
        } else if pod.role == Role::Daemon {
            site.clients.extend(pod.operand.as_ref().map(|_| &**pod));
        } else if pod.holds.is_none() && !is_hung && !pod.is_forced {
            site.work.push(of_pod(context, fleet, pod, job, has_gpus));
        }
    }
    is_work_waiting
}

fn add_unbound_workers<'a>(
    context: &Context<'a>,
    jobs: &JobIndex,
    sites: &mut BTreeMap<&'a str, Site<'a>>,
) {
    for info in jobs.iter() {
        let status = info.assumed_status().filter(|status| status.phase != JobPhase::Running);
        let admission = status.and_then(|status| status.admission.as_ref());
        let Some(admission) = admission.filter(|admission| admission.ending.is_none()) else {
            continue;
        };
        let pods = context.index.pods.of_attempt(
            info.namespace(),
            info.name(),
            admission.child.as_deref(),
        );
        for node in admission
            .nodes
            .keys()
            .filter(|node| !pods.iter().any(|pod| pod.node.as_ref() == Some(node)))
        {
            if let Some(site) = sites.get_mut(node.as_str()) {
                site.work.push(of_job(&info.job, format!("{}/{}", info.namespace(), info.name())));
            }
        }
    }
}
