//! What the chart's roles and admission policies let each party do.

use lattice_lab::{Cluster, Lab, until};
use serde_json::{Value, json};

use crate::support::submit;

/// Policies and aggregated roles take a moment to come into force.
#[track_caller]
pub(crate) fn assert_outcomes(user: &Cluster, requests: &[(&str, &str, Value, &str)]) {
    for (method, object, body, expected) in requests {
        let path = format!("{object}{}", if *method == "GET" { "" } else { "?dryRun=All" });
        let ask = || match user.request(method, &path, Some(body).filter(|body| !body.is_null())) {
            Ok(_) => "allowed".to_owned(),
            Err(error) => error.to_string(),
        };
        until(&format!("{method} {object} {body}: {expected}"), ask, |outcome| {
            outcome.contains(expected)
        });
    }
}

fn labels(key: &str) -> Value {
    json!({"metadata": {"labels": {key: "other"}}})
}

#[test]
fn each_party_can_write_only_what_is_its_own() {
    const LABEL: &str = "aicr.nvidia.com/recipe-compliant";
    let lab = Lab::start();
    let _fleet = lab.add_fleet(2);
    let job = submit(&lab, "j", "gpu: {}");
    let (own_node, forged) =
        ("only for the node that it runs on", json!({"status": {"message": "forged"}}));
    assert_outcomes(
        &Cluster::connect(&lab.agent_kubeconfig("gpu-1")),
        &[
            ("PATCH", "nodes/gpu-2", labels(LABEL), own_node),
            ("PATCH", "nodes/gpu-1", labels("pool"), "only its own labels"),
            (
                "PATCH",
                "nodes/gpu-1",
                json!({"metadata": {"labels": {"pool": null}}}),
                "only its own labels",
            ),
            ("PATCH", "nodes/gpu-1", json!({"spec": {"taints": null}}), "nothing of a Node but"),
            (
                "PATCH",
                "nodes/gpu-1",
                json!({"metadata": {"annotations": {"lattice.dev/override-until": "2099"}}}),
                "nothing of a Node but",
            ),
            ("PATCH", "nodereports/gpu-2/status", forged.clone(), own_node),
            ("PATCH", "lattice-system/leases/gpu-2", labels("a"), own_node),
            (
                "POST",
                "lattice-system/leases",
                json!({"metadata": {"name": "lattice-controller.leader"}}),
                own_node,
            ),
            ("GET", "/api/v1/namespaces/default/secrets/any", Value::Null, "forbidden"),
            ("PATCH", "nodes/gpu-1", labels(LABEL), "allowed"),
        ],
    );
    assert_outcomes(
        &Cluster::connect(&lab.agent_kubeconfig("")),
        &[("PATCH", "nodes/gpu-1", labels(LABEL), own_node)],
    );

    let owned = json!({"metadata": {"name": "x", "ownerReferences": [{"apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob", "name": "j", "uid": "1"}]}});
    assert_outcomes(
        &Cluster::connect(&lab.controller_kubeconfig()),
        &[
            (
                "POST",
                "kube-system/serviceaccounts",
                owned.clone(),
                "no workload in a system namespace",
            ),
            (
                "DELETE",
                "default/services/kubernetes",
                Value::Null,
                "only what a Lattice resource owns",
            ),
            (
                "PATCH",
                "nodes/gpu-1",
                json!({"spec": {"unschedulable": true}}),
                "nothing of a Node but",
            ),
            ("PATCH", "nodes/gpu-1/status", labels("pool"), "only its own labels"),
            ("GET", "/api/v1/namespaces/default/secrets", Value::Null, "forbidden"),
            (
                "POST",
                "/api/v1/namespaces/lattice-system/secrets",
                json!({"metadata": {"name": "any"}}),
                "only the Secret",
            ),
            (
                "GET",
                "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
                Value::Null,
                "forbidden",
            ),
            ("POST", "default/serviceaccounts", owned, "allowed"),
        ],
    );

    for (role, may_edit) in [("view", "forbidden"), ("edit", "allowed"), ("admin", "allowed")] {
        lab.kubectl(&format!("create rolebinding {role} --clusterrole {role} --user {role}"), "")
            .success();
        assert_outcomes(
            &Cluster::connect(&lab.kubeconfig_as(role, None)),
            &[
                ("GET", &job, Value::Null, "allowed"),
                ("PATCH", &job, json!({"spec": {"priority": 1}}), may_edit),
                ("PATCH", &format!("{job}/status"), forged.clone(), "forbidden"),
            ],
        );
    }
}
