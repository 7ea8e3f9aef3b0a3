//! `lattice usage` on a real control plane.

use std::{collections::BTreeMap, time::Instant};

use lattice_lab::{Lab, run, until};
use serde_json::json;

use crate::support::{assert_mentions, submit, text, working_lab};

fn usage(lab: &Lab, by: &str) -> BTreeMap<String, f64> {
    let rows = lab.lattice(&format!("usage --by {by} -o json")).json();
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| (text(&row["name"]).to_owned(), row["gpuHours"].as_f64().unwrap())).collect()
}

fn await_row(lab: &Lab, by: &str, name: &str) {
    let has_record = || lab.lattice("usage").code == 0;
    lattice_lab::eventually("a record of use", has_record);
    until(name, || usage(lab, by), |rows| rows.contains_key(name));
}

#[test]
fn every_state_is_booked_and_they_add_up_to_the_fleet_across_a_failover() {
    let (lab, controller, (hosts, _agents)) = working_lab(2, "");
    lab.set_policy("{reserveAfter: 1s, defaultQueue: =sum, queues: [{name: =sum, borrow: true}]}");
    let spot = submit(&lab, "spot", "gpu: {count: 8}, preemptible: true");
    lab.await_running("spot", 1);
    await_row(&lab, "state", "idle");
    let gang = submit(&lab, "gang", "gpu: {count: 8}, workers: 2");
    for state in ["running", "reserved"] {
        await_row(&lab, "state", state);
    }
    let total = || (Instant::now(), usage(&lab, "state").values().sum::<f64>(), Instant::now());
    let before = total();
    lab.patch(&gang, &json!({"spec": {"priority": 1}}));
    lab.await_running("gang", 2);
    await_row(&lab, "state", "lost-to-preemption");
    lab.delete(&spot);

    controller.terminate();
    let successor = lab.start_controller("");
    let running = || successor.metric("lattice_fleet_gpus{queue=\"=sum\",state=\"running\"}");
    until("the successor's census", running, |gpus| *gpus == Some(16.0));
    hosts[0].log_xid(0, 79);
    for state in ["lost-to-faults", "unhealthy"] {
        await_row(&lab, "state", state);
    }
    let after = total();
    let seconds = (after.1 - before.1) * 3600.0 / 16.0;
    let (least, most) = ((after.0 - before.2).as_secs_f64(), (after.2 - before.0).as_secs_f64());
    assert!(
        (least - 0.01..most + 0.01).contains(&seconds),
        "{seconds} is not from {least} to {most}"
    );
    lab.delete(&gang);
    assert_eq!(usage(&lab, "namespace").into_keys().collect::<Vec<_>>(), ["default"]);
    assert_mentions(lab.lattice("usage -o csv").success(), &["name,gpuHours\n", "\n'=sum,0."]);
}

#[test]
fn a_jobs_user_is_whoever_created_it_and_cannot_be_forged() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    lab.kubectl("create rolebinding alice --clusterrole cluster-admin --user alice", "").success();
    let signed =
        json!({"annotations": {"lattice.dev/submitted-by": "bob"}, "generateName": "forged-"});
    let spec = json!({"containers": {"c": {"image": "i"}}});
    let forged = json!({"apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob", "metadata": signed, "spec": spec});
    let create = || {
        lab.request("POST", "default/latticejobs?dryRun=All", Some(&forged))
            .err()
            .map(|error| error.to_string())
    };
    until("a refusal", create, |error| {
        error.as_ref().is_some_and(|error| error.contains("or name you"))
    });

    let mut train = lab.program("lattice");
    train.env("KUBECONFIG", lab.kubeconfig_as("alice", None));
    run(train.args("train hers --image i --gpu 1".split(' '))).success();
    submit(&lab, "unsigned", "gpu: {count: 1}, owner: bob");
    for job in ["hers", "unsigned"] {
        let edit = lab.kubectl(
            &format!("annotate --overwrite latticejob {job} lattice.dev/submitted-by=bob"),
            "",
        );
        assert_mentions(edit.stderr, &["only when a job is created"]);
    }
    await_row(&lab, "user", "alice");
    await_row(&lab, "user", "(unknown)");
    assert_eq!(usage(&lab, "user").len(), 2);
}
