//! What the agent finds on a whole machine, and what it must not find.

mod driver;
mod healthy;
mod host;
mod past;
mod published;

use lattice_lab::SimulatedHost;
use serde_json::Value;

use crate::support::text;

/// Each health finding as `NAME EFFECT ACTION DEVICE`, after checking that it has a remedy.
pub(crate) fn findings(judgement: &Value) -> Vec<String> {
    let brief = |check: &Value| {
        assert!(!text(&check["remediation"]).is_empty(), "no remedy in {check}");
        let effect = match text(&check["status"]) {
            _ if check["severity"] == "warning" => "warns",
            _ if check["fatal"] == true => "fatal",
            "fail" => "fails",
            status => status,
        };
        let name = text(&check["name"]).trim_start_matches("health.");
        format!("{name} {effect} {} {}", text(&check["action"]), text(&check["device"]))
    };
    let checks = judgement["checks"].as_array().unwrap().iter();
    checks.filter(|check| check["status"] != "pass").map(brief).collect()
}

/// Of one run that remembers the earlier ones.
pub(crate) fn found(host: &SimulatedHost, flags: &str) -> String {
    findings(&host.validate(&format!("--state-dir state --sensor-timeout 1m {flags}"))).join("; ")
}

/// A whole machine that the agent has seen in good health.
pub(crate) fn known_host(gpus: u8) -> SimulatedHost {
    let host = SimulatedHost::new("n", gpus);
    host.equip();
    host.port(7).make_roce("eth7");
    assert_eq!(found(&host, ""), "");
    host
}

/// What is done to a machine, and what must be found then.
type Case = (fn(&SimulatedHost), &'static str);

fn assert_each_is_found(cases: &[Case]) {
    for (index, (change, expected)) in cases.iter().enumerate() {
        let host = known_host(2);
        change(&host);
        assert_eq!(found(&host, ""), *expected, "case {index}");
    }
}
