//! Following an admitted job: is its attempt starting, running, done, or to be ended?

use std::time::Duration;

use lattice_common::{
    api::{Admission, JobPhase, LatticeJob, LatticeJobStatus, stored_time},
    duration::{self, between, brief},
    text::counted,
};

use super::{
    Action, ChildJob, Details, NodeState, Observed, TIMED_OUT, avoid, back_off, child, end_attempt,
    false_start::{self, CHILD_STOPPED},
    finish, has_proved_itself, say, stopping, succeed,
};
use crate::fleet::{
    Obstacle,
    pods::{PodFacts, PodPhase},
};

/// Longer than Kubernetes takes to notice a dead node.
const NODE_GRACE_PERIOD: Duration = Duration::from_secs(75);

/// Updates `status`. The action is safe only while the stored status is the one that was given.
pub fn follow(
    job: &LatticeJob,
    status: &mut LatticeJobStatus,
    seen: &Observed<'_>,
) -> Option<Action> {
    follow_in_detail(job, status, seen, &Details::default())
}

pub(crate) fn follow_in_detail(
    job: &LatticeJob,
    status: &mut LatticeJobStatus,
    seen: &Observed<'_>,
    details: &Details<'_>,
) -> Option<Action> {
    let Some(admission) = status.admission.clone() else {
        return stopping::after_the_end(status, seen);
    };
    if admission.ending.is_some() {
        return stopping::wind_down(job, status, seen, details);
    }
    let child = seen.child.filter(|child| {
        admission.child.as_ref().map_or(child.attempt == status.attempts, |uid| *uid == child.uid)
    });
    let attempt = Attempt { job, admission: &admission, child, seen, details };
    let before = status.clone();
    let action = attempt.advance(status);
    // Until it has a pod or there is something else to say, the Job is not worth a write of its own.
    let is_news = *status != before || !seen.pods.is_empty() || !seen.gone.is_empty();
    if let (Some(child), Some(stored)) = (child.filter(|_| is_news), &mut status.admission) {
        stored.child = Some(child.uid.clone());
    }
    action
}

struct Attempt<'a> {
    job: &'a LatticeJob,
    admission: &'a Admission,
    child: Option<&'a ChildJob>,
    seen: &'a Observed<'a>,
    details: &'a Details<'a>,
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

impl<'a> Attempt<'a> {
    fn all_pods(&self) -> impl Iterator<Item = &'a PodFacts> + use<'a> {
        self.seen.pods.iter().chain(self.seen.gone).copied()
    }

    /// Pods that ended so by themselves. An evicted worker that exits 0 has not succeeded.
    fn ended(&self, phase: PodPhase) -> impl Iterator<Item = &'a PodFacts> + use<'a> {
        self.all_pods()
            .filter(move |pod| pod.phase == phase && !pod.interrupted && pod.disruption.is_none())
    }

    fn advance(&self, status: &mut LatticeJobStatus) -> Option<Action> {
        let (spec, now) = (&self.job.spec, self.seen.now);
        let recorded_successes = status.succeeded;
        self.count_pods(status);
        let is_untouched = self.all_pods().all(|pod| !pod.interrupted && pod.disruption.is_none());
        let wanted = spec.completions.unwrap_or(spec.workers);
        if status.succeeded >= wanted
            || (is_untouched && self.child.is_some_and(|child| child.complete))
        {
            self.acquit_its_nodes(status);
            succeed(status, wanted, now);
            return None;
        }
        let limit = spec.timeout.as_deref().and_then(|text| duration::parse(text).ok());
        // The stored start is cut to a whole second, which must not shorten the job's time.
        let this_run = self
            .admission
            .running_since
            .as_ref()
            .map(|since| between(since.0, now).saturating_sub(Duration::from_secs(1)));
        if let Some(limit) = limit.filter(|limit| {
            this_run.is_some_and(|run| run + Duration::from_secs(status.run_seconds) >= *limit)
        }) {
            finish(
                status,
                JobPhase::Failed,
                TIMED_OUT,
                &format!("it ran past its timeout of {}", brief(limit)),
                now,
            );
            return None;
        }
        let failure = self.failure(is_untouched);
        let cause = self.outside_cause(failure.is_some(), recorded_successes);
        // A pod that was turned away also reads as evicted, and its Job as failed.
        let was_turned_away =
            self.details.pods.iter().any(|pod| pod.obstacle == Some(Obstacle::Node));
        let may_be_false_start = was_turned_away || (cause.is_none() && failure.is_none());
        let find =
            || false_start::find(self.job, self.admission, self.seen, self.details, self.trouble());
        let stuck = || {
            failure
                .as_ref()
                .and_then(|_| false_start::behind_a_failure(self.job, self.seen, self.details))
        };
        if spec.suspend {
            end_attempt(status, super::SUSPENDED, "it was suspended", now);
        } else if self.was_edited() {
            end_attempt(status, "Edited", "it was edited before it had started", now);
        } else if let Some(found) = may_be_false_start.then(find).flatten().or_else(stuck) {
            found.end(status, now);
        } else if let Some((reason, message)) = cause {
            self.end_for(status, reason, &message);
        } else if let Some(failure) = failure {
            if !self.awaits_a_node(status) {
                self.spend_retry(status, &failure);
            }
        } else if self.child.is_none() {
            return Some(if self.seen.child.is_some() {
                Action::DeleteChild
            } else {
                Action::Launch
            });
        } else {
            self.describe(status);
            if has_proved_itself(status, now) {
                status.false_starts = 0;
                self.acquit_its_nodes(status);
            }
        }
        None
    }

    /// For a cause that spends no retry.
    fn end_for(&self, status: &mut LatticeJobStatus, reason: &str, message: &str) {
        let evicted = self.details.pods.iter().filter(|pod| pod.was_evicted_by_kubelet);
        let under_pressure: Vec<_> = evicted.filter_map(|pod| pod.node.as_deref()).collect();
        let has_not_run = self.admission.running_since.is_none() && reason != "NodeUnfit";
        if reason == CHILD_STOPPED || has_not_run || !under_pressure.is_empty() {
            back_off(status, reason, message, &under_pressure, self.seen.now);
        } else {
            end_attempt(status, reason, message, self.seen.now);
        }
    }

    /// A CPU job holds no GPUs, so it may be corrected until it runs.
    fn was_edited(&self) -> bool {
        let observed = self.job.status.as_ref().and_then(|status| status.observed_generation);
        self.job.spec.gpu.is_none()
            && self.admission.running_since.is_none()
            && observed != self.job.metadata.generation
    }

    fn acquit_its_nodes(&self, status: &mut LatticeJobStatus) {
        status
            .avoided_nodes
            .retain(|node| !self.all_pods().any(|pod| pod.node.as_ref() == Some(node)));
    }

    /// Where a worker failed first. The others as a rule only followed it.
    fn nodes_at_fault(&self) -> Vec<&'a str> {
        let failed = self
            .details
            .pods
            .iter()
            .filter(|pod| pod.phase == PodPhase::Failed && !pod.interrupted);
        let first = failed.clone().map(|pod| pod.ended).min();
        failed
            .filter(|pod| Some(pod.ended) == first)
            .filter_map(|pod| pod.node.as_deref())
            .collect()
    }

    fn count_pods(&self, status: &mut LatticeJobStatus) {
        let running = count(self.seen.pods.iter().filter(|pod| pod.phase == PodPhase::Running));
        status.active = running.max(self.child.map_or(0, |child| child.running));
        status.succeeded = status.succeeded.max(count(self.ended(PodPhase::Succeeded)));
        status.failed = status.failed.max(count(self.ended(PodPhase::Failed)));
        if status.active + status.succeeded + status.failed > 0
            && let Some(stored) = &mut status.admission
        {
            let since = stored.running_since.get_or_insert(stored_time(self.seen.now));
            status.start_time.get_or_insert_with(|| since.clone());
        }
    }

    /// How the work itself failed.
    fn failure(&self, is_untouched: bool) -> Option<String> {
        let first_nodes = self.nodes_at_fault();
        let is_later =
            |pod: &&PodFacts| !pod.node.as_deref().is_some_and(|node| first_nodes.contains(&node));
        if let Some(pod) = self.ended(PodPhase::Failed).min_by_key(is_later) {
            return Some(format!(
                "worker {} failed: {}",
                pod.name,
                pod.trouble.as_deref().unwrap_or("see its log")
            ));
        }
        // The child's word alone counts once no pod is left to say more.
        let is_quiet = self.seen.pods.iter().all(|pod| pod.has_ended());
        let is_quiet = is_quiet || self.admission.failing_since.is_some();
        let (reason, message) = self
            .child?
            .failure
            .as_ref()
            .filter(|(reason, _)| reason != "PodFailurePolicy" && reason != child::STOPPED)
            .filter(|_| is_untouched && is_quiet)?;
        Some(format!("its Job failed: {reason} {message}").trim_end().to_owned())
    }

    /// What ends the attempt through no fault of the job's, and so spends no retry.
    fn outside_cause(
        &self,
        has_failed: bool,
        recorded_successes: u32,
    ) -> Option<(&'static str, String)> {
        if let Some((pod, why)) =
            self.all_pods().find_map(|pod| Some((&pod.name, pod.disruption.as_ref()?)))
        {
            return Some(("Evicted", format!("worker {pod} was evicted ({why})")));
        }
        for pod in self.all_pods().filter(|pod| pod.phase != PodPhase::Succeeded) {
            match pod.node.as_deref().map(|node| (node, (self.seen.node)(node, Some(pod)))) {
                Some((node, state))
                    if state == NodeState::Lost || (state == NodeState::Down && has_failed) =>
                {
                    return Some(("NodeLost", format!("node {node} was lost")));
                }
                Some((node, NodeState::Faulted { why, confirmed })) if confirmed || has_failed => {
                    return Some(("NodeFault", format!("node {node} has a fatal fault: {why}")));
                }
                _ => {}
            }
        }
        if has_failed {
            return None;
        }
        if let Some(why) = self.details.drained {
            return Some((super::DRAINED, why.to_owned()));
        }
        if self.child.is_some_and(ChildJob::is_stopped) {
            let cause = self.seen.warning.unwrap_or("someone suspended or terminated it");
            return Some((CHILD_STOPPED, format!("Volcano stopped its Job ({cause})")));
        }
        if self.admission.child.is_some() && self.child.is_none_or(|child| child.deleting) {
            return Some(("ChildDeleted", "its Job was deleted".to_owned()));
        }
        if let Some(pod) = self.all_pods().find(|pod| pod.interrupted) {
            return Some(("Evicted", format!("worker {} was deleted", pod.name)));
        }
        // Both happened while no controller was watching.
        let unseen = |child: &ChildJob| {
            let exited_unseen = child.succeeded > recorded_successes
                && count(self.all_pods()) < self.job.spec.workers;
            (exited_unseen && self.admission.running_since.is_some())
                || child.failure.as_ref().is_some_and(|(reason, _)| reason == "PodFailurePolicy")
        };
        if self.child.is_some_and(unseen) {
            return Some(("Evicted", "a worker was evicted".to_owned()));
        }
        self.cannot_mount().or_else(|| self.cannot_be_bound())
    }

    /// Storage can settle on a node or in a zone after the pods were placed.
    fn cannot_mount(&self) -> Option<(&'static str, String)> {
        let waiting =
            self.seen.pods.iter().filter(|pod| pod.attaches_live && pod.phase == PodPhase::Pending);
        waiting.filter_map(|pod| pod.node.as_deref()).find_map(|node| {
            let storage = (self.seen.out_of_reach)(node)?;
            Some((
                "StorageOutOfReach",
                format!("storage {storage} cannot be mounted on node {node}"),
            ))
        })
    }

    fn cannot_be_bound(&self) -> Option<(&'static str, String)> {
        let bound = || self.all_pods().filter_map(|pod| pod.node.as_deref());
        let under_way =
            self.job.status.as_ref().is_some_and(|status| status.phase == JobPhase::Running);
        if under_way
            || count(bound()) >= self.job.spec.workers
            || self.child.is_some_and(|child| child.running >= self.job.spec.workers)
        {
            return None;
        }
        let refused = self.seen.pods.iter().any(|pod| pod.node.is_none() && pod.trouble.is_some());
        for (node, planned) in &self.admission.nodes {
            let why = match (self.seen.node)(node, None) {
                _ if count(bound().filter(|name| name == node)) >= *planned => continue,
                NodeState::Unfit(why) | NodeState::Faulted { why, .. } => why,
                NodeState::Down => "went down".to_owned(),
                NodeState::Lost => "was lost".to_owned(),
                NodeState::Fine if refused && (self.seen.overdrawn)(node) => {
                    "was filled by other pods".to_owned()
                }
                NodeState::Fine => continue,
            };
            return Some(("NodeUnfit", format!("before its pods were bound, node {node} {why}")));
        }
        let is_late = !self.admission.nodes.is_empty()
            && between(self.admission.time.0, self.seen.now) > self.seen.bind_timeout;
        let cause = self.trouble().map(|why| format!(" ({why})")).unwrap_or_default();
        is_late.then(|| {
            (
                "BindTimeout",
                format!(
                    "its pods were not all bound within {}{cause}",
                    brief(self.seen.bind_timeout)
                ),
            )
        })
    }

    fn trouble(&self) -> Option<&'a str> {
        let waiting = || self.seen.pods.iter().filter(|pod| pod.phase == PodPhase::Pending);
        let is_incomplete =
            waiting().next().is_some() || count(self.all_pods()) < self.job.spec.workers;
        waiting()
            .find_map(|pod| pod.trouble.as_deref())
            .or(self.seen.warning.filter(|_| is_incomplete))
    }

    /// When a node dies, the workers on other nodes fail long before Kubernetes notices. So a
    /// failure is the job's own only once each node whose worker seems to run has been heard from.
    fn awaits_a_node(&self, status: &mut LatticeJobStatus) -> bool {
        let (seen, now) = (self.seen, stored_time(self.seen.now));
        let since = self.admission.failing_since.clone().unwrap_or(now);
        let has_spoken = |node: &str| {
            self.ended(PodPhase::Failed).any(|pod| pod.node.as_deref() == Some(node))
                || (seen.heard)(node).is_none_or(|at| between(since.0, at) > Duration::from_secs(1))
        };
        let running = seen.pods.iter().filter(|pod| !pod.has_ended());
        let awaits = between(since.0, seen.now) < NODE_GRACE_PERIOD
            && !running.filter_map(|pod| pod.node.as_deref()).all(has_spoken);
        if let Some(stored) = status.admission.as_mut().filter(|_| awaits) {
            stored.failing_since = Some(since);
        }
        awaits
    }

    fn spend_retry(&self, status: &mut LatticeJobStatus, failure: &str) {
        let limit = self.job.spec.backoff_limit;
        status.failed = status.failed.max(1);
        avoid(status, &self.nodes_at_fault());
        if status.retries < limit {
            status.retries += 1;
            end_attempt(
                status,
                "Retrying",
                &format!("retry {} of {limit} after {failure}", status.retries),
                self.seen.now,
            );
        } else {
            let message = format!("backoffLimit of {limit} is spent; {failure}");
            finish(status, JobPhase::Failed, "BackoffLimitExceeded", &message, self.seen.now);
        }
    }

    fn describe(&self, status: &mut LatticeJobStatus) {
        let workers = self.job.spec.workers;
        if status.active + status.succeeded >= workers || status.phase == JobPhase::Running {
            let running = format!("{} of {} running", status.active, counted(workers, "worker"));
            let message = self
                .details
                .note
                .as_ref()
                .map_or(running.clone(), |note| format!("{running}; {note}"));
            say(status, JobPhase::Running, "Running", &message);
        } else if let Some(why) = self.trouble() {
            say(status, JobPhase::Pending, "PodsBlocked", &format!("its pods cannot start: {why}"));
        } else if status.reason == "PodsBlocked" {
            say(status, JobPhase::Pending, "Starting", "its pods are starting");
        }
    }
}
