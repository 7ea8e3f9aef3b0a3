use serde_json::{Value, json};

use super::*;
use crate::testing::{at, from_json};

fn job(status: &Value) -> LatticeJob {
    from_json(
        json!({"metadata": {"name": "j", "generation": 1}, "spec": {"containers": {}, "queueName": "q"}, "status": status}),
    )
}

fn attempt(phase: &str, succeeded: u32) -> Value {
    json!({"phase": phase, "attempts": 1, "succeeded": succeeded, "admission": {"time": at(0), "milliGPU": 1000}})
}

/// Each condition is `TYPE STATUS REASON`, and its reason is its message too.
fn workload(conditions: &[&str], mut status: Value) -> KueueWorkload {
    let condition = |text: &&str| {
        let words: Vec<_> = text.split(' ').collect();
        json!({"type": words[0], "status": words[1], "reason": words[2], "message": words[2], "lastTransitionTime": at(0)})
    };
    status["conditions"] = conditions.iter().map(condition).collect();
    let metadata = json!({"name": "w", "annotations": {"lattice.dev/generation": "1"}});
    from_json(json!({"metadata": metadata, "spec": {"queueName": "q"}, "status": status}))
}

fn step(job: &LatticeJob, workload: &KueueWorkload) -> String {
    match next(job, Wish::Start, Some(workload), at(1)) {
        Some(Step::Patch(patch) | Step::PatchStatus(patch)) => patch.to_string().replace('"', ""),
        other => format!("{other:?}"),
    }
}

#[test]
fn each_state_of_the_protocol_has_its_step() {
    let (admitted, ready) = ("Admitted True Admitted", "PodsReady True Started");
    let (waiting, running) = (json!({}), attempt("Running", 0));
    let evicted = ["QuotaReserved True Q", "Evicted True Preempted", ready];
    for (status, conditions, expected) in [
        (&waiting, &["QuotaReserved False no-such-queue"][..], "LocalQueue q: no-such-queue"),
        (&waiting, &[admitted], "Start"),
        (&attempt("Pending", 0), &[admitted], "None"),
        (&running, &[admitted], "reason:Started,status:True,type:PodsReady"),
        (&running, &[admitted, ready], "None"),
        (&attempt("Pending", 0), &[admitted, ready], "reason:WaitForRecovery,status:False"),
        (&running, &[admitted, "PodsReady False WaitForRecovery"], "reason:Recovered,status:True"),
        (&attempt("Running", 1), &[admitted, ready], "reclaimablePods:[{"),
        (&running, &evicted, "evicted by Kueue: Preempted"),
        (&waiting, &evicted, "reason:WaitForStart,status:False"),
    ] {
        let found = step(&job(status), &workload(conditions, json!({})));
        assert!(found.contains(expected), "{status} with {conditions:?}: {found}");
    }
}

#[test]
fn edits_reach_the_workload_and_a_retry_gets_its_whole_quota_again() {
    let admitted = workload(&["Admitted True Admitted"], json!({}));
    let mut raised = job(&attempt("Running", 0));
    raised.spec.priority = 7;
    assert_eq!(step(&raised, &admitted), "{spec:{priority:7}}");
    let mut moved = job(&json!({}));
    moved.annotations_mut().insert(names::QUEUE_ANNOTATION.into(), "other".into());
    assert_eq!(step(&moved, &admitted), "Some(Delete)");
    let reduced = workload(&["Admitted True Admitted"], json!({"reclaimablePods": [{"count": 1}]}));
    assert_eq!(step(&job(&json!({"attempts": 1})), &reduced), "Some(Delete)");
}

#[test]
fn pods_get_their_flavor_their_checks_updates_and_the_topology_gate() {
    let status = json!({
        "admission": {"podSetAssignments": [{"topologyAssignment": {"levels": ["rack"]}}]},
        "admissionChecks": [{"podSetUpdates": [{"annotations": {"consume": "request"}, "nodeSelector": {"new": "yes"}}]}],
    });
    let flavor = from_json(json!({"nodeLabels": {"pool": "a"}, "tolerations": [{"key": "spot"}]}));
    let mut volcano = json!({"spec": {"tasks": [{"template": {}}]}});
    assign(&mut volcano, &workload(&[], status), &[flavor]);
    let template = &volcano["spec"]["tasks"][0]["template"];
    assert_eq!(volcano["metadata"]["labels"][QUEUE_LABEL], "q");
    assert_eq!(template["metadata"]["annotations"]["consume"], "request");
    assert_eq!(
        template["spec"],
        json!({"nodeSelector": {"pool": "a", "new": "yes"}, "tolerations": [{"key": "spot"}], "schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]})
    );
}
