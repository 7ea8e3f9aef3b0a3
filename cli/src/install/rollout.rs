//! Installing one release: naming the pods that keep it from being ready, and undoing a failed upgrade.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};
use lattice_common::{
    cluster::list_all,
    text::{listed, shortened},
};
use tokio::time::{Instant, sleep};

use super::helm::{Chart, Helm, Release};

const PERIOD: Duration = Duration::from_secs(1);
/// The kubelet has tried twice by then, so that one failure of a registry does not end an upgrade.
const PULL_PATIENCE: Duration = Duration::from_secs(25);

struct Stuck {
    /// Its pod's UID.
    uid: String,
    why: String,
    lacks_image: bool,
}

fn stuck(pod: &Pod) -> Option<Stuck> {
    let status = pod.status.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    let containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waiting = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let mut causes =
        waiting.filter_map(|state| Some((state.reason.as_deref()?, state.message.as_deref()?)));
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions
        .find(|found| found.type_ == "PodScheduled" && found.status == "False")
        .and_then(|found| Some(("Unschedulable", found.message.as_deref()?)));
    let (reason, message) = causes.next().or(unscheduled)?;
    Some(Stuck {
        uid: pod.uid()?,
        why: format!("pod {}: {reason}: {}", pod.name_any(), shortened(message, 400)),
        lacks_image: ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"]
            .contains(&reason),
    })
}

async fn stuck_pods(api: &Api<Pod>) -> Vec<Stuck> {
    list_all(api).await.unwrap_or_default().iter().filter_map(stuck).collect()
}

/// Returns once a pod that is not among the `earlier` has long lacked its image.
async fn image_is_missing(api: &Api<Pod>, earlier: &HashSet<String>) {
    let mut since = Instant::now();
    loop {
        let pods = stuck_pods(api).await;
        if !pods.iter().any(|pod| pod.lacks_image && !earlier.contains(&pod.uid)) {
            since = Instant::now();
        } else if since.elapsed() >= PULL_PATIENCE {
            return;
        }
        sleep(PERIOD).await;
    }
}

/// `deployed` is the revision that ran before, if any did.
pub(super) async fn install(
    helm: &Helm,
    client: &Client,
    release: &Release,
    deployed: Option<u32>,
    wait: Option<&str>,
) -> anyhow::Result<()> {
    let name = &release.name;
    let api = Api::<Pod>::namespaced(client.clone(), &release.namespace);
    let is_lattice = matches!(release.chart, Chart::BuiltIn);
    let earlier = stuck_pods(&api).await.into_iter().map(|pod| pod.uid).collect();
    let give_up = async {
        if is_lattice {
            image_is_missing(&api, &earlier).await;
        } else {
            std::future::pending::<()>().await;
        }
    };
    let Err(mut error) = helm.install(release, wait, give_up).await else { return Ok(()) };
    let pods = stuck_pods(&api).await;
    if !pods.is_empty() {
        let helm_said = error.to_string();
        error = anyhow!("{} ({helm_said})", listed(pods.iter().map(|pod| &pod.why), 3));
    }
    // Nodes take no work while their agent is down. An add-on may not survive going back.
    let Some(revision) = deployed.filter(|_| is_lattice) else {
        return Err(error.context(format!(
            "cannot install {name}; mend the cause, and run this again to resume"
        )));
    };
    helm.roll_back(release, revision).with_context(|| {
        format!("cannot upgrade {name} ({error}), nor restore revision {revision}")
    })?;
    Err(error.context(format!("cannot upgrade {name}, so revision {revision} is restored")))
}
