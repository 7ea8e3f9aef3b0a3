//! An object that a workload compiles to. Each job has several, so little of one is kept.

use std::{
    borrow::Cow,
    cell::Cell,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Deserialize;
use serde_json::{Result, Value, json, value::RawValue};

use super::Raw;
use crate::{
    kueue,
    lifecycle::{
        ChildJob,
        service::{AutoscalerState, DeploymentState},
    },
};

/// On a child: the [`digest`] of what it was created as.
pub(crate) const COMPILED_ANNOTATION: &str = "lattice.dev/compiled";

#[derive(Debug, PartialEq)]
pub(crate) struct Child {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) owner: Option<Owner>,
    pub(crate) is_deleting: bool,
    /// Of what we set, as the API server holds it.
    pub(crate) digest: u64,
    /// The digest of the compiled object that it stands for, until someone edits it. Defaults and
    /// webhooks change an object, so the two cannot be compared.
    pub(crate) applied: Cell<Option<u64>>,
    detail: Option<Box<Detail>>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Owner {
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    #[serde(default)]
    controller: bool,
}

#[derive(Debug, PartialEq)]
enum Detail {
    Job { job: ChildJob, is_suspended: bool },
    Deployment(DeploymentState),
    Autoscaler(AutoscalerState),
    Workload(kueue::KueueWorkload),
}

/// Specs are hashed as they came, and never decoded.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
    automount_service_account_token: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata<'a> {
    uid: String,
    generation: Option<i64>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    annotations: Annotations<'a>,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<&'a str>,
    managed_fields: Vec<Manager<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations<'a> {
    #[serde(borrow, rename = "lattice.dev/compiled")]
    compiled: Cow<'a, str>,
    #[serde(rename = "lattice.dev/attempt")]
    attempt: Cow<'a, str>,
}

#[derive(Deserialize)]
struct Manager<'a> {
    subresource: Option<&'a str>,
}

pub(crate) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Child {
    fn new(raw: &Raw<'_>, stored: Stored<'_>, detail: Option<Detail>) -> Self {
        let metadata = stored.metadata;
        let [labels, spec] = [metadata.labels, stored.spec].map(|part| part.map(RawValue::get));
        let writers = metadata.managed_fields.iter().filter(|entry| entry.subresource.is_none());
        let is_as_created =
            metadata.generation.is_none_or(|generation| generation == 1) && writers.count() == 1;
        Self {
            namespace: raw.namespace.to_string(),
            name: raw.name.to_string(),
            digest: digest(&(&metadata.uid, labels, spec, stored.automount_service_account_token)),
            applied: metadata.annotations.compiled.parse().ok().filter(|_| is_as_created).into(),
            owner: metadata.owner_references.into_iter().find(|owner| owner.controller),
            is_deleting: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
            detail: detail.map(Box::new),
        }
    }

    pub(crate) fn of(raw: &Raw<'_>) -> Result<Option<Self>> {
        Ok(Some(Self::new(raw, raw.decode_whole()?, None)))
    }

    pub(super) fn of_job(raw: &Raw<'_>) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Spec {
            suspend: Option<bool>,
        }
        let stored: Stored<'_> = raw.decode_whole()?;
        let status: Value = serde_json::from_str(stored.status.map_or("null", RawValue::get))?;
        let spec: Spec = serde_json::from_str(stored.spec.map_or("{}", RawValue::get))?;
        let mut object = json!({});
        object["status"] = status;
        let job = ChildJob {
            uid: stored.metadata.uid.clone(),
            attempt: stored.metadata.annotations.attempt.parse().unwrap_or(0),
            deleting: stored.metadata.deletion_timestamp.is_some(),
            ..ChildJob::from(&object)
        };
        let detail = Detail::Job { job, is_suspended: spec.suspend == Some(true) };
        Ok(Some(Self::new(raw, stored, Some(detail))))
    }

    pub(super) fn of_deployment(raw: &Raw<'_>) -> Result<Option<Self>> {
        let detail = Detail::Deployment(DeploymentState::from(&raw.decode::<Value>()?));
        Ok(Some(Self::new(raw, raw.decode_whole()?, Some(detail))))
    }

    pub(super) fn of_autoscaler(raw: &Raw<'_>) -> Result<Option<Self>> {
        let detail = Detail::Autoscaler(AutoscalerState::from(&raw.decode::<Value>()?));
        Ok(Some(Self::new(raw, raw.decode_whole()?, Some(detail))))
    }

    pub(super) fn of_workload(raw: &Raw<'_>) -> Result<Option<Self>> {
        let detail = Detail::Workload(raw.decode_whole()?);
        Ok(Some(Self::new(raw, raw.decode_whole()?, Some(detail))))
    }

    pub(super) fn merge(old: &Self, new: &mut Self) -> bool {
        let is_edited = old.digest != new.digest;
        if !is_edited {
            new.applied.set(old.applied.get());
        } else if old.uid == new.uid {
            new.applied.set(None);
        }
        old != new
    }

    pub(crate) fn is_owned_by(&self, uid: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.uid == uid)
    }

    pub(crate) fn job(&self) -> Option<&ChildJob> {
        if let Detail::Job { job, .. } = self.detail.as_deref()? { Some(job) } else { None }
    }

    pub(crate) fn is_suspended(&self) -> bool {
        matches!(self.detail.as_deref(), Some(Detail::Job { is_suspended: true, .. }))
    }

    pub(crate) fn deployment(&self) -> Option<&DeploymentState> {
        if let Detail::Deployment(state) = self.detail.as_deref()? { Some(state) } else { None }
    }

    pub(crate) fn autoscaler(&self) -> Option<&AutoscalerState> {
        if let Detail::Autoscaler(state) = self.detail.as_deref()? { Some(state) } else { None }
    }

    pub(crate) fn workload(&self) -> Option<&kueue::KueueWorkload> {
        if let Detail::Workload(workload) = self.detail.as_deref()? { Some(workload) } else { None }
    }
}
