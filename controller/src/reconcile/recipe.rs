//! NodeRecipes: resolving `from`, and recording the last valid version.

use std::rc::Rc;

use kube::ResourceExt;
use lattice_common::{
    api::{NodeRecipe, NodeRecipeStatus, RecipeContent, condition_holds, set_condition},
    recipe::Recipe,
    text::counted,
};

use super::{Context, context::event};
use crate::{cache::Watched, fleet::Recipes};

const VALID: &str = "Valid";

#[derive(Default)]
pub(crate) struct RecipeReconciler {
    /// The versions of the stores that the rest was worked out from.
    as_of: Option<[u64; 2]>,
    unwritten: Vec<(Rc<NodeRecipe>, NodeRecipeStatus)>,
    in_force: Rc<Recipes>,
}

impl RecipeReconciler {
    pub(crate) fn reconcile(&mut self, context: &Context<'_>) -> Rc<Recipes> {
        let cache = context.cache;
        let versions = [cache.recipes.version(), cache.config_maps.version()];
        if self.as_of.replace(versions) != Some(versions) {
            self.judge(context);
        }
        for (recipe, status) in self.unwritten.iter().filter(|_| cache.config_maps.is_fresh()) {
            let is_valid = condition_holds(&status.conditions, VALID);
            let warning =
                (!is_valid).then(|| event(&**recipe, true, "InvalidRecipe", &status.message));
            context.write_status(cache.recipes.kind, &**recipe, status, warning);
        }
        self.in_force.clone()
    }

    fn judge(&mut self, context: &Context<'_>) {
        let mut in_force = Recipes::new();
        self.unwritten.clear();
        context.metrics.recipe_valid.reset();
        for recipe in context.cache.recipes.all() {
            let (name, status) = (recipe.name_any(), status_of(context, &recipe));
            let is_valid = condition_holds(&status.conditions, VALID);
            context.metrics.recipe_valid.with_label_values(&[&name]).set(u8::from(is_valid).into());
            // Admission goes by a new version before agents can read it, so that no node passes by the old.
            let stored = recipe.in_force();
            let judged = status.in_force.clone().filter(|_| context.cache.config_maps.is_fresh());
            in_force.extend(judged.or(stored).map(|version| (name, version)));
            if recipe.status.as_ref() != Some(&status) {
                self.unwritten.push((recipe, status));
            }
        }
        if in_force != *self.in_force {
            self.in_force = Rc::new(in_force);
        }
    }
}

fn status_of(context: &Context<'_>, recipe: &NodeRecipe) -> NodeRecipeStatus {
    let base = match &recipe.spec.from {
        Some(source) => context
            .recipe_file(source)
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
