//! Suspending, sweeps, selectors and expiry.

use lattice_lab::eventually;
use serde_json::{Value, json};

use crate::support::{assert_mentions, offline, submit, text, working_lab};

#[test]
fn a_suspended_job_frees_its_gpus_keeps_its_place_and_goes_after_its_time_to_live() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    let first =
        submit(&lab, "first", "gpu: {count: 8}, backoffLimit: 0, ttlSecondsAfterFinished: 1");
    lab.await_running("first", 1);
    for name in ["second", "third"] {
        submit(&lab, name, "gpu: {count: 8}");
    }
    lab.lattice("suspend first").success();
    let second = lab.await_running("second", 1);
    lab.await_message(&first, "lattice resume first");
    lab.lattice("resume first").success();
    lab.await_field(&first, "/status/phase", "Queued");
    lab.end_pod(&second[0], 0);
    lab.end_pod(&lab.await_running("first", 1)[0], 0);
    eventually("it to be deleted", || lab.get(&first).is_null());
    assert_mentions(lab.lattice("suspend second").stderr, &["already ended"]);
}

#[test]
fn a_sweep_is_submitted_listed_and_deleted_as_one() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    submit(&lab, "other", "gpu: {}");
    lab.lattice("train grid --image i --gpu 1 --sweep RATE=0.1,0.01,0.001 --sweep SEED=1,2")
        .success();
    let listed = lab.lattice("get jobs -l lattice.dev/sweep=grid -o json").json()["items"].take();
    assert_eq!(listed.as_array().unwrap().len(), 6);
    let expected = json!([{"name": "RATE", "value": "0.01"}, {"name": "SEED", "value": "2"}]);
    assert_eq!(listed[3]["spec"]["containers"]["trainer"]["env"], expected);
    assert_mentions(lab.lattice("delete other -l a=b").stderr, &["not both"]);
    assert_eq!(lab.lattice("delete -l lattice.dev/sweep=grid").success().lines().count(), 6);
    assert_eq!(lab.list("default/latticejobs").len(), 1);
    assert!(!lab.lattice("get nodes -l pool=other").success().contains("gpu-1"));
    assert_mentions(lab.lattice("get nodes -l pool=h100").success(), &["gpu-1"]);
}

#[test]
fn secrets_and_volumes_have_flags() {
    let flags = "w --image i --secret-env TOKEN=hub/token --env-from configmap/nccl --volume claim/corpus:/data:ro --dry-run -o json";
    for (command, container) in [("train", "trainer"), ("serve", "server")] {
        let spec: Value = offline(&format!("{command} {flags}"), "").json()["spec"].take();
        let container = &spec["containers"][container];
        assert_eq!(
            container["env"][0]["valueFrom"]["secretKeyRef"],
            json!({"name": "hub", "key": "token"})
        );
        assert_eq!(container["envFrom"], json!([{"configMapRef": {"name": "nccl"}}]));
        assert_eq!(
            container["volumeMounts"],
            json!([{"name": text(&spec["volumes"][0]["name"]), "mountPath": "/data", "readOnly": true}])
        );
    }
}
