//! The hardware faults of a real fleet (Shou et al., `InfiniteHBD`, SIGCOMM 2025), each injected into a
//! simulated machine. The record gives only a name, so how a fault shows on a machine is model-labelled.

use std::collections::BTreeMap;

use lattice_lab::{Behaviour, SimulatedHost};
use serde_json::Value;

use crate::{
    health::{found, known_host},
    support::text,
};

enum Shows {
    /// On any machine, to the check of this name.
    Always(&'static str, fn(&SimulatedHost)),
    /// As this line of the BMC.
    InBmc(&'static str, &'static str),
    Never,
}

fn shows(class: &str, description: &str) -> Shows {
    use Shows::{Always, InBmc, Never};
    match (class, description) {
        ("CPU", "Configuration Error") => {
            InBmc("sensor", "CPU1 Status | 60h | ok | 3.1 | Presence detected, Configuration Error")
        }
        ("CPU", "Machine Check Exception ( Uncorrectable )") => {
            Always("machine-check", |host| {
                host.log(["mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 4: b200000000070f0f"]);
            })
        }
        ("Fan", "Redundancy Lost") => {
            InBmc("fan", "Fan Redundancy | 75h | ok | 7.1 | Redundancy Lost")
        }
        ("Fan", "Speed Critical (Sensor)") => InBmc("fan", "FAN3 | 43h | lcr | 29.3 | 300 RPM"),
        ("GPU", "GPU DBE(Double Bit ECC) > Threshold") => {
            Always("xid.48", |host| host.log_xid(0, 48))
        }
        ("GPU", "GPU Lost") => {
            Always("gpu-lost", |host| host.change(|it| it.gpus[0].behaviour = Behaviour::Fail(15)))
        }
        ("GPU", "GPU PCI link width low") => {
            Always("pcie-width", |host| host.change(|it| it.gpus[0].pcie_width = 8))
        }
        ("GPU", "GPU Temperature High") => {
            Always("throttling", |host| host.change(|it| it.gpus[0].clock_events = 0x48))
        }
        ("GPU", "GPU device not found") => {
            Always("gpu-missing", |host| host.change(|it| drop(it.gpus.pop())))
        }
        ("GPU", "GPU device unknow error") => Always("gpu-unreadable", |host| {
            host.change(|it| it.gpus[0].behaviour = Behaviour::Fail(999));
        }),
        ("GPU", "GPU xid Error") => Always("xid.79", |host| host.log_xid(0, 79)),
        ("GPU", "nvidia-smi Timeout") => {
            Always("nvml", |host| host.change(|it| it.init = Behaviour::Hang))
        }
        ("Motherboard Battery", "Low") => InBmc("sensor", "CMOS Battery | 65h | ok | 7.1 | Low"),
        ("NIC", "NIC Link Speed low") => {
            Always("rdma-rate", |host| _ = host.port(0).set("rate", "200 Gb/sec (2X NDR)"))
        }
        ("NIC", "NIC Lost") => Always("rdma-missing", |host| host.port(0).remove()),
        ("NIC", "NIC PCI link Width low") => {
            Always("pcie-width", |host| _ = host.port(0).set_on_card("current_link_width", "4"))
        }
        ("NIC", "Rnic Gid Error") => Always("rdma-address", |host| {
            _ = host.port(7).set("gids/3", "0000:0000:0000:0000:0000:0000:0000:0000");
        }),
        ("Parameter Plane Cable", "Link Down") => {
            Always("rdma-down", |host| _ = host.port(0).set_up(false))
        }
        ("Power Supply", "Power Supply Failure detected") => InBmc(
            "power-supply",
            "PS2 Status | C9h | ok | 10.2 | Presence detected, Failure detected",
        ),
        ("Power Supply", "Redundancy Lost") => {
            InBmc("power-supply", "PS Redundancy | 77h | ok | 7.1 | Redundancy Lost")
        }
        ("RAID Card", "Bus Correctable error") => {
            InBmc("sensor", "RAID PCIe Err | 1Bh | ok | 11.1 | Bus Correctable error")
        }
        ("Riser Card", "RiserCard Fault") => InBmc(
            "sensor",
            "Riser1 Status | 90h | ok | 16.1 | Transition to Critical from less severe",
        ),
        (
            "GPU",
            "GPU P2P Bandwidth Low"
            | "GPU SBE(Single Bit ECC) > Threshold"
            | "Silent Data Corruption",
        )
        | ("Motherboard", "Motherboard Failed")
        | ("Other Failures", "Unknown Error") => Never,
        unmapped => panic!("{unmapped:?} is not mapped"),
    }
}

/// Whether the finding takes the node out of service.
fn assert_found(check: &str, inject: impl FnOnce(&SimulatedHost) -> &'static str) -> bool {
    let host = known_host(2);
    let findings = found(&host, inject(&host));
    assert!(findings.starts_with(&format!("{check} ")), "{check} is not {findings:?}");
    !findings.contains(" warns ")
}

#[test]
#[ignore = "needs ../shared"]
fn most_hardware_faults_of_a_real_fleet_are_found() {
    let events: Vec<Value> = serde_json::from_slice(
        &std::fs::read(super::shared("reference/traces/node-faults.json")).unwrap(),
    )
    .unwrap();
    let mut kinds = BTreeMap::<_, u32>::new();
    for event in events.iter().filter(|event| event["event_type"] == "fault_start") {
        let kind = &event["fault_type"];
        if kind["Level"] == "Hardware Failure" {
            *kinds.entry((text(&kind["Class"]), text(&kind["Desc"]))).or_default() += 1;
        }
    }
    let (mut without_bmc, mut with_bmc, mut only_warned) = (0, 0, 0);
    for ((class, description), count) in &kinds {
        let is_withdrawn = match shows(class, description) {
            Shows::Always(check, inject) => {
                without_bmc += count;
                assert_found(check, |host| {
                    inject(host);
                    if check == "nvml" { "--probe-timeout 5s" } else { "" }
                })
            }
            Shows::InBmc(check, line) => assert_found(check, |host| host.set_bmc(line)),
            Shows::Never => continue,
        };
        with_bmc += count;
        only_warned += if is_withdrawn { 0 } else { *count };
    }
    // docs/health.md states these.
    assert_eq!([kinds.values().sum(), with_bmc, only_warned, without_bmc], [298, 288, 5, 225]);
}
