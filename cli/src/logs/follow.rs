//! `lattice logs --follow`: each pod's log from when it starts, until the workload ends.

use std::{collections::HashSet, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::{ContainerState, Pod};
use kube::{Api, ResourceExt};
use lattice_common::{
    api::{LatticeJob, LatticeService, names},
    cluster::{ClusterError, call},
    output,
};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{Logs, Position, is_broken_pipe, previous};
use crate::target::Found;

const PERIOD: Duration = Duration::from_millis(500);
/// For the log of a container that has exited, which may be on a node that does not answer.
const MOST_TRIES: u32 = 3;

fn is_denied(error: &ClusterError) -> bool {
    matches!(error.code(), Some(401 | 403))
}

/// Once the container has started.
fn state<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerState> {
    let status = pod.status.as_ref()?;
    let mut all = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let found = all.find(|found| found.name == container)?;
    found.state.as_ref().filter(|state| state.waiting.is_none() || found.restart_count > 0)
}

pub(super) async fn run(logs: &Logs<'_>, found: &Found) -> anyhow::Result<()> {
    let (containers, init_containers, workers) = match found {
        Found::Job(job) => (&job.spec.containers, &job.spec.init_containers, job.spec.workers),
        Found::Service(service) => (
            &service.spec.containers,
            &service.spec.init_containers,
            service.spec.replicas.max.unwrap_or(service.spec.replicas.min),
        ),
    };
    let is_known = containers.contains_key(&logs.container)
        || init_containers.iter().any(|spec| spec.name.as_ref() == Some(&logs.container))
        || logs.container == lattice_controller::compile::GATE_CONTAINER;
    ensure!(is_known, "it has no container {}", logs.container);
    ensure!(logs.options.worker.is_none_or(|rank| rank < workers), "it has no worker of that rank");
    let is_marked = workers > 1 && logs.options.worker.is_none();

    let mut follower = Follower {
        logs,
        found,
        said: String::new(),
        followed: HashSet::new(),
        attempts: HashSet::new(),
    };
    let mut copies = FuturesUnordered::new();
    let mut tick = interval(PERIOD);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut has_ended = false;
    while !has_ended || !copies.is_empty() {
        tokio::select! {
            Some(outcome) = copies.next() => outcome?,
            _ = tick.tick(), if !has_ended => match follower.look(copies.is_empty()).await {
                Ok((started, is_over)) => {
                    copies.extend(started.into_iter().map(|pod| follow_pod(logs, pod, is_marked)));
                    has_ended = is_over;
                }
                Err(error) if is_denied(&error) => return Err(error.into()),
                Err(error) => follower.say(format!("{error}; still waiting")),
            },
        }
    }
    Ok(())
}

struct Follower<'a> {
    logs: &'a Logs<'a>,
    found: &'a Found,
    said: String,
    /// The UIDs of pods.
    followed: HashSet<String>,
    /// Those that need no more printing.
    attempts: HashSet<u32>,
}

impl Follower<'_> {
    fn say(&mut self, line: String) {
        if self.said != line {
            output::tell(&line);
            self.said = line;
        }
    }

    /// The pods that have started since the last look, and whether no more will.
    async fn look(&mut self, is_idle: bool) -> Result<(Vec<Pod>, bool), ClusterError> {
        let (client, namespace) = (self.logs.client.clone(), &self.logs.namespace);
        let (job, uid, is_over) = match self.found {
            Found::Job(first) => {
                let job = call(
                    Api::<LatticeJob>::namespaced(client, namespace).get_opt(&first.name_any()),
                )
                .await?;
                let job = job.filter(|job| job.uid() == first.uid());
                let is_over = job.as_ref().is_none_or(|job| job.phase().is_finished());
                (job, first.uid(), is_over)
            }
            Found::Service(first) => {
                let service = call(
                    Api::<LatticeService>::namespaced(client, namespace).get_opt(&first.name_any()),
                )
                .await?;
                (None, first.uid(), service.is_none_or(|service| service.uid() != first.uid()))
            }
        };
        let mut pods = self.logs.pods().await?;
        pods.retain(|pod| {
            let is_its_own = pod.annotations().get(names::WORKLOAD_ANNOTATION) == uid.as_ref();
            is_its_own
                && state(pod, &self.logs.container).is_some()
                && self.followed.insert(pod.uid().unwrap_or_default())
        });
        let numbers = pods.iter().filter_map(|pod| {
            pod.annotations().get(names::ATTEMPT_ANNOTATION)?.parse::<u32>().ok()
        });
        self.attempts.extend(numbers);
        if let Some(job) = job {
            self.print_missed_attempt(&job).await;
            let status = job.status.unwrap_or_default();
            if is_idle && pods.is_empty() && !status.message.is_empty() {
                self.say(format!("{}: {}", status.phase, status.message));
            }
        }
        Ok((pods, is_over))
    }

    /// An attempt can start, fail and be removed between two looks.
    async fn print_missed_attempt(&mut self, job: &LatticeJob) {
        let (Found::Job(first), Some(status)) = (self.found, &job.status) else { return };
        let ended = |status: &lattice_common::api::LatticeJobStatus| {
            status.attempts.saturating_sub(status.admission.is_some().into())
        };
        let is_news = ended(status) > first.status.as_ref().map_or(0, ended);
        if is_news
            && self.attempts.insert(ended(status))
            && let Ok(Some(kept)) = previous::read(self.logs, job).await
            && kept.attempt == ended(status)
        {
            drop(previous::print(self.logs, job, &kept));
        }
    }
}

/// Over broken connections and restarts of the container, until the pod has ended.
async fn follow_pod(logs: &Logs<'_>, pod: Pod, is_marked: bool) -> anyhow::Result<()> {
    let (name, mut params, mut position) = (pod.name_any(), logs.params(), Position::default());
    let mut tries_since_its_end = 0;
    loop {
        let can_go_on = position.time.is_some() || !position.has_lines;
        let outcome = if can_go_on {
            logs.copy(&name, &params, is_marked, &mut position).await
        } else {
            Ok(())
        };
        match outcome {
            Err(error) if is_broken_pipe(&error) || error.downcast_ref().is_some_and(is_denied) => {
                return Err(error);
            }
            Err(error) if tries_since_its_end == MOST_TRIES => {
                output::tell(&format!("note: {error:#}"));
                return Ok(());
            }
            Ok(()) if tries_since_its_end > 0 => return Ok(()),
            _ => {}
        }
        // The kubelet goes by whole seconds, and what is sent again is left out.
        if let Some(time) = position.time {
            params.since_time = Some(lattice_common::api::stored_time(time).0);
            params.tail_lines = None;
        }
        sleep(PERIOD).await;
        let Ok(current) = call(logs.api().get_opt(&name)).await else { continue };
        let Some(current) = current.filter(|current| current.uid() == pod.uid()) else {
            return Ok(());
        };
        let phase = current.status.as_ref().and_then(|status| status.phase.as_deref());
        tries_since_its_end += u32::from(matches!(phase, Some("Succeeded" | "Failed")));
    }
}
