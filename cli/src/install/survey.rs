//! What a cluster already has, read before anything is changed.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment},
        authorization::v1::SelfSubjectAccessReview,
        core::v1::Secret,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
    core::PartialObjectMeta,
};
use lattice_common::{
    api::LatticeCluster,
    cluster::{call, for_each_match, for_each_object},
};
use lattice_controller::add_ons::{CUSTOM_METRICS_API, is_running_ztunnel};
use serde_json::json;

use super::{add_on::AddOn, helm::OURS};

/// The newest revision of a Helm release.
#[derive(Debug, Default)]
pub(super) struct Stored {
    revision: u32,
    pub(super) status: String,
    pub(super) is_ours: bool,
    /// The revision in force, which a failed upgrade leaves behind.
    pub(super) deployed: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Survey {
    /// What rules out any installation.
    pub(super) obstacles: Vec<String>,
    pub(super) has_mesh: bool,
    /// By namespace and name.
    pub(super) releases: BTreeMap<(String, String), Stored>,
    pub(super) cluster: Option<LatticeCluster>,
    /// The namespace and name of each Deployment and DaemonSet.
    workloads: Vec<(String, String)>,
    serves_custom_metrics: bool,
}

impl Survey {
    pub(super) async fn take(client: &Client) -> anyhow::Result<Self> {
        let mut survey = Self::default();
        let version = call(client.apiserver_version()).await?;
        if version.minor.trim_end_matches('+').parse::<u32>().is_ok_and(|minor| minor < 30) {
            survey.obstacles.push(format!(
                "Kubernetes is {}, and Lattice needs 1.30 or later",
                version.git_version
            ));
        }
        let question = serde_json::from_value(
            json!({"metadata": {}, "spec": {"resourceAttributes": {"group": "*", "resource": "*", "verb": "*"}}}),
        )?;
        let answer: SelfSubjectAccessReview =
            call(Api::all(client.clone()).create(&PostParams::default(), &question)).await?;
        anyhow::ensure!(
            answer.status.is_some_and(|status| status.allowed),
            "this needs cluster-admin, since it changes CRDs and cluster roles"
        );

        for_each_object(&Api::<DaemonSet>::all(client.clone()), |set| {
            survey.has_mesh |= is_running_ztunnel(&set);
            survey.workloads.push((set.namespace().unwrap_or_default(), set.name_any()));
        })
        .await
        .context("cannot list DaemonSets")?;
        for_each_object(&Api::<PartialObjectMeta<Deployment>>::all(client.clone()), |found| {
            survey.workloads.push((found.namespace().unwrap_or_default(), found.name_any()));
        })
        .await
        .context("cannot list Deployments")?;
        let of_helm = ListParams::default().labels("owner=helm");
        for_each_match(&Api::<PartialObjectMeta<Secret>>::all(client.clone()), of_helm, |secret| {
            survey.add_revision(&secret);
        })
        .await
        .context("cannot list Helm's releases")?;
        survey.serves_custom_metrics =
            call(Api::<APIService>::all(client.clone()).get_opt(CUSTOM_METRICS_API))
                .await?
                .is_some();
        survey.cluster = match crate::target::cluster_in_force(client).await {
            Err(error) if error.is_not_found() => None,
            found => found?,
        };
        Ok(survey)
    }

    fn add_revision(&mut self, secret: &PartialObjectMeta<Secret>) {
        let label = |key: &str| secret.labels().get(key).cloned().unwrap_or_default();
        let stored = self
            .releases
            .entry((secret.namespace().unwrap_or_default(), label("name")))
            .or_default();
        if label("status") == "deployed" {
            stored.deployed = stored.deployed.max(label("version").parse().ok());
        }
        stored.is_ours |= label(OURS.0) == OURS.1;
        if let Some(revision) =
            label("version").parse().ok().filter(|revision| *revision > stored.revision)
        {
            (stored.revision, stored.status) = (revision, label("status"));
        }
    }

    pub(super) fn release(&self, namespace: &str, name: &str) -> Option<&Stored> {
        self.releases.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// The namespace of a Lattice controller, if there is one.
    pub(super) fn lattice_namespace(&self) -> Option<&str> {
        self.workloads
            .iter()
            .find(|(_, name)| name == "lattice-controller")
            .map(|(namespace, _)| namespace.as_str())
    }

    /// What shows that someone else has installed the add-on, which we would put in `namespace`.
    pub(super) fn foreign(&self, add_on: AddOn, namespace: &str) -> Option<String> {
        if let Some(stored) = self.release(namespace, &add_on.to_string()) {
            return (!stored.is_ours).then(|| format!("the Helm release {namespace}/{add_on}"));
        }
        let running = self.workloads.iter().find(|(_, name)| add_on.runs_as(name));
        running.map(|(namespace, name)| format!("{namespace}/{name}")).or_else(|| {
            (add_on == AddOn::PrometheusAdapter && self.serves_custom_metrics)
                .then(|| format!("the APIService {CUSTOM_METRICS_API}"))
        })
    }
}
