//! Situations that have gone wrong in other schedulers, and the rules one at a time.

use lattice_common::api::names;
use serde_json::{Value, json};

use super::simulation::{Simulation, State, node};
use crate::{admission::Wait, fleet::pods::PodFacts, testing::from_json};

const OPEN: &str = "queues: [{name: a, borrow: true}, {name: b, borrow: true, weight: 2}]";

fn plain() -> Value {
    json!({})
}

fn spot(priority: i32) -> Value {
    json!({"preemptible": true, "priority": priority})
}

fn foreign(node: &str, resource: &str, amount: i64) -> PodFacts {
    PodFacts {
        node: Some(node.into()),
        requests: [(resource.to_owned(), amount)].into(),
        ..PodFacts::default()
    }
}

fn placed(cluster: &mut Simulation, name: &str) -> String {
    cluster.pass();
    json!(cluster.job(name).nodes()).to_string()
}

#[test]
fn free_gpus_spread_over_nodes_admit_no_large_worker_and_block_no_small_one() {
    let mut cluster = Simulation::new(OPEN, &[8; 8]);
    cluster.foreign =
        (0..8).map(|index| foreign(&format!("n{index}"), "nvidia.com/gpu", 7)).collect();
    cluster.submit("large", 1, 8, &plain());
    cluster.pass();
    assert!(
        cluster.job("large").why.contains("8 free, at most 1 on any node"),
        "{}",
        cluster.job("large").why
    );
    cluster.submit("small", 1, 1, &plain());
    cluster.pass();
    assert_eq!(cluster.names("Running"), "small");
}

#[test]
fn nobody_is_evicted_in_vain_and_no_more_than_needed() {
    let mut cluster = Simulation::new(OPEN, &[4, 4]);
    for (name, gpus) in [("one", 1), ("three", 3), ("two", 2), ("other-two", 2)] {
        cluster.submit(name, 1, gpus, &spot(0));
    }
    cluster.pass();
    cluster.submit("too-wide", 1, 8, &json!({"priority": 9}));
    cluster.submit("equal", 1, 1, &plain());
    assert_eq!(cluster.pass(), []);
    assert!(cluster.job("too-wide").why.contains("can never fit"));
    cluster.submit("urgent", 1, 3, &json!({"priority": 9}));
    cluster.pass();
    assert_eq!(cluster.names("Stopping"), "three");
}

#[test]
fn a_large_gang_gets_a_reservation_and_one_that_can_never_fit_gets_none() {
    let mut cluster = Simulation::new(OPEN, &[8]);
    cluster.submit("first", 1, 4, &plain());
    cluster.submit("impossible", 2, 8, &plain());
    cluster.submit("gang", 1, 8, &plain());
    cluster.pass();
    cluster.now = 1_800;
    cluster.pass();
    assert_eq!(
        [cluster.job("impossible").wait, cluster.job("gang").wait],
        [Some(Wait::Capacity), Some(Wait::Reserved)]
    );
    cluster.submit("small", 1, 1, &json!({"queueName": "b"}));
    cluster.pass();
    cluster.job("first").state = State::Done;
    cluster.pass();
    assert_eq!(cluster.names("Running"), "gang");
}

#[test]
fn a_reservation_does_not_wait_for_ever_on_a_job_with_no_timeout() {
    for (cap, nodes, kept) in [(0, &[8][..], Wait::Reserved), (8000, &[8, 8], Wait::QuotaReserved)]
    {
        for (of_first, is_waited_for) in [(plain(), false), (json!({"timeout": "9d"}), true)] {
            let policy =
                format!("{{reserveFor: 2h, queues: [{{name: a, borrow: true, maxGPU: {cap}}}]}}");
            let mut cluster = Simulation::new(&policy, nodes);
            cluster.submit("first", 1, 4, &of_first);
            cluster.submit("gang", 1, 8, &plain());
            cluster.pass();
            cluster.now = 7_199;
            cluster.submit("small", 1, 1, &plain());
            cluster.pass();
            assert_eq!(
                (cluster.job("gang").wait, &*cluster.names("Running")),
                (Some(kept), "first")
            );
            cluster.now = 7_200;
            cluster.pass();
            assert_eq!(
                cluster.names("Running"),
                if is_waited_for { "first" } else { "first small" }
            );
        }
    }
}

#[test]
fn a_job_that_waits_long_for_quota_alone_is_told_of_the_cap() {
    let mut cluster = Simulation::new("queues: [{name: a, maxGPU: 4000, borrow: true}]", &[8]);
    cluster.submit("first", 1, 2, &plain());
    cluster.submit("wide", 1, 4, &plain());
    cluster.pass();
    cluster.now = 1_800;
    cluster.pass();
    assert_eq!(cluster.job("wide").wait, Some(Wait::QuotaReserved));
    assert!(cluster.job("wide").why.contains("maxGPU"), "{}", cluster.job("wide").why);
}

#[test]
fn freed_gpus_are_held_for_the_preemptor_and_promised_once() {
    let policy = "queues: [{name: a, borrow: true}, {name: b, guaranteeGPU: 8000, reclaim: true}, {name: c, guaranteeGPU: 8000, reclaim: true}]";
    let mut cluster = Simulation::new(policy, &[8]);
    cluster.submit("borrower", 1, 8, &spot(5));
    cluster.pass();
    cluster.submit("b", 1, 8, &json!({"queueName": "b"}));
    cluster.submit("c", 1, 8, &json!({"queueName": "c"}));
    assert_eq!((cluster.pass(), cluster.pass()), (vec![(0, 1)], vec![]));
    assert_eq!(cluster.names("Running"), "");
    cluster.drain();
    cluster.pass();
    assert_eq!(cluster.names("Running"), "b");
}

#[test]
fn no_queue_is_taken_below_its_guarantee_but_a_queue_makes_room_within_its_own_cap() {
    let mut cluster = Simulation::new(
        "queues: [{name: a, guaranteeGPU: 8000}, {name: b, borrow: true}]",
        &[8, 4],
    );
    cluster.submit("guaranteed", 1, 8, &spot(0));
    cluster.pass();
    cluster.submit("outsider", 1, 8, &json!({"queueName": "b", "priority": 9}));
    assert_eq!(cluster.pass(), []);
    cluster.submit("insider", 1, 4, &json!({"priority": 5}));
    assert_eq!(cluster.pass(), [(0, 2)]);
}

#[test]
fn capacity_is_proven_nodes_less_every_pod_and_not_the_quota() {
    let mut cluster = Simulation::new("queues: [{name: a, guaranteeGPU: 99000}]", &[8, 8, 8]);
    cluster.unfit.push("n0".into());
    cluster.foreign.push(foreign("n1", "cpu", 60_000));
    let hungry = |priority| json!({"priority": priority, "containers": {"c": {"image": "i", "resources": {"requests": {"cpu": 8}}}}});
    cluster.submit("low", 1, 8, &hungry(0));
    cluster.submit("high", 1, 8, &hungry(1));
    assert_eq!(placed(&mut cluster, "high"), r#"{"n2":1}"#);
    cluster.pass();
    let why = &cluster.job("low").why;
    assert!(
        why.contains("n0 is non-compliant (the wrong driver); too little cpu on 1 node"),
        "{why}"
    );
}

#[test]
fn queues_share_by_weight() {
    let mut cluster = Simulation::new(OPEN, &[6]);
    for queue in ["a", "b"] {
        (0..6).for_each(|index| {
            cluster.submit(&format!("{queue}{index}"), 1, 1, &json!({"queueName": queue}));
        });
    }
    cluster.pass();
    assert_eq!(cluster.names("Running"), "a0 a1 b0 b1 b2 b3");
}

#[test]
fn packing_is_tight_a_gang_stays_in_one_domain_and_telemetry_ranks_on_request() {
    let mut cluster =
        Simulation::new("{topologyLabel: rack, queues: [{name: a, borrow: true}]}", &[]);
    cluster.nodes = [("n0", "x"), ("n1", "y"), ("n2", "y"), ("n3", "z"), ("n4", "z")]
        .map(|(name, rack)| node(name, 8, &json!({"rack": rack})))
        .into();
    cluster.foreign.push(foreign("n3", "nvidia.com/gpu", 5));
    cluster.loads = [("n0".into(), 70), ("n3".into(), 90), ("n4".into(), 5)].into();
    cluster.submit("small", 1, 2, &plain());
    assert_eq!(placed(&mut cluster, "small"), r#"{"n3":1}"#);
    cluster.submit("gang", 2, 8, &plain());
    assert_eq!(placed(&mut cluster, "gang"), r#"{"n1":1,"n2":1}"#);
    cluster.submit("live", 1, 1, &json!({"liveTelemetry": true}));
    assert_eq!(placed(&mut cluster, "live"), r#"{"n4":1}"#);
    cluster.job("live").state = State::Done;
    cluster.submit("spread", 2, 8, &plain());
    assert_eq!(placed(&mut cluster, "spread"), r#"{"n0":1,"n4":1}"#);
}

#[test]
fn a_whole_gpu_is_never_a_slice_another_model_or_on_a_tainted_node() {
    let mut cluster = Simulation::new(OPEN, &[]);
    let products = [
        "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb",
        "NVIDIA-H100-PCIe-SHARED",
        "NVIDIA-L4",
        "NVIDIA-H100-PCIe",
    ];
    cluster.nodes = products
        .map(|product| node(product, 8, &json!({"nvidia.com/gpu.product": product})))
        .into();
    cluster.nodes[3].spec =
        from_json(json!({"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}));
    cluster.submit("h100", 1, 1, &json!({"gpu": {"model": "H100"}}));
    cluster.submit(
        "tolerant",
        1,
        1,
        &json!({"gpu": {"model": "H100"}, "tolerations": [{"key": "team", "value": "x"}]}),
    );
    cluster.submit("any", 9, 1, &plain());
    cluster.pass();
    assert_eq!(cluster.names("Running"), "tolerant");
}

#[test]
fn a_fraction_fits_on_one_card_and_not_on_a_sum_of_leftovers() {
    let mut cluster = Simulation::new(OPEN, &[]);
    cluster.sharing = "hami";
    cluster.nodes = vec![from_json(json!({
        "metadata": {"name": "n0", "annotations": {"volcano.sh/node-vgpu-register": "a,10,1280,H100,true,hami-core:b,10,1280,H100,true,hami-core:c,10,1280,H100,false,hami-core:"}},
        "status": {"allocatable": {"pods": "110", "volcano.sh/vgpu-number": "30", "volcano.sh/vgpu-memory": "3840"}},
    }))];
    let held = json!({"metadata": {"annotations": {"volcano.sh/vgpu-ids-new": "a,NVIDIA,800,0:;"}}, "spec": {"nodeName": "n0", "containers": []}});
    cluster.foreign.push(PodFacts::from(&from_json(held)));
    for (name, memory) in [("first", "50Gi"), ("no-card-has-room", "40Gi"), ("leftover", "30Gi")] {
        cluster.submit(name, 1, 1, &json!({"gpu": {"memory": memory}}));
    }
    cluster.submit("whole", 1, 1, &plain());
    cluster.pass();
    assert_eq!(cluster.names("Running"), "first leftover");
}

#[test]
fn an_owner_gets_its_guarantee_back_from_any_borrower_once_that_has_run_a_while() {
    for (of_borrower, of_owner, stopped) in [
        ("borrowersPreemptible: true", "", "large"),
        ("", "borrowersPreemptible: true", "large"),
        ("", "reclaim: true", ""),
    ] {
        let policy = format!(
            "queues: [{{name: a, guaranteeGPU: 4000, borrow: true, minRunTime: 10m, {of_borrower}}}, {{name: b, guaranteeGPU: 4000, borrow: true, {of_owner}}}]"
        );
        let mut cluster = Simulation::new(&policy, &[8]);
        cluster.submit("large", 1, 8, &json!({"priority": 9}));
        cluster.pass();
        cluster.submit("greedy", 1, 8, &json!({"queueName": "b", "priority": 99}));
        cluster.submit("owner", 1, 4, &json!({"queueName": "b"}));
        assert_eq!(cluster.pass(), []);
        cluster.now += 600;
        assert!(cluster.pass().iter().all(|(_, by)| cluster.jobs[*by].name == "owner"));
        assert_eq!(cluster.names("Stopping"), stopped, "{policy}");
    }
}

#[test]
fn room_is_made_on_a_suspect_node_last() {
    for (suspect, stopped) in [(0, "on-n1"), (1, "on-n0")] {
        let mut cluster = Simulation::new(OPEN, &[8, 8]);
        cluster.submit("on-n0", 1, 8, &spot(0));
        cluster.submit("on-n1", 1, 8, &spot(0));
        cluster.pass();
        let condition = from_json(
            json!({"type": names::SUSPECT_CONDITION, "status": "True", "message": "why"}),
        );
        cluster.nodes[suspect].status.as_mut().unwrap().conditions = Some(vec![condition]);
        cluster.submit("urgent", 1, 8, &json!({"priority": 1}));
        cluster.pass();
        assert_eq!(cluster.names("Stopping"), stopped);
    }
}
