//! What is kept of a pod that may belong to a gang of another kind than a LatticeJob.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, PodTemplateSpec, Volume};
use kube::{ResourceExt, api::ObjectMeta};
use lattice_common::api::names;

/// Those whose labels say whose a pod is, and how it is to be admitted.
const DOMAINS: [&str; 6] = [
    "lattice.dev/",
    "batch.kubernetes.io/job-name",
    "jobset.sigs.k8s.io/",
    "training.kubeflow.org/",
    "ray.io/",
    "leaderworkerset.sigs.k8s.io/",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct GangMember {
    pub(crate) labels: BTreeMap<String, String>,
    /// The kind and name of its controller.
    pub(crate) owner: Option<(String, String)>,
    pub(crate) template_hash: Option<String>,
    pub(crate) gang_size: Option<u32>,
    pub(crate) grace_seconds: Option<u32>,
    pub(crate) gate: Option<Box<Gate>>,
    /// The admission that let it through, and its slot in that.
    pub(crate) admission: Option<(String, usize)>,
}

/// Of a pod that waits behind ours.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Gate {
    pub(crate) version: String,
    pub(crate) other_gates: Vec<String>,
    pub(crate) template: Rc<PodTemplateSpec>,
}

pub(crate) fn read_labels(metadata: &ObjectMeta) -> BTreeMap<String, String> {
    let all = metadata.labels.iter().flatten();
    let read = all.filter(|(key, _)| DOMAINS.iter().any(|domain| key.starts_with(domain)));
    read.take(32).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Only what bears on where it can run.
pub(crate) fn for_placement(
    labels: Option<&BTreeMap<String, String>>,
    spec: &PodSpec,
) -> Rc<PodTemplateSpec> {
    let lean = |found: &Container| Container {
        resources: found.resources.clone(),
        restart_policy: found.restart_policy.clone(),
        ..Container::default()
    };
    let claims =
        spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.clone());
    let labels = labels.filter(|_| spec.affinity.is_some()).cloned();
    let spec = PodSpec {
        containers: spec.containers.iter().map(lean).collect(),
        init_containers: spec.init_containers.as_ref().map(|all| all.iter().map(lean).collect()),
        resources: spec.resources.clone(),
        overhead: spec.overhead.clone(),
        resource_claims: spec.resource_claims.clone().filter(|claims| !claims.is_empty()),
        node_selector: spec.node_selector.clone(),
        affinity: spec.affinity.clone(),
        tolerations: spec.tolerations.clone(),
        volumes: Some(
            claims
                .map(|claim| Volume { persistent_volume_claim: Some(claim), ..Volume::default() })
                .collect(),
        ),
        ..PodSpec::default()
    };
    shared(PodTemplateSpec {
        metadata: Some(ObjectMeta { labels, ..ObjectMeta::default() }),
        spec: Some(spec),
    })
}

/// A template takes kilobytes, and the pods of a gang or a sweep come together and are alike.
fn shared(template: PodTemplateSpec) -> Rc<PodTemplateSpec> {
    const REMEMBERED: usize = 8;
    thread_local!(static RECENT: RefCell<VecDeque<Rc<PodTemplateSpec>>> = RefCell::default());
    RECENT.with_borrow_mut(|recent| {
        if let Some(known) = recent.iter().find(|known| ***known == template) {
            return known.clone();
        }
        recent.truncate(REMEMBERED - 1);
        recent.push_front(Rc::new(template));
        recent[0].clone()
    })
}

impl GangMember {
    /// `None` for a pod that is in no such gang.
    pub(super) fn of(pod: &Pod) -> Option<Box<Self>> {
        let spec = pod.spec.as_ref()?;
        let gates = spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone());
        let (ours, other_gates): (Vec<_>, Vec<_>) =
            gates.partition(|name| name == names::ADMISSION_GATE);
        let gate = (!ours.is_empty()).then(|| {
            Box::new(Gate {
                version: pod.resource_version().unwrap_or_default(),
                template: for_placement(pod.metadata.labels.as_ref(), spec),
                other_gates,
            })
        });
        let annotation = |key| pod.annotations().get(key);
        let slot = annotation(names::SLOT_ANNOTATION).and_then(|text| text.parse().ok());
        let admission =
            annotation(names::ADMISSION_GATE).cloned().zip(slot).filter(|_| gate.is_none());
        let labels = read_labels(&pod.metadata);
        let is_plain = labels.is_empty() || labels.contains_key(names::JOB_LABEL);
        if is_plain && gate.is_none() && admission.is_none() {
            return None;
        }
        let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        Some(Box::new(Self {
            owner: owner.map(|owner| (owner.kind.clone(), owner.name.clone())),
            template_hash: pod.labels().get("pod-template-hash").cloned(),
            gang_size: annotation(names::GANG_SIZE_ANNOTATION).and_then(|text| text.parse().ok()),
            grace_seconds: pod
                .spec
                .as_ref()
                .and_then(|spec| spec.termination_grace_period_seconds?.try_into().ok()),
            labels,
            gate,
            admission,
        }))
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}
