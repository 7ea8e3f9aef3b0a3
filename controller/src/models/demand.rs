//! What the workloads ask of the model cache.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use k8s_openapi::api::core::v1::Node;
use lattice_common::api::{Backends, ModelCache, ModelSpec};

use crate::{admission::Shape, compile::Workload};

/// So that no tenant can make the list outgrow its ConfigMap.
pub(crate) const MOST_ON_DEMAND: usize = 32;

/// A workload that needs some model.
pub(crate) struct User<'a> {
    pub(crate) workload: Workload<'a>,
    /// Absent before its first start, and after an edit that takes the current versions.
    pub(crate) keeps: Option<&'a Backends>,
    /// The versions that its pods may still have.
    pub(crate) started_with: Option<&'a Backends>,
    pub(crate) is_waiting: bool,
    pub(crate) reach: Reach<'a>,
}

/// The nodes that a workload could use.
pub(crate) enum Reach<'a> {
    /// It is refused, or has not been checked yet.
    Nowhere,
    Shape(&'a Rc<Shape>),
    /// Those that its own selectors allow.
    Selected,
}

impl User<'_> {
    pub(crate) fn names<'n>(&'n self, cache: &'n ModelCache) -> Vec<&'n str> {
        match self.keeps {
            Some(backends) => backends.models.keys().map(String::as_str).collect(),
            None => self.workload.needed_models(Some(cache)).collect(),
        }
    }
}

/// The models that `allow` admits and some workload names, and those of them that are too many.
/// Those that are `listed` already keep their places.
pub(crate) fn allowed(
    users: &[User<'_>],
    cache: &ModelCache,
    is_listed: impl Fn(&str) -> bool,
) -> (Vec<ModelSpec>, Vec<String>) {
    let names: BTreeSet<_> = users.iter().flat_map(|user| user.names(cache)).collect();
    let mut names: Vec<_> = names.into_iter().filter(|name| cache.allows(name)).collect();
    names.sort_by_key(|name| !is_listed(name));
    let surplus = names.split_off(names.len().min(MOST_ON_DEMAND));
    names.sort_unstable();
    let spec = |name: &str| ModelSpec {
        name: name.to_owned(),
        secret_ref: cache.allow_secret_ref.clone(),
        ..ModelSpec::default()
    };
    (names.into_iter().map(spec).collect(), surplus.into_iter().map(str::to_owned).collect())
}

/// The nodes on which some user of the model could run. `None`: all.
pub(crate) fn nodes_for(
    model: &str,
    users: &[User<'_>],
    cache: &ModelCache,
    nodes: &[&Node],
) -> Option<Vec<String>> {
    let (mut shapes, mut others) = (HashMap::new(), Vec::new());
    for user in users.iter().filter(|user| user.names(cache).contains(&model)) {
        match user.reach {
            Reach::Nowhere => {}
            Reach::Shape(shape) => drop(shapes.insert(shape.selection_key, shape)),
            Reach::Selected => others.push(&user.workload),
        }
    }
    let is_reached = |node: &&&Node| {
        shapes.values().any(|shape| shape.suits(node))
            || others.iter().any(|workload| workload.selects(node))
    };
    let reached = nodes.iter().filter(is_reached).filter_map(|node| node.metadata.name.clone());
    Some(reached.collect::<Vec<_>>()).filter(|reached| reached.len() < nodes.len())
}

/// The versions that workloads or their pods hold on to, and those that a workload waits for.
#[derive(Default)]
pub(crate) struct Demand {
    pub(crate) used: BTreeSet<String>,
    pub(super) awaited: BTreeSet<String>,
}

impl Demand {
    pub(crate) fn of(
        users: &[User<'_>],
        cache: &ModelCache,
        current: &BTreeMap<String, String>,
    ) -> Self {
        let mut demand = Self::default();
        for user in users {
            let kept = user.started_with.into_iter().flat_map(|kept| kept.models.values());
            let taken = if user.keeps.is_none() { user.names(cache) } else { Vec::new() };
            let versions = kept.chain(taken.into_iter().filter_map(|name| current.get(name)));
            for version in versions {
                if user.is_waiting {
                    demand.awaited.insert(version.clone());
                }
                demand.used.insert(version.clone());
            }
        }
        demand
    }
}
