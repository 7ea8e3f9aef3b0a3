//! From the settings, the flags and the survey to what will be installed, or all that stands in the way.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use clap::ValueEnum;
use kube::ResourceExt;
use lattice_common::api::{LatticeCluster, LatticeClusterSpec, Scheduler, SharingMode};
use serde::Serialize;
use serde_json::json;

use super::{
    add_on::{AddOn, Pinned, pinned},
    helm::{Chart, RELEASE, Release, local_chart},
    survey::Survey,
};

/// On the LatticeCluster: the add-ons that were skipped, separated by commas.
const SKIPPED: &str = "lattice.dev/skipped-add-ons";

#[derive(Debug, clap::Args)]
pub(super) struct Choices {
    /// The Lattice image in your registry, as REPOSITORY:TAG [default: the one that is installed]
    #[arg(long)]
    image: Option<String>,
    /// Take the add-ons' charts from this folder, as `helm pull` leaves them
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    /// A value of Lattice's chart, as for Helm
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// More values for Lattice's chart, or for an add-on's
    #[arg(long, value_name = "[ADD-ON=]FILE")]
    values: Vec<String>,
    /// Leave out an add-on, now and in later runs
    #[arg(long, value_name = "ADD-ON")]
    skip: Vec<AddOn>,
    /// Take in an add-on that an earlier run skipped
    #[arg(long, value_name = "ADD-ON")]
    include: Vec<AddOn>,
    /// The Prometheus that the Adapter asks [default: prometheus-operated.monitoring.svc:9090]
    #[arg(long, value_name = "URL")]
    prometheus: Option<reqwest::Url>,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Plan {
    pub(super) releases: Vec<Release>,
    pub(super) notes: Vec<String>,
    pub(super) obstacles: Vec<String>,
}

impl Choices {
    fn values_of(&self, release: &str) -> Vec<String> {
        let named =
            self.values.iter().map(|given| given.split_once('=').unwrap_or((RELEASE, given)));
        named
            .filter(|(name, _)| *name == release)
            .map(|(_, file)| format!("--values={file}"))
            .collect()
    }

    /// Those of this run and of earlier ones.
    fn skipped(&self, survey: &Survey) -> BTreeSet<AddOn> {
        let stored = survey.cluster.as_ref().and_then(|cluster| cluster.annotations().get(SKIPPED));
        let earlier = stored.into_iter().flat_map(|names| names.split(','));
        let earlier = earlier.filter_map(|name| AddOn::from_str(name, false).ok());
        earlier
            .filter(|add_on| !self.include.contains(add_on))
            .chain(self.skip.iter().copied())
            .collect()
    }

    pub(super) fn record_skips(&self, cluster: &mut LatticeCluster, survey: &Survey) {
        let names: Vec<_> = self.skipped(survey).iter().map(AddOn::to_string).collect();
        if !names.is_empty() {
            cluster.annotations_mut().insert(SKIPPED.to_owned(), names.join(","));
        }
    }

    pub(super) fn may_name_an_image(&self) -> bool {
        self.image.is_some()
            || !self.values_of(RELEASE).is_empty()
            || self.set.iter().any(|set| set.contains("image.repository="))
    }

    fn lattice(&self, cluster: &LatticeCluster, namespace: &str, survey: &Survey) -> Release {
        // We apply the LatticeCluster ourselves, and values of an earlier release must not undo that.
        let mut values =
            json!({"cluster": {"create": false}, "repair": {"mode": cluster.spec.repair.mode}});
        if let Some(image) = &self.image {
            // A colon may also come before a registry's port. With a digest, the two halves join up again.
            let (repository, tag) = image
                .rsplit_once(':')
                .filter(|(_, tag)| !tag.contains('/'))
                .unwrap_or((image, "latest"));
            values["image"] = json!({"repository": repository, "tag": tag});
        }
        if let Some(cache) = &cluster.spec.gpu.model_cache {
            values["modelCache"] = json!({"path": cache.path});
        }
        // An upgrade opens no port unasked.
        let stored = survey.releases.get(&(namespace.to_owned(), RELEASE.to_owned()));
        if stored.is_none_or(|stored| stored.deployed.is_none()) {
            values["modelCache"]["peers"] = true.into();
        }
        let arguments = self
            .values_of(RELEASE)
            .into_iter()
            .chain(self.set.iter().map(|set| format!("--set={set}")));
        Release {
            name: RELEASE.to_owned(),
            namespace: namespace.to_owned(),
            chart: Chart::BuiltIn,
            values,
            arguments: arguments.collect(),
            needs_the_host: true,
        }
    }

    pub(super) fn plan(
        &self,
        cluster: &LatticeCluster,
        namespace: &str,
        survey: &Survey,
    ) -> anyhow::Result<Plan> {
        let (spec, all) = (&cluster.spec, pinned()?);
        let mut plan = Plan {
            releases: vec![self.lattice(cluster, namespace, survey)],
            obstacles: survey.obstacles.clone(),
            ..Plan::default()
        };
        let skipped = self.skipped(survey);
        for (add_on, pin) in all.iter().filter(|(add_on, _)| add_on.is_wanted(spec)) {
            let name = add_on.to_string();
            if skipped.contains(add_on) {
                let note = format!("{name} is skipped, as before; --include {name} installs it");
                plan.notes.extend((!self.skip.contains(add_on)).then_some(note));
                continue;
            }
            if let Some(sign) = survey.foreign(*add_on, &pin.namespace) {
                plan.notes
                    .push(format!("{name} is left alone: someone else installed it ({sign})"));
                plan.notes.extend(add_on.advice().map(str::to_owned));
                continue;
            }
            let chart = match self
                .charts
                .as_ref()
                .map(|folder| (folder, local_chart(folder, &name, &pin.version)))
            {
                None => Chart::Remote {
                    repository: pin.repository.clone(),
                    version: pin.version.clone(),
                },
                Some((_, Some(path))) => Chart::Local(path),
                Some((folder, None)) => {
                    plan.obstacles.push(format!(
                        "{} lacks a chart; get it with `helm pull {name} --repo {} --version {}`",
                        folder.display(),
                        pin.repository,
                        pin.version
                    ));
                    continue;
                }
            };
            let mut values = add_on.values(spec, self.prometheus.as_ref())?;
            // Our default must not replace the address that an earlier install was given.
            if self.prometheus.is_none() && survey.release(&pin.namespace, &name).is_some() {
                values.as_object_mut().and_then(|values| values.remove("prometheus"));
            }
            plan.releases.push(Release {
                values,
                arguments: self.values_of(&name),
                namespace: pin.namespace.clone(),
                needs_the_host: add_on.needs_the_host(),
                name,
                chart,
            });
        }
        let named = self.values.iter().filter_map(|given| given.split_once('='));
        let unknown = named.filter(|(name, _)| {
            *name != RELEASE && !all.keys().any(|add_on| add_on.to_string() == *name)
        });
        plan.obstacles
            .extend(unknown.map(|(name, _)| format!("--values: there is no add-on {name}")));
        plan.check_device_plugins(spec, &all, survey);
        plan.check(cluster, namespace, survey);
        Ok(plan)
    }
}

impl Plan {
    fn check_device_plugins(
        &mut self,
        spec: &LatticeClusterSpec,
        all: &BTreeMap<AddOn, Pinned>,
        survey: &Survey,
    ) {
        let vgpu = AddOn::VolcanoVgpuDevicePlugin;
        let Some(Pinned { namespace, .. }) = all.get(&vgpu).filter(|_| spec.gpu.enabled) else {
            return;
        };
        let has_ours =
            survey.release(namespace, &vgpu.to_string()).is_some_and(|stored| stored.is_ours);
        let operator = AddOn::GpuOperator.to_string();
        let plans_operator = self.releases.iter().any(|release| release.name == operator);
        if has_ours && !vgpu.is_wanted(spec) {
            self.obstacles.push(format!(
                "two device plugins would hand out each GPU; end HAMi's pods, and run `helm uninstall {vgpu} -n {namespace}`"
            ));
        } else if vgpu.is_wanted(spec) && !plans_operator {
            let notes = [
                "turn NVIDIA's device plugin off where the vGPU plugin runs, or both hand out each GPU",
                "the vGPU plugin needs nvidia as its nodes' default runtime; with the GPU Operator, \
                 set NVIDIA_RUNTIME_SET_AS_DEFAULT=true in toolkit.env",
            ];
            self.notes.extend(notes.map(str::to_owned));
        }
    }

    fn check(&mut self, cluster: &LatticeCluster, namespace: &str, survey: &Survey) {
        let spec = &cluster.spec;
        match spec.gpu.sharing.mode {
            SharingMode::Hami if spec.integrations.scheduler == Scheduler::Kubernetes => {
                self.obstacles.push("gpu.sharing.mode: hami needs Volcano, but integrations.scheduler is kubernetes".to_owned());
            }
            SharingMode::Dra => self.notes.push(
                "NVIDIA's DRA driver is not among the add-ons; install it yourself".to_owned(),
            ),
            SharingMode::Mps => self.notes.push(
                "give the device plugin its MPS configuration with --values gpu-operator=FILE"
                    .to_owned(),
            ),
            _ => {}
        }
        if let Some(other) = survey
            .cluster
            .as_ref()
            .map(ResourceExt::name_any)
            .filter(|name| *name != cluster.name_any())
        {
            self.obstacles
                .push(format!("the LatticeCluster {other} is in force; give the file that name"));
        }
        if let Some(other) = survey.lattice_namespace().filter(|other| *other != namespace) {
            self.obstacles.push(format!(
                "Lattice is installed in namespace {other}; give --system-namespace {other}"
            ));
        }
        for Release { name, namespace, .. } in &self.releases {
            let mend = match survey.release(namespace, name).map(|stored| stored.status.as_str()) {
                Some("pending-install" | "uninstalling") => "uninstall",
                Some("pending-upgrade" | "pending-rollback") => "rollback",
                _ => continue,
            };
            self.obstacles.push(format!("Helm is at work on {name}, or was killed at it; if it was, run `helm {mend} {name} -n {namespace}`"));
        }
        if AddOn::PrometheusAdapter.is_wanted(spec) && spec.network.allow_from.is_empty() {
            self.notes.push(
                "Prometheus cannot scrape services, so none can scale on its own metrics; \
                 name it in network.allowFrom, as [{namespace: monitoring}]"
                    .to_owned(),
            );
        }
        if !survey.has_mesh && !spec.compliance.allow_unencrypted_traffic {
            self.notes
                .push("jobs and services will be held until an Istio ambient mesh runs".to_owned());
        }
    }
}
