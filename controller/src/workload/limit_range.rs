//! A namespace's LimitRanges: what they add to a pod, and which pods they forbid.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, LimitRange, LimitRangeItem, PodSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use crate::fleet::{
    devices::{Amounts, amount, shown},
    pods,
};

type Quantities = Option<BTreeMap<String, Quantity>>;

fn items<'a>(range: &'a LimitRange, kind: &'a str) -> impl Iterator<Item = &'a LimitRangeItem> {
    range.spec.iter().flat_map(|spec| &spec.limits).filter(move |item| item.type_ == kind)
}

fn fill(into: &mut Quantities, defaults: &Quantities) {
    for (name, quantity) in defaults.iter().flatten() {
        into.get_or_insert_default().entry(name.clone()).or_insert_with(|| quantity.clone());
    }
}

fn amounts(quantities: &Quantities) -> Amounts {
    quantities
        .iter()
        .flatten()
        .map(|(name, quantity)| (name.clone(), amount(name, &quantity.0)))
        .collect()
}

/// Fills in requests and limits as the API server will. An error says which range forbids the pod.
pub(crate) fn apply<'a>(
    ranges: impl Iterator<Item = &'a LimitRange> + Clone,
    pod: &mut PodSpec,
) -> Result<(), String> {
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        let resources = container.resources.get_or_insert_default();
        fill(&mut resources.requests, &resources.limits);
        for item in ranges.clone().flat_map(|range| items(range, "Container")) {
            fill(&mut resources.limits, &item.default);
            fill(&mut resources.requests, &item.default_request);
        }
    }
    for range in ranges {
        check(range, pod)
            .map_err(|why| format!("LimitRange {} forbids its pods: {why}", range.name_any()))?;
    }
    Ok(())
}

fn check(range: &LimitRange, pod: &PodSpec) -> Result<(), String> {
    for Container { name, resources, .. } in
        pod.containers.iter().chain(pod.init_containers.iter().flatten())
    {
        let Some(resources) = resources else { continue };
        let (requests, limits) = (amounts(&resources.requests), amounts(&resources.limits));
        for item in items(range, "Container") {
            check_item(item, &requests, &limits)
                .map_err(|why| format!("container {name} {why}"))?;
        }
    }
    for item in items(range, "Pod") {
        check_item(item, &pods::requests(pod), &pods::limits(pod))
            .map_err(|why| format!("each pod {why}"))?;
    }
    Ok(())
}

fn check_item(item: &LimitRangeItem, requests: &Amounts, limits: &Amounts) -> Result<(), String> {
    for (name, default) in item.default.iter().flatten() {
        if requests.get(name).zip(limits.get(name)).is_some_and(|(request, limit)| request > limit)
        {
            return Err(format!(
                "requests more {name} than the default limit of {}; give it a limit",
                default.0
            ));
        }
    }
    for (name, least) in amounts(&item.min) {
        if requests.get(&name).is_none_or(|request| *request < least) {
            return Err(format!("must request at least {} of {name}", shown(&name, least)));
        }
    }
    for (name, most) in amounts(&item.max) {
        if limits.get(&name).is_none_or(|limit| *limit > most) || requests.get(&name) > Some(&most)
        {
            return Err(format!("must have a limit of at most {} of {name}", shown(&name, most)));
        }
    }
    for (name, ratio) in item.max_limit_request_ratio.iter().flatten() {
        let thousandths = i128::from(lattice_common::quantity::milli(&ratio.0).unwrap_or(i64::MAX));
        let is_within = |(request, limit): (&i64, &i64)| {
            i128::from(*limit) * 1000 <= i128::from(*request) * thousandths
        };
        if !requests.get(name).zip(limits.get(name)).is_some_and(is_within) {
            return Err(format!(
                "must have a limit of {name} of at most {} times its request",
                ratio.0
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::from_json;

    fn applied(item: &Value, resources: &Value) -> String {
        let range: LimitRange =
            from_json(json!({"metadata": {"name": "r"}, "spec": {"limits": [item]}}));
        let container = json!({"name": "c", "resources": resources});
        let mut pod = from_json(json!({"containers": [container, container]}));
        apply([&range].into_iter(), &mut pod)
            .map_or_else(|why| why, |()| json!(pods::requests(&pod)).to_string())
    }

    #[test]
    fn defaults_count_and_each_kind_of_bound_is_named() {
        let defaults =
            json!({"type": "Container", "default": {"cpu": "2"}, "defaultRequest": {"cpu": "1"}});
        let three = json!({"requests": {"cpu": "3"}, "limits": {"cpu": "9"}});
        for (item, resources, expected) in [
            (&defaults, &json!({}), r#"{"cpu":2000}"#),
            (&defaults, &json!({"limits": {"cpu": "4"}}), r#"{"cpu":8000}"#),
            (&defaults, &json!({"requests": {"cpu": "3"}}), "than the default limit of 2"),
            (
                &json!({"type": "Container", "min": {"cpu": "4"}}),
                &three,
                "container c must request at least 4",
            ),
            (&json!({"type": "Container", "max": {"cpu": "9"}}), &three, r#"{"cpu":6000}"#),
            (
                &json!({"type": "Pod", "max": {"cpu": "9"}}),
                &three,
                "r forbids its pods: each pod must",
            ),
            (
                &json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}),
                &three,
                "at most 2 times",
            ),
        ] {
            let found = applied(item, resources);
            assert!(found.contains(expected), "{found}");
        }
    }
}
