//! Backfill, start times, fair share and traces on a real control plane.

use jiff::Timestamp;
use lattice_lab::until;
use serde_json::json;

use crate::support::{
    assert_mentions, await_controller_passes, offline, submit, text, version, working_lab,
};

#[test]
fn reserved_nodes_are_lent_until_the_start_that_the_gang_is_told_and_history_replays() {
    let (lab, controller, _fleet) = working_lab(2, "");
    lab.set_policy("{reserveAfter: 1s, queues: [{name: default, borrow: true}]}");
    let first = submit(&lab, "first", "gpu: {count: 8}, timeout: 2h");
    let first_pods = lab.await_running("first", 1);
    let running = lab.await_field(&first, "/status/phase", "Running");
    let gang = submit(&lab, "gang", "gpu: {count: 8}, workers: 2, timeout: 1h");
    lab.await_field(&gang, "/status/reason", "Reserved");
    let told =
        lab.await_object(&gang, "a start time", |job| job["status"]["estimatedStart"].is_string());
    let second = |time| text(time).parse::<Timestamp>().unwrap().as_second();
    let wait = second(&told["status"]["estimatedStart"])
        - second(&running["status"]["admission"]["runningSince"]);
    assert!((7170..=7230).contains(&wait), "{wait}");
    assert_mentions(lab.lattice("why gang").success(), &["It should start in "]);
    assert_mentions(lab.lattice("get jobs gang").success(), &["should start in "]);

    let long = submit(&lab, "long", "gpu: {count: 1}");
    let last = submit(&lab, "last", "gpu: {count: 8}, workers: 2");
    submit(&lab, "short", "gpu: {count: 1}, timeout: 1h");
    let spot = submit(&lab, "spot", "gpu: {count: 1}, preemptible: true");
    let short_pods = lab.await_running("short", 1);
    lab.await_running("spot", 1);
    let why = || lab.lattice("why last").success();
    until("no start time", why, |why| why.contains("work in its way has no timeout"));
    lab.await_object(&long, "a start time", |job| job["status"]["estimatedStart"].is_string());
    lab.await_field(&last, "/status/phase", "Queued");
    await_controller_passes(&controller, 4);
    let before = [&gang, &long, &last].map(|job| version(&lab, job));
    await_controller_passes(&controller, 4);
    assert_eq!([&gang, &long, &last].map(|job| version(&lab, job)), before);

    lab.end_pod(&short_pods[0], 0);
    lab.end_pod(&first_pods[0], 0);
    lab.await_running("gang", 2);
    lab.await_message(&spot, "whose reserved room it had borrowed");
    assert_eq!(lab.get(&gang)["status"]["estimatedStart"], json!(null));

    let trace = lab.lattice("get trace").success();
    assert_mentions(&trace, &["default/first,0,", ",1,8,7200,default,0,false"]);
    assert_mentions(offline("simulate --nodes 2 --trace -", &trace).success(), &["2 jobs in"]);
}

#[test]
fn past_use_outlasts_the_controller() {
    let (lab, controller, _fleet) = working_lab(1, "");
    lab.set_policy(
        "{fairShare: {halfLife: 168h}, queues: [{name: a, borrow: true}, {name: b, borrow: true}]}",
    );
    let earlier = submit(&lab, "earlier", "gpu: {count: 8}, queueName: a");
    let pods = lab.await_running("earlier", 1);
    lab.await_object("lattice-system/configmaps/lattice-past-use", "use by a", |map| {
        text(&map["data"]["use.json"]).contains("\"a\":")
    });
    lab.end_pod(&pods[0], 0);
    lab.await_field(&earlier, "/status/phase", "Succeeded");
    controller.terminate();
    let of_a = submit(&lab, "of-a", "gpu: {count: 8}, queueName: a");
    submit(&lab, "of-b", "gpu: {count: 8}, queueName: b");
    let _successor = lab.start_controller("");
    lab.await_running("of-b", 1);
    lab.await_field(&of_a, "/status/phase", "Queued");
}
