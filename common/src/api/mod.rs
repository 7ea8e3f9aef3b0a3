//! The resources of `lattice.dev/v1alpha1`. These types are the source of the CRDs.

mod attempt_log;
mod cluster;
mod condition;
mod container;
mod drift_watch;
mod gang;
mod gpu;
mod job;
mod model_cache;
pub mod names;
mod network;
mod node_controls;
mod node_recipe;
mod node_repair;
mod node_report;
mod pod;
mod repair_settings;
mod rules;
mod service;
mod storage;

pub use attempt_log::*;
pub use cluster::*;
pub use condition::*;
pub use container::*;
pub use drift_watch::*;
pub use gang::*;
pub use gpu::*;
pub use job::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use model_cache::*;
pub use network::*;
pub use node_controls::*;
pub use node_recipe::*;
pub use node_repair::*;
pub use node_report::*;
pub use pod::*;
pub use repair_settings::*;
pub use service::*;
pub use storage::*;

pub const API_VERSION: &str = "lattice.dev/v1alpha1";

pub fn crds() -> Vec<CustomResourceDefinition> {
    // Its status has no subresource, so that one write stores an admission.
    let mut gang = LatticeGang::crd();
    gang.spec.versions[0].subresources = None;
    vec![
        AttemptLog::crd(),
        DriftWatch::crd(),
        LatticeCluster::crd(),
        gang,
        LatticeJob::crd(),
        LatticeService::crd(),
        NodeRecipe::crd(),
        NodeRepair::crd(),
        NodeReport::crd(),
        ProjectStorage::crd(),
        StorageAttachment::crd(),
    ]
}
