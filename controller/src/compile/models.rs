//! Which cached models a workload needs, and how its pods mount them.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use lattice_common::{
    api::{ModelCache, ModelSpec},
    model::snapshot_path,
    mounts::attribute,
};

use super::{
    Platform, Workload,
    check::{Checked, require},
    hub_cache,
    mentions::{self, Mention},
    volume::Mounted,
};
use crate::fleet::selection;

pub(super) const MODELS_PATH: &str = "/models";

impl Workload<'_> {
    /// Those in its `models`, and those that a command, an argument or a variable mentions. A model that
    /// is not listed counts only where a model is surely meant.
    pub fn needed_models<'n>(
        &'n self,
        cache: Option<&'n ModelCache>,
    ) -> impl Iterator<Item = &'n str> {
        let mut needed: Vec<_> = self.models.iter().map(String::as_str).collect();
        let Some(cache) = cache.filter(|cache| !cache.models.is_empty() || !cache.allow.is_empty())
        else {
            return needed.into_iter();
        };
        for (name, mention) in self.containers.values().flat_map(|spec| mentions::of(spec)) {
            let counts = match cache.models.iter().find(|listed| listed.name == name) {
                // Where it is not open, the workload may download its own copy.
                Some(listed) => mention == Mention::Path || self.may_use(listed),
                None => mention != Mention::Word && cache.allows(name),
            };
            if counts && !needed.contains(&name) {
                needed.push(name);
            }
        }
        needed.into_iter()
    }

    fn may_use(&self, model: &ModelSpec) -> bool {
        model.namespaces.is_empty() || model.namespaces.contains(&self.id.namespace)
    }

    /// By its own node selector and affinity.
    pub(crate) fn selects(&self, node: &Node) -> bool {
        let labels = node.labels();
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && selection::allows(selection::required(self.affinity), &node.name_any(), labels)
    }
}

pub(super) fn check(workload: &Workload<'_>, platform: &Platform) -> Checked {
    let cache = platform.spec.gpu.model_cache.as_ref();
    require(
        workload.models.is_empty() || cache.is_some(),
        "spec.models",
        "the cluster has no model cache; set gpu.modelCache in the LatticeCluster",
    )?;
    let needed: Vec<_> = workload.needed_models(cache).collect();
    for model in cache.iter().flat_map(|cache| &cache.models) {
        require(
            workload.may_use(model) || !needed.contains(&model.name.as_str()),
            "spec.models",
            format_args!("model {} is not open to namespace {}", model.name, workload.id.namespace),
        )?;
    }
    let Some(unpinned) = &platform.unpinned_models else { return Ok(()) };
    let lacking = needed.into_iter().find(|name| !platform.backends.models.contains_key(*name));
    let Some(name) = lacking else { return Ok(()) };
    let problem = match unpinned.get(name) {
        Some(why) => format!("model {name} is not available: {why}"),
        None if cache.is_some_and(|cache| cache.allows(name)) => {
            format!("model {name} is not available: its revision is being pinned")
        }
        None => format!(
            "{name} is not among the LatticeCluster's gpu.modelCache.models; ask the operator to list it there, or to add a pattern for it to gpu.modelCache.allow"
        ),
    };
    require(false, "spec.models", problem)
}

/// A pinned model's own folder is mounted, since the link to it moves with the next revision. A
/// workload that needs no model in particular sees the whole cache.
pub(super) fn volumes(workload: &Workload<'_>, platform: &Platform) -> Vec<Mounted> {
    const WHOLE_CACHE: &str = "model-cache";
    let Some(cache) = &platform.spec.gpu.model_cache else { return Vec::new() };
    let files = |version: &str, path: &str| {
        let name = format!("model-{version}");
        if platform.has_driver() {
            return Mounted::driver(
                &name,
                path,
                &[(attribute::KIND, "model"), (attribute::VERSION, version)],
            );
        }
        let folder = format!("{}/{}", cache.path.trim_end_matches('/'), snapshot_path(version));
        Mounted::host_path(&name, path, folder, "Directory")
    };
    if !platform.backends.models.is_empty() {
        let pinned = platform.backends.models.iter();
        let by_path =
            pinned.map(|(model, version)| files(version, &format!("{MODELS_PATH}/{model}")));
        return by_path.chain(hub_cache::volumes(workload, platform, files)).collect();
    }
    if workload.gpu.is_none() && workload.models.is_empty() {
        return Vec::new();
    }
    if platform.has_driver() {
        return vec![Mounted::driver(WHOLE_CACHE, MODELS_PATH, &[(attribute::KIND, "models")])];
    }
    // A hostPath cannot leave out the models of other namespaces.
    if cache.models.iter().any(|model| !model.namespaces.is_empty()) {
        return Vec::new();
    }
    vec![Mounted::host_path(WHOLE_CACHE, MODELS_PATH, cache.path.clone(), "DirectoryOrCreate")]
}

/// Tells the controller what must stay in the cache for as long as the pod exists.
pub(super) fn versions(platform: &Platform) -> Option<String> {
    let versions: Vec<_> = platform.backends.models.values().map(String::as_str).collect();
    (!versions.is_empty()).then(|| versions.join(","))
}
