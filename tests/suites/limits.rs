//! What is past a stated limit is refused, in a message of bounded size, and costs nobody else.

use lattice_lab::{Lab, until};
use serde_json::{Value, json};

use crate::support::{assert_mentions, await_controller_passes, submit, text, version};

fn policy_of(queues: usize) -> String {
    let queues: Vec<_> = (0..queues).map(|number| format!("{{name: q{number}}}")).collect();
    format!("queues: [{{name: default, borrow: true}}, {}]", queues.join(", "))
}

fn create(lab: &Lab, name: &str, annotations: &Value, container: &Value) -> String {
    let job = json!({
        "apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"gpu": {"count": 1}, "containers": {"main": container}},
    });
    lab.request("POST", "default/latticejobs", Some(&job)).unwrap();
    format!("default/latticejobs/{name}")
}

#[test]
fn a_huge_queue_name_or_spec_is_told_once_and_briefly() {
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.set_policy(&policy_of(100));
    let controller = lab.start_controller("");
    let _fleet = lab.add_fleet(1);
    let huge_name = json!({lattice_common::api::names::QUEUE_ANNOTATION: "q".repeat(250_000)});
    let misdirected = create(&lab, "misdirected", &huge_name, &json!({"image": "i"}));
    let large =
        create(&lab, "large", &json!({}), &json!({"image": "i", "args": ["x".repeat(900_000)]}));

    let told = lab.await_field(&misdirected, "/status/reason", "UnknownQueue");
    assert!(text(&told["status"]["message"]).len() < 500);
    lab.await_message(&large, "the limit is 256 KiB");
    let versions = || [&misdirected, &large].map(|job| version(&lab, job));
    let told = versions();
    submit(&lab, "plain", "gpu: {count: 1}");
    lab.await_running("plain", 1);
    await_controller_passes(&controller, 3);
    assert_eq!(versions(), told);

    lab.patch(&large, &json!({"spec": {"containers": {"main": {"args": ["x"]}}}}));
    lab.await_running("large", 1);
}

#[test]
fn the_largest_policy_is_shown_and_a_larger_one_is_refused() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let _controller = lab.start_controller("");
    let shown = || {
        let printed = lab.lattice("get queues");
        printed.stdout + &printed.stderr
    };
    lab.set_policy(&policy_of(2_999));
    until("the last queue", shown, |queues| queues.contains("q2998"));
    lab.set_policy(&policy_of(12_000));
    let refusal = until("the refusal", shown, |queues| !queues.contains("q2998"));
    assert_mentions(refusal, &["12001 queues", "the limit is 3000"]);
}
