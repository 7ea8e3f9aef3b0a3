//! What is kept of an object that owns pods.

use std::{collections::BTreeMap, rc::Rc};

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::kinds::Adapter;
use crate::fleet::gang_member::{for_placement, read_labels};

/// Alike pods of one owner.
#[derive(Debug, PartialEq)]
pub(crate) struct Role {
    pub(crate) name: String,
    /// Those that have yet to succeed.
    pub(crate) pods: u32,
    /// Kept only where its pods may appear after the gang is admitted.
    pub(crate) template: Option<Rc<PodTemplateSpec>>,
}

impl Role {
    pub(super) fn new(name: &str, pods: u32) -> Self {
        Self { name: name.to_owned(), pods, template: None }
    }

    pub(super) fn appearing_later(self, template: &Value) -> Self {
        let template = PodTemplateSpec::deserialize(template).unwrap_or_default();
        let labels = template.metadata.and_then(|metadata| metadata.labels);
        Self { template: template.spec.map(|spec| for_placement(labels.as_ref(), &spec)), ..self }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Owner {
    pub(crate) kind: &'static str,
    pub(crate) api_version: &'static str,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) labels: BTreeMap<String, String>,
    /// The kind and name of its own controller.
    pub(crate) parent: Option<(String, String)>,
    pub(crate) roles: Vec<Role>,
    /// The path of the field that suspends it. Empty: it has none.
    pub(crate) suspend: &'static [&'static str],
    pub(crate) is_suspended: bool,
    /// Its controller replaces pods that have gone.
    pub(crate) wants_pods: bool,
    pub(crate) is_endless: bool,
}

impl Owner {
    pub(crate) fn read(adapter: &Adapter, object: &Value) -> serde_json::Result<Self> {
        let metadata = ObjectMeta::deserialize(&object["metadata"])?;
        let parent =
            metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let has_ended = (adapter.has_ended)(object);
        let roles = if has_ended { Vec::new() } else { (adapter.roles)(object) };
        let is_suspended =
            adapter.suspend.iter().fold(object, |inner, field| &inner[field]) == true;
        let has_pods = adapter.is_parent() || roles.iter().any(|role| role.pods > 0);
        let may_suspend = (adapter.may_suspend)(object);
        Ok(Self {
            kind: adapter.kind,
            api_version: adapter.api_version,
            labels: read_labels(&metadata),
            parent: parent.map(|owner| (owner.kind.clone(), owner.name.clone())),
            roles,
            suspend: if may_suspend { adapter.suspend } else { &[] },
            is_suspended,
            wants_pods: has_pods && !has_ended && !is_suspended,
            is_endless: adapter.is_endless,
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
        })
    }

    pub(crate) fn pods(&self) -> u32 {
        self.roles.iter().map(|role| role.pods).fold(0, u32::saturating_add)
    }
}
