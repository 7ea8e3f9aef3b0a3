//! Stands in for the kubelets of simulated nodes. No container runs: a pod that is bound becomes
//! Running, and stays so until a test ends it or someone deletes it.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::watcher::{Config, Event},
};
use serde_json::{Value, json};

/// Keeps a deleted pod around, as a slow shutdown or a dead kubelet would.
pub(crate) const LINGER: &str = "lab.lattice.dev/linger";
/// Images under this name cannot be pulled.
const MISSING_IMAGES: &str = "missing/";
/// On a Node: its kubelet turns every pod away, with this reason.
pub(crate) const REJECTS: &str = "lab.lattice.dev/rejects";

pub(crate) async fn run(client: Client) {
    let events = lattice_common::cluster::watch(
        Api::<Pod>::all(client.clone()),
        Config::default().fields("spec.nodeName!="),
    );
    let tend = async |event| {
        if let Ok(Event::Apply(pod) | Event::InitApply(pod)) = event {
            // A failure means that the pod has changed or gone, and then there is another event.
            drop(tend(&client, &pod).await);
        }
    };
    events.for_each_concurrent(8, tend).await;
}

async fn tend(client: &Client, pod: &Pod) -> kube::Result<()> {
    let (api, name) = (
        Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default()),
        pod.name_any(),
    );
    let (found, deleted) = (json!(pod), pod.metadata.deletion_timestamp.is_some());
    let status = match found["status"]["phase"].as_str() {
        _ if deleted && pod.annotations().contains_key(LINGER) => return Ok(()),
        Some("Succeeded" | "Failed") if deleted => {
            return api.delete(&name, &DeleteParams::default().grace_period(0)).await.map(drop);
        }
        _ if deleted => ended(&found, 143),
        Some("Pending") if found["status"]["containerStatuses"].is_null() => {
            let node = Api::<Node>::all(client.clone())
                .get_metadata(found["spec"]["nodeName"].as_str().unwrap())
                .await?;
            match node.annotations().get(REJECTS) {
                Some(reason) => {
                    json!({"phase": "Failed", "reason": reason, "message": "Pod was rejected"})
                }
                None => started(&found),
            }
        }
        _ => return Ok(()),
    };
    let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
    api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
}

fn containers(pod: &Value, state: &Value) -> Vec<Value> {
    let status = |container: &Value| {
        json!({"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0,
               "ready": state.get("running").is_some(), "state": state})
    };
    pod["spec"]["containers"].as_array().unwrap().iter().map(status).collect()
}

fn started(pod: &Value) -> Value {
    let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
    if image.starts_with(MISSING_IMAGES) {
        let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": format!("Back-off pulling image {image}")}});
        return json!({"containerStatuses": containers(pod, &waiting)});
    }
    // From a range for documentation. Only the partner of a check asks for it.
    let address = pod["metadata"]["labels"].get("lattice.dev/check").map(|_| "192.0.2.1");
    json!({
        "podIP": address,
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": containers(pod, &json!({"running": {}})),
    })
}

pub(crate) fn ended(pod: &Value, exit_code: i32) -> Value {
    json!({
        "phase": if exit_code == 0 { "Succeeded" } else { "Failed" },
        "containerStatuses": containers(pod, &json!({"terminated": {"exitCode": exit_code}})),
    })
}
