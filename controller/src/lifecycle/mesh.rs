//! Pods that were to be encrypted, and that the mesh has not taken in.
//!
//! A ztunnel somewhere proves nothing about a pod: without Istio's CNI plugin on its node, it talks
//! in plain text and no policy of the mesh sees it.

use std::{collections::HashMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::{LatticeJob, LatticeJobStatus, set_condition},
    duration::between,
};

use crate::{
    compile::Platform,
    fleet::{PodIndex, PodInfo},
};

const ENCRYPTED: &str = "Encrypted";
const NOT_IN_MESH: &str = "NotInMesh";
/// Istio's node agent also adds pods that its plugin missed.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Breaches {
    /// By a pod's UID: since when it has run outside the mesh.
    since: HashMap<String, Timestamp>,
    /// By the UID of their workload: the pods that are past the grace.
    pods: HashMap<String, Vec<Rc<PodInfo>>>,
}

pub(crate) fn explain(pod: &PodInfo) -> String {
    format!(
        "pod {} on node {} is not in the mesh, so its traffic is not encrypted; check that istio-cni runs there, \
         and that Cilium has cni.exclusive=false",
        pod.name,
        pod.node.as_deref().unwrap_or_default()
    )
}

/// A pod from before an upgrade is only reported, since an upgrade restarts nothing.
pub(crate) fn must_stop(pod: &PodInfo, mesh: Option<bool>, platform: &Platform) -> bool {
    let may_be_plain = mesh != Some(true) && platform.spec.compliance.allow_unencrypted_traffic;
    !may_be_plain && !pod.is_of_first_template
}

impl Breaches {
    pub(crate) fn find(&mut self, pods: &PodIndex, now: Timestamp) {
        let earlier = std::mem::take(self).since;
        for pod in pods.live().filter(|pod| pod.is_outside_mesh) {
            let since = earlier.get(&pod.uid).copied().unwrap_or(now);
            self.since.insert(pod.uid.clone(), since);
            if between(since, now) >= GRACE {
                self.pods
                    .entry(pod.workload.clone().unwrap_or_default())
                    .or_default()
                    .push(pod.clone());
            }
        }
    }

    /// The UID is the pod's own word, so its namespace must agree too.
    pub(crate) fn of<'a>(
        &'a self,
        namespace: &'a str,
        uid: &str,
    ) -> impl Iterator<Item = &'a PodInfo> + use<'a> {
        let pods = self.pods.get(uid).into_iter().flatten();
        pods.map(|pod| &**pod).filter(move |pod| pod.namespace == namespace)
    }

    /// Reports a running attempt's breach in its status, and ends the attempt unless plain traffic is allowed.
    pub(crate) fn judge(
        &self,
        job: &LatticeJob,
        status: &mut LatticeJobStatus,
        platform: &Platform,
        now: Timestamp,
    ) {
        let Some(admission) =
            status.admission.as_ref().filter(|admission| admission.ending.is_none())
        else {
            return;
        };
        let [namespace, uid] = [&job.metadata.namespace, &job.metadata.uid]
            .map(|field| field.as_deref().unwrap_or_default());
        let pods: Vec<_> =
            self.of(namespace, uid).filter(|pod| pod.attempt == admission.child).collect();
        let Some(first) = pods.first() else {
            status.conditions.retain(|condition| condition.type_ != ENCRYPTED);
            return;
        };
        let why = explain(first);
        set_condition(&mut status.conditions, ENCRYPTED, false, NOT_IN_MESH, &why, now);
        if must_stop(first, job.spec.mesh, platform) {
            let nodes: Vec<_> = pods.iter().filter_map(|pod| pod.node.as_deref()).collect();
            super::back_off(status, NOT_IN_MESH, &why, &nodes, now);
        } else if status.reason == "Running" {
            status.message = format!("{}; {why}", status.message);
        }
    }
}
