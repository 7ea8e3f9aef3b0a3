//! Project storage. Each has a claim (`volumes`), `attachments` are granted against its backend's
//! capabilities, and `holders` and each node's plan of `mounts` carry the grants out.

mod attachments;
mod holders;
mod mounts;
mod target;
mod volumes;

use std::fmt::Debug;

use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::NamespaceResourceScope,
};
use lattice_common::{api::names, cluster::call};
use lattice_controller::compile::Attachments;
use serde::de::DeserializeOwned;
use serde_json::json;
use target::Target;

use crate::{context::Context, nodes::Fleet, roster::Roster, world::Store};

#[derive(Default)]
pub(crate) struct Storage {
    claims: volumes::Claims,
    holders: holders::Holders,
}

impl Storage {
    /// Returns what workloads are compiled with. Only stored grants count, so a restart grants nothing twice.
    pub(crate) async fn pass(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        roster: &Roster,
    ) -> Attachments {
        let (world, declaring) =
            (context.world, Target::declaring_attachments(context.world, roster));
        if declaring.is_empty()
            && world.storages.all().is_empty()
            && world.attachments.all().is_empty()
        {
            return Attachments::new();
        }
        let volumes = self.claims.ensure(context).await;
        attachments::follow_specs(context, &declaring).await;
        let refusals = attachments::grant(context, &volumes).await;
        let mounts = self.holders.pass(context, fleet, &volumes).await;
        attachments::report(context, &volumes, &mounts, &refusals).await;
        volumes::report(context, &volumes, &mounts).await;
        attachments::for_compiling(context, &declaring, &volumes, &mounts, &refusals)
    }
}

/// Returns the object as it is now stored, or `None` if that failed.
async fn set_finalizer<K>(
    context: &Context<'_>,
    store: &Store<K, K>,
    object: &K,
    present: bool,
) -> Option<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + Debug,
{
    let ours = names::STORAGE_FINALIZER;
    if object.finalizers().iter().any(|name| name == ours) == present {
        return Some(object.clone());
    }
    let others = object.finalizers().iter().map(String::as_str).filter(|name| *name != ours);
    let finalizers: Vec<_> = others.chain(present.then_some(ours)).collect();
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}}),
    );
    let (api, name) =
        (Api::<K>::namespaced(context.client.clone(), &object.namespace()?), object.name_any());
    let stored = context.note(
        "a finalizer",
        &name,
        call(api.patch(&name, &PatchParams::default(), &patch)).await,
    )?;
    store.wrote(stored.clone());
    Some(stored)
}
