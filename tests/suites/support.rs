//! Short ways to say what tests keep saying.

use std::fs;

use lattice_lab::{Process, SimulatedHost, eventually};
use serde_json::Value;

/// The first check whose name starts with `name`, in a judgement or a report's status.
#[track_caller]
pub(crate) fn check<'a>(judgement: &'a Value, name: &str) -> &'a Value {
    let checks = judgement["checks"].as_array().unwrap();
    let found = checks.iter().find(|check| text(&check["name"]).starts_with(name));
    found.unwrap_or_else(|| panic!("no check {name} in {checks:#?}"))
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
pub(crate) fn assert_mentions(found: impl std::fmt::Display, parts: &[&str]) {
    let found = found.to_string();
    for part in parts {
        assert!(found.contains(part), "{part:?} is not in:\n{found}");
    }
}

/// Writes a recipe beside the host, and returns the flag that names it.
pub(crate) fn recipe(host: &SimulatedHost, constraints: &[(&str, &str)]) -> &'static str {
    let constraints: Vec<_> = constraints
        .iter()
        .map(|(name, value)| serde_json::json!({"name": name, "value": value}))
        .collect();
    fs::write(
        host.beside("recipe.json"),
        serde_json::json!({"kind": "RecipeResult", "constraints": constraints}).to_string(),
    )
    .unwrap();
    "--recipe recipe.json"
}

/// The DaemonSet's loop, with no cluster.
pub(crate) struct Watcher<'a> {
    host: &'a SimulatedHost,
    pub(crate) process: Process,
}

impl<'a> Watcher<'a> {
    pub(crate) fn start(host: &'a SimulatedHost, arguments: &str) -> Self {
        let command = host.agent(&format!(
            "node-validate --interval 100ms --state-dir state --metrics-port 0 --metrics-address 127.0.0.1 {arguments}"
        ));
        Self { host, process: Process::start(command, &host.beside("agent.log")) }
    }

    /// Returns the reason.
    #[track_caller]
    pub(crate) fn await_verdict(&self, verdict: &str) -> String {
        self.await_passes(1);
        let read = || {
            serde_json::from_slice::<Value>(
                &fs::read(self.host.beside("state/gate/verdict.json")).unwrap(),
            )
            .unwrap()
        };
        text(&lattice_lab::until(verdict, read, |notice| notice["verdict"] == verdict)["message"])
            .to_owned()
    }

    pub(crate) fn await_passes(&self, more: u32) {
        await_passes(&self.process, more);
    }
}

pub(crate) fn await_passes(agent: &Process, more: u32) {
    let passes = || agent.metric("aicr_node_validation_total").unwrap_or(0.0);
    let goal = passes() + f64::from(more);
    eventually("more passes of the agent", || passes() >= goal);
}
