//! All that compiling one workload depends on, besides the workload.

use kube::api::ObjectMeta;

use crate::{
    cache::{Cache, MOST_SPEC_BYTES, digest},
    compile::{Peers, Platform, Workload, WorkloadId, WorkloadKind},
};

pub(crate) struct Compiler {
    pub(super) platform: Platform,
    pub(super) peers: Peers,
    /// Grows with each change to the platform other than to its attachments.
    pub(super) platform_version: u64,
    pub(super) peers_version: u64,
}

impl Compiler {
    /// Changes when what this one workload is checked against does.
    pub(super) fn check_basis(&self, kind: WorkloadKind, metadata: &ObjectMeta) -> u64 {
        let all = self.platform.attachments.as_ref().filter(|all| !all.is_empty());
        let own = all.and_then(|all| all.get(&WorkloadId::new(kind, metadata)));
        own.map_or(self.platform_version, |attached| {
            digest(&(self.platform_version, format!("{attached:?}")))
        })
    }

    /// Changes when what this one workload compiles to may.
    pub(super) fn basis(
        &self,
        kind: WorkloadKind,
        metadata: &ObjectMeta,
        has_dependencies: bool,
    ) -> u64 {
        let peers = has_dependencies.then_some(self.peers_version);
        digest(&(&metadata.uid, metadata.generation, self.check_basis(kind, metadata), peers))
    }
}

/// A template is its tenant's to write, and could ask for GPUs that no queue counts.
pub(super) fn check_claims(
    cache: &Cache,
    platform: &Platform,
    workload: &Workload<'_>,
) -> Result<(), String> {
    const LIST: &str =
        "the operator must list its device class in the LatticeCluster's gpu.allowedDeviceClasses";
    let allowed = &platform.spec.gpu.allowed_device_classes;
    for (index, claim) in workload.claims.iter().enumerate() {
        let name = &claim.resource_claim_template_name;
        let why = match cache.device_classes.get(&workload.id.namespace, name) {
            _ if allowed.is_empty() => LIST.to_owned(),
            None => format!("the ResourceClaimTemplate {name} does not exist"),
            Some(classes) => match classes.iter().find(|class| !allowed.contains(class)) {
                Some(class) => format!("{name} asks for {class}; {LIST}"),
                None => continue,
            },
        };
        return Err(format!("spec.resourceClaims[{index}]: {why}"));
    }
    Ok(())
}

pub(super) fn too_large(bytes: usize) -> String {
    format!(
        "spec: is {} KiB, and the limit is {} KiB; put scripts and data in the image or on a volume",
        bytes.div_ceil(1024),
        MOST_SPEC_BYTES / 1024
    )
}
