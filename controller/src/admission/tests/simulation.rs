//! A cluster in miniature around the production scheduler. It keeps its own count of what is where.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use lattice_common::api::{Backends, LatticeJob, Telemetry, names};
use serde_json::{Value, json};

use crate::{
    admission::{Estimate, Policy, Shape, Wait},
    compile::{Found, Platform, gpu},
    fleet::{Fleet, FleetNode, Heartbeat, PodIndex, PodInfo, pods::PodFacts},
    lifecycle::{self, AdmissionTerms},
    scheduler::{AdmittedJob, Scheduler, Snapshot, WaitingJob},
    testing::{at, from_json, heartbeat},
    workload::resource_quota::Quotas,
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
    pub(super) estimate: Option<Estimate>,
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
    scheduler: Scheduler,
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
            scheduler: Scheduler::default(),
        }
    }

    /// `more` is added to the job's spec. Its queue is the first unless it names one.
    pub(super) fn submit(&mut self, name: &str, workers: u32, gpus: u32, more: &Value) {
        let mut spec = json!({"containers": {"c": {"image": "i"}}, "workers": workers, "gpu": {"count": gpus}, "queueName": self.policy.queues[0].name});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let metadata = json!({"uid": name, "creationTimestamp": at(self.now)});
        let spec: LatticeJob = from_json(json!({"metadata": metadata, "spec": spec, "status": {}}));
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
            estimate: None,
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
            let status = job.spec.status.as_mut().unwrap();
            status.last_ending = status.admission.take().unwrap().ending;
            job.state = State::Waiting;
        }
    }

    /// As a new leader, which knows only what is stored.
    pub(super) fn fail_over(&mut self) {
        let stored = json!(self.scheduler.past_use);
        self.scheduler = Scheduler::default();
        self.scheduler.past_use = from_json(stored);
    }

    fn fleet(&self) -> Fleet {
        let node = |node: &Node| {
            let name = node.name_any();
            let verdict = if self.unfit.contains(&name) { "non-compliant" } else { "compliant" };
            let status =
                json!({"verdict": verdict, "message": "the wrong driver", "healthyGpus": 64});
            let report = from_json(json!({"metadata": {}, "spec": {}, "status": status}));
            let telemetry =
                Telemetry { utilization: self.loads.get(&name).copied(), memory_used_mib: None };
            let beat = Heartbeat { telemetry: Some(telemetry), ..heartbeat(self.now) };
            FleetNode::new(
                Rc::new(node.clone()),
                Some(Rc::new(report)),
                Some(Rc::new(beat)),
                &BTreeMap::new(),
                at(self.now),
            )
        };
        Fleet::new(self.nodes.iter().map(node).collect(), Rc::default(), at(self.now))
    }

    fn pods(&self) -> PodIndex {
        let mut index = PodIndex::default();
        for (number, pod) in self.foreign.iter().enumerate() {
            let facts = PodFacts { uid: number.to_string(), ..pod.clone() };
            index.replace(None, Some(Rc::new(PodInfo { facts, ..PodInfo::default() })));
        }
        index
    }

    fn nominations(&self) -> HashSet<&str> {
        let statuses = self.jobs.iter().filter_map(|job| job.spec.status.as_ref());
        lifecycle::nominations(statuses)
    }

    /// One pass. Returns each victim's index with its preemptor's.
    pub(super) fn pass(&mut self) -> Vec<(usize, usize)> {
        let (fleet, pods, now) = (self.fleet(), self.pods(), at(self.now));
        let mut scheduler = std::mem::take(&mut self.scheduler);
        let (mut waiting, mut admitted, mut holders) = (vec![], vec![], vec![]);
        for (index, job) in self.jobs.iter().enumerate().filter(|(_, job)| job.state != State::Done)
        {
            let (shape, status) = (&job.shape, job.spec.status.as_ref().unwrap());
            if let Some(admission) = &status.admission {
                admitted.push(AdmittedJob {
                    job: &job.spec,
                    status,
                    admission,
                    shape: Some(shape),
                    is_writable: true,
                    is_endless: false,
                });
                holders.push(index);
            } else {
                waiting.push(WaitingJob {
                    job: &job.spec,
                    arrival: index as u64,
                    shape,
                    queue: job.queue,
                    quota_usage: None,
                });
            }
        }
        let snapshot = Snapshot {
            fleet: &fleet,
            pods: &pods,
            dra_devices: vec![],
            dra_claims: vec![],
            admitted,
            expected: &[],
            repairs: &crate::scheduler::Repairs::default(),
            now,
        };
        let cycle = scheduler.cycle(
            &snapshot,
            &self.policy,
            &waiting,
            &self.nominations(),
            &mut Quotas::new(std::iter::empty()),
        );
        let index = |job: usize| usize::try_from(waiting[job].arrival).unwrap();
        let admissions: Vec<_> = cycle
            .admissions()
            .map(|(job, nodes)| (index(job), nodes, cycle.backfill(job)))
            .collect();
        let estimates: Vec<_> =
            cycle.forecast().into_iter().map(|(job, found)| (index(job), found)).collect();
        let waits: Vec<_> =
            cycle.waits().map(|(job, wait)| (index(job), wait, cycle.explain(job, wait))).collect();
        let evictions: Vec<_> =
            cycle.preemptions().map(|(victim, by)| (holders[victim], index(by))).collect();
        self.scheduler = scheduler;

        for (index, estimate) in estimates {
            self.jobs[index].estimate = Some(estimate);
        }
        for (index, nodes, backfill) in admissions {
            let job = &mut self.jobs[index];
            let terms = AdmissionTerms {
                queue: Some(self.policy.queues[job.queue].name.clone()),
                nodes: nodes.clone(),
                milli_gpu: job.shape.milli(),
                backends: Backends::default(),
            };
            lifecycle::admit(job.spec.status.as_mut().unwrap(), terms, now);
            lifecycle::note_backfill(job.spec.status.as_mut().unwrap(), backfill);
            let admission = job.spec.status.as_mut().unwrap().admission.as_mut().unwrap();
            admission.running_since = Some(admission.time.clone());
            job.state = State::Running(nodes);
            job.wait = None;
        }
        for (index, wait, why) in waits {
            self.jobs[index].wait = Some(wait);
            self.jobs[index].why = why;
        }
        for &(victim, by) in &evictions {
            let nomination =
                lifecycle::nomination(&self.jobs[by].name, self.jobs[by].spec.status.as_ref());
            let victim = &mut self.jobs[victim];
            lifecycle::preempt(victim.spec.status.as_mut().unwrap(), "", Some(nomination), now);
            victim.state = State::Stopping(victim.nodes().unwrap().clone());
        }
        evictions
    }
}
