//! The agent's commands on a simulated machine, with no cluster.

use std::fs;

use lattice_lab::{Process, SimulatedHost, program, run, run_with_input, until};
use serde_json::json;

use crate::support::{Watcher, assert_mentions, check, recipe, text};

#[test]
fn judges_constraints_in_order_and_then_health() {
    let host = SimulatedHost::new("n", 8);
    let flag = recipe(
        &host,
        &[
            ("OS.release.ID", "ubuntu"),
            ("GPU.smi.driver", ">= 590"),
            ("K8s.image.x", "1"),
            ("OS.grub.typo", "1"),
        ],
    );
    let judgement = host.validate(flag);
    let statuses: Vec<_> =
        judgement["checks"].as_array().unwrap().iter().map(|c| text(&c["status"])).collect();
    assert_eq!(statuses, ["pass", "fail", "skipped", "unknown", "pass"]);
    assert_eq!(
        (&judgement["verdict"], &judgement["components"]),
        (&json!("non-compliant"), &json!([]))
    );
    assert_eq!(check(&judgement, "GPU.smi.driver")["actual"], "580.82.07");

    let exit = |arguments: &str| run(&mut host.agent(&format!("node-validate {arguments}"))).code;
    assert_eq!(
        [exit(flag), exit(&format!("{flag} --fail-on-drift")), exit("--fail-on-drift")],
        [0, 1, 0]
    );
    let piped = run_with_input(
        &mut host.agent("node-validate --recipe -"),
        "constraints: [{name: K8s.server.version, value: '>= 1'}]",
    );
    assert_mentions(
        piped.success(),
        &["Verdict: unknown", "--kubeconfig", "checks nothing on the node"],
    );
}

#[test]
fn a_machine_with_no_gpu_and_no_cluster_gets_a_useful_answer() {
    let empty = lattice_lab::scratch_folder();
    let found =
        run(program("lattice-agent").args(["node-validate", "--host-root"]).arg(empty.path()));
    assert_mentions(found.success(), &["no NVIDIA GPU is on the PCI bus", "Verdict: unknown"]);
}

#[test]
fn a_folder_that_cannot_be_handed_over_does_not_stop_the_agents_pod() {
    let handed = run(program("lattice-agent").args(["own-folder", "--user=65532", "/nonexistent"]));
    assert_mentions(&handed.stderr, &["cannot hand it over"]);
    handed.success();
}

#[test]
fn a_bad_recipe_exits_2_with_its_file_and_line() {
    let host = SimulatedHost::new("n", 1);
    fs::write(host.beside("broken.yaml"), "constraints:\n- name: a\n value: [\n").unwrap();
    fs::write(host.beside("overlay.yaml"), "apiVersion: aicr.run/v1beta1\nkind: RecipeMetadata\n")
        .unwrap();
    for (file, expected) in [
        ("absent.yaml", "cannot read absent.yaml"),
        ("broken.yaml", "broken.yaml:3"),
        ("overlay.yaml", "overlay.yaml:2"),
    ] {
        let refused = run(&mut host.agent(&format!("node-validate --recipe {file}")));
        assert_eq!((refused.code, refused.stdout.as_str()), (2, ""));
        assert_mentions(refused.stderr, &[expected]);
    }
}

#[test]
fn a_snapshot_has_aicrs_readings_and_no_secret() {
    let host = SimulatedHost::new("n", 2);
    host.write("proc/cmdline", "ro hugepages=8 rd.iscsi.password=hunter2");
    let printed = run(&mut host.agent("snapshot")).success();
    let snapshot = lattice_common::snapshot::Snapshot::parse("stdout", printed.as_bytes()).unwrap();
    for (section, key, value) in [
        ("GPU.smi", "gpu-count", "2"),
        ("GPU.smi", "cuda-version", "13.0"),
        ("GPU.smi", "gpu.product-architecture", "Hopper"),
        ("GPU.smi", "gpu.addressing-mode", "HMM"),
        ("GPU.smi", "gpu.persistence-mode", "Enabled"),
        ("GPU.smi", "gpu.gsp-firmware-version", "580.82.07"),
        ("GPU.hardware", "driver-loaded", "true"),
        ("OS.grub", "hugepages", "8"),
        ("OS.kmod", "nvidia", "true"),
        ("OS.sysctl", "/proc/sys/kernel/hostname", "n"),
    ] {
        assert_eq!(snapshot.readings.get(section, key), Some(value), "{section}.{key}");
    }
    assert!(!printed.contains("hunter2"));
}

#[test]
fn the_drivers_requests_and_hardware_throttling_are_findings() {
    let host = SimulatedHost::new("n", 5);
    host.change(|machine| {
        machine.gpus[0].recovery_action = 4;
        machine.gpus[1].clock_events = 0x48;
        machine.gpus[2].clock_events = 0x4;
        machine.gpus[3].sram_over_threshold = true;
        machine.gpus[4].volatile_ecc_errors = 1;
    });
    host.log([
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 23001, Fatal, egress DST-VC credit overflow",
    ]);
    let judgement = host.validate("");
    let brief = |c: &serde_json::Value| {
        format!("{} {} {}", text(&c["name"]), text(&c["severity"]), c["fatal"] == true)
    };
    let found: Vec<_> = judgement["checks"].as_array().unwrap().iter().map(brief).collect();
    let expected = [
        "health.recovery-action error false",
        "health.throttling error false",
        "health.ecc-sram error false",
        "health.ecc warning false",
        "health.sxid.23001 error true",
    ];
    assert_eq!(found, expected);
}

#[test]
fn the_gate_holds_a_pod_until_the_node_is_compliant() {
    let host = SimulatedHost::new("n", 1);
    host.change(|machine| machine.gpus[0].remap_failed = true);
    let gate = |timeout: &str| {
        host.agent(&format!(
            "gate --verdict-file state/gate/verdict.json --termination-log why --timeout {timeout}"
        ))
    };
    assert_mentions(run(&mut gate("1ms")).stderr, &["is the Lattice agent running"]);

    let agent = Watcher::start(&host, "");
    agent.await_verdict("non-compliant");
    assert_eq!(run(&mut gate("1ms")).code, 1);
    assert_mentions(
        fs::read_to_string(host.beside("why")).unwrap(),
        &["row remap failed", "Replace the GPU"],
    );

    let mut waiting = Process::start(gate("5m"), &host.beside("gate.log"));
    until("the gate to wait", || waiting.log(), |log| log.contains("waiting"));
    host.change(|machine| machine.gpus[0].remap_failed = false);
    assert!(
        until("the gate to open", || waiting.exit_status(), Option::is_some).unwrap().success()
    );
}

#[test]
fn exports_the_aicr_metrics_and_each_gpu() {
    let host = SimulatedHost::new("n", 2);
    host.change(|machine| machine.gpus[1].utilization = 50);
    let agent = Watcher::start(
        &host,
        recipe(
            &host,
            &[("OS.release.ID", "ubuntu"), ("GPU.smi.driver", "< 1"), ("OS.grub.x", "1")],
        ),
    );
    agent.await_verdict("non-compliant");
    assert_mentions(
        agent.process.get("/metrics").1,
        &[
            "aicr_recipe_constraint_status{name=\"OS.release.ID\",severity=\"error\"} 1\n",
            "aicr_recipe_constraint_status{name=\"GPU.smi.driver\",severity=\"error\"} 0\n",
            "aicr_recipe_constraint_status{name=\"OS.grub.x\",severity=\"error\"} -1\n",
            "aicr_drift_check_total{mode=\"recipe\",result=\"drift\"}",
            "aicr_drift_last_check_timestamp_seconds 1",
            "aicr_drift_check_duration_seconds_bucket",
            "aicr_drift_constraints_passed 1\n",
            "aicr_drift_constraints_failed 1\n",
            "aicr_drift_components_ok 0\n",
            "aicr_drift_components_drifted 0\n",
            "aicr_node_compliant{node=\"n\"} 0\n",
            "aicr_node_constraints_passed{node=\"n\"} 1\n",
            "aicr_node_constraints_failed{node=\"n\"} 1\n",
            "aicr_node_validation_duration_seconds_count{node=\"n\"}",
            "aicr_node_validation_total{node=\"n\",result=\"non-compliant\"}",
            "lattice_gpu_utilization_ratio{address=\"0000:28:00.0\",node=\"n\",uuid=\"GPU-n-1\"} 0.5\n",
            "lattice_gpu_power_watts{address=\"0000:28:00.0\",node=\"n\",uuid=\"GPU-n-1\"} 370\n",
            "lattice_gpu_temperature_celsius{",
            "lattice_gpu_memory_used_bytes{",
        ],
    );
    assert_eq!(agent.process.get("/readyz").0, 200);
    assert!(agent.process.terminate().success());
}
