//! Which cached models a workload needs, and how its pods mount them.

use lattice_common::{api::ModelCache, model::snapshot_path, mounts::attribute};

use super::{
    Platform, Workload,
    check::{Checked, require},
    volume::Mounted,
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
    for model in
        cache.iter().flat_map(|cache| &cache.models).filter(|model| !model.namespaces.is_empty())
    {
        let is_barred = !model.namespaces.contains(&workload.id.namespace)
            && workload.needed_models(cache).any(|name| name == model.name);
        require(
            !is_barred,
            "spec.models",
            format_args!("model {} is not open to namespace {}", model.name, workload.id.namespace),
        )?;
    }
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

/// A pinned model's own folder is mounted, since the link to it moves with the next revision. A
/// workload that needs no model in particular sees the whole cache.
pub(super) fn volumes(workload: &Workload<'_>, platform: &Platform) -> Vec<Mounted> {
    const WHOLE_CACHE: &str = "model-cache";
    let Some(cache) = &platform.spec.gpu.model_cache else { return Vec::new() };
    let pinned = |(model, version): (&String, &String)| {
        let name = format!("model-{version}");
        let path = format!("{MODELS_PATH}/{model}");
        if platform.has_driver() {
            return Mounted::driver(
                &name,
                &path,
                &[(attribute::KIND, "model"), (attribute::VERSION, version)],
            );
        }
        let folder = format!("{}/{}", cache.path.trim_end_matches('/'), snapshot_path(version));
        Mounted::host_path(&name, &path, folder, "Directory")
    };
    if !platform.backends.models.is_empty() {
        return platform.backends.models.iter().map(pinned).collect();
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
