//! A cluster in miniature: it applies each plan, and keeps its own count of what is where.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use lattice_common::api::{LatticeJob, names};
use serde_json::{Value, json};

use crate::{
    admission::{
        Admitted, Decision, Input, Ledger, Plan, PlannerState, Policy, Shape, Wait, Waiting,
        explain, plan,
    },
    compile::{Found, Platform, gpu},
    fleet::{NodeRef, pods::PodFacts},
    testing::{at, from_json},
};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum State {
    Waiting,
    Running(BTreeMap<String, u32>),
    Stopping(BTreeMap<String, u32>),
    Done,
}

#[derive(Debug)]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) spec: LatticeJob,
    pub(super) shape: Shape,
    pub(super) queue: usize,
    pub(super) state: State,
    pub(super) wait: Option<Wait>,
    pub(super) why: String,
    since: i64,
    has_claim: bool,
}

pub(super) struct Simulation {
    pub(super) policy: Policy,
    pub(super) nodes: Vec<Node>,
    pub(super) unfit: Vec<String>,
    pub(super) loads: BTreeMap<String, u32>,
    /// Pods of other tools.
    pub(super) foreign: Vec<PodFacts>,
    pub(super) jobs: Vec<Job>,
    pub(super) now: i64,
    pub(super) sharing: &'static str,
    memory: PlannerState,
}

pub(super) fn node(name: &str, gpus: u32, labels: &Value) -> Node {
    let allocatable =
        json!({"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string()});
    from_json(
        json!({"metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}}),
    )
}

impl Job {
    pub(super) fn nodes(&self) -> Option<&BTreeMap<String, u32>> {
        if let State::Running(nodes) | State::Stopping(nodes) = &self.state {
            Some(nodes)
        } else {
            None
        }
    }
}

impl Simulation {
    /// Nodes `n0`, `n1`, … with these numbers of GPUs.
    pub(super) fn new(policy: &str, gpus: &[u32]) -> Self {
        let nodes = gpus
            .iter()
            .enumerate()
            .map(|(index, gpus)| node(&format!("n{index}"), *gpus, &json!({})))
            .collect();
        let policy = Policy::parse(policy).unwrap();
        Self {
            policy,
            nodes,
            unfit: vec![],
            loads: BTreeMap::new(),
            foreign: vec![],
            jobs: vec![],
            now: 0,
            sharing: "none",
            memory: PlannerState::default(),
        }
    }

    /// `more` is added to the job's spec. Its queue is the first unless it names one.
    pub(super) fn submit(&mut self, name: &str, workers: u32, gpus: u32, more: &Value) {
        let mut spec = json!({"containers": {"c": {"image": "i"}}, "workers": workers, "gpu": {"count": gpus}, "queueName": self.policy.queues[0].name});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let spec: LatticeJob = from_json(json!({"metadata": {}, "spec": spec}));
        let platform = Platform::new(
            from_json(json!({"gpu": {"sharing": {"mode": self.sharing}}})),
            Found::everything(),
            names::COMPLIANT_LABEL,
        );
        let shape = Shape::of(
            &spec,
            gpu::resolve(spec.spec.gpu.as_ref().unwrap(), &platform).unwrap(),
            Vec::new(),
            &platform,
        );
        let queue = self.policy.queue_of(&spec).unwrap();
        self.jobs.push(Job {
            name: name.into(),
            spec,
            shape,
            queue,
            state: State::Waiting,
            wait: None,
            why: String::new(),
            since: self.now,
            has_claim: false,
        });
    }

    pub(super) fn job(&mut self, name: &str) -> &mut Job {
        self.jobs.iter_mut().find(|job| job.name == name).unwrap()
    }

    /// The names of the jobs whose state is of this kind.
    pub(super) fn names(&self, state: &str) -> String {
        let found = self.jobs.iter().filter(|job| format!("{:?}", job.state).starts_with(state));
        found.map(|job| job.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// The pods of stopping jobs go, and those jobs wait again.
    pub(super) fn drain(&mut self) {
        for job in self.jobs.iter_mut().filter(|job| matches!(job.state, State::Stopping(_))) {
            (job.state, job.since) = (State::Waiting, self.now);
        }
    }

    /// One pass. Returns each victim's index with its preemptor's.
    pub(super) fn pass(&mut self) -> Vec<(usize, usize)> {
        let mut ledger = Ledger::default();
        for node in &self.nodes {
            let member = NodeRef { node, report: None, heartbeat: None };
            let unfit = self
                .unfit
                .iter()
                .any(|name| name == member.name())
                .then(|| "has the wrong driver".to_owned());
            ledger.add_node(member, unfit, self.loads.get(member.name()).copied(), &[]);
        }
        for pod in &self.foreign {
            ledger.add_pod(pod, &[]);
        }
        let (mut waiting, mut admitted, mut waiting_jobs, mut admitted_jobs) =
            (vec![], vec![], vec![], vec![]);
        for (index, job) in self.jobs.iter().enumerate() {
            let (priority, stopping) =
                (job.spec.spec.priority, matches!(job.state, State::Stopping(_)));
            if let Some(nodes) = job.nodes() {
                for (node, workers) in nodes {
                    ledger.add_hold(&job.name, &job.shape, node, *workers);
                }
                if stopping {
                    ledger.release_soon(&job.name);
                }
                let (milli, evictable) = (job.shape.milli(), job.spec.spec.preemptible);
                admitted.push(Admitted {
                    attempt: &job.name,
                    queue: Some(job.queue),
                    priority,
                    milli,
                    since: at(job.since),
                    evictable,
                    stopping,
                });
                admitted_jobs.push(index);
            } else if job.state == State::Waiting {
                let (arrival, since) = ((0, index as u64), at(job.since));
                waiting.push(Waiting {
                    uid: &job.name,
                    queue: job.queue,
                    priority,
                    arrival,
                    since,
                    shape: &job.shape,
                    has_claim: job.has_claim,
                });
                waiting_jobs.push(index);
            }
        }
        let input = Input {
            ledger: &ledger,
            policy: &self.policy,
            waiting: &waiting,
            admitted: &admitted,
            now: at(self.now),
        };
        let Plan { decisions, evictions } = plan(&input, &mut self.memory);
        let outcome = |(index, decision): (usize, Decision)| match decision {
            Decision::Admit(sites) => (
                waiting_jobs[index],
                Ok(sites
                    .iter()
                    .map(|(site, n)| (ledger.sites[*site].name.to_owned(), *n))
                    .collect()),
            ),
            Decision::Wait(wait) => (
                waiting_jobs[index],
                Err((
                    wait,
                    explain(
                        wait,
                        waiting[index].shape,
                        &self.policy.queues[waiting[index].queue],
                        0,
                        &ledger,
                    ),
                )),
            ),
        };
        for (index, outcome) in decisions.into_iter().map(outcome).collect::<Vec<_>>() {
            let job = &mut self.jobs[index];
            match outcome {
                Ok(nodes) => {
                    (job.state, job.wait, job.has_claim, job.since) =
                        (State::Running(nodes), None, false, self.now);
                }
                Err((wait, why)) => (job.wait, job.why) = (Some(wait), why),
            }
        }
        let evictions: Vec<_> = evictions
            .into_iter()
            .map(|(victim, by)| (admitted_jobs[victim], waiting_jobs[by]))
            .collect();
        for &(victim, by) in &evictions {
            self.jobs[victim].state = State::Stopping(self.jobs[victim].nodes().unwrap().clone());
            self.jobs[by].has_claim = true;
        }
        evictions
    }
}
