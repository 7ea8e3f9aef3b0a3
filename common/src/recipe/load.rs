//! Recipe files: AICR's `RecipeResult` of any API group, or a `NodeRecipe`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{Constraint, Recipe};
use crate::{
    api::{ComponentSpec, ConstraintSpec, Mode, NodeRecipeSpec, Phase, RecipeContent},
    document::{Document, DocumentError, Strictness},
    source::{LoadError, RECIPE_KEYS, Source, Sources},
    verdict::Severity,
};

/// A recipe as a file gives it.
#[derive(Debug, Clone)]
pub struct RecipeFile {
    pub content: RecipeContent,
    pub recipe: Recipe,
    /// Only a NodeRecipe has these three.
    pub node_selector: Option<LabelSelector>,
    pub mode: Mode,
    pub from: Option<String>,
}

impl RecipeFile {
    /// Reads `source`, and the recipe that its `from` names.
    pub async fn load(source: &Source, sources: &Sources) -> Result<Self, LoadError> {
        let mut file = Self::read(source, sources).await?;
        if let Some(from) = file.from.take() {
            let base = Self::read(&from.parse()?, sources).await?;
            if base.from.is_some() {
                return Err(LoadError::NestedFrom(from));
            }
            file.content = base.content.followed_by(&file.content.constraints);
            file.recipe.constraints.splice(..0, base.recipe.constraints);
            file.recipe.components = base.recipe.components;
        }
        Ok(file)
    }

    async fn read(source: &Source, sources: &Sources) -> Result<Self, LoadError> {
        Ok(Self::parse(&source.to_string(), &sources.read(source, RECIPE_KEYS).await?)?)
    }

    /// Parses one file, leaving its `from` unresolved.
    pub fn parse(origin: &str, bytes: &[u8]) -> Result<Self, DocumentError> {
        let is_recipe = |doc: &Document| match doc.kind() {
            Some(kind) => kind == "RecipeResult" || kind == "NodeRecipe",
            None => doc.has("constraints"),
        };
        let document =
            crate::source::only_document(origin, bytes, RECIPE_KEYS, is_recipe, wrong_kind)?;
        match document.kind() {
            Some("NodeRecipe") => node_recipe(&document),
            _ => recipe_result(&document),
        }
    }
}

fn wrong_kind(document: &Document) -> String {
    match document.kind() {
        Some(kind @ ("RecipeMetadata" | "RecipeMixin" | "RecipeCriteria")) => format!(
            "a {kind} is only an overlay, mixin or query, not a whole recipe; resolve it with \
             `aicr recipe --service … --accelerator … --output recipe.yaml` and use that RecipeResult"
        ),
        Some(kind) => format!("expected a RecipeResult or a NodeRecipe, found a {kind}"),
        None if document.has("measurements") => {
            "expected a RecipeResult or a NodeRecipe, found a snapshot".into()
        }
        None => {
            "expected a RecipeResult or a NodeRecipe, found neither `kind` nor `constraints`".into()
        }
    }
}

pub(crate) const NO_CONSTRAINTS: &str =
    "the recipe has no constraints, so every node would pass it";

fn node_recipe(document: &Document) -> Result<RecipeFile, DocumentError> {
    document.require_resource_fields()?;
    let spec: NodeRecipeSpec = document.decode("spec", Strictness::KnownFields)?;
    spec.selector().map_err(|error| document.place(error.under("spec")))?;
    if let Some(Err(error)) = spec.from.as_deref().map(str::parse::<Source>) {
        return Err(document.error("spec.from", error));
    }
    if spec.from.is_none() && spec.constraints.iter().all(|constraint| constraint.phase.is_some()) {
        return Err(document.error("spec.constraints", NO_CONSTRAINTS));
    }
    let content = RecipeContent::default().followed_by(&spec.constraints);
    let recipe = Recipe::new(&content).map_err(|error| document.place(error.under("spec")))?;
    Ok(RecipeFile {
        content,
        recipe,
        node_selector: spec.node_selector,
        mode: spec.mode,
        from: spec.from,
    })
}

#[derive(Deserialize)]
struct AicrConstraint {
    name: String,
    value: String,
    severity: Option<String>,
    remediation: Option<String>,
}

#[derive(Deserialize)]
struct AicrComponent {
    name: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    version: String,
    #[serde(default)]
    overrides: serde_json::Value,
}

fn recipe_result(document: &Document) -> Result<RecipeFile, DocumentError> {
    let lists = [
        ("constraints", None),
        ("validation.readiness.constraints", None),
        ("validation.deployment.constraints", Some(Phase::Deployment)),
        ("validation.performance.constraints", Some(Phase::Performance)),
        ("validation.conformance.constraints", Some(Phase::Conformance)),
    ];
    let mut constraints = Vec::new();
    for (path, phase) in lists {
        let list: Vec<AicrConstraint> = document.decode(path, Strictness::Tolerant)?;
        for (index, found) in list.into_iter().enumerate() {
            let place = format!("{path}[{index}]");
            let severity = match found.severity.unwrap_or_default().to_lowercase().as_str() {
                "" => None,
                "error" => Some(Severity::Error),
                "warning" => Some(Severity::Warning),
                _ => {
                    return Err(
                        document.error(&format!("{place}.severity"), "expected error or warning")
                    );
                }
            };
            let remediation = found.remediation.filter(|text| !text.is_empty());
            let spec = ConstraintSpec {
                name: found.name,
                value: found.value,
                severity,
                remediation,
                phase,
            };
            constraints.push(
                Constraint::parse(&spec).map_err(|error| document.place(error.under(&place)))?,
            );
        }
    }
    if constraints.iter().all(|constraint| constraint.spec.phase.is_some()) {
        return Err(document.error("constraints", NO_CONSTRAINTS));
    }
    let components: Vec<AicrComponent> = document.decode("componentRefs", Strictness::Tolerant)?;
    let components: Vec<_> = (components.into_iter())
        .filter(|component| component.overrides["enabled"] != false)
        .map(|AicrComponent { name, namespace, version, .. }| ComponentSpec {
            name,
            namespace,
            version,
        })
        .collect();
    let specs = constraints.iter().map(|constraint| constraint.spec.clone()).collect();
    Ok(RecipeFile {
        content: RecipeContent { constraints: specs, components: components.clone() },
        recipe: Recipe { constraints, components },
        node_selector: None,
        mode: Mode::Enforce,
        from: None,
    })
}
