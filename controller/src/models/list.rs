//! Which versions agents keep: each model's current one, and earlier ones that work still uses.

use std::collections::BTreeMap;

use lattice_common::{
    api::{ModelCache, ModelSpec},
    model::{ListedModel, Pin},
};

use super::demand::Demand;

/// The current version of each model, and why any has no new pin. Until it has, the one before stays.
pub(crate) fn current(
    specs: &[ModelSpec],
    earlier: &[ListedModel],
    mut pin: impl FnMut(&ModelSpec, Option<&ListedModel>) -> Result<Pin, String>,
) -> (Vec<ListedModel>, BTreeMap<String, String>) {
    let mut models: Vec<ListedModel> = Vec::new();
    let mut problems = BTreeMap::new();
    for spec in specs {
        if models.iter().any(|listed| listed.pin.name == spec.name) {
            continue;
        }
        let before = earlier.iter().find(|listed| listed.current && listed.pin.name == spec.name);
        let pinned = match pin(spec, before) {
            Ok(pinned) => Some(pinned),
            Err(why) => {
                problems.insert(spec.name.clone(), why);
                before.map(|listed| listed.pin.clone())
            }
        };
        models.extend(pinned.map(|pin| ListedModel {
            pin,
            current: true,
            awaited: false,
            secret: spec.secret_ref.clone(),
            secret_version: None,
            namespaces: spec.namespaces.clone(),
        }));
    }
    (models, problems)
}

/// `models` with the `earlier` versions that are still used. Those that are waited for come first.
pub(crate) fn with_retained(
    mut models: Vec<ListedModel>,
    earlier: &[ListedModel],
    cache: &ModelCache,
    demand: &Demand,
) -> Vec<ListedModel> {
    for listed in earlier {
        let version = listed.pin.version();
        let is_listed = models
            .iter()
            .any(|found| found.pin.name == listed.pin.name && found.pin.version() == version);
        if demand.used.contains(&version) && !is_listed {
            models.push(ListedModel { current: false, ..listed.clone() });
        }
    }
    for listed in &mut models {
        // A limit holds for earlier versions too.
        if let Some(spec) = cache.models.iter().find(|spec| spec.name == listed.pin.name) {
            listed.namespaces.clone_from(&spec.namespaces);
        }
        listed.awaited = demand.awaited.contains(&listed.pin.version());
    }
    models.sort_by_key(|listed| !listed.awaited);
    models
}
