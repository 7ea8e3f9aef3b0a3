//! Memory, drives, file systems and sensors.

use lattice_lab::run;

use super::{assert_each_is_found, findings, found, known_host};
use crate::support::{Watcher, assert_mentions};

#[test]
fn faults_of_the_host_name_their_device_and_action() {
    assert_each_is_found(&[
        (|host| host.write("sys/devices/system/edac/mc/mc0/ce_count", "400"), ""),
        (
            |host| host.write("sys/devices/system/edac/mc/mc0/ue_count", "1"),
            "memory-error fails replace mc0",
        ),
        (
            |host| {
                host.log(["mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 4: b200000000070f0f"]);
            },
            "machine-check fails inspect node",
        ),
        (
            |host| {
                host.log(["pcieport 0000:16:01.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer"]);
            },
            "pcie-error fails reboot 0000:16:01.0",
        ),
        (|host| host.write("sys/class/nvme/nvme0/state", "dead"), "nvme fails replace nvme0"),
        (
            |host| host.log(["nvme nvme0: I/O 12 QID 3 timeout, reset controller"]),
            "nvme warns none nvme0",
        ),
        (
            |host| host.write("proc/1/mounts", "/dev/nvme0n1p1 / ext4 ro,errors=remount-ro 0 0"),
            "file-system fails inspect nvme0n1p1",
        ),
        (
            |host| host.log(["EXT4-fs (loop3): Remounting filesystem read-only"]),
            "file-system warns none loop3",
        ),
        (
            |host| host.log(["watchdog: BUG: soft lockup - CPU#7 stuck for 23s! [python:42]"]),
            "lockup fails reboot node",
        ),
    ]);
}

#[test]
fn a_logged_fault_of_the_host_lasts_until_it_is_cleared() {
    let host = known_host(1);
    host.log(["XFS (md0): Filesystem has been shut down due to log error (0x2)."]);
    assert_eq!(found(&host, ""), "file-system fails inspect md0");
    host.write("dev/kmsg", "6,900,0,-;the ring buffer has moved on");
    assert_eq!(found(&host, ""), "file-system fails inspect md0");
    run(&mut host.agent("clear-faults --state-dir state")).success();
    assert_eq!(found(&host, ""), "");
}

#[test]
fn hwmon_alarms_are_findings_and_unwired_or_unreadable_sensors_are_not() {
    assert_each_is_found(&[
        (|host| host.set_hwmon(1, "fan1_input=0"), "fan fails inspect hwmon1/nct6779/fan1"),
        (|host| host.set_hwmon(2, "in1_alarm=1"), "power-supply fails inspect hwmon2/pmbus/in1"),
        (
            |host| host.set_hwmon(0, "temp1_input=101000"),
            "temperature fails inspect hwmon0/coretemp/temp1",
        ),
        (|host| host.set_hwmon(0, "temp1_crit_alarm=1"), ""),
        (
            |host| host.set_hwmon(3, "name=jc42 temp1_input=28500 temp1_crit=0 temp1_crit_alarm=1"),
            "",
        ),
        (|host| host.set_hwmon(1, "fan2_input=0 fan2_min=0 fan2_alarm=1 in3_alarm=1"), ""),
        (|host| host.set_hwmon(1, "temp4_input=127000 temp4_crit=100000 fan1_input=N/A"), ""),
    ]);
}

#[test]
fn an_empty_fan_header_can_be_accepted() {
    let host = known_host(1);
    host.set_hwmon(1, "fan5_input=0 fan5_min=712 fan5_alarm=1");
    assert_eq!(found(&host, ""), "fan fails inspect hwmon1/nct6779/fan5");
    run(&mut host.agent("accept-hardware --state-dir state")).success();
    assert_eq!(found(&host, ""), "");
    host.set_hwmon(1, "fan1_input=0");
    assert_eq!(found(&host, ""), "fan fails inspect hwmon1/nct6779/fan1");
}

#[test]
fn a_pods_remote_volume_and_a_read_only_mount_over_a_writable_one_fail_no_node() {
    let host = known_host(1);
    let mounts = [
        "/dev/md0 /data xfs rw 0 0",
        "/dev/md0 /data xfs ro 0 0",
        "/dev/nvme5n1 /var/lib/kubelet/pods/1/volumes/v ext4 rw 0 0",
    ];
    host.write("proc/1/mounts", &mounts.join("\n"));
    host.write("sys/class/nvme/nvme5/transport", "tcp");
    host.log(["critical medium error, dev nvme5n1, sector 8 op 0x0:(READ)"]);
    assert_eq!(found(&host, ""), "nvme warns none nvme5");
    host.write("sys/class/nvme/nvme5/transport", "pcie");
    assert_eq!(found(&host, ""), "nvme fails replace nvme5");
}

#[test]
fn the_bmcs_alarms_are_findings() {
    let host = known_host(1);
    for (line, expected) in [
        ("FAN3 | 43h | ok | 29.3 | 9800 RPM", ""),
        ("FAN9 | 49h | ns | 29.9 | No Reading", ""),
        ("PS2 Status | C9h | ok | 10.2 | Presence detected", ""),
        ("Could not open device at /dev/ipmi0", ""),
        ("FAN3 | 43h | lcr | 29.3 | 0 RPM", "fan fails inspect bmc/FAN3"),
        (
            "Riser | 90h | ok | 16.1 | Transition to Non-recoverable from less severe",
            "sensor fails inspect bmc/Riser",
        ),
        ("Inlet Temp | 04h | ucr | 7.1 | 48 degrees C", "temperature fails inspect bmc/Inlet Temp"),
        (
            "PS2 Status | C9h | ok | 10.2 | Presence detected, Failure detected",
            "power-supply fails inspect bmc/PS2 Status",
        ),
        (
            "PS Redundancy | 77h | ok | 7.1 | Redundancy Lost",
            "power-supply warns inspect bmc/PS Redundancy",
        ),
    ] {
        assert_eq!(found(&host, host.set_bmc(line)), expected, "{line}");
    }
    assert_eq!(found(&host, "--bmc-command ./absent"), "");
}

#[test]
fn sensors_that_never_answer_delay_no_other_finding() {
    let host = known_host(1);
    let bmc = host.set_bmc("");
    for file in ["bmc.txt", "sys/class/hwmon/hwmon0/temp1_input"] {
        std::fs::remove_file(host.root().join(file)).unwrap();
        run(std::process::Command::new("mkfifo").arg(host.root().join(file))).success();
    }
    host.log_xid(0, 94);
    let judged = host.validate(&format!("{bmc} --sensor-timeout 1ms"));
    assert_eq!(findings(&judged)[0], "xid.94 warns none 0000:18:00.0");

    let agent = Watcher::start(&host, bmc);
    agent.await_verdict("compliant");
    host.set_hwmon(1, "fan1_fault=1");
    assert_mentions(agent.await_verdict("non-compliant"), &["fan1"]);
    assert_mentions(
        agent.process.get("/metrics").1,
        &[
            r#"lattice_node_health_action{action="inspect",check="health.fan",device="hwmon1/nct6779/fan1",node="n",severity="error"} 1"#,
        ],
    );
    assert!(agent.process.terminate().success());
}
