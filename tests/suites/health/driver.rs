//! The fabric, Xids and throttling, as NVIDIA's sources describe them.

use std::fs;

use lattice_lab::{Architecture, Behaviour, OLD_DRIVER, SimulatedHost, eventually, until};
use serde_json::json;

use super::{assert_each_is_found, findings, found, known_host};
use crate::support::{Watcher, assert_mentions, check};

const SWITCH: &str = "sys/bus/pci/devices/0000:05:00.0";
const DRIVER_LOADED: &str = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.82.07";
const TWO_MONTHS: u64 = 60 * 86_400;

#[test]
fn a_fabric_that_has_registered_can_still_be_broken() {
    assert_each_is_found(&[
        (|host| host.change(|it| it.gpus[0].fabric_summary = 1), ""),
        (
            |host| host.change(|it| it.gpus[0].fabric_summary = 2),
            "fabric fails inspect 0000:18:00.0",
        ),
        (
            |host| host.change(|it| it.gpus[0].fabric_summary = 3),
            "fabric warns inspect 0000:18:00.0",
        ),
        // In the mask, 2 is false.
        (|host| host.change(|it| it.gpus[0].fabric_mask = 0xaa), ""),
        (
            |host| host.change(|it| it.gpus[0].fabric_mask = 0xa9),
            "fabric warns inspect 0000:18:00.0",
        ),
        (
            |host| {
                host.install_driver(OLD_DRIVER);
                host.change(|it| it.gpus[0].fabric_mask = 0x9a);
            },
            "fabric fails inspect 0000:18:00.0",
        ),
    ]);
}

#[test]
fn a_fabric_is_judged_with_its_switches_hidden_but_not_under_mig_or_while_the_driver_starts() {
    let host = known_host(2);
    host.remove(SWITCH);
    host.change(|it| it.gpus[1].fabric_status = 23);
    assert_eq!(found(&host, ""), "fabric fails reboot 0000:28:00.0");
    host.change(|it| (it.gpus[1].fabric_state, it.gpus[1].fabric_status) = (1, 0));
    assert_eq!(found(&host, ""), "fabric fails reboot 0000:28:00.0");
    host.log([DRIVER_LOADED]);
    assert_eq!(found(&host, ""), "fabric unknown none 0000:28:00.0");
    host.set_uptime(90_000);
    assert_eq!(found(&host, ""), "fabric fails reboot 0000:28:00.0");
    host.change(|it| (it.gpus[1].is_in_mig_mode, it.gpus[1].nvlinks) = (true, 0));
    assert_eq!(found(&host, ""), "");

    host.change(|it| (it.gpus[0].name, it.gpus[0].fabric_state) = ("NVIDIA GB200".into(), 0));
    assert_eq!(found(&host, ""), "fabric warns inspect 0000:18:00.0");
}

#[test]
fn an_hgx_a100_needs_fabric_manager_on_the_host_or_in_a_container() {
    let host = SimulatedHost::new("n", 1);
    host.change(|it| it.gpus[0].architecture = Architecture::Ampere);
    host.write("sys/bus/pci/devices/0000:18:00.0/device", "0x20b2");
    let listen_on =
        |port| host.write("proc/net/tcp", &format!("sl\n 0: 0100007F:{port:04X} 00000000:0000 0A"));
    listen_on(22);
    assert_eq!(found(&host, ""), "fabric-manager fails reboot node");
    host.write("proc/4242/comm", "nv-fabricmanage");
    assert_eq!(found(&host, ""), "");
    host.remove("proc/4242");
    listen_on(6666);
    assert_eq!(found(&host, ""), "");
}

#[test]
fn an_xid_from_long_before_the_first_start_counts_only_while_the_driver_agrees() {
    let host = SimulatedHost::new("n", 2);
    host.log_xid(0, 120);
    host.set_uptime(TWO_MONTHS);
    assert_eq!(found(&host, ""), "xid.120 warns none 0000:18:00.0");
    host.change(|it| it.gpus[0].recovery_action = 1);
    assert_mentions(found(&host, ""), &["xid.120 fatal reset"]);
    host.change(|it| it.gpus[0].recovery_action = 0);
    assert_eq!(found(&host, ""), "xid.120 warns none 0000:18:00.0");

    // One that came after an agent had started is never old, however long that agent was away.
    host.log_xid(0, 120);
    host.set_uptime(2 * TWO_MONTHS);
    assert_eq!(found(&host, ""), "xid.120 fatal reset 0000:18:00.0");
    host.log_xid(1, 79);
    host.log([DRIVER_LOADED]);
    assert_eq!(found(&host, ""), "xid.79 fatal reboot 0000:28:00.0");
}

#[test]
fn xids_that_a_tenant_can_cause_warn_and_the_new_fatal_ones_do_not() {
    assert_each_is_found(&[
        (|host| host.log_xid(0, 109), "xid.109 warns none 0000:18:00.0"),
        (|host| host.log_xid(0, 119), "xid.119 warns none 0000:18:00.0"),
        (|host| host.log(vec![host.xid_line(0, 119); 3]), "xid.119 fatal reset 0000:18:00.0"),
        (|host| host.log_xid(0, 167), "xid.167 fatal reboot 0000:18:00.0"),
        (|host| host.log_xid(0, 169), "xid.169 fatal reset 0000:18:00.0"),
        (|host| host.log_xid(0, 173), "xid.173 fatal reboot 0000:18:00.0"),
        (|host| host.log_xid(0, 175), "xid.175 fatal reset 0000:18:00.0"),
    ]);
}

#[test]
fn a_slowdown_with_no_stated_cause_must_last() {
    let host = known_host(1);
    let effect_of = |events| {
        host.change(|it| it.gpus[0].clock_events = events);
        found(&host, "").split(' ').nth(1).unwrap_or("none").to_owned()
    };
    assert_eq!(
        [0x8, 0x8, 0x1, 0x8, 0x8, 0x8, 0x8, 0x1, 0x88].map(effect_of).join(" "),
        "warns warns none warns warns warns fails none fails"
    );
}

#[test]
fn a_t4_retires_pages() {
    let host = SimulatedHost::new("n", 1);
    host.change(|it| {
        (it.gpus[0].architecture, it.gpus[0].retired_pages) = (Architecture::Turing, 3);
    });
    assert_eq!(found(&host, ""), "");
    host.change(|it| it.gpus[0].retirement_pending = true);
    assert_eq!(found(&host, ""), "repair-pending warns reset 0000:18:00.0");
    host.change(|it| (it.gpus[0].retirement_pending, it.gpus[0].retired_pages) = (false, 60));
    assert_eq!(found(&host, ""), "retired-pages fails replace 0000:18:00.0");
}

#[test]
fn on_gke_a_fault_names_only_the_pod_that_holds_that_gpu() {
    let host = known_host(2);
    host.change(|it| (it.gpus[0].minor, it.gpus[1].minor) = (5, 0));
    let entry = |id: &str| json!({"PodUID": format!("on-{id}"), "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"0": [id]}});
    let entries = ["nvidia0", "nvidia5", "nvidia5/gi1", "nvidia50"].map(entry);
    host.write(
        "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint",
        &json!({"Data": {"PodDeviceEntries": entries}}).to_string(),
    );
    assert_eq!(found(&host, ""), "");
    host.log_xid(0, 79);
    host.change(|it| it.gpus[0].behaviour = Behaviour::Fail(15));
    let judged = host.validate("--state-dir state");
    assert_eq!(check(&judged, "health.xid.79")["heldBy"], json!(["on-nvidia5", "on-nvidia5/gi1"]));
}

#[test]
fn records_that_the_kernel_overwrote_are_a_warning() {
    let host = SimulatedHost::new("n", 1);
    let agent = Watcher::start(&host, "");
    agent.await_verdict("compliant");
    let mut log = fs::File::options().append(true).open(host.root().join("dev/kmsg")).unwrap();
    std::io::Write::write_all(&mut log, b"6,5000,86400000000,-;after the gap\n").unwrap();
    let metrics = || agent.process.get("/metrics").1;
    until("the warning", metrics, |text| text.contains("check=\"health.kernel-log\""));
    agent.await_verdict("compliant");
}

#[test]
fn a_fatal_xid_does_not_wait_for_a_probe_that_hangs() {
    let host = SimulatedHost::new("n", 1);
    let agent = Watcher::start(&host, "--probe-timeout 1h");
    agent.await_verdict("compliant");
    host.change(|it| it.init = Behaviour::Hang);
    eventually("a probe to hang", || host.has_hung());
    host.log_xid(0, 79);
    let verdict = || fs::read_to_string(host.beside("state/gate/verdict.json")).unwrap();
    until("the verdict", verdict, |text| text.contains("Xid 79"));
}

#[test]
fn an_operator_reclassifies_any_finding() {
    let host = known_host(1);
    host.port(0).set_up(false);
    host.change(|it| it.gpus[0].remap_pending = true);
    assert_eq!(
        found(&host, "--finding rdma-down=warn,row-remap-pending=reset"),
        "row-remap-pending fatal reset 0000:18:00.0; rdma-down warns none mlx5_0/1"
    );
    let judged = host.validate(
        "--state-dir state --finding health.rdma-down=ignore --finding row-remap=replace",
    );
    assert_eq!(findings(&judged), ["row-remap-pending warns reset 0000:18:00.0"]);
    let refused = lattice_lab::run(&mut host.agent("node-validate --finding rdma-dwon=warn"));
    assert_eq!(refused.code, 2);
    assert_mentions(refused.stderr, &["no finding `rdma-dwon`", "rdma-down"]);
}
