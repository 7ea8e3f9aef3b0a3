//! Which version of the pod template a service is compiled with.

use lattice_common::api::LatticeService;
use serde_json::json;

/// Grows when an unchanged service would compile to other pods. Version 2 refuses Istio's sidecar,
/// leaves /dev/shm to MPS, and knows the ports of `servers`.
pub(super) const TEMPLATE_VERSION: u32 = 2;

/// A newer template would replace its pods, so it waits for an edit that replaces them anyway.
pub(crate) fn template_version(service: &LatticeService) -> u32 {
    let Some(status) = service.status.as_ref().filter(|status| status.backends.is_some()) else {
        return TEMPLATE_VERSION;
    };
    let kept = status.template_version.unwrap_or(1);
    let is_edited = || status.models_taken_for != Some(pod_digest(service));
    if kept >= TEMPLATE_VERSION || is_edited() { TEMPLATE_VERSION } else { kept }
}

/// Changes with any edit that replaces the pods' containers or models.
pub fn pod_digest(service: &LatticeService) -> String {
    lattice_common::text::digest(
        &json!([service.spec.containers, service.spec.models]).to_string(),
        6,
    )
}
