//! Pods as gangs, and what each gang asks for.

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::ObjectMeta;
use lattice_common::{
    api::{LatticeJob, LatticeJobSpec, LatticeJobStatus, names, stored_time},
    duration,
    text::{counted, digest},
};

use super::{
    Owner,
    claims::{self, Claims},
    kinds,
};
use crate::{
    compile::gpu::{GpuRequest, Grant},
    fleet::{
        PodInfo,
        devices::{self, Amounts},
        gang_member::GangMember,
        pods,
    },
    workload::PodSet,
};

pub(crate) trait Owners {
    /// `Err` while the kind is not listed yet. A kind that is not installed has no objects.
    fn owner(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Rc<Owner>>, ()>;
}

#[derive(Default)]
pub(crate) struct ForeignGang<'a> {
    pub(crate) namespace: String,
    /// The name of its LatticeGang.
    pub(crate) id: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    /// Each with its role.
    pub(crate) pods: Vec<(String, &'a PodInfo)>,
    /// What says how many pods it has.
    pub(crate) owner: Option<Rc<Owner>>,
    /// What its user made: the owner, or the owner's.
    pub(crate) top: Option<Rc<Owner>>,
    pub(crate) claims: Option<&'a dyn Claims>,
}

/// The pod sets to place, in the planner's order, each with its role.
pub(crate) type Plan = Vec<(String, PodSet)>;

/// `Err` while the owner that its labels name may yet appear.
fn named_owner(
    pod: &PodInfo,
    member: &GangMember,
    owners: &impl Owners,
    now: Timestamp,
) -> Result<Option<(&'static kinds::Adapter, Rc<Owner>)>, ()> {
    /// The owner's watch may be behind that of pods.
    const OWNER_LAG: Duration = Duration::from_secs(10);
    for adapter in kinds::OF_GANGS {
        let Some(name) = member.label(adapter.name_label) else { continue };
        match owners.owner(adapter.kind, &pod.namespace, name)? {
            Some(owner) => return Ok(Some((adapter, owner))),
            None if duration::between(pod.created, now) < OWNER_LAG => return Err(()),
            None => {}
        }
    }
    Ok(None)
}

impl<'a> ForeignGang<'a> {
    /// A gang of one, which takes its labels from `top`.
    fn of_one(pod: &'a PodInfo, top: Option<Rc<Owner>>) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            id: pod.uid.clone(),
            kind: top.as_ref().map_or("Pod", |top| top.kind).to_owned(),
            name: top.as_ref().map_or(&pod.name, |top| &top.name).clone(),
            pods: vec![(String::new(), pod)],
            owner: None,
            top,
            claims: None,
        }
    }

    /// A pod beyond those that were admitted with it.
    pub(crate) fn split_off(&self, pod: &'a PodInfo) -> Self {
        Self { claims: self.claims, ..Self::of_one(pod, self.top.clone()) }
    }

    /// `None` while its owner may yet appear.
    fn of(pod: &'a PodInfo, owners: &impl Owners, now: Timestamp) -> Option<Self> {
        let (member, namespace) = (pod.member.as_deref()?, pod.namespace.clone());
        if let Some(name) = member.label(names::GANG_LABEL) {
            let role = pod
                .gate()
                .map(|gate| digest(&format!("{:?}", gate.template.spec), 4))
                .unwrap_or_default();
            let id = digest(&format!("{namespace}/{name}"), 16);
            return Some(Self {
                namespace,
                id,
                kind: "Gang".to_owned(),
                name: name.to_owned(),
                pods: vec![(role, pod)],
                ..Self::default()
            });
        }
        // Every kind is listed within moments of the others, and a pod's labels may be on any of them.
        let is_listing = || {
            ["Deployment", "StatefulSet", "RayJob", "TrainJob"]
                .iter()
                .any(|kind| owners.owner(kind, "", "").is_err())
        };
        let found = named_owner(pod, member, owners, now);
        if pod.admission().is_none() && (found.is_err() || is_listing()) {
            return None;
        }
        let found = found.ok().flatten();
        let lookup = |kind: &str, name: &str| owners.owner(kind, &namespace, name).ok().flatten();
        let Some((adapter, owner)) = found else {
            let top = member.owner.as_ref().and_then(|(kind, name)| {
                match (kind.as_str(), &member.template_hash) {
                    ("ReplicaSet", Some(hash)) => {
                        lookup("Deployment", name.strip_suffix(hash)?.trim_end_matches('-'))
                    }
                    ("StatefulSet", _) => lookup(kind, name),
                    _ => None,
                }
            });
            return Some(Self::of_one(pod, top));
        };
        let parent = owner.parent.as_ref().and_then(|(kind, name)| lookup(kind, name));
        let top =
            parent.filter(|parent| parent.kind == adapter.parent).unwrap_or_else(|| owner.clone());
        let id = member
            .label(adapter.group_label)
            .map_or_else(|| top.uid.clone(), |group| digest(&format!("{}/{group}", top.uid), 16));
        let pods = vec![((adapter.role)(member).to_owned(), pod)];
        Some(Self {
            namespace,
            id,
            kind: top.kind.to_owned(),
            name: top.name.clone(),
            pods,
            owner: Some(owner),
            top: Some(top),
            claims: None,
        })
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &'a PodInfo> + Clone {
        self.pods.iter().map(|(_, pod)| *pod).filter(|pod| !pod.has_ended())
    }

    pub(crate) fn gated(&self) -> impl Iterator<Item = &(String, &'a PodInfo)> + Clone {
        self.pods.iter().filter(|(_, pod)| pod.gate().is_some() && pod.deleting.is_none())
    }

    /// A pod of a Job's own gang cannot be stopped alone, nor the Job for one further pod.
    pub(crate) fn suspendable(&self) -> Option<&Owner> {
        self.top.as_deref().filter(|top| !top.suspend.is_empty() && top.uid == self.id)
    }

    pub(crate) fn size(&self) -> Option<u32> {
        match &self.owner {
            Some(owner) => Some(owner.pods()),
            None if self.kind == "Gang" => {
                self.live().filter_map(|pod| pod.member.as_ref()?.gang_size).max()
            }
            None => Some(1),
        }
    }

    /// The pod's own comes before its owner's.
    fn label(&self, key: &str) -> Option<&str> {
        let of_pods = self.pods.iter().find_map(|(_, pod)| pod.member.as_ref()?.label(key));
        of_pods.or_else(|| {
            self.top
                .iter()
                .chain(&self.owner)
                .find_map(|owner| owner.labels.get(key))
                .map(String::as_str)
        })
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        duration::parse(self.label(names::TIMEOUT_LABEL)?).ok()
    }

    /// What is wrong with its labels or its claims.
    pub(crate) fn mistake(&self) -> Option<String> {
        let is_wrong = |key, is_right: fn(&str) -> bool| {
            self.label(key)
                .filter(|text| !is_right(text))
                .map(|text| format!("the label {key} is `{text}`"))
        };
        let of_priority = is_wrong(names::PRIORITY_LABEL, |text| text.parse::<i32>().is_ok())
            .map(|what| what + "; give a whole number");
        let of_preemptible =
            is_wrong(names::PREEMPTIBLE_LABEL, |text| text.parse::<bool>().is_ok())
                .map(|what| what + "; give true or false");
        let of_timeout = is_wrong(names::TIMEOUT_LABEL, |text| duration::parse(text).is_ok())
            .map(|what| what + "; give a duration such as 6h");
        let of_size = self.size().is_none().then(|| {
            format!(
                "its pods need the annotation {}, with a whole number",
                names::GANG_SIZE_ANNOTATION
            )
        });
        let of_claims =
            || self.gated().find_map(|(_, pod)| self.claimed(&pod.gate()?.template).err());
        of_priority.or(of_preemptible).or(of_timeout).or(of_size).or_else(of_claims)
    }

    fn claimed(&self, template: &PodTemplateSpec) -> claims::Claimed {
        self.claims
            .map_or(Ok(Amounts::new()), |claims| claims::of_pod(template, &self.namespace, claims))
    }

    /// With the GPUs that it claims.
    fn requests(&self, template: &PodTemplateSpec) -> Amounts {
        let mut requests = template.spec.as_ref().map(pods::requests).unwrap_or_default();
        requests.extend(self.claimed(template).unwrap_or_default());
        requests
    }

    pub(super) fn gpu_request(&self, template: &PodTemplateSpec) -> Option<GpuRequest> {
        gpu_request(&self.requests(template))
    }

    /// The scheduler orders and preempts it as it would a LatticeJob with these fields.
    pub(crate) fn stand_in(&self, status: LatticeJobStatus) -> LatticeJob {
        let spec = LatticeJobSpec {
            queue_name: self.label(names::QUEUE_LABEL).map(str::to_owned),
            priority: self
                .label(names::PRIORITY_LABEL)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            preemptible: self.label(names::PREEMPTIBLE_LABEL) == Some("true"),
            timeout: self.label(names::TIMEOUT_LABEL).map(str::to_owned),
            termination_grace_period_seconds: self
                .live()
                .filter_map(|pod| pod.member.as_ref()?.grace_seconds)
                .max(),
            ..LatticeJobSpec::default()
        };
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            namespace: Some(self.namespace.clone()),
            uid: Some(self.id.clone()),
            creation_timestamp: self.live().map(|pod| pod.created).min().map(stored_time),
            ..ObjectMeta::default()
        };
        LatticeJob { metadata, spec, status: Some(status) }
    }

    /// Pods that must exist before it can start, and do not.
    pub(crate) fn missing(&self) -> Option<String> {
        let present = |role: Option<&str>| {
            let pods = self.pods.iter().filter(|(own, pod)| {
                role.is_none_or(|role| role == own) && !pod.has_ended() && pod.deleting.is_none()
            });
            u32::try_from(pods.count()).unwrap_or(u32::MAX)
        };
        let (role, found, wanted) = match &self.owner {
            Some(owner) => owner
                .roles
                .iter()
                .filter(|role| role.template.is_none())
                .map(|role| (role.name.as_str(), present(Some(&role.name)), role.pods))
                .find(|(_, found, wanted)| found < wanted)?,
            None => Some(("", present(None), self.size()?))
                .filter(|(_, found, wanted)| found < wanted)?,
        };
        let what = counted(wanted - found, format!("{role} pod").trim_start());
        Some(format!(
            "is not whole: it has {found} of {wanted}, and waits for {what} more; see the Events of {} {}",
            self.kind, self.name
        ))
    }

    pub(crate) fn plan(&self) -> Plan {
        let mut sets: BTreeMap<&str, (u32, &PodTemplateSpec)> = BTreeMap::new();
        for (role, pod) in self.gated() {
            let Some(gate) = pod.gate() else { continue };
            sets.entry(role).or_insert((0, &gate.template)).0 += 1;
        }
        for role in self.owner.iter().flat_map(|owner| &owner.roles) {
            let Some(template) = role.template.as_ref().filter(|_| role.pods > 0) else { continue };
            if sets.contains_key(role.name.as_str()) || self.gpu_request(template).is_some() {
                sets.entry(&role.name).or_insert((0, template)).0 = role.pods;
            }
        }
        let pod_set = |(role, (count, template)): (&str, (u32, &PodTemplateSpec))| {
            (
                role.to_owned(),
                PodSet { count, gpu: self.gpu_request(template), template: template.clone() },
            )
        };
        let mut plan: Plan = sets.into_iter().map(pod_set).collect();
        plan.sort_by_key(|(_, set)| Reverse(set.gpu.as_ref().map_or(0, |gpu| gpu.milli)));
        plan
    }
}

/// A share of a card counts as the whole, since a pod does not say how large the card is.
fn gpu_request(requests: &Amounts) -> Option<GpuRequest> {
    let mut of_gpus =
        requests.iter().filter(|(name, count)| **count > 0 && devices::is_gpu_resource(name));
    let each = |name: &str| {
        let profile =
            name.strip_prefix(devices::MIG_PREFIX).or(name.strip_prefix(devices::DRA_MIG_PREFIX));
        profile.map_or(1000, devices::mig_milli)
    };
    let milli = of_gpus
        .clone()
        .map(|(name, count)| count.saturating_mul(each(name)))
        .fold(0, i64::saturating_add);
    let (name, count) = of_gpus.next()?;
    let amount = |name| requests.get(name).copied();
    let grant = match (name.as_str(), name.strip_prefix(devices::MIG_PREFIX)) {
        (_, Some(profile)) => Grant::Mig { profile: profile.to_owned() },
        (devices::VGPU_NUMBER, _) => {
            Grant::Hami { memory: amount(devices::VGPU_MEMORY), cores: amount(devices::VGPU_CORES) }
        }
        (devices::SHARED, _) => Grant::Mps {
            resource: devices::SHARED,
            threads: None,
            memory_mib: None,
            most_replicas: None,
        },
        (devices::WHOLE, _) => Grant::Whole,
        _ => Grant::Dra { profile: name.strip_prefix(devices::DRA_MIG_PREFIX).map(str::to_owned) },
    };
    Some(GpuRequest {
        grant,
        count: *count,
        milli: milli.min(1 << 30),
        products: Vec::new(),
        least_memory_mib: None,
    })
}

/// An admission policy cannot read claims, so it gates every pod that has one.
pub(crate) fn claims_no_gpu(pod: &PodInfo, claims: &dyn Claims) -> bool {
    let Some(template) = pod.gate().map(|gate| &gate.template) else { return false };
    let Some(spec) = template.spec.as_ref().filter(|spec| spec.resource_claims.is_some()) else {
        return false;
    };
    gpu_request(&pods::requests(spec)).is_none()
        && claims::of_pod(template, &pod.namespace, claims).is_ok_and(|claimed| claimed.is_empty())
}

/// By namespace and id. An admitted pod stays in the gang that admitted it, whatever its labels become.
pub(crate) fn group<'a>(
    pods: impl Iterator<Item = &'a PodInfo>,
    owners: &impl Owners,
    claims: Option<&'a dyn Claims>,
    now: Timestamp,
) -> BTreeMap<(String, String), ForeignGang<'a>> {
    let mut gangs = BTreeMap::new();
    for pod in pods {
        let Some(mut gang) = ForeignGang::of(pod, owners, now) else { continue };
        let admitted_by = pod.admission().and_then(|(admission, _)| admission.split('/').next());
        if let Some(id) = admitted_by.filter(|id| *id != gang.id) {
            gang = ForeignGang { id: id.to_owned(), ..ForeignGang::of_one(pod, gang.top) };
        }
        gang.claims = claims;
        let pods = std::mem::take(&mut gang.pods);
        gangs.entry((gang.namespace.clone(), gang.id.clone())).or_insert(gang).pods.extend(pods);
    }
    gangs
}

#[cfg(test)]
mod tests;
