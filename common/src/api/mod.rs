//! The resources of `lattice.dev/v1alpha1`. These types are the source of the CRDs.

mod condition;
mod drift_watch;
pub mod names;
mod node_controls;
mod node_recipe;
mod node_report;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use condition::*;
pub use drift_watch::*;
pub use node_controls::*;
pub use node_recipe::*;
pub use node_report::*;

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![DriftWatch::crd(), NodeRecipe::crd(), NodeReport::crd()]
}
