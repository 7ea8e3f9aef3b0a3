use std::time::Duration;

use lattice_common::api::LatticeJob;
use serde_json::json;

use super::*;
use crate::{
    fleet::pods::{PodFacts, PodPhase},
    testing::{at, from_json},
};

/// A job of two workers, admitted at time 0 to nodes `a` and `b`, whose Job exists.
struct Case {
    job: LatticeJob,
    child: Option<ChildJob>,
    pods: Vec<PodFacts>,
    node_a: NodeState,
    heard: Option<Timestamp>,
}

impl Case {
    fn admitted() -> Self {
        let mut job: LatticeJob = from_json(
            json!({"metadata": {}, "spec": {"containers": {}, "workers": 2, "backoffLimit": 1, "timeout": "1h"}}),
        );
        let nodes = [("a".to_owned(), 1), ("b".to_owned(), 1)].into();
        admit(
            job.status.insert(LatticeJobStatus::default()),
            AdmissionTerms {
                queue: Some("q".into()),
                nodes,
                milli_gpu: 0,
                backends: Backends::default(),
            },
            at(0),
        );
        Self {
            job,
            child: Some(ChildJob { uid: "c".into(), attempt: 1, ..ChildJob::default() }),
            pods: Vec::new(),
            node_a: NodeState::Fine,
            heard: None,
        }
    }

    fn running() -> Self {
        let pod = |node: &str| PodFacts {
            name: node.into(),
            node: Some(node.into()),
            phase: PodPhase::Running,
            ..PodFacts::default()
        };
        let mut case = Self { pods: vec![pod("a"), pod("b")], ..Self::admitted() };
        case.step(10);
        assert_eq!(case.status().phase, JobPhase::Running);
        case
    }

    fn status(&self) -> &LatticeJobStatus {
        self.job.status.as_ref().unwrap()
    }

    fn step(&mut self, second: i64) -> Option<Action> {
        let mut status = self.status().clone();
        let seen = Observed {
            child: self.child.as_ref(),
            pods: &self.pods.iter().collect::<Vec<_>>(),
            gone: &[],
            node: &|name, _| if name == "a" { self.node_a.clone() } else { NodeState::Fine },
            heard: &|_| self.heard,
            overdrawn: &|_| false,
            out_of_reach: &|node| (node == "far").then(|| "data".to_owned()),
            warning: None,
            bind_timeout: Duration::from_mins(5),
            now: at(second),
        };
        let action = follow(&self.job, &mut status, &seen);
        self.job.status = Some(status);
        action
    }

    /// The reason, and the retries spent, after a change.
    fn after(mut self, second: i64, change: impl FnOnce(&mut Self)) -> String {
        change(&mut self);
        self.step(second);
        format!("{} {}", self.status().reason, self.status().retries)
    }
}

fn fault(confirmed: bool) -> NodeState {
    NodeState::Faulted { why: "Xid 79".into(), confirmed }
}

#[test]
fn only_the_works_own_failure_spends_a_retry() {
    type Change = fn(&mut Case);
    let cases: [(Change, &str); 11] = [
        (|c| c.pods[0].phase = PodPhase::Failed, "Retrying 1"),
        (|c| (c.pods[0].phase, c.pods[1].interrupted) = (PodPhase::Failed, true), "Retrying 1"),
        (
            |c| (c.pods[0].phase, c.pods[1].disruption) = (PodPhase::Failed, Some("drain".into())),
            "Evicted 0",
        ),
        (|c| c.pods[0].interrupted = true, "Evicted 0"),
        (|c| c.child = None, "ChildDeleted 0"),
        (|c| c.node_a = NodeState::Lost, "NodeLost 0"),
        (|c| c.node_a = fault(true), "NodeFault 0"),
        (|c| (c.node_a, c.pods[1].phase) = (fault(false), PodPhase::Failed), "NodeFault 0"),
        (|c| c.node_a = fault(false), "Running 0"),
        (|c| c.node_a = NodeState::Unfit("drifted".into()), "Running 0"),
        (|c| c.pods.iter_mut().for_each(|pod| pod.phase = PodPhase::Succeeded), "Completed 0"),
    ];
    for (index, (change, expected)) in cases.into_iter().enumerate() {
        assert_eq!(Case::running().after(20, change), expected, "case {index}");
    }
}

#[test]
fn a_worker_that_fails_because_its_peers_node_died_spends_no_retry() {
    let failing = || {
        let mut case = Case { heard: Some(at(15)), ..Case::running() };
        case.pods[1].phase = PodPhase::Failed;
        case.step(20);
        case
    };
    assert_eq!(failing().after(60, |_| {}), "Running 0");
    assert_eq!(failing().after(60, |case| case.node_a = NodeState::Down), "NodeLost 0");
    assert_eq!(failing().after(25, |case| case.heard = Some(at(24))), "Retrying 1");
    assert_eq!(failing().after(21, |case| case.pods[0].phase = PodPhase::Failed), "Retrying 1");
    assert_eq!(failing().after(95, |_| {}), "Retrying 1");
    assert_eq!(Case::running().after(20, |case| case.node_a = NodeState::Down), "Running 0");
}

#[test]
fn an_evicted_worker_that_exits_zero_is_no_success() {
    let outcome = Case::running().after(20, |case| {
        case.pods.iter_mut().for_each(|pod| pod.phase = PodPhase::Succeeded);
        (case.pods[0].disruption, case.child.as_mut().unwrap().complete) =
            (Some("drain".into()), true);
    });
    assert_eq!(outcome, "Evicted 0");
    let unseen = Case::running().after(20, |case| {
        case.pods.pop();
        case.child.as_mut().unwrap().succeeded = 1;
    });
    assert_eq!(unseen, "Evicted 0");
}

#[test]
fn an_admission_is_given_back_if_its_pods_are_not_bound() {
    assert_eq!(Case::admitted().after(300, |_| {}), "NativeAdmitted 0");
    assert_eq!(Case::admitted().after(301, |_| {}), "BindTimeout 0");
    assert_eq!(
        Case::admitted().after(1, |case| case.node_a = NodeState::Unfit("drifted".into())),
        "NodeUnfit 0"
    );
}

#[test]
fn the_timeout_counts_running_time_over_all_attempts() {
    assert_eq!(Case::running().after(3_609, |_| {}), "Running 0");
    assert_eq!(Case::running().after(3_611, |_| {}), "Timeout 0");
    assert_eq!(
        Case::running().after(620, |case| case.job.status.as_mut().unwrap().run_seconds = 3_000),
        "Timeout 0"
    );
}

#[test]
fn gpus_are_held_until_the_pods_are_gone_or_their_node_is_lost() {
    let mut case = Case::running();
    preempt(case.job.status.as_mut().unwrap(), "preempted", None, at(20));
    assert_eq!(case.step(21), Some(Action::DeleteChild));
    (case.child, case.pods[0].deleting) = (None, Some(at(50)));
    assert!(case.step(99).is_none() && case.status().admission.is_some());
    case.node_a = NodeState::Lost;
    assert_eq!((case.step(49), case.step(50)), (None, Some(Action::Abandon(vec!["a".into()]))));
    case.pods.clear();
    case.step(100);
    assert_eq!(
        (case.status().phase, &case.status().admission, case.status().run_seconds),
        (JobPhase::Preempted, &None, 10)
    );
}

#[test]
fn a_worker_that_hangs_on_a_faulted_gpu_does_not_hold_its_gang_back() {
    let mut case = Case { node_a: fault(true), ..Case::running() };
    case.step(20);
    case.child = None;
    case.pods.iter_mut().for_each(|pod| pod.deleting = Some(at(50)));
    assert_eq!((case.step(109), case.step(110)), (None, Some(Action::Abandon(vec!["a".into()]))));
}

#[test]
fn only_a_worker_that_has_yet_to_start_is_moved_to_its_storage() {
    for (phase, expected) in
        [(PodPhase::Pending, "StorageOutOfReach 0"), (PodPhase::Running, "Running 0")]
    {
        let far = PodFacts {
            node: Some("far".into()),
            attaches_live: true,
            phase,
            ..PodFacts::default()
        };
        assert_eq!(Case::running().after(20, |case| case.pods[0] = far), expected);
    }
}

#[test]
fn a_job_that_volcano_gives_up_on_spends_no_retry_and_backs_off() {
    for phase in ["Terminating", "Terminated", "Aborting", "Aborted"] {
        let mut case = Case::running();
        let stopped = json!({"metadata": {"uid": "c"}, "status": {"state": {"phase": phase}}});
        case.child = Some(ChildJob::from(&stopped));
        case.pods[0].interrupted = true;
        case.job.status.as_mut().unwrap().false_starts = 2;
        case.step(20);
        let ending = case.job.admission().unwrap().ending.clone().unwrap();
        assert_eq!((ending.reason.as_str(), case.status().retries), ("ChildStopped", 0));
        assert_eq!(ending.not_before.unwrap().0, at(60));
    }
}

#[test]
fn workers_that_outlast_their_jobs_success_are_stopped() {
    let mut case = Case::running();
    case.job.spec.completions = Some(1);
    (case.pods[0].phase, case.pods[1].phase) = (PodPhase::Succeeded, PodPhase::Pending);
    case.step(20);
    assert_eq!(case.status().phase, JobPhase::Succeeded);
    assert_eq!((case.step(29), case.step(30)), (None, Some(Action::DeleteChild)));
    case.pods.pop();
    assert_eq!(case.step(30), None);
}

#[test]
fn under_volcano_a_retry_keeps_its_gpus_for_a_while_until_its_ended_pods_are_gone() {
    let mut case = Case::running();
    let backends = case.job.status.as_mut().unwrap().backends.as_mut().unwrap();
    backends.scheduler = lattice_common::api::Scheduler::Volcano;
    case.pods.iter_mut().for_each(|pod| pod.phase = PodPhase::Failed);
    case.step(20);
    case.child = None;
    case.step(59);
    assert!(case.job.admission().is_some());
    case.step(60);
    assert!(case.job.admission().is_none());
}
