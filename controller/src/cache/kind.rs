//! A kind of object, and how it is watched.

use lattice_common::api::names;

use super::Cache;
use crate::config::Options;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(crate) api_version: &'static str,
    pub(crate) plural: &'static str,
}

impl Kind {
    /// The path of its objects in a namespace, or with none, of all of them.
    pub(crate) fn path(&self, namespace: &str) -> String {
        let Self { api_version, plural, .. } = self;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        if namespace.is_empty() {
            format!("/{root}/{api_version}/{plural}")
        } else {
            format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
        }
    }

    pub(crate) fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.api_version.split('/').next().unwrap_or_default())
    }
}

/// When a kind is watched, and what waits for it.
#[derive(Clone, Copy)]
pub(super) enum Requirement {
    /// Nothing is decided without it.
    Required,
    /// From when this first holds.
    When(fn(&Cache, &Options) -> bool),
    /// Likewise, and only while its CRD exists.
    AddOn(fn(&Cache, &Options) -> bool),
}

pub(super) struct Source {
    pub(super) kind: Kind,
    pub(super) requirement: Requirement,
    pub(super) is_of_own_namespace: bool,
    pub(super) is_metadata_only: bool,
    pub(super) labels: String,
    pub(super) fields: &'static str,
    pub(super) page_size: u32,
}

pub(super) fn watch(api_version: &'static str, name: &'static str, plural: &'static str) -> Source {
    Source {
        kind: Kind { name, api_version, plural },
        requirement: Requirement::Required,
        is_of_own_namespace: false,
        is_metadata_only: false,
        labels: String::new(),
        fields: "",
        page_size: 250,
    }
}

impl Source {
    pub(super) fn when(self, holds: fn(&Cache, &Options) -> bool) -> Self {
        Self { requirement: Requirement::When(holds), ..self }
    }

    pub(super) fn add_on(self, holds: fn(&Cache, &Options) -> bool) -> Self {
        Self { requirement: Requirement::AddOn(holds), ..self }
    }

    pub(super) fn in_own_namespace(self) -> Self {
        Self { is_of_own_namespace: true, ..self }
    }

    pub(super) fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    pub(super) fn labels(self, labels: &str) -> Self {
        Self { labels: labels.to_owned(), ..self }
    }

    pub(super) fn fields(self, fields: &'static str) -> Self {
        Self { fields, ..self }
    }

    pub(super) fn made_by_us(self) -> Self {
        self.labels(&format!("{}={}", names::MANAGED_BY_LABEL.0, names::MANAGED_BY_LABEL.1))
    }

    pub(super) fn not_made_by_us(self) -> Self {
        self.labels(&format!("!{}", names::JOB_LABEL))
    }

    /// Tells it from another watch of its kind, so that each write's answer goes to the right store.
    pub(super) fn named(self, name: &'static str) -> Self {
        Self { kind: Kind { name, ..self.kind }, ..self }
    }

    /// A tenant can make each a megabyte, and a page is held whole.
    pub(super) fn in_small_pages(self) -> Self {
        Self { page_size: 32, ..self }
    }
}
