//! Creating, restoring and removing a workload's objects. One that is not ours is never touched.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api,
    api::{DeleteParams, PostParams, Preconditions},
};
use lattice_common::{
    api::names,
    cluster::{ClusterError, call},
};
use serde_json::Value;

use crate::{
    context::{Context, post_params},
    world::{
        KINDS, Kind, Raw,
        facts::{Child, digest, owner_name},
    },
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ChildError {
    #[error("{0} already exists and belongs to someone else; delete it, or choose another name")]
    Clash(String),
    #[error(
        "cannot create {0}: the cluster does not serve this kind; install its add-on, or change integrations in the LatticeCluster"
    )]
    NotInstalled(String),
    #[error("waiting for the earlier {0} to be deleted")]
    Leaving(String),
    #[error("cannot write {what}: {cause}")]
    Write { what: String, cause: ClusterError },
    #[error("cannot encode {0}")]
    Malformed(String),
}

impl ChildError {
    /// Whether someone must change something before trying again can help.
    pub(crate) fn is_lasting(&self) -> bool {
        match self {
            Self::Leaving(_) => false,
            Self::Write { cause, .. } => matches!(cause.code(), Some(400 | 403 | 422)),
            _ => true,
        }
    }
}

#[derive(Default)]
pub(crate) struct Children {
    /// By a child's UID: digests of what we last asked for, and of what the API server made of it.
    /// Defaults and webhooks change an object, so only a difference from the latter is an edit.
    written: RefCell<HashMap<String, (u64, u64)>>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn describe(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

pub(crate) fn api(context: &Context<'_>, kind: &Kind, namespace: &str) -> Api<Raw> {
    Api::namespaced_with(context.client.clone(), namespace, &kind.resource())
}

/// As the API server has it now.
pub(crate) async fn fetch(api: &Api<Raw>, name: &str) -> Result<Value, ClusterError> {
    Ok(call(api.get(name)).await?.decode().map_err(kube::Error::SerdeError)?)
}

impl Children {
    /// In order, stopping at the first that fails, so that no pod comes before its policy.
    pub(crate) async fn ensure(
        &self,
        context: &Context<'_>,
        owner: &str,
        objects: &[Value],
    ) -> Result<(), ChildError> {
        for object in objects {
            match Kind::of(object) {
                Some(kind) => self.ensure_one(context, kind, owner, object).await?,
                None => ensure_claim(context, object).await?,
            }
        }
        Ok(())
    }

    async fn ensure_one(
        &self,
        context: &Context<'_>,
        kind: &Kind,
        owner: &str,
        wanted: &Value,
    ) -> Result<(), ChildError> {
        let (namespace, name) =
            (text(&wanted["metadata"]["namespace"]), text(&wanted["metadata"]["name"]));
        let (api, store) = (api(context, kind, namespace), context.world.children(kind));
        let failed = |cause| ChildError::Write { what: describe(wanted), cause };
        let encode =
            |object: &Value| Raw::of(object).map_err(|_| ChildError::Malformed(describe(wanted)));
        let remember = |stored: Raw| {
            store.saw(&stored);
            if let Some(child) = store.get(namespace, name).filter(|_| kind.name != "Job") {
                self.written.borrow_mut().insert(child.uid.clone(), (digest(wanted), child.digest));
            }
        };
        let existing = match store.get(namespace, name) {
            Some(known) => known,
            None => {
                match call(api.create(&post_params(), &encode(wanted)?)).await.map(remember) {
                    // Ours with its label removed, or someone else's.
                    Err(error) if error.is_conflict() => {
                        Rc::new(Child::new(&fetch(&api, name).await.map_err(failed)?))
                    }
                    Err(error) if error.is_not_found() && !kind.is_always_served() => {
                        return Err(ChildError::NotInstalled(describe(wanted)));
                    }
                    created => return created.map_err(failed),
                }
            }
        };
        if existing.is_deleting
            || (existing.owner.as_deref() != Some(owner)
                && existing.owner_name == owner_name(wanted))
        {
            return Err(ChildError::Leaving(describe(wanted)));
        }
        if existing.owner.as_deref() != Some(owner) {
            return Err(ChildError::Clash(describe(wanted)));
        }
        // Their specs cannot change.
        let is_fixed = ["Job", "ResourceClaimTemplate", "Workload"].contains(&kind.name);
        let is_as_written =
            self.written.borrow().get(&existing.uid) == Some(&(digest(wanted), existing.digest));
        if store.get(namespace, name).is_some() && (is_fixed || is_as_written) {
            return Ok(());
        }
        let mut replacement = fetch(&api, name).await.map_err(failed)?;
        if replacement["metadata"]["uid"] != existing.uid {
            return Err(ChildError::Leaving(describe(wanted)));
        } else if is_fixed {
            replacement["metadata"]["labels"] = wanted["metadata"]["labels"].clone();
        } else {
            replacement = over(&replacement, wanted);
        }
        call(api.replace(name, &post_params(), &encode(&replacement)?))
            .await
            .map(remember)
            .map_err(failed)
    }

    /// Removes the owner's children that are not `wanted`. An attempt's own are left to the attempt.
    pub(crate) async fn prune(
        &self,
        context: &Context<'_>,
        owned: &[(&'static Kind, Rc<Child>)],
        wanted: &[Value],
        kept: &[&str],
    ) {
        let is_wanted = |kind: &Kind, child: &Child| {
            wanted.iter().any(|object| {
                Kind::of(object) == Some(kind) && object["metadata"]["name"] == child.name
            })
        };
        for (kind, child) in owned.iter().filter(|(kind, child)| {
            !kept.contains(&kind.name) && !child.is_deleting && !is_wanted(kind, child)
        }) {
            context.note("a child", &child.name, delete(context, kind, child).await);
        }
    }

    /// Nothing of a job that has stopped is restored again.
    pub(crate) fn forget(&self, child: &Child) {
        self.written.borrow_mut().remove(&child.uid);
    }

    /// Every child by its owner's UID. Forgets those that are gone.
    pub(crate) fn by_owner(
        &self,
        context: &Context<'_>,
    ) -> HashMap<String, Vec<(&'static Kind, Rc<Child>)>> {
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        let mut earlier = self.written.take();
        for kind in &KINDS {
            for child in context.world.children(kind).all() {
                self.written.borrow_mut().extend(earlier.remove_entry(&child.uid));
                all.entry(child.owner.clone().unwrap_or_default()).or_default().push((kind, child));
            }
        }
        all
    }
}

/// What we want, keeping what is rightly others' to set.
fn over(existing: &Value, wanted: &Value) -> Value {
    let mut object = existing.clone();
    for (field, value) in
        wanted.as_object().into_iter().flatten().filter(|(field, _)| *field != "metadata")
    {
        object[field] = value.clone();
    }
    for (key, value) in wanted["metadata"]["labels"].as_object().into_iter().flatten() {
        object["metadata"]["labels"][key] = value.clone();
    }
    if existing["kind"] == "Deployment" {
        if wanted["spec"]["replicas"].is_null() {
            // An autoscaler leaves a Deployment alone once it is at zero.
            object["spec"]["replicas"] =
                existing["spec"]["replicas"].as_u64().unwrap_or(1).max(1).into();
        }
        let restarted = "kubectl.kubernetes.io/restartedAt";
        if let Some(time) = existing["spec"]["template"]["metadata"]["annotations"].get(restarted) {
            object["spec"]["template"]["metadata"]["annotations"][restarted] = time.clone();
        }
    }
    object
}

/// A claim has no owner. One that we made for an earlier job of this name is used again as it is.
async fn ensure_claim(context: &Context<'_>, wanted: &Value) -> Result<(), ChildError> {
    let metadata = &wanted["metadata"];
    let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
    match context.world.claims.get(namespace, name) {
        Some(claim)
            if claim.made_for.as_deref() == metadata["labels"][names::JOB_LABEL].as_str() =>
        {
            Ok(())
        }
        Some(_) => Err(ChildError::Clash(describe(wanted))),
        None => {
            let claim: PersistentVolumeClaim = serde_json::from_value(wanted.clone())
                .map_err(|_| ChildError::Malformed(describe(wanted)))?;
            let created = call(
                Api::namespaced(context.client.clone(), namespace).create(&post_params(), &claim),
            )
            .await;
            created
                .map(|claim| context.world.claims.wrote(claim))
                .map_err(|cause| ChildError::Write { what: describe(wanted), cause })
        }
    }
}

/// Whether the object would be accepted, without creating it.
pub(crate) async fn rehearse(context: &Context<'_>, object: &Value) -> Result<(), ChildError> {
    let (kind, encoded) = Kind::of(object)
        .zip(Raw::of(object).ok())
        .ok_or_else(|| ChildError::Malformed(describe(object)))?;
    let params = PostParams { dry_run: true, ..post_params() };
    match call(api(context, kind, text(&object["metadata"]["namespace"])).create(&params, &encoded))
        .await
    {
        Ok(_) => Ok(()),
        Err(error) if error.is_conflict() => Err(ChildError::Clash(describe(object))),
        Err(error) if error.is_not_found() => Err(ChildError::NotInstalled(describe(object))),
        Err(cause) => Err(ChildError::Write { what: describe(object), cause }),
    }
}

/// This very object, and not a later one of its name.
pub(crate) async fn delete(
    context: &Context<'_>,
    kind: &Kind,
    child: &Child,
) -> Result<(), ClusterError> {
    let params = DeleteParams::background()
        .preconditions(Preconditions { uid: Some(child.uid.clone()), resource_version: None });
    call(api(context, kind, &child.namespace).delete(&child.name, &params)).await.map(drop)
}
