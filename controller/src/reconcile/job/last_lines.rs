//! Which logs of an attempt are kept for `lattice logs --previous`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use lattice_common::api::{API_VERSION, WorkerLog};

use crate::{
    cache::Child,
    fleet::pods::PodPhase,
    reconcile::{Context, job_status::KIND},
    writer::{LastLines, Step},
};

const MOST_WORKERS: usize = 8;

/// For the attempt whose Job is `child`. `None` if no worker has run.
pub(super) fn keep(context: &Context<'_>, child: &Child) -> Option<Step> {
    let owner = child.owner.as_ref()?;
    let pods = context.index.pods.of_job(&child.namespace, &owner.name).iter();
    let own = pods.filter(|pod| pod.attempt.as_ref() == Some(&child.uid));
    let mut started: Vec<_> =
        own.filter(|pod| pod.phase != PodPhase::Pending && pod.obstacle.is_none()).collect();
    started.sort_by_key(|pod| (pod.phase != PodPhase::Failed || pod.interrupted, pod.rank));
    let workers = started.iter().take(MOST_WORKERS).map(|pod| {
        let text = pod.trouble.clone().unwrap_or_default();
        (WorkerLog { pod: pod.name.clone(), rank: pod.rank, text }, pod.main_container.clone())
    });
    let job = OwnerReference {
        api_version: API_VERSION.to_owned(),
        kind: KIND.to_owned(),
        name: owner.name.clone(),
        uid: owner.uid.clone(),
        ..OwnerReference::default()
    };
    let lines = LastLines {
        namespace: child.namespace.clone(),
        attempt: child.job()?.attempt,
        workers: workers.collect(),
        job,
    };
    (!started.is_empty()).then_some(Step::Keep(lines))
}
