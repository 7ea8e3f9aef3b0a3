//! The plan over a simulated `fleet`, which checks the budget and the ladder after every pass.

mod fleet;
mod reference;

use fleet::{Fault, Fleet};
use lattice_common::api::{RepairAction, RepairPhase};
use proptest::prelude::*;
use serde_json::json;

use crate::testing::seeded;

fn any_fault() -> impl Strategy<Value = Fault> {
    let cure = prop_oneof![
        Just(RepairAction::Reset),
        Just(RepairAction::Reboot),
        Just(RepairAction::Replace)
    ];
    (proptest::sample::select(&["reset", "reboot", "replace", "inspect"][..]), cure)
        .prop_map(|(action, cure)| Fault { action, cure })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    #[test]
    fn whichever_writes_are_lost_every_node_ends_healthy_or_with_a_person(
        events in proptest::collection::vec((0..4_usize, proptest::option::of(any_fault()), 0..12_u32), 1..20),
        losses in proptest::collection::vec(any::<bool>(), 1..9),
    ) {
        let mut fleet = Fleet::new(4, json!({"mode": "auto", "maxRepairs": 2, "maxUnavailable": 2}));
        fleet.losses = losses.into_iter().chain([false]).collect();
        for (node, fault, passes) in events {
            match fault {
                Some(fault) => fleet.machines[node].fault = Some(fault),
                None => fleet.ask(node, RepairAction::Reboot),
            }
            (0..passes).for_each(|_| fleet.pass());
        }
        fleet.losses.clear();
        fleet.settle();
        for node in 0..4 {
            prop_assert!(fleet.needs_person(node) || (fleet.machines[node].fault.is_none() && !fleet.is_fenced(node)));
        }
    }
}

#[test]
fn our_own_reboots_are_no_mass_failure_and_history_is_bounded() {
    let mut fleet = Fleet::new(8, json!({"mode": "auto", "maxUnavailable": "75%"}));
    for _ in 0..12 {
        (0..8).for_each(|node| fleet.ask(node, RepairAction::Reboot));
        fleet.settle();
    }
    assert_eq!((fleet.most_in_repair, fleet.was_paused), (6, false));
    assert!(fleet.machines.iter().all(|machine| machine.steps == 12));
    assert!(fleet.repairs.iter().all(|repair| repair.phase() == RepairPhase::Succeeded));
    assert_eq!(fleet.repairs.len(), 80);
}

#[test]
fn a_node_that_needs_a_person_holds_up_planned_work_and_no_other_sick_node() {
    let mut fleet = Fleet::new(4, json!({"mode": "auto"}));
    fleet.machines[0].fault = Some(Fault { action: "replace", cure: RepairAction::Replace });
    fleet.settle();
    fleet.machines[1].fault = Some(Fault { action: "reset", cure: RepairAction::Reset });
    fleet.ask(2, RepairAction::Reboot);
    fleet.settle();
    assert_eq!(
        fleet.machines.iter().map(|machine| machine.steps).collect::<Vec<_>>(),
        [0, 1, 0, 0]
    );
    fleet.mend(0);
    fleet.settle();
    assert_eq!(fleet.machines[2].steps, 1);
    assert!(!(0..4).any(|node| fleet.is_fenced(node)));
}

#[test]
fn a_part_to_replace_needs_a_person_although_a_reboot_has_ended_its_finding() {
    let mut fleet = Fleet::new(2, json!({"mode": "auto"}));
    fleet.machines[0].fault = Some(Fault { action: "reboot", cure: RepairAction::Replace });
    fleet.pass_until(RepairPhase::Repairing);
    fleet.machines[0].fault = Some(Fault { action: "replace", cure: RepairAction::Reboot });
    fleet.settle();
    assert!(fleet.machines[0].fault.is_none() && fleet.needs_person(0));
}

#[test]
fn a_fault_that_can_be_mended_is_while_the_node_awaits_inspection() {
    let mut fleet = Fleet::new(2, json!({"mode": "auto"}));
    for action in ["inspect", "reset"] {
        fleet.machines[0].fault = Some(Fault { action, cure: RepairAction::Reset });
        fleet.settle();
    }
    assert!(fleet.machines[0].fault.is_none() && !fleet.is_fenced(0));
}

#[test]
fn a_persons_repair_passes_one_that_a_mass_failure_has_paused() {
    let mut fleet = Fleet::new(6, json!({"mode": "auto"}));
    for node in 0..6 {
        fleet.machines[node].fault = Some(Fault { action: "reset", cure: RepairAction::Reset });
        if node == 1 {
            (0..2).for_each(|_| fleet.pass());
        }
    }
    fleet.settle();
    assert!(fleet.was_paused && fleet.machines.iter().all(|machine| machine.steps == 0));
    (0..2).for_each(|node| fleet.ask(node, RepairAction::Reset));
    fleet.settle();
    assert!(fleet.machines.iter().all(|machine| machine.steps == 1));
}

#[test]
fn a_check_that_no_node_can_take_makes_no_repair_and_turning_the_mode_down_skips_none() {
    let check = |pair: bool| json!([{"name": "c", "image": "i", "pair": pair, "every": "1h"}]);
    let mut fleet = Fleet::new(1, json!({"mode": "auto", "checks": check(true)}));
    fleet.settle();
    assert!(fleet.repairs.is_empty());

    fleet.set(json!({"mode": "auto", "checks": check(false)}));
    fleet.machines[0].fault = Some(Fault { action: "reset", cure: RepairAction::Reset });
    fleet.pass_until(RepairPhase::Verifying);
    fleet.set(json!({"mode": "fence", "checks": check(false)}));
    fleet.settle();
    assert!(fleet.needs_person(0));
}
