//! Which version of a NodeRecipe nodes are judged by.

use super::{NO_CONSTRAINTS, Recipe};
use crate::{
    api::{NodeRecipe, NodeRecipeSpec, RecipeContent, RecipeVersion},
    document::FieldError,
};

impl NodeRecipeSpec {
    /// The spec as a version, on top of `base`, the content of its `from`.
    pub fn version(&self, base: RecipeContent) -> Result<RecipeVersion, FieldError> {
        self.selector()?;
        Recipe::new(&RecipeContent::default().followed_by(&self.constraints))?;
        let content = base.followed_by(&self.constraints);
        if content.constraints.iter().all(|constraint| constraint.phase.is_some()) {
            return Err(FieldError::new("constraints", NO_CONSTRAINTS));
        }
        let whole = serde_json::json!([self.mode, self.node_selector, content]).to_string();
        let revision = crate::text::digest(&whole, 6);
        Ok(RecipeVersion {
            revision,
            mode: self.mode,
            node_selector: self.node_selector.clone(),
            content,
        })
    }
}

impl NodeRecipe {
    /// The version that nodes are judged by. Only a `from`, or a mistake, needs the controller.
    pub fn in_force(&self) -> Option<RecipeVersion> {
        let own =
            self.spec.from.is_none().then(|| self.spec.version(RecipeContent::default()).ok());
        own.flatten().or_else(|| self.status.as_ref()?.in_force.clone())
    }
}
