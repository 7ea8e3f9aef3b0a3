//! A real fleet's faults (Shou et al., `InfiniteHBD`, SIGCOMM 2025), replayed through the ladder.
//! The record gives only names, so each fault's action is model-labelled, and its cure is by turns.

use std::collections::HashMap;

use lattice_common::api::RepairAction;
use serde_json::{Value, json};

use super::{Fault, Fleet};

/// So that faults meet, and compete for the budget.
const SPEED: f64 = 100.0;

fn action(kind: &Value) -> &'static str {
    match (kind["Class"].as_str().unwrap(), kind["Desc"].as_str().unwrap()) {
        ("GPU", "GPU DBE(Double Bit ECC) > Threshold") | ("Stress Test Failure", _) => "reset",
        ("GPU", "GPU Temperature High") | ("Fan" | "Power Supply" | "Parameter Plane Cable", _) => {
            "inspect"
        }
        ("Motherboard" | "Riser Card", _) => "replace",
        _ => "reboot",
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_year_of_real_faults_passes_no_budget_and_no_node_loops() {
    let path =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/reference/traces/node-faults.json");
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut nodes = HashMap::new();
    for event in &events {
        let next = nodes.len();
        nodes.entry(&event["node_id"]).or_insert(next);
    }
    let mut fleet = Fleet::new(nodes.len(), json!({"mode": "auto", "maxUnavailable": 2}));
    let mut cures =
        [RepairAction::Reset, RepairAction::Reboot, RepairAction::Replace].into_iter().cycle();
    let mut faults = 0;
    for event in &events {
        let due = event["event_time"].as_f64().unwrap() * 86_400.0 / SPEED;
        while f64::from(i32::try_from(fleet.now).unwrap()) < due {
            fleet.pass();
        }
        let node = nodes[&event["node_id"]];
        if event["event_type"] == "fault_start" {
            fleet.machines[node].fault =
                cures.next().map(|cure| Fault { action: action(&event["fault_type"]), cure });
            faults += 1;
        } else {
            fleet.mend(node);
        }
    }
    // A fault can end in the record just before its node is handed over.
    for _ in 0..2 {
        fleet.settle();
        (0..nodes.len()).for_each(|node| fleet.mend(node));
    }
    fleet.settle();
    let steps: usize = fleet.machines.iter().map(|machine| machine.steps).sum();
    assert_eq!((faults, fleet.most_in_repair), (584, 2));
    assert!((100..=2 * faults).contains(&steps), "{steps} resets and reboots");
    assert!(!(0..nodes.len()).any(|node| fleet.is_fenced(node)));
}
