//! `lattice uninstall`. The chart has no hooks, so what Lattice wrote on other objects is removed here.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
    core::NamespaceResourceScope,
};
use lattice_common::{
    api::{NodeReport, ProjectStorage, StorageAttachment, names},
    cluster::{ClusterError, call, for_each_match, list_all},
    mounts::DRIVER,
    output,
    text::{counted, listed},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    add_on::pinned,
    helm::{Helm, RELEASE},
    survey::Survey,
};
use crate::target::Target;

const PODS_LIMIT: Duration = Duration::from_secs(90);
/// An API server goes on enforcing a deleted admission policy: as a rule for a second, and longer under load.
const POLICY_LAG: Duration = Duration::from_secs(2);
const LONGEST_POLICY_LAG: Duration = Duration::from_secs(45);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Also remove the add-ons that `lattice install` installed. GPU work stops with the GPU Operator
    #[arg(long)]
    add_ons: bool,
    /// Go on although pods have volumes of Lattice's driver. They cannot finish stopping until it is back
    #[arg(long)]
    force: bool,
}

pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let (client, helm, namespace) =
        (target.client().await?, Helm::find(&target.connection)?, &target.system_namespace);
    let survey = Survey::take(&client).await?;
    let found = survey.lattice_namespace().unwrap_or(namespace);
    ensure!(
        found == namespace,
        "Lattice is installed in namespace {found}; give --system-namespace {found}"
    );
    if !options.force {
        require_no_driver_volumes(&client).await?;
    }
    let controller = call(
        Api::<Deployment>::namespaced(client.clone(), namespace).get_opt("lattice-controller"),
    )
    .await?;
    let release =
        controller.as_ref().and_then(|found| found.annotations().get("meta.helm.sh/release-name"));
    helm.uninstall(release.map_or(RELEASE, String::as_str), namespace)?;
    await_no_pods(&client, namespace).await?;

    release_once_policies_lapse(&client)
        .await
        .context("cannot release the pods and the storage that wait for Lattice")?;
    let mut cleaned = 0_usize;
    for node in list_all(&Api::<Node>::all(client.clone())).await? {
        cleaned += usize::from(
            clean(&client, &node)
                .await
                .with_context(|| format!("cannot clean Node {}", node.name_any()))?,
        );
    }
    let (delete, of_agents) =
        (DeleteParams::default(), ListParams::default().labels(names::AGENT_LEASE_LABEL));
    gone_is_fine(
        call(
            Api::<Lease>::namespaced(client.clone(), namespace)
                .delete_collection(&delete, &of_agents),
        )
        .await,
    )?;
    gone_is_fine(
        call(
            Api::<NodeReport>::all(client.clone())
                .delete_collection(&delete, &ListParams::default()),
        )
        .await,
    )?;

    for (add_on, pin) in pinned()?.iter().rev().filter(|_| options.add_ons) {
        if survey.release(&pin.namespace, &add_on.to_string()).is_some_and(|stored| stored.is_ours)
        {
            helm.uninstall(&add_on.to_string(), &pin.namespace)?;
            output::print(&format!("{add_on} is uninstalled"))?;
        }
    }
    Ok(output::print(&format!(
        "Lattice is uninstalled, and its marks are off {}.\nKept: the CRDs and their resources, running pods, volumes, the queue policy and cached models.",
        counted(cleaned, "node")
    ))?)
}

/// Until then our policies refuse these writes, and gate new pods.
async fn release_once_policies_lapse(client: &Client) -> Result<(), ClusterError> {
    let started = std::time::Instant::now();
    let release = async || {
        super::gates::release_all(client).await?;
        release_all::<StorageAttachment>(client).await?;
        release_all::<ProjectStorage>(client).await
    };
    loop {
        let waited = started.elapsed();
        match release().await {
            Ok(()) if waited < POLICY_LAG => {}
            Err(error) if error.code() == Some(422) && waited < LONGEST_POLICY_LAG => {}
            outcome => return outcome,
        }
        tokio::time::sleep(POLICY_LAG).await;
    }
}

async fn require_no_driver_volumes(client: &Client) -> anyhow::Result<()> {
    let (mut users, running) =
        (Vec::new(), ListParams::default().fields(crate::fleet::HOLDING_PODS));
    for_each_match(&Api::<Pod>::all(client.clone()), running, |pod| {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        if volumes.any(|volume| volume.csi.as_ref().is_some_and(|csi| csi.driver == DRIVER)) {
            users.push(format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()));
        }
    })
    .await?;
    ensure!(
        users.is_empty(),
        "these pods need Lattice's CSI driver to stop: {}; end them first, or give --force",
        listed(&users, 8)
    );
    Ok(())
}

/// Takes off our finalizer, which no controller is left to do. No claim is deleted.
async fn release_all<K>(client: &Client) -> Result<(), ClusterError>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug,
{
    let all = list_all(&Api::<K>::all(client.clone()))
        .await
        .or_else(|error| gone_is_fine::<()>(Err(error)).map(|()| Vec::new()))?;
    for object in all
        .iter()
        .filter(|object| object.finalizers().iter().any(|name| name == names::STORAGE_FINALIZER))
    {
        let others: Vec<_> =
            object.finalizers().iter().filter(|name| *name != names::STORAGE_FINALIZER).collect();
        let (api, patch) = (
            Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default()),
            json!({"metadata": {"finalizers": others}}),
        );
        gone_is_fine(
            call(api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)))
                .await,
        )?;
    }
    Ok(())
}

pub(super) fn gone_is_fine<T>(result: Result<T, ClusterError>) -> Result<(), ClusterError> {
    result.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

/// An agent that still runs could put its label back. One on a dead node never stops, and cannot write either.
async fn await_no_pods(client: &Client, namespace: &str) -> Result<(), ClusterError> {
    let (pods, started) =
        (Api::<Pod>::namespaced(client.clone(), namespace), std::time::Instant::now());
    let ours = ListParams::default()
        .labels("app.kubernetes.io/name in (lattice-agent,lattice-controller)")
        .limit(1);
    while started.elapsed() < PODS_LIMIT && !call(pods.list_metadata(&ours)).await?.items.is_empty()
    {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// The API server records who set each label. So any key is found, and another tool's label of the same key is kept.
fn our_labels(node: &Node) -> BTreeMap<&str, Value> {
    let ours = node.managed_fields().iter().filter(|entry| {
        matches!(entry.manager.as_deref(), Some("lattice-agent" | "lattice-controller"))
    });
    let labels =
        ours.filter_map(|entry| entry.fields_v1.as_ref()?.0["f:metadata"]["f:labels"].as_object());
    labels
        .flat_map(|labels| labels.keys())
        .filter_map(|field| Some((field.strip_prefix("f:")?, Value::Null)))
        // A reset only switches these off and on.
        .filter(|(key, _)| !key.starts_with("nvidia.com/"))
        .collect()
}

/// Also restores the GPUs' other clients. Returns whether there was a fence.
async fn lift_fence(api: &Api<Node>, mut node: Node) -> Result<bool, ClusterError> {
    let name = node.name_any();
    while node.annotations().contains_key(names::REPAIR_ANNOTATION) {
        let (key, value) = names::FENCE_TAINT;
        let mut taints =
            node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
        taints.retain(|taint| taint.key != key || taint.value.as_deref() != Some(value));
        let stopped = node.annotations().get(names::STOPPED_CLIENTS_ANNOTATION);
        let labels: BTreeMap<_, _> =
            stopped.iter().flat_map(|keys| keys.split(',')).map(|key| (key, "true")).collect();
        let annotations =
            json!({names::REPAIR_ANNOTATION: null, names::STOPPED_CLIENTS_ANNOTATION: null});
        let metadata = json!({"resourceVersion": node.resource_version(), "labels": labels, "annotations": annotations});
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"taints": taints}}));
        match call(api.patch(&name, &PatchParams::default(), &patch)).await {
            Err(error) if error.is_conflict() => node = call(api.get(&name)).await?,
            outcome => return gone_is_fine(outcome).map(|()| true),
        }
    }
    Ok(false)
}

/// Returns whether there was anything to remove.
async fn clean(client: &Client, node: &Node) -> Result<bool, ClusterError> {
    let (api, name, params, labels) = (
        Api::<Node>::all(client.clone()),
        node.name_any(),
        PatchParams::default(),
        our_labels(node),
    );
    let was_fenced = lift_fence(&api, node.clone()).await?;
    if was_fenced {
        output::tell(&format!("note: {name} was fenced for a repair, and now takes pods"));
    }
    if !labels.is_empty() {
        gone_is_fine(
            call(api.patch_metadata(
                &name,
                &params,
                &Patch::Merge(json!({"metadata": {"labels": labels}})),
            ))
            .await,
        )?;
    }
    let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ours = conditions.filter(|found| {
        [names::COMPLIANT_CONDITION, names::SUSPECT_CONDITION].contains(&found.type_.as_str())
    });
    let deletions: Vec<_> =
        ours.map(|found| json!({"type": found.type_, "$patch": "delete"})).collect();
    let has_condition = !deletions.is_empty();
    if has_condition {
        let removal = json!({"status": {"conditions": deletions}});
        gone_is_fine(call(api.patch_status(&name, &params, &Patch::Strategic(removal))).await)?;
    }
    Ok(was_fenced || has_condition || !labels.is_empty())
}
