//! Sick nodes heal themselves. Every reset and reboot here is a script that only notes its call.

mod checks;
mod drains;
mod ladder;
mod planned;
mod safety;

use lattice_lab::{Lab, Process, SimulatedHost};
use serde_json::Value;

use crate::support::{resource, text};

const FIRST_GPU: &str = "reset 0000:18:00.0";
const WAIT_FOR_GO: &str = "for _ in $(seq 900); do [ -e go ] && break; sleep 0.1; done";

fn repairing_lab(
    nodes: usize,
    settings: &str,
) -> (Lab, Process, (Vec<SimulatedHost>, Vec<Process>)) {
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.turn_on_repair("auto", settings);
    let controller = lab.start_controller("");
    let fleet = lab.add_repairing_fleet(nodes, "");
    (lab, controller, fleet)
}

/// The path of the controller's repair of this number.
fn own(node: &str, number: u32) -> String {
    format!("noderepairs/{node}-repair-{number}")
}

/// Returns its path.
fn ask(lab: &Lab, name: &str, spec: &str) -> String {
    lab.apply(&resource("NodeRepair", name, spec));
    format!("noderepairs/{name}")
}

/// Returns its status.
#[track_caller]
fn await_phase(lab: &Lab, repair: &str, phase: &str) -> Value {
    lab.await_field(repair, "/status/phase", phase)["status"].take()
}

/// Returns its message.
#[track_caller]
fn await_person(lab: &Lab, repair: &str, reason: &str) -> String {
    text(&lab.await_field(repair, "/status/reason", reason)["status"]["message"]).to_owned()
}
