//! Machines, their agents and the API server, as far as a repair can tell. No work runs on them.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Node;
use lattice_common::api::{
    NodeRepair, NodeRepairSpec, NodeReport, RepairAction, RepairMark, RepairPhase, RepairSettings,
    stored_time,
};
use serde_json::{Value, json};

use crate::{
    fleet::{self, FleetNode, Recipes, fence},
    repair::{Input, Settings, Site, check_pod::PodState, history, marks, plan},
    testing::{at, from_json, heartbeat},
};

const PASS_SECONDS: i64 = 60;
const REBOOT_SECONDS: i64 = 300;

#[derive(Debug, Clone, Copy)]
pub(super) struct Fault {
    /// What its finding calls for.
    pub(super) action: &'static str,
    /// The mildest step that ends it.
    pub(super) cure: RepairAction,
}

#[derive(Default)]
pub(super) struct Machine {
    pub(super) fault: Option<Fault>,
    /// Resets and reboots.
    pub(super) steps: usize,
    node: Rc<Node>,
    report: Option<(Value, Rc<NodeReport>)>,
    fault_since: Option<i64>,
    boot: u32,
    down_since: Option<i64>,
    last_order: String,
}

#[derive(Default)]
pub(super) struct Fleet {
    pub(super) machines: Vec<Machine>,
    pub(super) repairs: Vec<Rc<NodeRepair>>,
    pub(super) now: i64,
    /// Whether each next write is lost, round and round.
    pub(super) losses: VecDeque<bool>,
    pub(super) most_in_repair: usize,
    pub(super) was_paused: bool,
    settings: RepairSettings,
    made: u32,
    /// By node: when each repair of a fault took its first step.
    begun: BTreeMap<usize, Vec<i64>>,
}

fn name(node: usize) -> String {
    format!("n{node:03}")
}

fn patched(node: &Node, operations: &[Value]) -> Node {
    let mut node = json!(node);
    for operation in operations {
        let (parent, key) = operation["path"].as_str().unwrap().rsplit_once('/').unwrap();
        let (parent, key) =
            (node.pointer_mut(parent).unwrap().as_object_mut().unwrap(), key.replace("~1", "/"));
        match operation["op"].as_str().unwrap() {
            "test" => assert_eq!(parent.get(&key).unwrap_or(&Value::Null), &operation["value"]),
            "add" => drop(parent.insert(key, operation["value"].clone())),
            _ => drop(parent.remove(&key).unwrap()),
        }
    }
    from_json(node)
}

impl Machine {
    fn fleet_node(&mut self, now: i64) -> FleetNode {
        self.fault_since = self.fault.map(|_| self.fault_since.unwrap_or(now));
        if self.down_since.is_none() {
            let finding = |fault: Fault| json!({"name": format!("health.{}", fault.action), "status": "fail", "fatal": true, "action": fault.action});
            let status = json!({
                "verdict": if self.fault.is_some() { "non-compliant" } else { "compliant" },
                "bootId": self.boot.to_string(), "faultSince": self.fault_since.map(at),
                "checks": self.fault.map(finding).as_slice(), "gpus": [{"address": "gpu", "healthy": true}],
                "repair": {"state": "Done", "order": self.last_order},
            });
            if self.report.as_ref().is_none_or(|(known, _)| *known != status) {
                let report = from_json(json!({"metadata": {}, "spec": {}, "status": status}));
                self.report = Some((status, Rc::new(report)));
            }
        }
        let report = self.report.as_ref().map(|(_, report)| report.clone());
        let heard = Rc::new(heartbeat(self.down_since.unwrap_or(now)));
        FleetNode::new(self.node.clone(), report, Some(heard), &Recipes::new(), at(now))
    }
}

impl Fleet {
    pub(super) fn new(size: usize, settings: Value) -> Self {
        let machine = |node| Machine {
            node: Rc::new(from_json(json!({"metadata": {"name": name(node)}, "spec": {}}))),
            ..Machine::default()
        };
        Self {
            machines: (0..size).map(machine).collect(),
            settings: from_json(settings),
            ..Self::default()
        }
    }

    pub(super) fn is_fenced(&self, node: usize) -> bool {
        fence::is_fenced(&self.machines[node].node)
    }

    pub(super) fn needs_person(&self, node: usize) -> bool {
        RepairMark::on(&self.machines[node].node)
            .is_some_and(|mark| mark.phase == RepairPhase::NeedsPerson)
    }

    pub(super) fn set(&mut self, settings: Value) {
        self.settings = from_json(settings);
    }

    pub(super) fn ask(&mut self, node: usize, action: RepairAction) {
        let spec = NodeRepairSpec { node_name: name(node), action, when_idle: false };
        self.create(NodeRepair::new(&format!("asked-{}", self.made), spec));
    }

    /// As a person would.
    pub(super) fn mend(&mut self, node: usize) {
        self.machines[node].fault = None;
        if self.needs_person(node) {
            self.ask(node, RepairAction::Check);
        }
    }

    fn create(&mut self, mut repair: NodeRepair) {
        assert!(self.repairs.iter().all(|other| other.metadata.name != repair.metadata.name));
        self.made += 1;
        repair.metadata.uid = Some(self.made.to_string());
        repair.metadata.creation_timestamp = Some(stored_time(at(self.now)));
        self.repairs.push(Rc::new(repair));
    }

    fn is_lost(&mut self) -> bool {
        self.losses.rotate_left(self.losses.len().min(1));
        self.losses.front() == Some(&true)
    }

    /// Of the first repair.
    pub(super) fn pass_until(&mut self, phase: RepairPhase) {
        let reached = (0..100).any(|_| {
            self.pass();
            self.repairs.first().is_some_and(|repair| repair.phase() == phase)
        });
        assert!(reached, "{:#?}", self.repairs);
    }

    /// Until nothing has changed for longer than a reboot takes.
    pub(super) fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..1000 {
            let before = self.repairs.clone();
            self.pass();
            quiet = if self.repairs == before { quiet + 1 } else { 0 };
            if quiet * PASS_SECONDS > 2 * REBOOT_SECONDS {
                return;
            }
        }
        unreachable!("a node loops: {:#?}", self.repairs.last());
    }

    pub(super) fn pass(&mut self) {
        self.now += PASS_SECONDS;
        (0..self.machines.len()).for_each(|node| self.run_agent(node));
        let nodes = self.machines.iter_mut().map(|machine| machine.fleet_node(self.now)).collect();
        let fleet = fleet::Fleet::new(nodes, Rc::default(), at(self.now));
        let site =
            |node| Site { node, work: Vec::new(), clients: Vec::new(), idle_for: Duration::MAX };
        let sites = fleet.nodes.iter().map(|node| (node.name(), site(node))).collect();
        let (settings, repairs) =
            (Settings::new(&self.settings, fleet.nodes.len()), self.repairs.clone());
        let input = Input {
            settings: &settings,
            sites: &sites,
            repairs: &repairs,
            pod: &|_| PodState::Waiting(None),
            is_starting: &|_| false,
            checks_since: None,
            is_work_waiting: false,
            now: at(self.now),
        };
        let plan = plan(&input);
        self.was_paused |= plan.is_paused;
        for (index, node) in fleet.nodes.iter().enumerate() {
            let patch = marks::Patch::of(&node.node, plan.marks.get(node.name()));
            if !patch.operations.is_empty() && !self.is_lost() {
                self.machines[index].node = Rc::new(patched(&node.node, &patch.operations));
            }
        }
        for (repair, status) in plan.updates {
            if !self.is_lost() {
                let stored = self
                    .repairs
                    .iter_mut()
                    .find(|stored| stored.metadata.uid == repair.metadata.uid);
                *stored.unwrap() = Rc::new(NodeRepair { status: Some(status), ..repair.clone() });
            }
        }
        for (repair, _) in plan.deletions {
            self.repairs.retain(|stored| stored.metadata.uid != repair.metadata.uid);
        }
        for repair in plan.creations {
            if !self.is_lost() {
                self.create(repair);
            }
        }
        let is_active = |repair: &&Rc<NodeRepair>| {
            matches!(
                repair.phase(),
                RepairPhase::Draining | RepairPhase::Repairing | RepairPhase::Verifying
            )
        };
        self.most_in_repair =
            self.most_in_repair.max(self.repairs.iter().filter(is_active).count());
        assert!(self.most_in_repair <= settings.max_unavailable, "the budget was passed");
    }

    fn run_agent(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        if machine.down_since.take_if(|since| self.now - *since >= REBOOT_SECONDS).is_some() {
            machine.boot += 1;
        }
        let Some(mark) = RepairMark::on(&machine.node).filter(|mark| mark.order.is_some()) else {
            return;
        };
        let repair = self.repairs.iter().find(|repair| history::name(repair) == mark.name).unwrap();
        let Some((order, step)) = repair.order().filter(|(order, _)| *order != machine.last_order)
        else {
            return;
        };
        assert!(fence::is_fenced(&machine.node) && step.boot_id == machine.boot.to_string());
        let actions: Vec<_> =
            history::status(repair).steps.iter().map(|step| step.action).collect();
        assert!(actions.is_sorted_by(|one, next| one < next), "a step was repeated: {actions:?}");
        if actions.len() == 1 && history::Cause::of(repair) == history::Cause::Fault {
            let window = lattice_common::duration::parse(&self.settings.window).unwrap().as_secs();
            let begun = self.begun.entry(node).or_default();
            let started = history::time(history::status(repair).start_time.as_ref()).as_second();
            begun.retain(|at| started.abs_diff(*at) < window);
            begun.push(started);
            assert!(begun.len() <= self.settings.max_repairs as usize, "maxRepairs was passed");
        }
        machine.last_order = order;
        machine.steps += 1;
        machine.fault.take_if(|fault| fault.cure <= step.action);
        machine.down_since = (step.action == RepairAction::Reboot).then_some(self.now);
    }
}
