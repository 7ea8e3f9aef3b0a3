//! Recipes: what a node must be.
//!
//! `load` reads AICR's documents and our own into a [`Recipe`], whose names and expressions are
//! already parsed. `judge` then compares it with readings, and cannot fail.

mod components;
mod expression;
mod gpu_nodes;
mod in_force;
mod judge;
mod load;
mod name;
mod version;

pub use expression::{Expression, ExpressionError, NotAVersion};
pub use judge::Evidence;
pub(crate) use load::NO_CONSTRAINTS;
pub use load::RecipeFile;
pub use name::{NameError, ReadingName};

use crate::{
    api::{ComponentSpec, ConstraintSpec, Phase, RecipeContent},
    document::FieldError,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Recipe {
    constraints: Vec<Constraint>,
    components: Vec<ComponentSpec>,
}

#[derive(Debug, Clone, PartialEq)]
struct Constraint {
    spec: ConstraintSpec,
    test: Test,
}

#[derive(Debug, Clone, PartialEq)]
enum Test {
    Reading(ReadingName, Expression),
    /// A phase constraint that a reading can stand in for, where that reading exists.
    StandIn(ReadingName, Expression),
    GpuNodeLabel(gpu_nodes::LabelRule),
    /// A parameter of one of AICR's validation Jobs, such as a benchmark's floor.
    JobParameter(Phase),
}

impl Recipe {
    /// Parses every constraint. Errors are placed under `constraints[N]`.
    pub fn new(content: &RecipeContent) -> Result<Self, FieldError> {
        let parse = |(index, spec): (usize, &ConstraintSpec)| {
            Constraint::parse(spec).map_err(|error| error.under(&format!("constraints[{index}]")))
        };
        let constraints =
            content.constraints.iter().enumerate().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { constraints, components: content.components.clone() })
    }

    /// The readings that judging this recipe needs, each with the name that it is known by.
    pub fn readings(&self) -> impl Iterator<Item = (&str, &ReadingName)> {
        self.constraints.iter().filter_map(|constraint| match &constraint.test {
            Test::Reading(name, _) | Test::StandIn(name, _) => {
                Some((constraint.spec.name.as_str(), name))
            }
            Test::GpuNodeLabel(_) | Test::JobParameter(_) => None,
        })
    }

    /// The fewest GPUs that satisfy its constraints on their number.
    pub fn least_gpus(&self) -> u32 {
        let least = |constraint: &Constraint| match &constraint.test {
            Test::Reading(name, expression)
                if name.section.starts_with("GPU.") && name.key == "gpu-count" =>
            {
                (0..=128_u32).find(|count| expression.holds_for(&count.to_string()) == Ok(true))
            }
            _ => None,
        };
        self.constraints.iter().filter_map(least).max().unwrap_or(0)
    }

    /// Whether judging it in full takes more than what a node reads.
    pub fn needs_cluster_readings(&self) -> bool {
        !self.components.is_empty()
            || self.readings().any(|(_, name)| name.is_cluster_wide())
            || self.constraints.iter().any(|c| matches!(c.test, Test::GpuNodeLabel(_)))
    }

    /// A warning for a recipe that every node of a cluster passes or fails alike.
    pub fn weakness(&self) -> Option<&'static str> {
        (!self.readings().any(|(_, name)| name.describes_the_node())).then_some(
            "this recipe checks nothing on the node: no GPU, driver, kernel or OS constraint",
        )
    }
}

impl Constraint {
    fn parse(spec: &ConstraintSpec) -> Result<Self, FieldError> {
        let name = |text: &str| text.parse().map_err(|error| FieldError::new("name", error));
        let value = || spec.value.parse().map_err(|error| FieldError::new("value", error));
        let test = match (spec.name.as_str(), spec.phase) {
            ("Deployment.gpu-operator.version", Some(_)) => {
                Test::StandIn(name("K8s.image.gpu-operator")?, value()?)
            }
            ("Deployment.gpu-driver.version", Some(_)) => {
                Test::StandIn(name("GPU.smi.driver")?, value()?)
            }
            (_, Some(phase)) => Test::JobParameter(phase),
            (gpu_nodes::NAME, None) => Test::GpuNodeLabel(
                spec.value.parse().map_err(|error| FieldError::new("value", error))?,
            ),
            (text, None) => Test::Reading(name(text)?, value()?),
        };
        Ok(Self { spec: spec.clone(), test })
    }
}

#[cfg(test)]
mod tests;
