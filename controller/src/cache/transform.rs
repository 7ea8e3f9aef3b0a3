//! What is kept of each kind of object.

use std::cell::RefCell;

use k8s_openapi::api::core::v1::{Event, Node, ResourceQuota};
use k8s_openapi::api::resource::v1::{DeviceRequest, ResourceClaim, ResourceClaimTemplate};
use kube::Resource;
use lattice_common::{api::NodeReport, snapshot::SectionPool, text::shortened};
use serde::de::DeserializeOwned;
use serde_json::{Result, Value};

use super::Raw;
use crate::{
    add_ons::is_running_ztunnel,
    fleet::{
        Heartbeat, PodInfo,
        devices::{self, DraClaim, DraDevice},
    },
    kueue::Flavor,
    storage::{Claim, PersistentVolume},
    workload::{
        foreign::{
            Owner,
            claims::{self, Claimed},
            kinds::Adapter,
        },
        resource_quota::Quota,
    },
};

#[allow(clippy::unnecessary_wraps, reason = "it is a transform")]
pub(super) fn nothing(_: &Raw<'_>) -> Result<Option<()>> {
    Ok(Some(()))
}

pub(super) fn whole<K: DeserializeOwned>(raw: &Raw<'_>) -> Result<Option<K>> {
    raw.decode().map(Some)
}

/// Without labels and annotations, which a tenant can make large.
pub(super) fn of_tenant<K: Resource + DeserializeOwned>(raw: &Raw<'_>) -> Result<Option<K>> {
    let mut object: K = raw.decode()?;
    object.meta_mut().annotations = None;
    object.meta_mut().labels = None;
    Ok(Some(object))
}

pub(super) fn report(raw: &Raw<'_>) -> Result<Option<NodeReport>> {
    thread_local!(static SECTIONS: RefCell<SectionPool> = RefCell::default());
    let mut report: NodeReport = raw.decode()?;
    if let Some(status) = &mut report.status {
        SECTIONS.with_borrow_mut(|pool| pool.share(&mut status.readings));
        status.checks.shrink_to_fit();
    }
    Ok(Some(report))
}

/// Without what changes with every heartbeat and image pull.
pub(super) fn node(raw: &Raw<'_>) -> Result<Option<Node>> {
    let mut node: Node = raw.decode()?;
    node.metadata.resource_version = None;
    if let Some(status) = &mut node.status {
        status.images = None;
        status.volumes_attached = None;
        status.volumes_in_use = None;
        for condition in status.conditions.iter_mut().flatten() {
            condition.last_heartbeat_time = None;
        }
    }
    Ok(Some(node))
}

pub(super) fn lease(raw: &Raw<'_>) -> Result<Option<Heartbeat>> {
    Ok(Some(Heartbeat::from(&raw.decode_whole()?)))
}

pub(super) fn pod(raw: &Raw<'_>) -> Result<Option<PodInfo>> {
    Ok(Some(PodInfo::from(&raw.decode()?)))
}

pub(super) fn claim(raw: &Raw<'_>) -> Result<Option<Claim>> {
    Ok(Some(Claim::new(raw.decode()?)))
}

pub(super) fn owner(raw: &Raw<'_>, adapter: &Adapter) -> Result<Option<Owner>> {
    Owner::read(adapter, &raw.decode()?).map(Some)
}

pub(super) fn quota(raw: &Raw<'_>) -> Result<Option<Quota>> {
    Ok(Some(raw.decode::<ResourceQuota>()?.into()))
}

pub(super) fn volume(raw: &Raw<'_>) -> Result<Option<PersistentVolume>> {
    Ok(Some(PersistentVolume::new(raw.decode()?)))
}

pub(super) fn is_ztunnel(raw: &Raw<'_>) -> Result<Option<bool>> {
    Ok(Some(is_running_ztunnel(&raw.decode()?)))
}

pub(super) fn dra_devices(raw: &Raw<'_>) -> Result<Option<Vec<DraDevice>>> {
    Ok(Some(devices::dra_devices(&raw.decode()?)))
}

pub(super) fn dra_claim(raw: &Raw<'_>) -> Result<Option<DraClaim>> {
    Ok(Some(DraClaim::from(&raw.decode()?)))
}

/// The class of each device that a ResourceClaimTemplate may ask for.
pub(super) fn device_classes(raw: &Raw<'_>) -> Result<Option<Vec<String>>> {
    let template: ResourceClaimTemplate = raw.decode()?;
    let requests = template.spec.spec.devices.and_then(|devices| devices.requests);
    let of_request = |request: DeviceRequest| {
        let alternatives =
            request.first_available.into_iter().flatten().map(|one| one.device_class_name);
        request.exactly.map(|one| one.device_class_name).into_iter().chain(alternatives)
    };
    Ok(Some(requests.into_iter().flatten().flat_map(of_request).collect()))
}

pub(super) fn claimed_by_template(raw: &Raw<'_>) -> Result<Option<Claimed>> {
    Ok(Some(claims::of_spec(&raw.decode::<ResourceClaimTemplate>()?.spec.spec)))
}

pub(super) fn claimed(raw: &Raw<'_>) -> Result<Option<Claimed>> {
    Ok(Some(claims::of_spec(&raw.decode::<ResourceClaim>()?.spec)))
}

pub(super) fn flavor(raw: &Raw<'_>) -> Result<Option<Flavor>> {
    let spec = raw.decode::<Value>()?["spec"].take();
    Ok(Some(serde_json::from_value::<Option<Flavor>>(spec)?.unwrap_or_default()))
}

#[derive(Debug, PartialEq)]
pub(crate) struct Definition {
    pub(crate) is_deleting: bool,
}

pub(super) fn definition(raw: &Raw<'_>) -> Result<Option<Definition>> {
    let is_deleting = !raw.decode::<Value>()?["metadata"]["deletionTimestamp"].is_null();
    Ok(Some(Definition { is_deleting }))
}

/// An Event that explains why pods do not start.
#[derive(Debug, PartialEq)]
pub(crate) struct Warning {
    /// The UID of the object that it is about.
    pub(super) about: String,
    pub(crate) reason: &'static str,
    pub(crate) text: String,
    pub(super) version: u64,
}

pub(super) fn warning(raw: &Raw<'_>) -> Result<Option<Warning>> {
    const REASONS: [&str; 6] = [
        "FailedCreate",
        "FailedMount",
        "FailedAttachVolume",
        "FailedCreatePodSandBox",
        "PodGroupPending",
        "ProvisioningFailed",
    ];
    let event: Event = raw.decode()?;
    let reason = REASONS.into_iter().find(|reason| event.reason.as_deref() == Some(reason));
    let (Some(reason), Some(about), Some(message)) =
        (reason, event.involved_object.uid, event.message)
    else {
        return Ok(None);
    };
    let text = format!("{reason}: {}", shortened(&message, 500));
    Ok(Some(Warning { about, reason, text, version: raw.version }))
}
