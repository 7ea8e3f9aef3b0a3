//! Faults, preemptions, deletions and restarts in a seeded order, and what must hold throughout.

use std::collections::{BTreeMap, BTreeSet};

use lattice_common::api::names;
use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::{Value, json};

use super::{
    api::text,
    cluster::{Ailment, Cluster, gpus, is_live, second},
};

const TICK: i64 = 5;
const NODES: usize = 5;
const CAP: i64 = 24;
/// Of namespace `b`, below its queue's cap.
const RESOURCE_QUOTA: i64 = 16;
const START_TIMEOUT: i64 = 60;
/// The policy's timeouts, a lost node's grace, and a few ticks for writes that fail.
const LONGEST_IDLE: i64 = 60 + START_TIMEOUT + 60 + 12 * TICK;

struct Model {
    cluster: Cluster,
    dice: TestRng,
    submitted: usize,
    /// By job: its attempt, and since when that has held GPUs without running.
    idle: BTreeMap<String, (Value, i64)>,
    finished: BTreeMap<String, Value>,
    /// Every reason that a job has had.
    reasons: BTreeSet<String>,
}

impl Model {
    fn new(seed: u8) -> Self {
        let mut cluster = Cluster::default();
        cluster.api.now = 1_000_000;
        (0..NODES).for_each(|number| cluster.set_node(number, Ailment::None));
        let queue = |name: &str| json!({"name": name, "borrow": true, "maxGPU": CAP * 1000});
        let policy = json!({"startTimeout": format!("{START_TIMEOUT}s"), "bindTimeout": "1m", "reserveAfter": "2m", "queues": [queue("a"), queue("b")]});
        let metadata =
            json!({"name": names::QUEUES_CONFIG_MAP, "namespace": names::DEFAULT_NAMESPACE});
        for object in [
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {names::QUEUES_KEY: policy.to_string()}}),
            json!({"kind": "LatticeCluster", "metadata": {"name": "c"}, "spec": {"compliance": {"allowUnencryptedTraffic": true}}}),
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "b"}, "spec": {"hard": {"requests.nvidia.com/gpu": RESOURCE_QUOTA.to_string()}}}),
        ] {
            cluster.api.put(object);
        }
        cluster.api.restart_controller();
        let dice = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        Self {
            cluster,
            dice,
            submitted: 0,
            idle: BTreeMap::new(),
            finished: BTreeMap::new(),
            reasons: BTreeSet::new(),
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.dice.next_u32() as usize % choices.len()].clone()
    }

    fn submit(&mut self) {
        let image = self.pick(&[
            "runs-5",
            "runs-10",
            "runs-20",
            "runs-40",
            "runs-90",
            "runs-90",
            "missing",
            "invalid",
            "forbidden",
            "crashes",
        ]);
        let spec = json!({
            "containers": {"c": {"image": image}},
            "workers": self.pick(&[1, 1, 2, 3]),
            "gpu": {"count": self.pick(&[4, 8])},
            "priority": self.pick(&[0, 1, 2]),
            "preemptible": self.pick(&[true, true, false]),
            "backoffLimit": if image == "crashes" { 1 } else { 1000 },
            "timeout": self.pick(&["30s", "9h", "9h", "9h"]),
        });
        self.submitted += 1;
        let metadata =
            json!({"name": format!("j{}", self.submitted), "namespace": self.pick(&["a", "b"])});
        self.cluster.api.put(json!({"apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob", "metadata": metadata, "spec": spec}));
    }

    fn inflict(&mut self) {
        use Ailment::{FatalFault, KillsPods, Lost, None, TurnsPodsAway};
        let jobs = self.cluster.api.all("LatticeJob");
        match self.dice.next_u32() % 32 {
            0..6 => self.submit(),
            6 | 7 => {
                let (node, ailment) = (
                    self.pick(&[0, 1, 2]),
                    self.pick(&[None, None, TurnsPodsAway, KillsPods, FatalFault, Lost]),
                );
                self.cluster.set_node(node, ailment);
            }
            8 if !jobs.is_empty() => {
                let job = self.pick(&jobs);
                self.cluster.api.delete(job);
            }
            9 => self.cluster.api.restart_controller(),
            10 if !jobs.is_empty() => {
                let job = self.pick(&jobs);
                self.correct(job);
            }
            _ => {}
        }
    }

    /// As far as the CRD allows.
    fn correct(&mut self, mut job: Value) {
        if job["status"]["admission"].is_null() && job["status"]["completionTime"].is_null() {
            job["spec"]["containers"]["c"]["image"] = "runs-10".into();
            job["metadata"]["generation"] =
                (job["metadata"]["generation"].as_i64().unwrap() + 1).into();
            self.cluster.api.put(job);
        }
    }

    fn tick(&mut self, failing_percent: u32) {
        self.cluster.api.now += TICK;
        self.cluster.step();
        for _ in 0..self.pick(&[1, 2]) {
            let before = self.cluster.api.all("LatticeJob");
            self.cluster.api.pass(|| self.dice.next_u32() % 100 < failing_percent);
            self.check_preemptions(&before);
        }
        self.check_caps();
        for job in self.cluster.api.all("LatticeJob") {
            self.check_job(&job);
        }
    }

    fn check_preemptions(&self, before: &[Value]) {
        for (was, is) in before.iter().zip(self.cluster.api.all("LatticeJob")) {
            let held_for = text(&is["status"]["admission"]["ending"]["heldFor"]);
            if held_for.is_empty() || !was["status"]["admission"]["ending"].is_null() {
                continue;
            }
            let by = before
                .iter()
                .find(|job| job["metadata"]["uid"] == held_for.split('/').next().unwrap())
                .unwrap();
            let ending = &by["status"]["lastEnding"];
            let is_hopeless = ["PodsRefused", "StartTimeout"].contains(&text(&ending["reason"]))
                && ending["generation"] == by["metadata"]["generation"];
            assert!(
                is["spec"]["preemptible"] == true && !is_hopeless,
                "{is} was preempted for {by}"
            );
        }
    }

    fn check_caps(&self) {
        let pods = self.cluster.api.all("Pod");
        for (namespace, most) in [("a", CAP), ("b", RESOURCE_QUOTA)] {
            let own =
                pods.iter().filter(|pod| is_live(pod) && pod["metadata"]["namespace"] == namespace);
            let held: i64 = own.map(gpus).sum();
            assert!(held <= most, "namespace {namespace} has {held} GPUs");
        }
        for pod in &pods {
            let overdue = second(&pod["metadata"]["deletionTimestamp"])
                .map_or(0, |deadline| self.cluster.api.now - deadline);
            assert!(overdue <= 60 + 4 * TICK, "it never goes: {pod}");
        }
    }

    fn check_job(&mut self, job: &Value) {
        let (name, status, now) =
            (text(&job["metadata"]["name"]).to_owned(), &job["status"], self.cluster.api.now);
        self.reasons.insert(text(&status["reason"]).to_owned());
        if !status["completionTime"].is_null() || self.finished.contains_key(&name) {
            assert_eq!(
                self.finished.entry(name.clone()).or_insert(status.clone()),
                status,
                "{name} had finished"
            );
        }
        assert!(
            status["phase"] != "Succeeded" || self.cluster.done.contains(&name),
            "it did not do its work: {job}"
        );
        let could_crash = !["missing", "invalid", "forbidden"]
            .contains(&text(&job["spec"]["containers"]["c"]["image"]));
        assert!(
            could_crash || status["retries"].as_i64().unwrap_or(0) == 0,
            "it spent a retry without starting: {job}"
        );
        if status["admission"].is_null() || status["phase"] == "Running" {
            self.idle.remove(&name);
            return;
        }
        let idle = self.idle.entry(name).or_insert((status["attempts"].clone(), now));
        if idle.0 != status["attempts"] {
            *idle = (status["attempts"].clone(), now);
        }
        assert!(now - idle.1 <= LONGEST_IDLE, "it holds GPUs past every bound: {job}");
    }

    /// The jobs that can run, and have yet to end.
    fn owed(&self) -> Vec<Value> {
        let can_run = |job: &Value| {
            let wanted = job["spec"]["workers"].as_i64().unwrap()
                * job["spec"]["gpu"]["count"].as_i64().unwrap();
            let image = text(&job["spec"]["containers"]["c"]["image"]);
            (image.starts_with("runs") || image == "crashes")
                && (job["metadata"]["namespace"] == "a" || wanted <= RESOURCE_QUOTA)
        };
        let jobs = self.cluster.api.all("LatticeJob").into_iter();
        jobs.filter(|job| can_run(job) && job["status"]["completionTime"].is_null()).collect()
    }
}

#[test]
fn no_cap_is_passed_no_job_runs_twice_nothing_is_held_past_its_bound_and_all_that_can_run_does() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(6, |text| text.parse().unwrap());
    let mut reasons = BTreeSet::new();
    for seed in 0..seeds {
        eprintln!("seed {seed}");
        let mut model = Model::new(seed);
        for _ in 0..120 {
            model.inflict();
            model.tick(2);
        }
        // One node stays bad, and the jobs that cannot start stay too.
        model.cluster.set_node(0, Ailment::TurnsPodsAway);
        (1..NODES).for_each(|number| model.cluster.set_node(number, Ailment::None));
        for ticks in 0.. {
            let Some(owed) = model.owed().pop() else { break };
            assert!(ticks < 1_500, "it never ends: {owed}");
            model.tick(0);
        }
        reasons.extend(model.reasons);
    }
    for reason in [
        "StartTimeout",
        "CannotStart",
        "PodsRefused",
        "TurnedAway",
        "ResourceQuota",
        "NativePreempted",
        "Retrying",
        "Timeout",
        "Completed",
    ] {
        assert!(reasons.contains(reason), "no history had {reason}: {reasons:?}");
    }
}
