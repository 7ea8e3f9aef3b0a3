//! NodeRecipes: resolving `from`, and recording the last valid version.

use std::{collections::BTreeMap, rc::Rc};

use kube::ResourceExt;
use lattice_common::{
    api::{
        NodeRecipe, NodeRecipeStatus, RecipeContent, RecipeVersion, condition_holds, set_condition,
    },
    recipe::{Recipe, RecipeFile},
    source::{RECIPE_KEYS, Source, document_in},
    text::counted,
};

use crate::context::Context;

const VALID: &str = "Valid";

pub(crate) type InForce = BTreeMap<String, RecipeVersion>;

#[derive(Default)]
pub(crate) struct Recipes {
    settled: Option<(u64, u64)>,
    in_force: Rc<InForce>,
}

/// A recipe in a ConfigMap of our own namespace. No other source is read on a resource's word.
pub(crate) fn from_config_map(context: &Context<'_>, source: &str) -> Result<RecipeFile, String> {
    let ours = &context.options.namespace;
    let name = match source.parse() {
        Ok(Source::ConfigMap { namespace, name }) if namespace == *ours => name,
        _ => {
            return Err(format!(
                "`{source}` is not a ConfigMap of the controller's namespace, cm://{ours}/NAME"
            ));
        }
    };
    let found = context
        .world
        .config_maps
        .get(ours, &name)
        .ok_or_else(|| format!("{source} does not exist"))?;
    let text = document_in(&found, RECIPE_KEYS).map_err(|why| format!("{source}: {why}"))?;
    let file = RecipeFile::parse(source, text).map_err(|error| error.to_string())?;
    if file.from.is_some() { Err(format!("{source} has a `from` of its own")) } else { Ok(file) }
}

impl Recipes {
    pub(crate) async fn pass(&mut self, context: &Context<'_>) -> Rc<InForce> {
        let world = context.world;
        let versions = (world.recipes.version(), world.config_maps.version());
        if self.settled.replace(versions) != Some(versions) {
            context.metrics.recipe_valid.reset();
            for recipe in world.recipes.all() {
                let status = status_of(context, &recipe);
                let (name, is_valid) =
                    (recipe.name_any(), condition_holds(&status.conditions, VALID));
                context
                    .metrics
                    .recipe_valid
                    .with_label_values(&[&name])
                    .set(u8::from(is_valid).into());
                if recipe.status.as_ref() != Some(&status) {
                    let updated = NodeRecipe { status: Some(status.clone()), ..(*recipe).clone() };
                    match context.note(
                        "a NodeRecipe",
                        &name,
                        context.write_status(&world.recipes, &updated).await,
                    ) {
                        Some(()) if !is_valid => {
                            context.event(&updated, true, "InvalidRecipe", &status.message).await;
                        }
                        Some(()) => {}
                        None => self.settled = None,
                    }
                }
            }
            let in_force: InForce = world
                .recipes
                .all()
                .iter()
                .filter_map(|recipe| Some((recipe.name_any(), recipe.in_force()?)))
                .collect();
            if in_force != *self.in_force {
                self.in_force = Rc::new(in_force);
            }
        }
        self.in_force.clone()
    }
}

fn status_of(context: &Context<'_>, recipe: &NodeRecipe) -> NodeRecipeStatus {
    let base = match &recipe.spec.from {
        Some(source) => from_config_map(context, source)
            .map(|file| file.content)
            .map_err(|why| format!("spec.from: {why}")),
        None => Ok(RecipeContent::default()),
    };
    let version = base.and_then(|base| {
        recipe.spec.version(base).map_err(|error| error.under("spec").to_string())
    });
    let mut status = recipe.status.clone().unwrap_or_default();
    status.observed_generation = recipe.metadata.generation;
    status.message = match (&version, &status.in_force) {
        (Ok(version), _) => {
            let weakness = Recipe::new(&version.content).ok().and_then(|recipe| recipe.weakness());
            let size = counted(version.content.constraints.len(), "constraint");
            format!(
                "{size} in force{}",
                weakness.map(|note| format!("; {note}")).unwrap_or_default()
            )
        }
        (Err(why), Some(_)) => format!("invalid, so its last valid version stays in force: {why}"),
        (Err(why), None) => format!("invalid, and not in force: {why}"),
    };
    set_condition(
        &mut status.conditions,
        VALID,
        version.is_ok(),
        if version.is_ok() { VALID } else { "Invalid" },
        &status.message,
        context.now,
    );
    status.in_force = version.ok().or(status.in_force);
    status
}
