//! Which namespaces' GPU pods are to wait for our queues, whatever their kind.

use std::collections::BTreeSet;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use lattice_common::{
    api::names,
    cluster::{ClusterError, call, for_each_match},
    output,
    text::listed,
};
use lattice_controller::fleet::{devices, pods::PodFacts};
use serde_json::json;

use super::{plan::Plan, survey::Survey};
use crate::prompt;

/// Those in which a GPU pod runs or waits.
async fn with_gpu_pods(client: &Client) -> Result<BTreeSet<String>, ClusterError> {
    let is_gpu =
        |name: &String| name.starts_with(devices::WHOLE) || name.starts_with(devices::MIG_PREFIX);
    let mut found = BTreeSet::new();
    let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    for_each_match(&Api::<Pod>::all(client.clone()), unfinished, |pod| {
        if PodFacts::from(&pod).requests.keys().any(is_gpu) {
            found.extend(pod.namespace());
        }
    })
    .await?;
    Ok(found)
}

fn is_of_the_system(namespace: &str, plan: &Plan) -> bool {
    ["kube-system", "gpu-operator"].contains(&namespace)
        || plan.releases.iter().any(|release| release.namespace == namespace)
}

/// Those that were `named`. With none, a first installation offers those that use GPUs.
pub(super) async fn choose(
    named: &[String],
    may_ask: bool,
    client: &Client,
    survey: &Survey,
    plan: &mut Plan,
) -> anyhow::Result<Vec<String>> {
    for name in named {
        if is_of_the_system(name, plan) {
            plan.obstacles.push(format!(
                "--manage: Lattice would wait for the pods of {name}, and they for it"
            ));
        } else if call(Api::<Namespace>::all(client.clone()).get_opt(name)).await?.is_none() {
            plan.obstacles.push(format!("--manage: there is no namespace {name}"));
        }
    }
    if !named.is_empty() || survey.lattice_namespace().is_some() {
        return Ok(named.to_vec());
    }
    let mut found = with_gpu_pods(client).await.context("cannot list pods")?;
    found.retain(|name| !is_of_the_system(name, plan));
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let names = listed(&found, 8);
    let question = format!(
        "GPU pods run in {names}. Let new ones there wait for Lattice's queues and proven nodes? \
         Where Kubernetes has no MutatingAdmissionPolicy, their templates must then name a scheduling gate."
    );
    if may_ask && plan.obstacles.is_empty() && prompt::confirm(&question)? == Some(true) {
        return Ok(found.into_iter().collect());
    }
    plan.notes.push(format!(
        "GPU pods in {names} pass the queues; --manage NAMESPACE makes new ones wait"
    ));
    Ok(Vec::new())
}

pub(super) async fn label(client: &Client, namespace: &str) -> anyhow::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"labels": {names::MANAGED_LABEL: "true"}}}));
    call(Api::<Namespace>::all(client.clone()).patch(namespace, &PatchParams::default(), &patch))
        .await
        .with_context(|| format!("cannot label namespace {namespace}"))?;
    Ok(output::print(&format!("new GPU pods in namespace {namespace} wait for admission"))?)
}
