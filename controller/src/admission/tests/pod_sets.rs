//! Gangs of unlike pods, which no LatticeJob has.

use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::simulation::node;
use crate::{
    admission::{
        Admitted, Decision, Input, Ledger, Plan, PlannerState, Policy, Shape, Wait, Waiting,
        explain, plan,
    },
    compile::gpu::{GpuRequest, Grant},
    fleet::NodeRef,
    testing::{at, from_json},
    workload::{Gang, PodSet},
};

/// Each pod set is a count, with GPUs and CPUs for each pod.
fn shape(pod_sets: &[(u32, i64, u32)]) -> Shape {
    let pod_set = |&(count, gpus, cpus): &(u32, i64, u32)| {
        let container = json!({"name": "c", "resources": {"requests": {"cpu": cpus.to_string()}}});
        let gpu = GpuRequest {
            grant: Grant::Whole,
            count: gpus,
            milli: gpus * 1000,
            products: Vec::new(),
            least_memory_mib: None,
        };
        PodSet {
            count,
            template: from_json(json!({"spec": {"containers": [container]}})),
            gpu: (gpus > 0).then_some(gpu),
        }
    };
    Shape::of_gang(
        Gang { pod_sets: pod_sets.iter().map(pod_set).collect(), ..Gang::default() },
        Vec::new(),
    )
}

/// On two nodes of 8 GPUs and 64 CPUs. A job of 8 GPUs may hold the first. Also explains the first wait.
fn planned(shapes: &[Shape], holder_is_evictable: Option<bool>, now: i64) -> (Plan, String) {
    let nodes: Vec<Node> = ["a", "b"].map(|name| node(name, 8, &json!({}))).into();
    let mut ledger = Ledger::default();
    for node in &nodes {
        ledger.add_node(NodeRef { node, report: None, heartbeat: None }, None, None, &[]);
    }
    let mut admitted = Vec::new();
    if let Some(evictable) = holder_is_evictable {
        ledger.add_hold("holder", &shape(&[(1, 8, 1)]), "a", 1);
        admitted.push(Admitted {
            attempt: "holder",
            queue: Some(0),
            priority: -1,
            milli: 8000,
            since: at(0),
            evictable,
            stopping: false,
        });
    }
    let waiting = |(order, shape)| Waiting {
        uid: "",
        queue: 0,
        priority: 0,
        arrival: (0, order),
        since: at(0),
        shape,
        has_claim: false,
    };
    let waiting: Vec<_> = (0..).zip(shapes).map(waiting).collect();
    let policy = Policy::parse("queues: [{name: q, borrow: true}]").unwrap();
    let input = Input {
        ledger: &ledger,
        policy: &policy,
        waiting: &waiting,
        admitted: &admitted,
        now: at(now),
    };
    let why = explain(Wait::Capacity, &shapes[0], &policy.queues[0], 0, &ledger);
    (plan(&input, &mut PlannerState::default()), why)
}

#[test]
fn every_pod_set_is_placed_or_none_takes_room() {
    let with_head = shape(&[(1, 0, 40), (1, 8, 40)]);
    assert_eq!(with_head.milli(), 8000);
    assert_eq!(
        planned(&[with_head], None, 0).0.decisions[0].1,
        Decision::Admit(vec![(0, 1), (1, 1)])
    );

    let (plan, why) = planned(&[shape(&[(2, 8, 1), (1, 0, 100)]), shape(&[(2, 8, 1)])], None, 0);
    assert_eq!(
        plan.decisions,
        [(0, Decision::Wait(Wait::Capacity)), (1, Decision::Admit(vec![(0, 1), (1, 1)]))]
    );
    assert!(why.contains("too little cpu"), "{why}");
}

#[test]
fn nobody_is_preempted_unless_every_pod_set_then_fits() {
    assert_eq!(planned(&[shape(&[(1, 8, 1), (1, 4, 1)])], Some(true), 0).0.evictions, [(0, 0)]);
    let (plan, _) = planned(&[shape(&[(2, 8, 1), (1, 4, 1)]), shape(&[(2, 8, 1)])], Some(true), 0);
    assert_eq!(plan.evictions, [(0, 1)]);
}

#[test]
fn a_reservation_covers_every_pod_set() {
    let behind = |first| planned(&[first, shape(&[(1, 5, 1)])], Some(false), 3600).0.decisions;
    assert_eq!(
        behind(shape(&[(1, 8, 1), (1, 4, 1)])),
        [(0, Decision::Wait(Wait::Reserved)), (1, Decision::Wait(Wait::Capacity))]
    );
    assert_eq!(behind(shape(&[(2, 8, 1), (1, 4, 1)]))[1], (1, Decision::Admit(vec![(1, 1)])));
}
