//! Kubernetes' own controllers, its scheduler and its kubelets, as far as jobs can tell.
//!
//! A job's image says how it behaves: `runs-N` exits 0 after N seconds, `crashes` exits 1, and
//! `missing`, `invalid` and `forbidden` never start.

use std::collections::{BTreeSet, HashMap};

use lattice_common::api::names;
use serde_json::{Value, json};

use super::api::{Api, text};
use crate::testing::at;

pub(super) const NODE_GPUS: i64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ailment {
    None,
    TurnsPodsAway,
    KillsPods,
    FatalFault,
    Lost,
}

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) api: Api,
    pub(super) nodes: Vec<Ailment>,
    /// The UIDs of Jobs whose pods have been created.
    started: BTreeSet<String>,
    /// By the UID of a Job: its workers that exited 0 before anyone deleted them.
    successes: HashMap<String, i64>,
    /// The names of jobs all of whose workers did.
    pub(super) done: BTreeSet<String>,
}

pub(super) fn is_live(pod: &Value) -> bool {
    ["Pending", "Running"].contains(&text(&pod["status"]["phase"]))
}

pub(super) fn gpus(pod: &Value) -> i64 {
    text(&pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]).parse().unwrap()
}

pub(super) fn second(time: &Value) -> Option<i64> {
    Some(text(time).parse::<jiff::Timestamp>().ok()?.as_second())
}

fn with_state(mut pod: Value, phase: &str, state: &Value) -> Value {
    pod["status"]["phase"] = phase.into();
    pod["status"]["containerStatuses"] = json!([{"name": "c", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}]);
    pod
}

impl Cluster {
    pub(super) fn set_node(&mut self, number: usize, ailment: Ailment) {
        let (name, now) = (format!("n{number}"), at(self.api.now));
        self.nodes.resize(self.nodes.len().max(number + 1), Ailment::None);
        self.nodes[number] = ailment;
        let ready = json!({"type": "Ready", "status": if ailment == Ailment::Lost { "Unknown" } else { "True" }, "lastTransitionTime": now});
        let mut node = self.api.get("Node", &name).unwrap_or_else(|| json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"allocatable": {"pods": "110", "nvidia.com/gpu": NODE_GPUS.to_string()}, "conditions": [{}]},
        }));
        node["status"]["conditions"][0] = ready;
        self.api.put(node);
        let mut status =
            json!({"verdict": "compliant", "healthyGpus": NODE_GPUS, "expectedGpus": NODE_GPUS});
        if ailment == Ailment::FatalFault {
            let fault = json!({"name": "health.xid", "expected": "", "actual": "Xid 79", "status": "fail", "severity": "error", "remediation": "", "fatal": true});
            status = json!({"verdict": "non-compliant", "faultSince": now, "checks": [fault]});
        }
        self.api.put(
            json!({"kind": "NodeReport", "metadata": {"name": name}, "spec": {}, "status": status}),
        );
        self.renew_lease(number);
    }

    fn renew_lease(&mut self, number: usize) {
        let metadata = json!({"name": format!("n{number}"), "namespace": names::DEFAULT_NAMESPACE});
        let spec =
            json!({"renewTime": format!("{:.6}", at(self.api.now)), "leaseDurationSeconds": 90});
        self.api.put(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}));
    }

    pub(super) fn step(&mut self) {
        for number in 0..self.nodes.len() {
            if self.nodes[number] != Ailment::Lost {
                self.renew_lease(number);
            }
        }
        self.collect_garbage();
        for job in self.api.all("Job") {
            if self.started.insert(text(&job["metadata"]["uid"]).to_owned()) {
                self.create_pods(&job);
            }
        }
        for pod in self.api.all("Pod").into_iter().filter(is_live) {
            match text(&pod["spec"]["nodeName"]).strip_prefix('n') {
                Some(number) => self.run(pod.clone(), self.nodes[number.parse::<usize>().unwrap()]),
                None => self.bind(pod),
            }
        }
    }

    fn collect_garbage(&mut self) {
        for kind in ["Job", "Service", "ServiceAccount", "NetworkPolicy", "Pod"] {
            for object in self.api.all(kind) {
                let owner = &object["metadata"]["ownerReferences"][0];
                let found = self.api.get(text(&owner["kind"]), text(&owner["name"]));
                if found.is_none_or(|found| found["metadata"]["uid"] != owner["uid"]) {
                    self.api.delete(object);
                }
            }
        }
    }

    fn create_pods(&mut self, job: &Value) {
        let Value::Object(metadata) = &job["metadata"] else { unreachable!() };
        let (name, uid) = (text(&metadata["name"]), text(&metadata["uid"]));
        assert!(!self.done.contains(name), "{name} runs again after it has succeeded");
        let template = &job["spec"]["template"];
        if template["spec"]["containers"][0]["image"] == "forbidden" {
            let metadata = json!({"name": name, "namespace": metadata["namespace"]});
            self.api.put(json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "reason": "FailedCreate", "message": "denied", "involvedObject": {"uid": uid}}));
            return;
        }
        for rank in 0..job["spec"]["parallelism"].as_i64().unwrap() {
            let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"], "status": {"phase": "Pending"}});
            pod["metadata"]["name"] = format!("{name}-{rank}-{uid}").into();
            pod["metadata"]["namespace"] = metadata["namespace"].clone();
            pod["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}]);
            self.api.put(pod);
        }
    }

    fn bind(&mut self, mut pod: Value) {
        let affinity = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let hosts = affinity["nodeSelectorTerms"][0]["matchExpressions"][0]["values"]
            .as_array()
            .unwrap()
            .clone();
        let pods = self.api.all("Pod");
        let used = |host: &Value| {
            pods.iter()
                .filter(|other| is_live(other) && other["spec"]["nodeName"] == *host)
                .map(gpus)
                .sum::<i64>()
        };
        if let Some(host) = hosts.into_iter().find(|host| used(host) + gpus(&pod) <= NODE_GPUS) {
            pod["spec"]["nodeName"] = host;
            self.api.put(pod);
        }
    }

    fn run(&mut self, mut pod: Value, ailment: Ailment) {
        let now = self.api.now;
        let image = text(&pod["spec"]["containers"][0]["image"]).to_owned();
        let exit = |code: i32| json!({"terminated": {"exitCode": code, "finishedAt": at(now)}});
        let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
        let started = second(&pod["status"]["startTime"]);
        let changed = match (ailment, image.as_str(), started) {
            (Ailment::Lost, ..) => return,
            // As a worker that answers SIGTERM with a checkpoint does.
            _ if !pod["metadata"]["deletionTimestamp"].is_null() => {
                self.api.put(with_state(pod.clone(), "Succeeded", &exit(0)));
                self.api.remove(&pod);
                return;
            }
            (Ailment::TurnsPodsAway, _, None) => {
                pod["status"] = json!({"phase": "Failed", "reason": "TopologyAffinityError"});
                pod
            }
            (_, "missing" | "invalid", _) if !pod["status"]["containerStatuses"].is_null() => {
                return;
            }
            (_, "missing", _) => with_state(pod, "Pending", &waiting("ImagePullBackOff")),
            (_, "invalid", _) => with_state(pod, "Pending", &waiting("InvalidImageName")),
            (_, _, None) => {
                pod["status"]["startTime"] = json!(at(now));
                with_state(pod, "Running", &json!({"running": {}}))
            }
            (Ailment::KillsPods, ..) | (_, "crashes", _) => with_state(pod, "Failed", &exit(1)),
            (Ailment::FatalFault, ..) => return,
            (_, runs, Some(started))
                if now < started + runs["runs-".len()..].parse::<i64>().unwrap() =>
            {
                return;
            }
            _ => {
                self.count_success(&pod);
                with_state(pod, "Succeeded", &exit(0))
            }
        };
        self.api.put(changed);
    }

    fn count_success(&mut self, pod: &Value) {
        let owner = &pod["metadata"]["ownerReferences"][0];
        let count = self.successes.entry(text(&owner["uid"]).to_owned()).or_default();
        *count += 1;
        let job = self.api.get("Job", text(&owner["name"]));
        if job.is_some_and(|job| job["spec"]["parallelism"] == *count) {
            self.done.insert(text(&owner["name"]).to_owned());
        }
    }
}
