//! One pure planning pass with its ledger, at a tenth of the target's size, at that size, and at ten times it.
//!
//! Nodes have 8 GPUs, in racks of 32; a quarter are A100s. Jobs come in 90 shapes and 3 priorities,
//! have timeouts of up to two days, and have all waited past `reserveAfter`.
//! The full cluster is filled by preemptible jobs.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use lattice_common::{
    api::{LatticeClusterSpec, LatticeJob},
    verdict::Verdict,
};
use lattice_controller::{
    admission::{
        Admitted, Decision, Input, Ledger, Plan, PlannerState, Policy, Shape, Waiting,
        plan_with_timeouts,
    },
    compile::{Found, Platform, gpu},
    fleet::{EffectiveVerdict, Freshness, NodeRef, pods::PodFacts},
};
use serde_json::{from_value, json};

const RUNS: usize = 21;
const LARGER_THAN_CACHES: usize = 256 << 20;

fn shapes() -> Vec<Shape> {
    let platform = Platform::new(LatticeClusterSpec::default(), Found::default(), "");
    let mut all = Vec::new();
    for model in [None, Some("H100"), Some("A100")] {
        for (workers, gpus) in
            [(1, 1), (1, 2), (1, 4), (1, 8), (2, 1), (2, 8), (4, 2), (4, 8), (8, 8), (16, 8)]
        {
            for cpus in [4, 8, 11] {
                let container = json!({"image": "i", "resources": {"requests": {"cpu": cpus * gpus, "memory": format!("{}Gi", 64 * gpus)}}});
                let spec = json!({"containers": {"c": container}, "workers": workers, "gpu": {"count": gpus, "model": model}});
                let job: LatticeJob = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
                all.push(Shape::of(
                    &job,
                    gpu::resolve(job.spec.gpu.as_ref().unwrap(), &platform).unwrap(),
                    Vec::new(),
                    &platform,
                ));
            }
        }
    }
    all
}

fn node(index: usize) -> Node {
    let product = if index % 128 < 32 { "NVIDIA-A100-SXM4-80GB" } else { "NVIDIA-H100-80GB-HBM3" };
    let labels = json!({"nvidia.com/gpu.product": product, "rack": (index / 32).to_string()});
    let allocatable = json!({"cpu": "96", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"});
    from_value(json!({"metadata": {"name": format!("gpu-{index}"), "labels": labels}, "status": {"allocatable": allocatable}})).unwrap()
}

fn worker(job: &Waiting<'_>, node: &Node) -> PodFacts {
    let gpus = job.shape.gpu.count;
    let requests = [("nvidia.com/gpu", gpus), ("cpu", 8_000 * gpus), ("memory", gpus << 36)];
    PodFacts {
        attempt: Some(job.uid.to_owned()),
        node: node.metadata.name.clone(),
        requests: requests.map(|(name, amount)| (name.to_owned(), amount)).into(),
        ..PodFacts::default()
    }
}

/// Milliseconds. A small fleet that is planned again and again stays in the processor's caches, and
/// a large one cannot, so sizes are best compared `cold`: with the caches emptied before each run.
struct Median {
    cold: f64,
    warm: f64,
}

impl std::fmt::Display for Median {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1} ms cold, {:.1} warm", self.cold, self.warm)
    }
}

fn median(pass: impl Fn() -> Plan) -> (Median, Plan) {
    let (mut other_data, mut made) = (vec![0_u64; LARGER_THAN_CACHES / 8], Plan::default());
    let [cold, warm] = [true, false].map(|is_cold| {
        let once = |_| {
            if is_cold {
                for word in black_box(&mut other_data) {
                    *word += 1;
                }
            }
            let started = Instant::now();
            made = pass();
            started.elapsed()
        };
        let mut runs: Vec<_> = (0..RUNS).map(once).collect();
        runs.sort();
        runs[RUNS / 2].as_secs_f64() * 1000.0
    });
    (Median { cold, warm }, made)
}

pub(super) fn run() {
    let shapes = shapes();
    for size in [500, 5_000, 50_000] {
        let queues: Vec<_> = (0..size / 5).map(|index| json!({"name": format!("q{index}"), "guaranteeGPU": 8000, "borrow": true, "weight": 1 + index % 3})).collect();
        let policy =
            Policy::parse(json!({"topologyLabel": "rack", "queues": queues}).to_string()).unwrap();
        let (nodes, uids): (Vec<_>, Vec<_>) = (
            (0..size).map(node).collect(),
            (0..size * 10).map(|index| format!("{index:036}")).collect(),
        );
        // Multiplying by a large odd number scatters the jobs, the same way on every run.
        let scattered = |index: usize, salt: usize, among: usize| {
            ((index + salt).wrapping_mul(0x9e37_79b9_7f4a_7c15 ^ (salt << 9)) >> 33) % among
        };
        let job = |index: usize| Waiting {
            uid: &uids[index],
            queue: scattered(index, 1, queues.len()),
            priority: scattered(index, 2, 3).try_into().unwrap(),
            arrival: (0, index as u64),
            since: Timestamp::UNIX_EPOCH,
            shape: &shapes[scattered(index, 3, shapes.len())],
            has_claim: false,
        };
        let waiting: Vec<_> = (0..uids.len()).map(job).collect();
        let now = Timestamp::now();
        let compliant = EffectiveVerdict {
            verdict: Verdict::Compliant,
            trust: Freshness::Current,
            reason: String::new(),
        };
        let pass = |pods: &[PodFacts], admitted: &[Admitted<'_>]| {
            let fleet = nodes
                .iter()
                .map(|node| (NodeRef { node, report: None, heartbeat: None }, &compliant));
            let ledger = Ledger::of_cluster(fleet, pods, [], [], now);
            let input =
                Input { ledger: &ledger, policy: &policy, waiting: &waiting, admitted, now };
            let timeout = |index| Duration::from_mins(10 + scattered(index, 4, 2880) as u64);
            let ends = (0..admitted.len()).map(|index| now + timeout(index));
            let timeouts = (0..waiting.len()).map(timeout);
            plan_with_timeouts(&input, timeouts, ends, &mut PlannerState::default())
        };
        let (empty, filling) = median(|| pass(&[], &[]));

        let (mut admitted, mut pods) = (Vec::new(), Vec::new());
        for (index, decision) in &filling.decisions {
            let (Decision::Admit(sites), job) = (decision, &waiting[*index]) else { continue };
            for (site, workers) in sites {
                pods.extend((0..*workers).map(|_| worker(job, &nodes[*site])));
            }
            admitted.push(Admitted {
                attempt: job.uid,
                queue: Some(job.queue),
                priority: 1,
                milli: job.shape.milli(),
                since: now,
                evictable: true,
                stopping: false,
            });
        }
        let (full, next) = median(|| pass(&pods, &admitted));
        println!(
            "{size} nodes, {} jobs, {} queues: empty {empty} ({} admitted); full {full} ({} preempted)",
            waiting.len(),
            queues.len(),
            admitted.len(),
            next.evictions.len()
        );
    }
}
