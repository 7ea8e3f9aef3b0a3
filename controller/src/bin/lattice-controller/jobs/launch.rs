//! Creating an attempt's objects, and holding a job whose objects are refused.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    cluster::{ClusterError, Retry, call},
    duration::after,
};
use lattice_controller::{
    compile::{Placement, job},
    lifecycle,
};
use serde_json::Value;

use super::{Pass, Update, attempts::runner_kind, kueue, store_all, upkeep::Upkeep};
use crate::{
    children::{self, ChildError},
    context::{MOST_WRITES, concurrently, post_params},
    roster::Roster,
    world::{
        Kind, Raw,
        facts::{Child, JobEntry},
    },
};

struct Setback {
    message: String,
    /// It has given its admission back, and is not admitted again until a rehearsal succeeds.
    blocks: bool,
    retry: Retry,
    next_try: Timestamp,
}

#[derive(Default)]
pub(super) struct Launcher {
    setbacks: HashMap<String, Setback>,
    pub(super) upkeep: Upkeep,
}

enum Failure {
    Spec(String),
    Child(ChildError),
}

impl From<ChildError> for Failure {
    fn from(error: ChildError) -> Self {
        Self::Child(error)
    }
}

impl Launcher {
    pub(super) fn blocked(&self, entry: &JobEntry) -> Option<&str> {
        self.setbacks
            .get(entry.uid())
            .filter(|setback| setback.blocks)
            .map(|setback| setback.message.as_str())
    }

    fn is_due(&self, entry: &JobEntry, now: Timestamp) -> bool {
        self.setbacks.get(entry.uid()).is_none_or(|setback| setback.next_try <= now)
    }

    fn record(
        &mut self,
        entry: &JobEntry,
        outcome: Result<(), Failure>,
        was_blocked: bool,
        now: Timestamp,
    ) {
        let earlier = self.setbacks.remove(entry.uid());
        let (message, is_lasting) = match outcome {
            Ok(()) => return,
            Err(Failure::Spec(why)) => (why, true),
            Err(Failure::Child(error)) => (error.to_string(), error.is_lasting()),
        };
        let mut retry = earlier.map(|setback| setback.retry).unwrap_or_default();
        let next_try = after(now, retry.wait().max(Duration::from_millis(500)));
        self.setbacks.insert(
            entry.uid().to_owned(),
            Setback { message, blocks: is_lasting || was_blocked, retry, next_try },
        );
    }

    pub(super) async fn retry_blocked(&mut self, pass: &Pass<'_>, roster: &Roster) {
        if self.setbacks.is_empty() {
            return;
        }
        let (now, mut earlier) = (pass.context.now, std::mem::take(&mut self.setbacks));
        self.setbacks
            .extend(roster.unfinished().filter_map(|entry| earlier.remove_entry(entry.uid())));
        let due = roster
            .unfinished()
            .filter(|entry| self.blocked(entry).is_some() && self.is_due(entry, now))
            .take(MOST_WRITES);
        for (entry, outcome) in
            concurrently(due.map(async |entry| (entry, create(pass, entry, true).await))).await
        {
            self.record(entry, outcome.map(drop), true, now);
        }
    }

    pub(super) async fn launch(
        &mut self,
        pass: &Pass<'_>,
        entries: Vec<&JobEntry>,
    ) -> Result<(), ClusterError> {
        let now = pass.context.now;
        let due = entries.into_iter().filter(|entry| self.is_due(entry, now)).take(MOST_WRITES);
        let mut updates = Vec::new();
        for (entry, outcome) in
            concurrently(due.map(async |entry| (entry, create(pass, entry, false).await))).await
        {
            let outcome = outcome.map(|objects| self.upkeep.begin(pass, entry, &objects));
            self.record(entry, outcome, false, now);
            updates.extend(self.setbacks.get(entry.uid()).and_then(
                |Setback { message, blocks, .. }| {
                    Update::of(entry, |status| {
                        if *blocks {
                            lifecycle::undo_admission(status, message, now);
                        } else {
                            status.message.clone_from(message);
                        }
                    })
                },
            ));
        }
        store_all(pass.context, updates).await
    }

    /// Asks the API server for a Job that the watch has lost, and relabels it if it is still ours.
    pub(super) async fn finds_again(&self, pass: &Pass<'_>, entry: &JobEntry) -> bool {
        let (kind, (label, us)) =
            (runner_kind(&entry.job), lattice_common::api::names::MANAGED_BY_LABEL);
        let api = children::api(pass.context, kind, entry.namespace());
        match children::fetch(&api, entry.name()).await {
            Ok(mut found) if Child::new(&found).owner.as_deref() == Some(entry.uid()) => {
                found["metadata"]["labels"][label] = us.into();
                // The controller may update a Job, but not patch one.
                let relabelled = call(async {
                    let job = Raw::of(&found).map_err(kube::Error::SerdeError)?;
                    api.replace(entry.name(), &post_params(), &job).await
                })
                .await;
                let remember = |job| pass.context.world.children(kind).saw(&job);
                pass.context.note("a Job", entry.name(), relabelled.map(remember));
                true
            }
            Ok(_) => false,
            Err(error) => !error.is_not_found(),
        }
    }
}

/// A `rehearsal` creates everything but the Job, and only asks whether that would be accepted.
async fn create(pass: &Pass<'_>, entry: &JobEntry, rehearsal: bool) -> Result<Vec<Value>, Failure> {
    let (context, found) = (pass.context, &entry.job);
    let platform = pass.scene.platform.for_job(found);
    let gpu = job::check(found, &platform).map_err(|error| Failure::Spec(error.to_string()))?;
    let host_name = |node: &String| {
        (
            node.clone(),
            pass.fleet.get(node).and_then(|known| {
                known.member().node.labels().get("kubernetes.io/hostname").cloned()
            }),
        )
    };
    let placement = match found.admission().filter(|admission| !admission.nodes.is_empty()) {
        Some(admission) => Placement::Planned(admission.nodes.keys().map(host_name).collect()),
        None => Placement::Compliant,
    };
    let number = found.status.as_ref().map_or(0, |status| status.attempts);
    let mut objects = job::supporting(found, &platform, &pass.scene.peers);
    objects.extend(job::attempt(found, &platform, gpu.as_ref(), &placement, number));
    if let Some(runner) = objects.last_mut() {
        kueue::assign(pass, entry, runner).await?;
    }
    if platform.uses_volcano() {
        require_free_service_name(pass, entry).await?;
    }
    let rehearsed: Option<Value> = if rehearsal { objects.pop() } else { None };
    pass.children.ensure(context, entry.uid(), &objects).await?;
    if let Some(runner) = rehearsed {
        children::rehearse(context, &runner).await?;
    }
    Ok(objects)
}

/// Volcano would use a Service of the job's name, whoever's it is, and later delete it.
async fn require_free_service_name(pass: &Pass<'_>, entry: &JobEntry) -> Result<(), ChildError> {
    let what = format!("Service {}", entry.name());
    let api = children::api(pass.context, &Kind::SERVICE, entry.namespace());
    let is_its_job = |owner: &Value| owner["kind"] == "Job" && owner["name"] == entry.name();
    let was_volcanos = |service: &Value| {
        service["metadata"]["ownerReferences"]
            .as_array()
            .is_some_and(|all| all.iter().any(is_its_job))
    };
    match children::fetch(&api, entry.name()).await {
        Err(error) if error.is_not_found() => Ok(()),
        Ok(service) if was_volcanos(&service) => Err(ChildError::Leaving(what)),
        Ok(_) => Err(ChildError::Clash(what)),
        Err(cause) => Err(ChildError::Write { what, cause }),
    }
}
