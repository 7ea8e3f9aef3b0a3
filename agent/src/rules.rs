//! What this node is to be judged by: its recipes, and an operator's override.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use lattice_common::{
    api::{Mode, NodeRecipe, Override, RecipeVersion},
    recipe::{Evidence, ReadingName, Recipe, RecipeFile},
    snapshot::Readings,
    verdict::{Check, Severity},
};

use crate::health::Finding;

struct Applied {
    /// Only a NodeRecipe of the cluster has a name.
    name: Option<String>,
    recipe: Recipe,
    mode: Mode,
}

#[derive(Default)]
pub(crate) struct Rules {
    applied: Vec<Applied>,
    waiver: Option<Override>,
    pub(crate) revisions: BTreeMap<String, String>,
    /// Why the rules may be incomplete.
    pub(crate) problems: Vec<Check>,
}

impl Rules {
    /// Without a Node there are no labels to select by, so the file simply applies.
    pub(crate) fn add_file(&mut self, file: &RecipeFile, node: Option<&Node>) {
        let version = RecipeVersion {
            revision: String::new(),
            mode: file.mode,
            node_selector: file.node_selector.clone(),
            content: file.content.clone(),
        };
        if node.is_none_or(|node| version.selects(node)) {
            self.applied.push(Applied { name: None, recipe: file.recipe.clone(), mode: file.mode });
        }
    }

    /// `remembered` keeps each last valid version in force even where no controller records it.
    pub(crate) fn add_cluster_recipes<'a>(
        &mut self,
        recipes: impl Iterator<Item = &'a NodeRecipe>,
        node: &Node,
        remembered: &mut BTreeMap<String, RecipeVersion>,
    ) {
        let mut earlier = std::mem::take(remembered);
        for resource in recipes {
            let (name, uid) = (resource.name_any(), resource.uid().unwrap_or_default());
            let Some(version) = resource.in_force().or_else(|| earlier.remove(&uid)) else {
                self.add_unusable(resource, node);
                continue;
            };
            if version.selects(node) {
                match Recipe::new(&version.content) {
                    Ok(recipe) => self.applied.push(Applied {
                        name: Some(name.clone()),
                        recipe,
                        mode: version.mode,
                    }),
                    Err(error) => {
                        let finding = Finding::unknown(
                            "recipe",
                            "a recipe that can be read",
                            format!("NodeRecipe {name}: {error}"),
                        );
                        self.problems.push(finding.remedy(
                            "Upgrade the agent to the controller's version.",
                            "the upgrade",
                        ));
                    }
                }
                self.revisions.insert(name, version.revision.clone());
            }
            remembered.insert(uid, version);
        }
    }

    /// A recipe that was never valid stops no node: one mistake must not stop the fleet.
    fn add_unusable(&mut self, resource: &NodeRecipe, node: &Node) {
        use kube::core::SelectorExt;
        if resource.spec.selector().is_ok_and(|selector| !selector.matches(node.labels())) {
            return;
        }
        let name = resource.name_any();
        let state = if resource.awaits_controller() {
            "has not been resolved by the controller yet"
        } else {
            "has never been valid"
        };
        let finding = Finding::unknown(
            "recipe",
            "a valid recipe",
            format!("NodeRecipe {name} {state}, and is not in force"),
        );
        self.problems.push(
            finding.warning().remedy(
                &format!("See `kubectl get noderecipe {name}`."),
                "the recipe becoming valid",
            ),
        );
    }

    pub(crate) fn add_override(&mut self, node: &Node, now: Timestamp) {
        match Override::from_annotations(node.annotations()) {
            Some(Ok(waiver)) => self.waiver = (waiver.until > now).then_some(waiver),
            Some(Err(why)) => {
                let finding = Finding::unknown("override", "an expiry time", why).warning();
                self.problems.push(finding.remedy(
                    "Use `lattice node override`.",
                    "correcting or removing the annotation",
                ));
            }
            None => {}
        }
    }

    pub(crate) fn readings(&self) -> impl Iterator<Item = &ReadingName> {
        self.applied.iter().flat_map(|applied| applied.recipe.readings()).map(|(_, name)| name)
    }

    pub(crate) fn least_gpus(&self) -> u32 {
        let enforced = self.applied.iter().filter(|applied| applied.mode == Mode::Enforce);
        enforced.map(|applied| applied.recipe.least_gpus()).max().unwrap_or(0)
    }

    pub(crate) fn expiry(&self) -> Option<Timestamp> {
        self.waiver.as_ref().map(|waiver| waiver.until)
    }

    pub(crate) fn identity(&self) -> String {
        format!("{:?} {:?}", self.revisions, self.expiry())
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let note = |applied: &Applied| {
            let weakness = applied.recipe.weakness()?;
            Some(applied.name.as_ref().map_or_else(
                || weakness.to_owned(),
                |name| format!("NodeRecipe {name}: {weakness}"),
            ))
        };
        self.applied.iter().filter_map(note).collect()
    }

    pub(crate) fn judge(&self, readings: &Readings) -> Vec<Check> {
        let mut checks = Vec::new();
        for Applied { name, recipe, mode } in &self.applied {
            checks.extend(recipe.judge(Evidence::of_node(readings)).into_iter().map(|check| {
                Check {
                    recipe: name.clone(),
                    severity: if *mode == Mode::Audit { Severity::Warning } else { check.severity },
                    ..check
                }
            }));
        }
        checks
    }

    /// Turns what the override covers into warnings, and returns the names of those checks.
    pub(crate) fn waive(&self, checks: &mut [Check]) -> Vec<String> {
        let mut waived = Vec::new();
        let Some(waiver) = &self.waiver else { return waived };
        for check in checks.iter_mut().filter(|check| check.blocks() && waiver.covers(check)) {
            let note = format!("overridden until {} {}", waiver.until, waiver.reason);
            check.message = format!("{}; {}", note.trim_end(), check.message)
                .trim_end_matches([';', ' '])
                .into();
            (check.severity, check.fatal) = (Severity::Warning, false);
            waived.push(check.name.clone());
        }
        waived
    }
}
