//! What must not start a repair, and who may not.

use lattice_lab::{Behaviour, Cluster, Lab, OLD_DRIVER};
use serde_json::{Value, json};

use super::{FIRST_GPU, ask, await_person, await_phase, own, repairing_lab};
use crate::{
    rights::assert_outcomes,
    support::{DRIVER_580, assert_mentions, await_controller_passes, await_passes, resource},
};

#[test]
fn it_is_off_by_default_fence_only_advises_and_an_agent_needs_its_flag() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("");
    let (hosts, mut agents) = lab.add_repairing_fleet(3, "");
    lab.apply(&resource("NodeRecipe", "r", DRIVER_580));
    hosts[0].log_xid(0, 48);
    hosts[1].install_driver(OLD_DRIVER);
    hosts[2].change(|machine| machine.gpus[0].behaviour = Behaviour::Fail(999));
    for host in &hosts {
        lab.await_label(host.name(), false);
    }
    await_controller_passes(&controller, 3);
    assert!(lab.list("noderepairs").is_empty() && !lab.is_fenced("gpu-1"));

    lab.set_repair("mode: fence");
    lab.await_message("latticeclusters/lab", "set the chart's repair.mode");
    lab.turn_on_repair("fence", "");
    assert_mentions(
        await_person(&lab, &own("gpu-1", 1), "NotAllowed"),
        &["repair.mode is fence", "Reset the GPU"],
    );
    lab.await_fence("gpu-1", true);
    lab.lattice("node clear-faults gpu-1").success();
    lab.await_fence("gpu-1", false);

    agents.remove(0);
    let unwilling = lab.start_agent(&hosts[0], "");
    lab.await_field("nodereports/gpu-1", "/status/repair", Value::Null);
    lab.turn_on_repair("auto", "");
    hosts[0].log_xid(0, 48);
    assert_mentions(await_person(&lab, &own("gpu-1", 2), "NotAllowed"), &["--allow-repair"]);
    assert!(hosts.iter().all(|host| host.calls().is_empty()));
    drop(unwilling);
    let _willing = lab.start_repairing_agent(&hosts[0], "");
    await_phase(&lab, &own("gpu-1", 2), "Succeeded");
    assert_eq!(hosts[0].calls(), [FIRST_GPU]);
    assert_eq!(lab.list("noderepairs").len(), 2, "drift or an unknown reading started a repair");
}

#[test]
fn a_mass_failure_pauses_repairs_but_not_a_persons() {
    let (lab, controller, (hosts, _agents)) = repairing_lab(5, "maxUnavailable: 5");
    for host in &hosts {
        host.log_xid(0, 48);
    }
    lattice_lab::until(
        "the pause",
        || controller.metric("lattice_repairs_paused"),
        |paused| *paused == Some(1.0),
    );
    await_controller_passes(&controller, 8);
    assert!(hosts.iter().all(|host| host.calls().is_empty() && !lab.is_fenced(host.name())));

    await_phase(&lab, &ask(&lab, "asked", "nodeName: gpu-3, action: Reset"), "Succeeded");
    for host in &hosts {
        host.await_calls(&[FIRST_GPU]);
    }
}

#[test]
fn only_the_controller_orders_a_step_and_it_gains_no_other_right() {
    let (lab, controller, (hosts, agents)) = repairing_lab(2, "");
    let other = ask(&lab, "other", "nodeName: gpu-2, action: Reboot");
    hosts[1].await_calls(&["reboot"]);
    assert!(controller.terminate().success());
    let mark = lab.get("nodes/gpu-2")["metadata"]["annotations"].take();
    lab.patch("nodes/gpu-1", &json!({"metadata": {"annotations": mark}}));
    await_passes(&agents[0], 3);
    assert!(hosts[0].calls().is_empty());

    let repair: Value =
        serde_saphyr::from_str(&resource("NodeRepair", "x", "nodeName: gpu-2, action: Reboot"))
            .unwrap();
    lab.kubectl("create rolebinding admin --clusterrole admin --user tenant", "").success();
    for party in [lab.agent_kubeconfig("gpu-1"), lab.kubeconfig_as("tenant", None)] {
        assert_outcomes(
            &Cluster::connect(&party),
            &[
                ("POST", "noderepairs", repair.clone(), "forbidden"),
                ("PATCH", &format!("{other}/status"), json!({}), "forbidden"),
                (
                    "PATCH",
                    "nodes/gpu-1",
                    json!({"metadata": {"annotations": {"lattice.dev/repair": "{}"}}}),
                    "forbidden",
                ),
            ],
        );
    }
    assert_outcomes(
        &lab,
        &[("PATCH", &other, json!({"spec": {"nodeName": "gpu-1"}}), "cannot change")],
    );

    let check = |change: Value| {
        let owner = json!({"apiVersion": "lattice.dev/v1alpha1", "kind": "NodeRepair", "name": "x", "uid": "1"});
        let mut spec = json!({"automountServiceAccountToken": false, "containers": [{"name": "c", "image": "i"}]});
        spec.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        json!({"metadata": {"name": "x", "ownerReferences": [owner]}, "spec": spec})
    };
    let (pods, refused, not_ours) =
        ("lattice-system/pods", "no token, no Secret", "nothing of a Node but");
    let controller = Cluster::connect(&lab.controller_kubeconfig());
    assert_outcomes(
        &controller,
        &[
            ("POST", pods, check(json!({})), "allowed"),
            ("POST", pods, check(json!({"automountServiceAccountToken": true})), refused),
            (
                "POST",
                pods,
                check(json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]})),
                refused,
            ),
            ("POST", "kube-system/pods", check(json!({})), "no workload in a system namespace"),
            ("PATCH", "nodes/gpu-1", json!({"spec": {"taints": null}}), not_ours),
            ("PATCH", "nodes/gpu-1", json!({"spec": {"unschedulable": true}}), not_ours),
            (
                "PATCH",
                "nodes/gpu-1",
                json!({"metadata": {"annotations": {"other": "x"}}}),
                not_ours,
            ),
        ],
    );
    lab.grant_rights("");
    assert_outcomes(
        &controller,
        &[
            ("GET", "noderepairs", Value::Null, "forbidden"),
            (
                "POST",
                "default/pods/x/eviction",
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "x"}}),
                "forbidden",
            ),
            ("POST", pods, check(json!({})), "no workload in a system namespace"),
            (
                "PATCH",
                "nodes/gpu-1",
                json!({"metadata": {"annotations": {"lattice.dev/repair": null}}}),
                not_ours,
            ),
        ],
    );
}
