//! The encryption gate. Istio does not run here, so the test marks pods as its CNI plugin would.

use lattice_lab::{Lab, until};
use serde_json::{Value, json};

use crate::support::{any_crd, assert_mentions, nodes_of, resource, submit, text};

const ZTUNNEL: &str = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: ztunnel, namespace: kube-system}, \
    spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, \
    spec: {tolerations: [{operator: Exists}], containers: [{name: z, image: z}]}}}}";

fn take_in(lab: &Lab, pod: &Value) {
    let redirected =
        json!({"metadata": {"annotations": {"ambient.istio.io/redirection": "enabled"}}});
    lab.patch(&format!("default/pods/{}", text(&pod["metadata"]["name"])), &redirected);
}

#[test]
fn a_pod_that_the_mesh_missed_is_stopped_or_where_plain_traffic_is_allowed_reported() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let crds = [
        ("PeerAuthentication", "peerauthentications"),
        ("AuthorizationPolicy", "authorizationpolicies"),
    ];
    lab.install_crds(
        &crds
            .map(|(kind, plural)| any_crd("security.istio.io/v1", kind, plural, "Namespaced"))
            .concat(),
    );
    let (_controller, _fleet) = (lab.start_controller(""), lab.add_fleet(2));
    lab.apply(ZTUNNEL);
    lab.await_field("latticeclusters/lab", "/status/backends/mesh", "istio");

    let lenient = submit(&lab, "lenient", "gpu: {}");
    let strict = submit(&lab, "strict", "gpu: {}, mesh: true");
    lab.apply(&resource(
        "LatticeService",
        "web",
        "mesh: true, gpu: {}, containers: {c: {image: i}}",
    ));
    let replicas = || lab.list("default/pods?labelSelector=lattice.dev%2Fservice");
    let replica = until("a replica", replicas, |pods| !pods.is_empty()).remove(0);
    let missed = lab.await_running("strict", 1);

    assert_mentions(lab.await_event("strict", "NotInMesh"), &[nodes_of(&missed)[0], "istio-cni"]);
    assert_eq!(lab.await_field(&strict, "/status/attempts", 2)["status"]["retries"], 0);
    let moved = lab.await_running("strict", 1);
    take_in(&lab, &moved[0]);
    assert_ne!(nodes_of(&moved), nodes_of(&missed));

    lab.await_message("default/latticeservices/web", "is not in the mesh");
    lab.await_field(
        &format!("default/pods/{}", text(&replica["metadata"]["name"])),
        "",
        Value::Null,
    );

    assert_eq!(lab.await_message(&lenient, "is not in the mesh")["status"]["attempts"], 1);
    take_in(&lab, &lab.await_running("lenient", 1)[0]);
    lab.await_field(&lenient, "/status/message", "1 of 1 worker running");
    lab.patch(
        "latticeclusters/lab",
        &json!({"spec": {"compliance": {"allowUnencryptedTraffic": false}}}),
    );
    submit(&lab, "later", "gpu: {}");
    lab.await_event("later", "NotInMesh");
    for (job, attempts) in [(&lenient, 1), (&strict, 2)] {
        let status = lab.get(job)["status"].take();
        assert_eq!((&status["phase"], &status["attempts"]), (&json!("Running"), &json!(attempts)));
    }
}
