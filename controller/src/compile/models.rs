//! Which cached models a workload needs, and how its pods mount them.

use lattice_common::{
    api::{ModelCache, names},
    model::snapshot_path,
};
use serde_json::{Value, json};

use super::{
    Platform, Workload,
    check::{Checked, require},
};

pub(super) const MODELS_PATH: &str = "/models";

impl Workload<'_> {
    /// Those that it names, and the listed ones whose path is in a command, an argument or a variable.
    pub fn needed_models<'n>(
        &'n self,
        cache: Option<&'n ModelCache>,
    ) -> impl Iterator<Item = &'n str> {
        let mentions = |name: &&str| {
            let path = format!("{MODELS_PATH}/{name}");
            let ends_there = |rest: &str| {
                !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || "-_.".contains(c))
            };
            let mut words = self.containers.values().flat_map(|c| {
                c.command.iter().chain(&c.args).chain(c.env.iter().flat_map(|v| &v.value))
            });
            words.any(|word| word.split(&path).skip(1).any(ends_there))
        };
        let listed =
            cache.into_iter().flat_map(|cache| &cache.models).map(|model| model.name.as_str());
        self.models.iter().map(String::as_str).chain(listed.filter(mentions))
    }
}

pub(super) fn check(workload: &Workload<'_>, platform: &Platform) -> Checked {
    let cache = platform.spec.gpu.model_cache.as_ref();
    require(
        workload.models.is_empty() || cache.is_some(),
        "spec.models",
        "the cluster has no model cache; set gpu.modelCache in the LatticeCluster",
    )?;
    let Some(unpinned) = &platform.unpinned_models else { return Ok(()) };
    for name in
        workload.needed_models(cache).filter(|name| !platform.backends.models.contains_key(*name))
    {
        match unpinned.get(name) {
            Some(why) => {
                require(
                    false,
                    "spec.models",
                    format_args!("model {name} is not available: {why}"),
                )?;
            }
            None => require(
                !workload.models.iter().any(|named| named == name),
                "spec.models",
                format_args!("{name} is not among the LatticeCluster's gpu.modelCache.models"),
            )?,
        }
    }
    Ok(())
}

/// Each volume with its mount. A pinned model's own folder is mounted, since the link to it moves
/// with the next revision. A workload that needs no model in particular sees the whole cache.
pub(super) fn volumes(workload: &Workload<'_>, platform: &Platform) -> Vec<(Value, Value)> {
    let Some(cache) = &platform.spec.gpu.model_cache else { return Vec::new() };
    let volume = |name: &str, path: String, kind: &str, at: String| {
        (
            json!({"name": name, "hostPath": {"path": path, "type": kind}}),
            json!({"name": name, "mountPath": at, "readOnly": true}),
        )
    };
    let pinned = |(name, version): (&String, &String)| {
        volume(
            &format!("model-{version}"),
            format!("{}/{}", cache.path.trim_end_matches('/'), snapshot_path(version)),
            "Directory",
            format!("{MODELS_PATH}/{name}"),
        )
    };
    match &platform.backends.models {
        models if !models.is_empty() => models.iter().map(pinned).collect(),
        _ if workload.gpu.is_none() && workload.models.is_empty() => Vec::new(),
        _ => vec![volume(
            "model-cache",
            cache.path.clone(),
            "DirectoryOrCreate",
            MODELS_PATH.to_owned(),
        )],
    }
}

/// Tells the controller what must stay in the cache for as long as the pod exists.
pub(super) fn annotation(platform: &Platform) -> (&'static str, Option<String>) {
    let versions: Vec<_> = platform.backends.models.values().map(String::as_str).collect();
    (names::MODELS_ANNOTATION, (!versions.is_empty()).then(|| versions.join(",")))
}
