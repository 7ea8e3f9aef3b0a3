//! Gathering jobs' evidence against nodes, and marking the suspects.

use lattice_common::api::LatticeJob;
use serde_json::json;

use super::{
    Context,
    candidate::QueuePolicy,
    context::{event, object},
};
use crate::{
    admission::Policy,
    cache::{JobIndex, split_key},
    fleet::{Fleet, suspicion::Evidence},
    lifecycle,
    writer::{Change, Priority, Step, Verb},
};

#[derive(Default)]
pub(crate) struct SuspectReconciler(Evidence);

impl SuspectReconciler {
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        policy: &QueuePolicy,
        jobs: &JobIndex,
    ) {
        self.gather(context, jobs);
        let lifetime = policy
            .parsed
            .as_ref()
            .map_or_else(|_| Policy::default().suspect_for, |parsed| parsed.suspect_for);
        for (node, condition) in self.0.changes(fleet, lifetime, context.now) {
            let object = object(context.cache.nodes.kind, node);
            context.writes.submit(object.target().write("suspicion", Priority::Work), || {
                let is_suspect = condition.status == "True";
                let (reason, verdict) = if is_suspect {
                    ("Suspect", "is suspect, and is used last")
                } else {
                    ("NoLongerSuspect", "is used as any other")
                };
                let message = format!(
                    "{} {verdict}: {}",
                    object.name,
                    condition.message.as_deref().unwrap_or_default()
                );
                let step = Step::Send(
                    object,
                    Verb::PatchConditions(json!({"status": {"conditions": [condition]}})),
                );
                Change::of([step])
                    .announcing(Some(event(node, is_suspect, reason, &message)))
                    .noting(message)
            });
        }
        context.metrics.suspect_nodes.reset();
        for node in fleet.suspects() {
            context.metrics.suspect_nodes.with_label_values(&[node.name()]).set(1.0);
        }
    }

    fn gather(&mut self, context: &Context<'_>, jobs: &JobIndex) {
        let named = |key: &str| <[&str; 2]>::from(split_key(key)).join("/");
        for (key, job) in &jobs.finishing {
            let Some((nodes, at)) = job.failures.as_deref() else { continue };
            for node in nodes {
                self.0.add(node, named(key), *at);
            }
        }
        for info in jobs.iter() {
            let job: &LatticeJob = &info.job;
            let Some(status) =
                job.status.as_ref().filter(|status| !status.avoided_nodes.is_empty())
            else {
                continue;
            };
            let Some(ending) = status.last_ending.as_ref().filter(|ending| {
                lifecycle::accuses_nodes(ending)
                    && lifecycle::has_proved_itself(status, context.now)
            }) else {
                continue;
            };
            let pods = context.index.pods.of_job(info.namespace(), info.name());
            let is_used = |node: &String| {
                pods.iter().any(|pod| !pod.has_ended() && pod.node.as_ref() == Some(node))
            };
            for node in status.avoided_nodes.iter().filter(|node| !is_used(node)) {
                self.0.add(node, named(&info.key), ending.time.0);
            }
        }
    }
}
