//! Once Lattice is gone, nothing may be left waiting for it.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    core::ApiResource,
};
use lattice_common::{
    api::{LatticeGang, names},
    cluster::{ClusterError, call, for_each_match},
};
use serde_json::json;

use super::uninstall::gone_is_fine;

const GATES: [&str; 2] = [names::ADMISSION_GATE, names::HELD_BACK_GATE];

fn is_gated(spec: Option<&PodSpec>) -> bool {
    spec.iter()
        .flat_map(|spec| spec.scheduling_gates.iter().flatten())
        .any(|gate| GATES.contains(&gate.name.as_str()))
}

pub(super) async fn release_all(client: &Client) -> Result<(), ClusterError> {
    for gang in crate::gangs::list(client, None, None).await? {
        resume_owner(client, &gang).await?;
        let gangs =
            Api::<LatticeGang>::namespaced(client.clone(), &gang.namespace().unwrap_or_default());
        gone_is_fine(call(gangs.delete(&gang.name_any(), &DeleteParams::default())).await)?;
    }
    let removals = GATES.map(|name| json!({"name": name, "$patch": "delete"}));
    let ungated = json!({"spec": {"schedulingGates": removals}});
    let (mut deployments, mut pods) = (Vec::new(), Vec::new());
    for_each_match(
        &Api::<Deployment>::all(client.clone()),
        ListParams::default().labels(names::SERVICE_LABEL),
        |found| {
            if is_gated(found.spec.as_ref().and_then(|spec| spec.template.spec.as_ref())) {
                deployments.push((found.namespace().unwrap_or_default(), found.name_any()));
            }
        },
    )
    .await?;
    for (namespace, name) in deployments {
        let patch = Patch::Strategic(json!({"spec": {"template": ungated}}));
        gone_is_fine(
            call(Api::<Deployment>::namespaced(client.clone(), &namespace).patch(
                &name,
                &PatchParams::default(),
                &patch,
            ))
            .await,
        )?;
    }
    for_each_match(
        &Api::<Pod>::all(client.clone()),
        ListParams::default().fields("spec.nodeName="),
        |pod| {
            if is_gated(pod.spec.as_ref()) {
                pods.push((pod.namespace().unwrap_or_default(), pod.name_any()));
            }
        },
    )
    .await?;
    for (namespace, name) in pods {
        let api = Api::<Pod>::namespaced(client.clone(), &namespace);
        gone_is_fine(
            call(api.patch(&name, &PatchParams::default(), &Patch::Strategic(&ungated))).await,
        )?;
    }
    Ok(())
}

async fn resume_owner(client: &Client, gang: &LatticeGang) -> Result<(), ClusterError> {
    let Some(owner) = gang.owner_references().first().filter(|_| gang.spec.has_suspended) else {
        return Ok(());
    };
    let (group, version) = owner.api_version.split_once('/').unwrap_or_default();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
    let api = Api::<DynamicObject>::namespaced_with(
        client.clone(),
        &gang.namespace().unwrap_or_default(),
        &kind,
    );
    let resumed = json!({"suspend": false});
    let spec = if owner.kind == "PyTorchJob" { json!({"runPolicy": resumed}) } else { resumed };
    gone_is_fine(
        call(api.patch(&owner.name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))))
            .await,
    )
}
