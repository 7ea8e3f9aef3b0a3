//! The health checks against NVIDIA's own mock of NVML, with its own profiles.

use std::fs;

use lattice_lab::{SimulatedHost, run};
use serde_json::{Value, json};

use super::{has_peers, peer};
use crate::{health::findings, support::text};

struct Mock {
    host: SimulatedHost,
    profile: Value,
}

impl Mock {
    /// Seen once in good health.
    fn of(model: &str) -> Self {
        let file = peer(&format!("mock-nvml/mock-nvml-config-{model}.yaml"));
        let profile: Value = serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap();
        let host = SimulatedHost::new("n", 0);
        host.install_driver(text(&profile["system"]["driver_version"]));
        host.remove("sys/bus/pci/devices/0000:05:00.0");
        for gpu in profile["devices"].as_array().unwrap() {
            let folder =
                format!("sys/bus/pci/devices/{}", text(&gpu["pci"]["bus_id"]).to_lowercase());
            host.write(&format!("{folder}/vendor"), "0x10de");
            host.write(&format!("{folder}/class"), "0x030200");
        }
        let mock = Self { host, profile };
        assert_eq!(mock.found(|_| {}), "", "{model}");
        mock
    }

    /// With every GPU changed.
    fn found(&self, change: impl FnOnce(&mut Value)) -> String {
        let mut profile = self.profile.clone();
        change(&mut profile["device_defaults"]);
        let file = self.host.beside("profile.yaml");
        fs::write(&file, profile.to_string()).unwrap();
        let mut agent = self.host.agent("node-validate -o json --state-dir state");
        agent
            .arg("--nvml-lib")
            .arg(peer("mock-nvml/libnvidia-ml.so.1"))
            .env("MOCK_NVML_CONFIG", file);
        let judged = run(&mut agent).json();
        findings(&judged).join("; ")
    }
}

#[test]
#[ignore = "needs LATTICE_STACK_BIN"]
fn every_profile_is_healthy_and_each_fault_that_it_can_show_is_found() {
    if !has_peers() {
        return;
    }
    for model in ["a100", "b200", "gb200", "gb300", "h100", "l40s", "t4"] {
        assert_eq!(Mock::of(model).found(|_| {}), "", "{model}");
    }
    let fabric = |more: Value| json!({"state": "completed", "health": more});
    for (model, key, value, expected) in [
        ("h100", "failure", json!({"mode": "lost"}), "gpu-lost fatal reboot"),
        ("h100", "remapped_rows", json!({"failure_occurred": true}), "row-remap fails replace"),
        ("a100", "remapped_rows", json!({"pending": true}), "row-remap-pending warns reset"),
        (
            "h100",
            "ecc",
            json!({"mode_current": "enabled", "errors": {"volatile": {"double_bit": {"total": 1}}}}),
            "ecc warns reset",
        ),
        (
            "h100",
            "ecc",
            json!({"mode_current": "enabled", "sram": {"threshold_exceeded": true}}),
            "ecc-sram fails replace",
        ),
        (
            "h100",
            "clocks_throttle_reasons",
            json!({"hw_thermal_slowdown": true}),
            "throttling fails inspect",
        ),
        (
            "h100",
            "clocks_throttle_reasons",
            json!({"hw_slowdown": true}),
            "throttling warns inspect",
        ),
        (
            "h100",
            "pcie",
            json!({"max_link_width": 16, "current_link_width": 8}),
            "pcie-width fails reboot",
        ),
        ("h100", "fabric", json!({"state": "in_progress"}), "fabric fails reboot"),
        ("gb200", "fabric", fabric(json!({"route_unhealthy": true})), "fabric fails inspect"),
        ("gb200", "fabric", fabric(json!({"degraded_bandwidth": true})), "fabric warns inspect"),
    ] {
        let found = Mock::of(model).found(|gpu| gpu[key] = value);
        assert!(
            found.split("; ").all(|each| each.starts_with(expected)),
            "{key} of {model}: {found}"
        );
    }
}
