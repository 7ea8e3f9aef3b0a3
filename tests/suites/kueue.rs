//! What the stack suite learned from real Kueue. Here the test writes Kueue's side.

use lattice_lab::Lab;
use serde_json::{Value, json};

use crate::support::{any_crd, assert_mentions, submit};

const WORKLOAD: &str = "default/workloads/latticejob-j";

fn kueue_says(lab: &Lab, kind: &str, status: &str, message: &str) {
    let condition = json!({"type": kind, "status": status, "reason": "R", "message": message, "lastTransitionTime": "2027-01-01T00:00:00Z"});
    lab.patch(&format!("{WORKLOAD}/status"), &json!({"status": {"conditions": [condition]}}));
}

#[test]
fn a_job_is_charged_once_gives_kueues_reason_and_reports_its_pods_ready() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let kinds = [("Workload", "workloads"), ("LocalQueue", "localqueues")];
    lab.install_crds(
        &kinds
            .map(|(kind, plural)| any_crd("kueue.x-k8s.io/v1beta2", kind, plural, "Namespaced"))
            .concat(),
    );
    lab.apply("{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: default}}");
    let (_controller, _fleet) = (lab.start_controller("--admission kueue"), lab.add_fleet(1));

    let job = submit(&lab, "j", "queueName: team, gpu: {}");
    lab.await_message(&job, "kubectl label latticejob j kueue.x-k8s.io/queue-name=team");
    assert_eq!(lab.get(WORKLOAD), Value::Null);
    lab.kubectl("label latticejob j kueue.x-k8s.io/queue-name=team", "").success();
    lab.await_message(&job, "waits for Kueue");
    kueue_says(&lab, "QuotaReserved", "False", "LocalQueue team doesn't exist");
    lab.await_message(&job, "doesn't exist");
    assert_mentions(lab.lattice("why j").success(), &["LocalQueue team doesn't exist"]);

    kueue_says(&lab, "Admitted", "True", "");
    let ready = lab.await_field(WORKLOAD, "/status/conditions/1/type", "PodsReady");
    assert_eq!(ready["status"]["conditions"][1]["status"], "True");
    lab.patch(&job, &json!({"spec": {"priority": 4}}));
    lab.await_field(WORKLOAD, "/spec/priority", 4);
}

#[test]
fn the_chart_lets_kueue_read_our_jobs() {
    let lab = Lab::without_lattice();
    lab.helm("install lattice manifests/chart --set controller.admission=kueue").success();
    let ask = "auth can-i get latticejobs --as system:serviceaccount:kueue-system:kueue-controller-manager";
    lattice_lab::until("the right", || lab.kubectl(ask, "").stdout, |answer| answer == "yes\n");
}
