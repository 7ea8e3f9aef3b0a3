//! Agents and the controller on a real control plane: reports, labels, recipes and expiry.

use lattice_lab::{Behaviour, GOOD_DRIVER, Lab, OLD_DRIVER, eventually, run, until};
use serde_json::{Value, json};

use crate::support::{
    DRIVER_580, LABEL, assert_mentions, await_controller_passes, await_passes, check, nodes_of,
    recipe, resource, submit, text, version,
};

fn await_condition(lab: &Lab, node: &str, reason: &str) {
    lab.await_object(&format!("nodes/{node}"), reason, |node| {
        node["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|found| found["type"] == "LatticeCompliant" && found["reason"] == reason)
    });
}

#[test]
fn a_gang_is_bound_only_to_compliant_nodes_and_a_silent_agents_label_expires() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let _controller = lab.start_controller("");
    let (hosts, mut agents) = lab.add_fleet(3);
    hosts[0].install_driver(OLD_DRIVER);
    lab.apply(&resource("NodeRecipe", "h100", DRIVER_580));
    lab.await_label("gpu-1", false);
    assert_mentions(lab.await_event("gpu-1", "NonCompliant"), &[OLD_DRIVER, "Upgrade the driver."]);
    let report = lab.get("nodereports/gpu-1");
    assert_eq!(
        report["metadata"]["ownerReferences"][0]["uid"],
        lab.get("nodes/gpu-1")["metadata"]["uid"]
    );
    assert_eq!(lab.get("lattice-system/leases/gpu-1")["spec"]["leaseDurationSeconds"], 10);

    let too_large = submit(&lab, "too-large", "workers: 3, gpu: {count: 8}");
    assert_eq!(
        lab.await_message(&too_large, "gpu-1 is non-compliant")["status"]["phase"],
        "Queued"
    );
    let gang = submit(&lab, "gang", "workers: 2, gpu: {count: 8}");
    let pods = lab.await_running("gang", 2);
    assert_eq!(nodes_of(&pods), ["gpu-2", "gpu-3"]);
    assert!(!pods[0]["spec"].to_string().contains("recipe-compliant"));
    assert_eq!(lab.get("default/jobs/too-large"), Value::Null);
    assert_mentions(
        lab.lattice("get nodes").success(),
        &["non-compliant", OLD_DRIVER, "ODD ONE OUT"],
    );

    drop(agents.remove(1));
    lab.await_label("gpu-2", false);
    await_condition(&lab, "gpu-2", "AgentSilent");
    assert_eq!(lab.lattice("get nodes gpu-2 -o json").json()["items"][0]["verdict"], "unknown");
    assert_eq!(lab.get(&gang)["status"]["phase"], "Running");
    agents.push(lab.start_agent(&hosts[1], ""));
    lab.await_label("gpu-2", true);

    for pod in &pods {
        lab.end_pod(pod, 0);
    }
    lab.await_field(&gang, "/status/phase", "Succeeded");
    hosts[0].install_driver(GOOD_DRIVER);
    assert_eq!(lab.await_running("too-large", 3).len(), 3);
    assert_mentions(
        lab.lattice("get jobs -A").success(),
        &["NAMESPACE", "gang", "2/2", "8x GPU", "Succeeded"],
    );

    // The Lease outlasts the test, so only the boot can be what withdraws the label.
    let rebooting = lab.add_node("rebooting");
    let agent = lab.start_agent(&rebooting, "--interval 1h");
    lab.await_label("rebooting", true);
    drop(agent);
    lab.reboot(&rebooting);
    lab.await_label("rebooting", false);
    await_condition(&lab, "rebooting", "EarlierBoot");
}

#[test]
fn a_quiet_node_writes_only_its_lease_also_across_restarts_floods_and_outages() {
    let mut lab = Lab::start();
    let controller = lab.start_controller("");
    let (hosts, mut agents) = lab.add_fleet(1);
    await_condition(&lab, "gpu-1", "Compliant");
    let stored = |lab: &Lab| [version(lab, "nodes/gpu-1"), version(lab, "nodereports/gpu-1")];
    let before = stored(&lab);
    hosts[0].change(|machine| machine.gpus.iter_mut().for_each(|gpu| gpu.utilization = 80));
    assert!(agents.remove(0).terminate().success());
    let agent = lab.start_agent(&hosts[0], "");
    lab.await_object("lattice-system/leases/gpu-1", "telemetry", |lease| {
        lease.to_string().contains(r#"utilization\":80"#)
    });
    await_passes(&agent, 2);
    assert_eq!(stored(&lab), before);

    lab.stop_api_server();
    assert_mentions(
        until("the agent to notice", || agent.get("/readyz"), |(code, _)| *code == 503).1,
        &["API server"],
    );
    await_passes(&agent, 2);
    eventually("the controller to step down", || {
        controller.metric("lattice_controller_leader") == Some(0.0)
    });
    lab.start_api_server();
    eventually("the agent to publish again", || agent.get("/readyz").0 == 200);
    eventually("the controller to lead again", || {
        controller.metric("lattice_fleet_nodes{verdict=\"compliant\"}") == Some(1.0)
    });
    await_controller_passes(&controller, 2);
    assert_eq!(stored(&lab), before);

    hosts[0].log_xid(0, 45);
    lab.await_field("nodereports/gpu-1", "/status/checks/0/name", "health.xid.45");
    let with_one = stored(&lab);
    for _ in 0..2 {
        hosts[0].log(std::iter::repeat_n(hosts[0].xid_line(0, 45), 500));
        await_passes(&agent, 1);
    }
    assert_eq!((stored(&lab), &with_one[0]), (with_one.clone(), &before[0]));

    lab.delete("nodereports/gpu-1");
    lab.await_field("nodereports/gpu-1", "/status/verdict", "compliant");
}

#[test]
fn a_recipe_that_turns_invalid_or_loses_its_source_keeps_its_last_valid_version() {
    let lab = Lab::start();
    let _controller = lab.start_controller("");
    let (hosts, mut agents) = lab.add_fleet(2);
    let await_report = |node: &str, what: &str, holds: fn(&str) -> bool| {
        lab.await_object(&format!("nodereports/{node}"), what, |report| {
            holds(&report["status"]["checks"].to_string())
        })["status"]
            .clone()
    };
    hosts[0].install_driver(OLD_DRIVER);

    lab.apply(&resource(
        "NodeRecipe",
        "never",
        "constraints: [{name: GPU.smi.driver, value: '~580'}]",
    ));
    lab.await_message("noderecipes/never", "invalid, and not in force: spec.constraints[0].value");
    lab.apply(&resource("NodeRecipe", "r", &format!("mode: audit, {DRIVER_580}")));
    let audited = await_report("gpu-1", "the audit", |checks| checks.contains(OLD_DRIVER));
    assert_eq!(
        (text(&audited["verdict"]), text(&check(&audited, "GPU.smi.driver")["status"])),
        ("compliant", "fail")
    );

    let source = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "aicr", "namespace": "lattice-system"},
        "data": {"snapshot.yaml": format!("{{kind: RecipeResult, {DRIVER_580}}}")}});
    lab.apply(&source.to_string());
    lab.apply(&resource("NodeRecipe", "r", "from: 'cm://lattice-system/aicr', constraints: [{name: K8s.node.kubelet-version, value: 1.34.x}]"));
    lab.await_label("gpu-1", false);
    await_report("gpu-2", "both parts", |checks| {
        checks.contains("kubelet-version") && checks.contains(">= 580")
    });

    lab.delete("lattice-system/configmaps/aicr");
    lab.await_message(
        "noderecipes/r",
        "last valid version stays in force: spec.from: cm://lattice-system/aicr does not exist",
    );
    lab.apply(&resource("NodeRecipe", "r", "from: 'cm://default/aicr'"));
    lab.await_message("noderecipes/r", "is not a ConfigMap of the controller's namespace");
    agents.clear();
    std::fs::remove_dir_all(hosts[0].beside("state")).unwrap();
    agents.extend(hosts.iter().map(|host| lab.start_agent(host, "")));
    await_passes(&agents[0], 2);
    assert_eq!(
        ["gpu-1", "gpu-2"].map(|node| lab
            .get(&format!("nodes/{node}"))
            .pointer(LABEL)
            .cloned()
            .unwrap()),
        ["false", "true"]
    );

    lab.lattice("node override gpu-1 --for 4s --reason canary").success();
    await_report("gpu-1", "the override", |checks| checks.contains("canary"));
    lab.await_label("gpu-1", true);
    lab.await_label("gpu-1", false);

    lab.apply(&resource(
        "NodeRecipe",
        "r",
        &format!("nodeSelector: {{matchLabels: {{pool: other}}}}, {DRIVER_580}"),
    ));
    lab.await_label("gpu-1", true);
    assert_eq!(agents[0].metric("aicr_recipe_constraint_status"), None);
}

#[test]
fn an_agent_stands_aside_for_the_gpu_operator_and_faults_clear_by_command() {
    let lab = Lab::start();
    let host = lab.add_node("gpu-1");
    let once = |arguments: &str| {
        run(host
            .agent(&format!("{arguments} -o json"))
            .env("KUBECONFIG", lab.agent_kubeconfig("gpu-1")))
    };
    assert_mentions(once("node-validate --node-name absent").stderr, &["no Node of this name"]);
    assert_eq!(once("node-validate --node-name gpu-1 --observe-only --fail-on-drift").code, 0);
    assert_eq!(
        (
            lab.get("nodes/gpu-1").pointer(LABEL),
            text(&lab.get("nodereports/gpu-1")["status"]["verdict"])
        ),
        (None, "compliant")
    );
    assert_mentions(
        once("snapshot --node-name gpu-1").success(),
        &["container-runtime-name", "v1.34"],
    );

    let agent = lab.start_agent(&host, "");
    lab.await_label("gpu-1", true);
    let pause = |value: &str| {
        lab.patch(
            "nodes/gpu-1",
            &json!({"metadata": {"labels": {"nvidia.com/gpu.deploy.dcgm": value}}}),
        );
    };
    pause("paused-for-driver-upgrade");
    assert_eq!(
        lab.await_message("nodereports/gpu-1", "maintenance")["status"]["verdict"],
        "unknown"
    );
    let inits = host.nvml_inits();
    await_passes(&agent, 2);
    assert_eq!(host.nvml_inits(), inits);
    pause("true");
    lab.await_label("gpu-1", true);

    host.log_xid(1, 120);
    lab.await_message("nodereports/gpu-1", "Xid 120");
    lab.lattice("node clear-faults gpu-1").success();
    lab.await_message("nodereports/gpu-1", "recovering from health.xid.120");
    lab.await_label("gpu-1", true);
}

#[test]
fn when_much_of_the_fleet_fails_at_once_nothing_is_admitted_stripped_or_requeued() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("");
    let (hosts, agents) = lab.add_fleet(5);
    let gang = submit(&lab, "gang", "workers: 2, gpu: {count: 8}");
    lab.await_running("gang", 2);

    drop(agents);
    eventually("every Lease to run out", || {
        controller.metric("lattice_fleet_silent_nodes") == Some(5.0)
    });
    assert_eq!(controller.metric("lattice_fleet_mass_event_nodes"), Some(5.0));
    assert_mentions(lab.await_event("gpu-1", "MassFailure"), &["5 nodes"]);
    lab.await_message(&submit(&lab, "late", "gpu: {count: 1}"), "its agent is silent");
    await_condition(&lab, "gpu-5", "AgentSilent");
    lab.await_message(&gang, "so many fell silent at once");
    assert!(lab.list("nodes").iter().all(|node| node.pointer(LABEL).unwrap() == "true"));

    for host in &hosts {
        host.change(|machine| machine.gpus[0].behaviour = Behaviour::Fail(15));
    }
    let _agents: Vec<_> = hosts.iter().map(|host| lab.start_agent(host, "")).collect();
    eventually("every node to fault", || {
        controller.metric("lattice_fleet_nodes{verdict=\"non-compliant\"}") == Some(5.0)
    });
    let faulted = jiff::Timestamp::now();
    lab.await_object(
        "lattice-system/leases/gpu-1",
        "a lone fault to have been acted on",
        |lease| {
            text(&lease["spec"]["renewTime"])
                .parse::<jiff::Timestamp>()
                .unwrap()
                .duration_since(faulted)
                .as_secs()
                > 6
        },
    );
    let status = &lab.get(&gang)["status"];
    assert_eq!((text(&status["phase"]), &status["attempts"]), ("Running", &json!(1)));
}

#[test]
fn a_gate_with_no_rights_reads_the_servers_version_and_publishes_nothing() {
    let lab = Lab::start();
    let host = lab.add_node("gpu-1");
    let gate = format!(
        "node-validate --fail-on-drift {}",
        recipe(&host, &[("K8s.server.version", ">= 1.30")])
    );
    let unasked = run(host.agent(&gate).env("KUBECONFIG", lab.kubeconfig()));
    assert_eq!(unasked.code, 1);
    assert_mentions(unasked.stdout, &["give --kubeconfig"]);
    run(host.agent(&gate).arg("--kubeconfig").arg(lab.kubeconfig_as("nobody", None))).success();
    assert_eq!(lab.list("nodereports").len(), 0);
}
