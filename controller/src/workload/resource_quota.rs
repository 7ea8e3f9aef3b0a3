//! A namespace's ResourceQuotas, and what a gang counts for in them.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{
    Container, PodSpec, ResourceQuota, ScopedResourceSelectorRequirement,
};
use kube::ResourceExt;

use super::Gang;
use crate::fleet::{
    devices::{Amounts, amount, shown},
    pods,
};

/// A quota on one of these refuses any container that leaves it out.
const MUST_BE_GIVEN: [&str; 4] = ["requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];

/// By the one name that we use for each thing that a quota can spell in several ways.
fn canonical(key: &str) -> String {
    match key {
        "count/pods" => "pods".to_owned(),
        "cpu" | "memory" | "ephemeral-storage" => format!("requests.{key}"),
        _ if key.starts_with("hugepages-") => format!("requests.{key}"),
        _ => key.to_owned(),
    }
}

fn resource(key: &str) -> &str {
    key.strip_prefix("requests.").or(key.strip_prefix("limits.")).unwrap_or(key)
}

#[derive(Debug, PartialEq)]
pub(crate) struct Quota {
    pub(crate) namespace: String,
    name: String,
    hard: Amounts,
    used: Amounts,
    scopes: Vec<ScopedResourceSelectorRequirement>,
}

impl From<ResourceQuota> for Quota {
    fn from(quota: ResourceQuota) -> Self {
        let (namespace, name) = (quota.namespace().unwrap_or_default(), quota.name_any());
        let spec = quota.spec.unwrap_or_default();
        let [hard, used] = [spec.hard, quota.status.and_then(|status| status.used)].map(|listed| {
            let entry = |(key, quantity): (
                String,
                k8s_openapi::apimachinery::pkg::api::resource::Quantity,
            )| {
                let counted = amount(resource(&key), &quantity.0);
                (key, counted)
            };
            listed.into_iter().flatten().map(entry).collect()
        });
        let plain =
            spec.scopes.into_iter().flatten().map(|scope_name| ScopedResourceSelectorRequirement {
                scope_name,
                operator: "Exists".to_owned(),
                values: None,
            });
        let selected = spec.scope_selector.and_then(|selector| selector.match_expressions);
        Self {
            namespace,
            name,
            hard,
            used,
            scopes: plain.chain(selected.into_iter().flatten()).collect(),
        }
    }
}

/// What one pod of a set counts for.
#[derive(Debug, PartialEq)]
struct PodUsage {
    count: u32,
    amounts: Amounts,
    /// Of [`MUST_BE_GIVEN`].
    left_out: BTreeSet<&'static str>,
    is_best_effort: bool,
    has_deadline: bool,
    priority_class: Option<String>,
}

impl PodUsage {
    fn new(count: u32, pod: &PodSpec) -> Self {
        let requests =
            pods::requests(pod).into_iter().map(|(name, each)| (format!("requests.{name}"), each));
        // Kubernetes counts no limit of an extended resource.
        let limits = pods::limits(pod).into_iter().filter(|(name, _)| !name.contains('/'));
        let limits = limits.map(|(name, each)| (format!("limits.{name}"), each));
        let amounts: Amounts = requests.chain(limits).chain([("pods".to_owned(), 1)]).collect();
        let gives = |container: &Container, key: &str| {
            let given = container.resources.as_ref().and_then(|resources| {
                if key.starts_with("limits.") { &resources.limits } else { &resources.requests }
                    .as_ref()
            });
            given.is_some_and(|given| given.contains_key(resource(key)))
        };
        let containers = || pod.containers.iter().chain(pod.init_containers.iter().flatten());
        Self {
            count,
            left_out: MUST_BE_GIVEN
                .into_iter()
                .filter(|key| !containers().all(|found| gives(found, key)))
                .collect(),
            is_best_effort: MUST_BE_GIVEN.iter().all(|key| !amounts.contains_key(*key)),
            has_deadline: pod.active_deadline_seconds.is_some(),
            priority_class: pod.priority_class_name.clone(),
            amounts,
        }
    }

    fn is_in(&self, scope: &ScopedResourceSelectorRequirement) -> bool {
        let is_listed = || {
            scope.values.iter().flatten().any(|class| Some(class) == self.priority_class.as_ref())
        };
        match (scope.scope_name.as_str(), scope.operator.as_str()) {
            ("BestEffort", _) => self.is_best_effort,
            ("NotBestEffort", _) => !self.is_best_effort,
            ("Terminating", _) => self.has_deadline,
            ("NotTerminating", _) => !self.has_deadline,
            ("PriorityClass", "Exists") => self.priority_class.is_some(),
            ("PriorityClass", "DoesNotExist") => self.priority_class.is_none(),
            ("PriorityClass", "In") => is_listed(),
            ("PriorityClass", "NotIn") => !is_listed(),
            _ => false,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct GangUsage(Vec<PodUsage>);

impl GangUsage {
    /// Of a gang whose templates have their LimitRanges' defaults.
    pub(crate) fn of(gang: &Gang) -> Self {
        let sets = gang
            .pod_sets
            .iter()
            .filter_map(|set| Some(PodUsage::new(set.count, set.template.spec.as_ref()?)));
        Self(sets.collect())
    }

    fn within<'a>(&'a self, quota: &'a Quota) -> impl Iterator<Item = &'a PodUsage> {
        self.0.iter().filter(|pod| quota.scopes.iter().all(|scope| pod.is_in(scope)))
    }

    /// Without the first `created` of its pods.
    fn total(&self, quota: &Quota, key: &str, mut created: u32) -> i64 {
        let key = canonical(key);
        let of_set = |pod: &PodUsage| {
            let left = pod.count.saturating_sub(created);
            created = created.saturating_sub(pod.count);
            pod.amounts.get(&key).map_or(0, |each| each.saturating_mul(left.into()))
        };
        self.within(quota).map(of_set).fold(0, i64::saturating_add)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shortage {
    pub(crate) message: String,
    /// There is room once the namespace's admitted jobs have ended.
    pub(crate) passes: bool,
}

struct Bound<'a> {
    quota: &'a Quota,
    key: &'a str,
    hard: i64,
    /// With the pods of admitted jobs that are yet to be created.
    used: i64,
    /// What admitted jobs count for. The quota's own count can lag behind their pods.
    of_jobs: i64,
}

/// What every quota has left, during one pass.
pub(crate) struct Quotas<'a>(HashMap<&'a str, Vec<Bound<'a>>>);

impl<'a> Quotas<'a> {
    pub(crate) fn new(quotas: impl Iterator<Item = &'a Quota>) -> Self {
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        for quota in quotas {
            let bound = |(key, hard): (&'a String, &i64)| Bound {
                quota,
                key,
                hard: *hard,
                used: quota.used.get(key).copied().unwrap_or(0),
                of_jobs: 0,
            };
            all.entry(quota.namespace.as_str()).or_default().extend(quota.hard.iter().map(bound));
        }
        Self(all)
    }

    /// For an admitted gang, of whose pods `created` are or have been, and `ended` count no more.
    pub(crate) fn charge(&mut self, namespace: &str, usage: &GangUsage, created: u32, ended: u32) {
        for bound in self.0.get_mut(namespace).into_iter().flatten() {
            bound.used = bound.used.saturating_add(usage.total(bound.quota, bound.key, created));
            bound.of_jobs =
                bound.of_jobs.saturating_add(usage.total(bound.quota, bound.key, ended));
        }
    }

    /// What will not pass comes first.
    pub(crate) fn shortage(&self, namespace: &str, usage: &GangUsage) -> Option<Shortage> {
        let shortages = self.0.get(namespace)?.iter().filter_map(|bound| bound.shortage(usage));
        shortages.min_by_key(|shortage| shortage.passes)
    }
}

impl Bound<'_> {
    fn shortage(&self, usage: &GangUsage) -> Option<Shortage> {
        let (name, key) = (&self.quota.name, self.key);
        let lasting = |message| Some(Shortage { message, passes: false });
        if usage.within(self.quota).any(|pod| pod.left_out.contains(canonical(key).as_str())) {
            return lasting(format!(
                "ResourceQuota {name} forbids its pods: every container must give {}",
                canonical(key)
            ));
        }
        let (wanted, used) = (usage.total(self.quota, key, 0), self.used.max(self.of_jobs));
        if wanted == 0 || used.saturating_add(wanted) <= self.hard {
            return None;
        }
        let [needs, has, allows] = [wanted, used, self.hard].map(|each| shown(resource(key), each));
        if wanted > self.hard {
            return lasting(format!(
                "can never fit: it needs {needs} of {key}, and ResourceQuota {name} allows {allows} (exceeded quota)"
            ));
        }
        Some(Shortage {
            message: format!(
                "needs {needs} of {key}, and {has} of the {allows} that ResourceQuota {name} allows are taken (exceeded quota)"
            ),
            passes: (used - self.of_jobs).saturating_add(wanted) <= self.hard,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::from_json;

    fn two_workers() -> GangUsage {
        let resources = json!({"requests": {"cpu": "2", "nvidia.com/gpu": "4"}, "limits": {"nvidia.com/gpu": "4"}});
        GangUsage(vec![PodUsage::new(
            2,
            &from_json(json!({"containers": [{"name": "c", "resources": resources}]})),
        )])
    }

    fn quota(spec: &Value, used: &Value) -> Quota {
        Quota::from(from_json::<ResourceQuota>(
            json!({"metadata": {"name": "q", "namespace": "n"}, "spec": spec, "status": {"used": used}}),
        ))
    }

    #[test]
    fn a_quota_counts_the_whole_gang_as_kubernetes_counts_its_pods() {
        let high = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
        for (spec, expected) in [
            (json!({"hard": {"requests.nvidia.com/gpu": "8", "cpu": "4", "secrets": "0"}}), ""),
            (
                json!({"hard": {"requests.nvidia.com/gpu": "7"}}),
                "can never fit: it needs 8 of requests.nvidia.com/gpu",
            ),
            (json!({"hard": {"limits.nvidia.com/gpu": "0"}}), ""),
            (
                json!({"hard": {"cpu": "3500m"}}),
                "can never fit: it needs 4 of cpu, and ResourceQuota q allows 3.5",
            ),
            (json!({"hard": {"count/pods": "2"}}), "needs 2 of count/pods, and 1 of the 2"),
            (
                json!({"hard": {"memory": "1Ti"}}),
                "ResourceQuota q forbids its pods: every container must give requests.memory",
            ),
            (json!({"hard": {"pods": "0"}, "scopes": ["BestEffort"]}), ""),
            (json!({"hard": {"pods": "0"}, "scopes": ["NotTerminating"]}), "can never fit"),
            (json!({"hard": {"pods": "0"}, "scopeSelector": high}), ""),
        ] {
            let quota = quota(&spec, &json!({"count/pods": "1"}));
            let found = Quotas::new([&quota].into_iter()).shortage("n", &two_workers());
            let found = found.map(|shortage| shortage.message).unwrap_or_default();
            assert!(
                found.starts_with(expected) && found.is_empty() == expected.is_empty(),
                "{spec}: {found}"
            );
        }
    }

    #[test]
    fn an_admitted_gang_counts_once_whether_or_not_its_pods_or_the_quota_have_caught_up() {
        for (hard, used, created, fits) in
            [("3", "0", 0, false), ("3", "0", 2, false), ("4", "2", 2, true), ("4", "1", 1, true)]
        {
            let quota = quota(&json!({"hard": {"pods": hard}}), &json!({"pods": used}));
            let mut quotas = Quotas::new([&quota].into_iter());
            quotas.charge("n", &two_workers(), created, 0);
            assert_eq!(
                quotas.shortage("n", &two_workers()).is_none(),
                fits,
                "{hard} {used} {created}"
            );
        }
    }
}
