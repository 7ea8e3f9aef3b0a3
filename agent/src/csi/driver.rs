//! Publishing and unpublishing volumes, and following the plan in between.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use kube::{Api, Client};
use lattice_common::{
    api::{MountsReport, StorageAttachment},
    cluster::list_all,
    model::{ListedModel, ModelList, snapshot_path},
    mounts::{MountPlan, attribute},
};
use tokio::{sync::watch, time::timeout};

use super::{
    attach::Attacher,
    kernel,
    table::{MODELS_SOURCE, STORAGE_SOURCE, Table},
};
use crate::{cache::store::Store, host::Host};

/// Short of the kubelet's two minutes, so that it shows our reason and not its own timeout.
const PUBLISH_LIMIT: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);
const POD_NAMESPACE: &str = "csi.storage.k8s.io/pod.namespace";
const POD_UID: &str = "csi.storage.k8s.io/pod.uid";

pub(crate) struct Places {
    pub(crate) pods: PathBuf,
    pub(crate) models: PathBuf,
    pub(crate) gate: PathBuf,
    pub(crate) host: Host,
}

pub(crate) struct Driver {
    client: Client,
    places: Places,
    pub(crate) plan: watch::Sender<Option<MountPlan>>,
    pub(crate) models: watch::Sender<Option<ModelList>>,
    pub(crate) report: watch::Sender<Option<MountsReport>>,
    /// Held while mounts change. It has the cache's hold on each mounted model.
    in_use: Mutex<Vec<File>>,
}

impl Driver {
    pub(crate) fn new(client: Client, places: Places) -> Arc<Self> {
        Arc::new(Self {
            client,
            places,
            plan: watch::Sender::default(),
            models: watch::Sender::default(),
            report: watch::Sender::default(),
            in_use: Mutex::default(),
        })
    }

    /// Makes one change at a time, off the thread that serves, since a network filesystem can hang.
    async fn change(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let this = self.clone();
        let exclusively = move || {
            let mut in_use = this.in_use.lock().unwrap_or_else(PoisonError::into_inner);
            let (outcome, Places { pods, models, host, .. }) = (work(&this), &this.places);
            let mounted = Table::read()?.versions(pods);
            *in_use = Store::open(models)
                .iter()
                .flat_map(|store| mounted.iter().filter_map(|version| store.hold(version)))
                .collect();
            // With no plan, nothing is known to be unwanted.
            let plan = this.plan.borrow().clone();
            if let Some(plan) = plan {
                let report = Some(Attacher { pods, host }.carry_out(&plan)?);
                this.report
                    .send_if_modified(|known| std::mem::replace(known, report.clone()) != report);
            }
            outcome
        };
        Ok(tokio::task::spawn_blocking(exclusively).await??)
    }

    pub(crate) async fn follow_plan(self: &Arc<Self>) {
        let (mut plans, mut reports) = (self.plan.subscribe(), self.report.subscribe());
        loop {
            let outcome = self
                .change(|_| Ok(()))
                .await
                .inspect_err(|error| tracing::warn!(%error, "cannot follow the plan"));
            let is_settled = reports
                .borrow_and_update()
                .iter()
                .flat_map(|report| &report.binds)
                .all(|bind| bind.problem.is_empty());
            tokio::select! {
                _ = plans.changed() => {}
                _ = reports.changed() => {}
                () = tokio::time::sleep(RETRY), if outcome.is_err() || !is_settled => {}
            }
        }
    }

    fn target(&self, text: &str) -> anyhow::Result<PathBuf> {
        let path = PathBuf::from(text);
        let is_inside = path.starts_with(&self.places.pods)
            && !path.components().any(|part| part == Component::ParentDir);
        ensure!(
            is_inside,
            "{text} is not under {}; set the chart's csi.kubeletDir",
            self.places.pods.display()
        );
        Ok(path)
    }

    pub(super) async fn publish(
        self: &Arc<Self>,
        target: &str,
        read_only: bool,
        context: &HashMap<String, String>,
    ) -> anyhow::Result<()> {
        let (target, given) =
            (self.target(target)?, |key: &str| context.get(key).map_or("", String::as_str));
        // A pod that could write to the folder could plant links in it.
        ensure!(read_only, "the volume must say readOnly: true");
        let namespace = given(POD_NAMESPACE);
        let binds = match given(attribute::KIND) {
            "storage" => {
                return self
                    .publish_storage(target, namespace, given(POD_UID), given(attribute::WORKLOAD))
                    .await;
            }
            // A restarted kubelet asks again.
            "model" | "gate" if Table::read()?.has(&target) => return Ok(()),
            "gate" => vec![(self.places.gate.clone(), target.clone())],
            "model" => vec![(self.model(given(attribute::VERSION), namespace)?, target.clone())],
            "models" => return self.publish_all_models(target, namespace).await,
            other => {
                bail!("the volume's kind is `{other}`; expected storage, model, models or gate")
            }
        };
        self.change(move |_| bind_read_only(&binds)).await
    }

    fn whole(&self, model: &ListedModel) -> Option<PathBuf> {
        let store = Store::open(&self.places.models).ok()?;
        store
            .is_whole(&store.manifest(&model.pin)?)
            .then(|| self.places.models.join(snapshot_path(&model.pin.version())))
    }

    fn model(&self, version: &str, namespace: &str) -> anyhow::Result<PathBuf> {
        let list = self.models.borrow().clone().unwrap_or_default();
        let model = list
            .models
            .iter()
            .find(|model| model.pin.version() == version)
            .with_context(|| format!("no model of version `{version}` is listed"))?;
        ensure!(
            model.is_open_to(namespace),
            "model {} is not open to namespace {namespace}",
            model.pin.name
        );
        self.whole(model)
            .with_context(|| format!("model {} is not ready on this node", model.pin.name))
    }

    /// Those that the namespace may use, as they are now. The pod keeps these versions.
    async fn publish_all_models(
        self: &Arc<Self>,
        target: PathBuf,
        namespace: &str,
    ) -> anyhow::Result<()> {
        let list = self.models.borrow().clone().context("the list of models has not arrived")?;
        let open = list.models.iter().filter(|model| model.current && model.is_open_to(namespace));
        let binds: Vec<_> = open
            .filter_map(|model| Some((self.whole(model)?, target.join(&model.pin.name))))
            .collect();
        self.change(move |_| {
            if !Table::read()?.has(&target) {
                kernel::mount_folder(MODELS_SOURCE, &target)?;
            }
            binds.iter().filter_map(|(_, at)| at.parent()).try_for_each(fs::create_dir_all)?;
            bind_read_only(&binds)
        })
        .await
    }

    /// Returns once every attachment that the workload has is in place, since its containers start then.
    async fn publish_storage(
        self: &Arc<Self>,
        target: PathBuf,
        namespace: &str,
        pod: &str,
        workload: &str,
    ) -> anyhow::Result<()> {
        let source = format!("{STORAGE_SOURCE}{namespace}");
        self.change(move |_| {
            if Table::read()?.has(&target) {
                Ok(())
            } else {
                kernel::mount_folder(&source, &target)
            }
        })
        .await?;
        let attachments =
            list_all(&Api::<StorageAttachment>::namespaced(self.client.clone(), namespace))
                .await
                .context("cannot list StorageAttachments")?;
        let lacking = |report: &Option<MountsReport>| {
            let mut own = attachments
                .iter()
                .filter(|found| found.is_in_force() && found.spec.target.to_string() == workload);
            own.find_map(|StorageAttachment { spec, .. }| {
                match report
                    .iter()
                    .flat_map(|report| &report.binds)
                    .find(|bind| bind.pod == pod && bind.storage == spec.storage)
                {
                    Some(bind) if bind.mounted => None,
                    bind => Some(format!(
                        "storage {} is not mounted yet: {}",
                        spec.storage,
                        bind.map_or("the controller has not planned it", |bind| &bind.problem)
                    )),
                }
            })
        };
        drop(
            timeout(
                PUBLISH_LIMIT,
                self.report.subscribe().wait_for(|report| lacking(report).is_none()),
            )
            .await,
        );
        lacking(&self.report.borrow()).map_or(Ok(()), |why| bail!(why))
    }

    pub(super) async fn unpublish(self: &Arc<Self>, target: &str) -> anyhow::Result<()> {
        let target = self.target(target)?;
        self.change(move |_| {
            Table::read()?
                .below(&target)
                .iter()
                .chain([&target])
                .try_for_each(|point| kernel::unmount(point))
        })
        .await
    }
}

fn bind_read_only(binds: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let table = Table::read()?;
    let about = |source: &Path, error: io::Error| {
        io::Error::new(error.kind(), format!("cannot mount {}: {error}", source.display()))
    };
    binds.iter().filter(|(_, at)| !table.has(at)).try_for_each(|(source, at)| {
        kernel::bind(source, at, true).map_err(|error| about(source, error))
    })
}
