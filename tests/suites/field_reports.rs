//! Failures that other GPU tools have had in production, each as the behaviour that we require.

use std::fs;

use lattice_lab::{Behaviour, GOOD_DRIVER, OLD_DRIVER, SimulatedHost, run};
use serde_json::json;

use crate::support::{Watcher, assert_mentions, check, recipe, text};

fn children(process: u32) -> usize {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    threads
        .map(|thread| {
            fs::read_to_string(thread.path().join("children"))
                .unwrap_or_default()
                .split_whitespace()
                .count()
        })
        .sum()
}

#[test]
fn libraries_replaced_under_a_loaded_module_are_noticed_and_recover() {
    let host = SimulatedHost::new("n", 8);
    host.install_driver(OLD_DRIVER);
    let agent = Watcher::start(&host, "");
    agent.await_verdict("compliant");
    host.install_library(GOOD_DRIVER);
    assert_mentions(agent.await_verdict("non-compliant"), &[OLD_DRIVER, GOOD_DRIVER, "Reboot"]);
    host.install_driver(GOOD_DRIVER);
    agent.await_verdict("compliant");
    host.change(|machine| machine.init = Behaviour::Fail(18));
    assert_mentions(agent.await_verdict("non-compliant"), &["mismatch"]);
}

#[test]
fn a_hung_or_crashing_driver_is_a_finding_and_the_agent_keeps_answering() {
    let host = SimulatedHost::new("n", 2);
    let agent = Watcher::start(&host, "--probe-timeout 2s");
    agent.await_verdict("compliant");
    host.change(|machine| machine.init = Behaviour::Hang);
    assert_mentions(agent.await_verdict("unknown"), &["timed out"]);
    assert_eq!(agent.process.get("/healthz").0, 200);
    assert_eq!(agent.process.metric("lattice_gpu_temperature_celsius"), None);
    agent.await_passes(1);
    assert!(children(agent.process.id()) <= 1);

    host.change(|machine| machine.init = Behaviour::Crash);
    assert_mentions(check(&host.validate(""), "health.nvml"), &["crashed", "SIGABRT"]);
    host.change(|machine| {
        (machine.init, machine.gpus[1].behaviour) = (Behaviour::Answer, Behaviour::Hang);
    });
    let judgement = host
        .validate(&format!("--probe-timeout 3s {}", recipe(&host, &[("GPU.smi.gpu-count", "2")])));
    assert_eq!(judgement["verdict"], "unknown");
    assert_eq!(check(&judgement, "health.gpu-unreadable")["gpu"]["address"], "0000:28:00.0");
}

#[test]
fn a_gpu_lost_at_driver_load_counts_as_xid_79_and_fails_the_count() {
    let host = SimulatedHost::new("n", 8);
    host.change(|machine| drop(machine.gpus.remove(2)));
    host.log([
        "NVRM: The NVIDIA GPU 0000:38:00.0",
        "NVRM: (PCI ID: 10de:2330) installed in this system has",
        "NVRM: fallen off the bus and is not responding to commands.",
    ]);
    let judgement = host.validate(recipe(&host, &[("GPU.smi.gpu-count", "8")]));
    assert_mentions(check(&judgement, "GPU.smi.gpu-count"), &["\"actual\":\"7\"", "fail"]);
    for name in ["health.xid.79", "health.gpu-missing"] {
        assert_eq!(check(&judgement, name)["gpu"]["address"], "0000:38:00.0");
    }
}

#[test]
fn one_lost_gpu_is_named_and_the_other_seven_are_reported() {
    let host = SimulatedHost::new("n", 8);
    let agent = Watcher::start(&host, "");
    agent.await_verdict("compliant");
    host.change(|machine| machine.gpus[3].behaviour = Behaviour::Fail(15));
    assert_mentions(
        agent.await_verdict("non-compliant"),
        &["0000:48:00.0", "GPU-n-3", "1650000003", "lost"],
    );
    let counts = ["lattice_node_gpus_expected", "lattice_node_gpus_healthy", "lattice_gpu_healthy"]
        .map(|name| agent.process.metric(name));
    assert_eq!(counts, [Some(8.0), Some(7.0), Some(7.0)]);
}

#[test]
fn the_agent_itself_never_loads_nvml() {
    let host = SimulatedHost::new("n", 8);
    let agent = Watcher::start(&host, "");
    agent.await_passes(3);
    assert!(host.nvml_inits() >= 3);
    assert!(
        !fs::read_to_string(format!("/proc/{}/maps", agent.process.id()))
            .unwrap()
            .contains("libnvidia-ml")
    );
}

#[test]
fn a_container_that_lost_its_devices_is_unknown_and_not_broken() {
    let host = SimulatedHost::new("n", 8);
    host.change(|machine| machine.init = Behaviour::Fail(999));
    let judgement = host.validate(recipe(&host, &[("GPU.smi.gpu-count", "8")]));
    assert_eq!(judgement["verdict"], "unknown");
    assert_mentions(check(&judgement, "health.nvml"), &["lost access", "restart the agent's pod"]);
}

#[test]
fn a_missing_library_lists_the_paths_tried_and_a_late_one_is_picked_up() {
    let host = SimulatedHost::new("n", 1);
    let (libraries, aside) = (host.root().join("usr"), host.beside("usr"));
    fs::rename(&libraries, &aside).unwrap();
    assert_mentions(
        check(&host.validate(""), "health.nvml"),
        &["run/nvidia/driver/usr/lib64/libnvidia-ml.so.1", "usr/local/glibc", "--nvml-lib"],
    );
    assert_eq!(host.validate("--nvml-lib usr/lib64/libnvidia-ml.so.1")["verdict"], "compliant");

    let agent = Watcher::start(&host, "");
    agent.await_verdict("unknown");
    fs::create_dir_all(host.root().join("run/nvidia/driver")).unwrap();
    fs::rename(aside, host.root().join("run/nvidia/driver/usr")).unwrap();
    agent.await_verdict("compliant");
}

#[test]
fn fabric_must_complete_on_nvswitch_hardware_after_a_grace_period() {
    let host = SimulatedHost::new("n", 2);
    host.change(|machine| machine.gpus[1].fabric_state = 2);
    assert_mentions(host.validate(""), &["non-compliant", "fabricmanager"]);
    host.write("proc/uptime", "45.0 0");
    assert_eq!(host.validate("")["verdict"], "unknown");
    host.change(|machine| (machine.gpus[1].fabric_state, machine.gpus[1].fabric_status) = (3, 999));
    assert_eq!(host.validate("")["verdict"], "non-compliant");

    fs::remove_dir_all(host.root().join("sys/bus/pci/devices/0000:05:00.0")).unwrap();
    host.change(|machine| machine.gpus.iter_mut().for_each(|gpu| gpu.fabric_state = 0));
    assert_eq!(host.validate("")["verdict"], "compliant");
}

#[test]
fn only_a_failed_row_remap_takes_a_gpu_out() {
    let host = SimulatedHost::new("n", 1);
    host.change(|machine| {
        (machine.gpus[0].remapped_rows, machine.gpus[0].lifetime_ecc_errors) = (3, 12);
    });
    assert_eq!(host.validate("")["checks"].as_array().unwrap().len(), 1);
    host.change(|machine| machine.gpus[0].remap_pending = true);
    assert_mentions(host.validate(""), &["\"compliant\"", "warning", "when it is idle"]);
    host.change(|machine| machine.gpus[0].remap_failed = true);
    assert_mentions(host.validate(""), &["non-compliant", "Replace the GPU", "1650000000"]);
}

#[test]
fn xids_are_classed_by_the_catalogue_unless_overridden() {
    let host = SimulatedHost::new("n", 1);
    for code in [94, 45, 109, 185] {
        host.log_xid(0, code);
    }
    assert_eq!(host.validate("")["verdict"], "compliant");
    assert_eq!(host.validate("--xid 94=drain")["verdict"], "non-compliant");
    host.log_xid(0, 120);
    let judgement = host.validate("");
    assert_eq!(judgement["verdict"], "non-compliant");
    assert_mentions(&check(&judgement, "health.xid.120")["clearedBy"], &["reboot", "clear-faults"]);
    assert_eq!(host.validate("--xid 120=ignore")["verdict"], "compliant");
}

#[test]
fn a_flood_collapses_into_a_count() {
    let host = SimulatedHost::new("n", 1);
    host.log(std::iter::repeat_n(host.xid_line(0, 95), 20_000));
    let judgement = host.validate("");
    assert_eq!(
        (judgement["checks"].as_array().unwrap().len(), &judgement["checks"][0]["count"]),
        (1, &json!(20_000))
    );
}

#[test]
fn a_restart_neither_clears_nor_repeats_a_fault() {
    let host = SimulatedHost::new("n", 1);
    let verdict = || text(&host.validate("--state-dir state")["verdict"]).to_owned();
    host.log_xid(0, 120);
    verdict();
    assert_eq!(check(&host.validate("--state-dir state"), "health.xid.120")["count"], 1);

    assert_mentions(
        run(&mut host.agent("clear-faults --state-dir state")).success(),
        &["1 logged fault"],
    );
    assert_eq!([verdict(), verdict()], ["compliant", "compliant"]);

    host.log_xid(0, 120);
    assert_eq!(verdict(), "non-compliant");
    host.write("dev/kmsg", "6,900,0,-;the ring buffer has moved on");
    assert_eq!(verdict(), "non-compliant");

    host.reboot();
    assert_eq!(verdict(), "compliant");
    host.log_xid(0, 79);
    assert_eq!(verdict(), "non-compliant");
}

#[test]
fn links_are_judged_by_the_recipe_and_by_nothing_built_in() {
    let host = SimulatedHost::new("n", 4);
    host.change(|machine| (machine.gpus[2].pcie_width, machine.gpus[3].nvlinks) = (8, 12));
    host.write("sys/bus/pci/devices/0000:18:00.0/current_link_speed", "2.5 GT/s PCIe");
    for (device, state, rate) in [
        ("mlx5_0", "4: ACTIVE", 400),
        ("mlx5_1", "1: DOWN", 400),
        ("mlx5_2", "4: ACTIVE", 100),
        ("mlx5_3", "4: ACTIVE", 400),
    ] {
        host.write(&format!("sys/class/infiniband/{device}/ports/1/state"), state);
        host.write(
            &format!("sys/class/infiniband/{device}/ports/1/rate"),
            &format!("{rate} Gb/sec (4X)"),
        );
    }
    host.write("sys/class/infiniband/mlx5_3/device/vpd", "VA SMDL=SW_MNG");
    assert_eq!(host.validate("")["verdict"], "compliant");
    let wanted = [
        ("GPU.smi.gpu.pcie-width", "16"),
        ("GPU.smi.gpu.nvlink-count", "18"),
        ("NetworkTopology.infiniband.active-ports.400g", ">= 2"),
    ];
    let judgement = host.validate(recipe(&host, &wanted));
    let found = wanted.map(|(name, _)| {
        [text(&check(&judgement, name)["actual"]), text(&check(&judgement, name)["status"])]
    });
    assert_eq!(found, [["8", "fail"], ["12", "fail"], ["1", "fail"]]);
}

#[test]
fn a_module_version_that_cannot_be_parsed_is_unknown() {
    let host = SimulatedHost::new("n", 1);
    host.install_driver("550.120");
    host.write(
        "proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.120  Fri Sep 13 2024",
    );
    assert_eq!(host.validate("")["verdict"], "compliant");
    host.write(
        "proc/driver/nvidia/version",
        "NVRM version: reworded\nGCC version:  gcc version 13.2.0",
    );
    assert_eq!(host.validate("")["verdict"], "unknown");
}

#[test]
fn memory_stays_flat_while_scraped_and_flooded() {
    let host = SimulatedHost::new("n", 8);
    let agent = Watcher::start(&host, "");
    let resident_kib_after = |rounds: u32| {
        for _ in 0..rounds {
            host.log(std::iter::repeat_n(host.xid_line(0, 13), 2_000));
            agent.await_passes(1);
        }
        let status = fs::read_to_string(format!("/proc/{}/status", agent.process.id())).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<i64>().ok()
            })
            .unwrap()
    };
    let (warm, later) = (resident_kib_after(10), resident_kib_after(30));
    assert!(later - warm < 1024, "grew from {warm} to {later} KiB");
}
