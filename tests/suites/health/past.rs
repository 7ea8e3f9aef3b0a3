//! A machine against what it has been.

use std::fs;

use lattice_lab::{Architecture, Behaviour, SimulatedHost, run};

use super::{assert_each_is_found, found, known_host};
use crate::support::{assert_mentions, check};

const SECOND_GPU: &str = "sys/bus/pci/devices/0000:28:00.0";

fn set(host: &SimulatedHost, port: u8, file: &str, content: &str) {
    host.port(port).set(file, content);
}

fn take_out_second_gpu(host: &SimulatedHost) {
    host.change(|it| drop(it.gpus.pop()));
    host.remove(SECOND_GPU);
    host.reboot();
}

#[test]
fn a_port_that_loses_something_fails_the_node() {
    assert_each_is_found(&[
        (|host| set(host, 1, "state", "1: DOWN"), "rdma-down fails inspect mlx5_1/1"),
        (
            |host| set(host, 1, "phys_state", "6: LinkErrorRecovery"),
            "rdma-down fails inspect mlx5_1/1",
        ),
        (
            |host| host.write("sys/class/net/eth7/operstate", "down"),
            "rdma-down fails inspect mlx5_7/1",
        ),
        (|host| host.port(2).remove(), "rdma-missing fails reboot mlx5_2/1"),
        (|host| set(host, 3, "rate", "200 Gb/sec (2X NDR)"), "rdma-rate fails inspect mlx5_3/1"),
        (|host| set(host, 4, "counters/link_downed", "1"), "rdma-flap fails inspect mlx5_4/1"),
        (
            |host| set(host, 5, "hw_counters/rnr_nak_retry_err", "1"),
            "rdma-errors fails inspect mlx5_5/1",
        ),
        (|host| set(host, 5, "counters/symbol_error", "3"), ""),
        (
            |host| set(host, 5, "counters/symbol_error", "5000"),
            "rdma-errors fails inspect mlx5_5/1",
        ),
        (
            |host| set(host, 5, "counters/port_rcv_errors", "65000"),
            "rdma-errors warns inspect mlx5_5/1",
        ),
        (
            |host| set(host, 7, "gids/3", "0000:0000:0000:0000:0000:0000:0000:0000"),
            "rdma-address fails inspect mlx5_7/1",
        ),
        (
            |host| _ = host.port(6).set_on_card("current_link_width", "8"),
            "pcie-width fails reboot mlx5_6/1",
        ),
        (
            |host| _ = host.port(6).set_on_card("aer_dev_fatal", "TOTAL_ERR_FATAL 1"),
            "pcie-error fails reboot mlx5_6/1",
        ),
    ]);
}

#[test]
fn uncabled_ports_virtual_functions_management_cards_and_old_counts_are_no_fault() {
    let host = SimulatedHost::new("n", 1);
    host.port(0).set_up(false).set("rate", "10 Gb/sec (4X SDR)");
    host.port(1).set_on_card("physfn", "");
    host.port(2).set_on_card("vpd", "VA SMDL=SW_MNG");
    host.port(3).make_roce("eth0");
    host.write("proc/net/route", "Iface\tDestination\neth0\t00000000\t0100000A");
    host.port(4).set("counters/link_downed", "17").set("counters/symbol_error", "9000");
    assert_eq!(found(&host, ""), "");
    host.port(0).set("counters/link_downed", "4");
    host.port(1).remove();
    host.port(2).set_up(false);
    host.port(3).set("counters/link_downed", "1");
    host.port(4).set("counters/symbol_error", "0");
    assert_eq!(found(&host, ""), "");
}

#[test]
fn a_gpu_that_loses_something_fails_the_node() {
    assert_each_is_found(&[
        (|host| host.change(|it| it.gpus[1].nvlinks = 17), "nvlink-down fails reset 0000:28:00.0"),
        (
            |host| host.change(|it| it.gpus[1].nvlink_recoveries = 1),
            "nvlink-errors fails reset 0000:28:00.0",
        ),
        (|host| host.change(|it| it.gpus[1].nvlink_errors = 2), ""),
        (
            |host| host.change(|it| it.gpus[1].nvlink_errors = 100_000),
            "nvlink-errors fails reset 0000:28:00.0",
        ),
        (
            |host| host.change(|it| it.gpus[1].pcie_width = 8),
            "pcie-width fails reboot 0000:28:00.0",
        ),
        (|host| host.write(&format!("{SECOND_GPU}/current_link_speed"), "2.5 GT/s PCIe"), ""),
        (take_out_second_gpu, "gpu-missing fails inspect 0000:28:00.0"),
    ]);
}

#[test]
fn a_card_that_narrows_its_link_while_idle_is_judged_by_its_width_at_work() {
    let host = SimulatedHost::new("n", 1);
    host.change(|it| it.gpus[0].architecture = Architecture::Turing);
    let narrow = "pcie-width fails reboot 0000:18:00.0";
    for (utilization, width, expected) in
        [(90, 16, ""), (0, 8, ""), (90, 8, narrow), (0, 8, narrow)]
    {
        host.change(|it| (it.gpus[0].utilization, it.gpus[0].pcie_width) = (utilization, width));
        assert_eq!(found(&host, ""), expected);
    }
    host.reboot();
    assert_eq!(found(&host, ""), "");
}

#[test]
fn links_to_a_peer_in_mig_mode_and_errors_from_while_nvml_was_away_are_no_fault() {
    let host = known_host(2);
    host.change(|it| it.init = Behaviour::Fail(9));
    assert_mentions(found(&host, ""), &["nvml unknown"]);
    host.change(|it| (it.init, it.gpus[0].nvlink_recoveries) = (Behaviour::Answer, 18));
    assert_eq!(found(&host, ""), "");

    host.change(|it| (it.gpus[0].is_in_mig_mode, it.gpus[1].nvlinks) = (true, 0));
    assert_eq!(found(&host, ""), "nvlink-down fails reset 0000:28:00.0");
    host.remove("sys/bus/pci/devices/0000:05:00.0");
    assert_eq!(found(&host, ""), "");
}

#[test]
fn a_port_is_no_fault_when_a_pod_had_it_the_host_routes_over_it_or_its_driver_is_replaced() {
    let host = SimulatedHost::new("n", 1);
    host.port(0).make_roce("eth0");
    host.port(1).make_roce("eth1");
    host.port(2).set_on_card("driver", "");
    host.write(
        "proc/net/ipv6_route",
        &format!("{0} 00 {0} 00 {0} 00000400 0 0 3 bond0.100", "0".repeat(32)),
    );
    host.write("sys/class/net/bond0.100/lower_bond0", "");
    host.write("sys/class/net/bond0/lower_eth0", "");
    host.remove("sys/class/net/eth1");
    assert_eq!(found(&host, ""), "");
    host.port(0).set_up(false);
    host.write("sys/class/net/eth1/operstate", "down");
    assert_eq!(found(&host, ""), "");

    host.remove("sys/class/infiniband");
    assert_eq!(found(&host, ""), "rdma-missing fails reboot mlx5_2/1");
    fs::remove_file(host.root().join("sys/bus/pci/devices/0000:c2:00.0/driver")).unwrap();
    assert_eq!(found(&host, ""), "rdma-missing unknown none mlx5_2/1");
}

#[test]
fn a_port_that_never_answers_leaves_the_node_unknown() {
    let host = known_host(1);
    let state = host.root().join("sys/class/infiniband/mlx5_0/ports/1/state");
    fs::remove_file(&state).unwrap();
    run(std::process::Command::new("mkfifo").arg(state)).success();
    assert_eq!(found(&host, "--probe-timeout 5s"), "host unknown inspect node");
}

#[test]
fn the_past_outlasts_a_reboot_and_ports_get_time_to_come_up() {
    let host = known_host(1);
    host.reboot();
    host.set_uptime(60);
    host.port(0).set_up(false);
    host.port(1).set("counters/link_downed", "2");
    assert_eq!(found(&host, ""), "rdma-down unknown none mlx5_0/1");
    host.set_uptime(900);
    assert_eq!(found(&host, ""), "rdma-down fails inspect mlx5_0/1");
    host.port(0).set_up(true);
    assert_eq!(found(&host, ""), "");
}

#[test]
fn a_renumbered_bus_a_replaced_gpu_and_a_disk_moved_to_another_machine_are_no_loss() {
    let host = known_host(2);
    host.write("sys/class/dmi/id/product_uuid", "first");
    let devices = host.root().join("sys/bus/pci/devices");
    fs::rename(devices.join("0000:28:00.0"), devices.join("0000:29:00.0")).unwrap();
    host.change(|it| (it.gpus[1].bus, it.gpus[0].uuid) = (0x29, "GPU-new".into()));
    host.reboot();
    assert_eq!(found(&host, ""), "");

    host.write("sys/class/dmi/id/product_uuid", "second");
    host.port(0).remove();
    host.reboot();
    assert_eq!(found(&host, ""), "");
}

#[test]
fn one_command_accepts_a_change_once() {
    let host = known_host(2);
    take_out_second_gpu(&host);
    host.port(0).remove();
    let judged = host.validate("--state-dir state");
    assert_mentions(check(&judged, "health.gpu-missing"), &["1650000001", "accept-hardware"]);
    run(&mut host.agent("accept-hardware --state-dir state")).success();
    assert_eq!(found(&host, ""), "");
    host.port(1).remove();
    assert_eq!(found(&host, ""), "rdma-missing fails reboot mlx5_1/1");
    assert_mentions(run(&mut host.agent("accept-hardware --state-dir typo")).stderr, &["typo"]);
}

#[test]
fn the_gpus_that_the_released_agent_saw_begin_the_past() {
    let host = SimulatedHost::new("gpu-1", 7);
    let released = lattice_lab::workspace().join("tests/suites/released/fixtures/state/state.json");
    fs::create_dir(host.beside("state")).unwrap();
    fs::copy(released, host.beside("state/state.json")).unwrap();
    host.reboot();
    assert_eq!(found(&host, ""), "gpu-missing fails inspect 0000:88:00.0");
}

#[test]
fn a_damaged_record_of_the_past_is_kept_aside() {
    let host = known_host(1);
    fs::write(host.beside("state/hardware.json"), "{\"format\": 1, \"gp").unwrap();
    assert_eq!(found(&host, ""), "");
    assert!(host.beside("state/hardware.damaged").exists());
}
