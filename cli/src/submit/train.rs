use std::pin::pin;

use anyhow::{Context, bail};
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::PostParams,
    runtime::watcher::{Config, Event},
};
use lattice_common::{
    api::{JobPhase, JobStorage, JobTopology, JobVolume, LatticeJob, LatticeJobSpec, names},
    cluster::{self, call},
    output::Outcome,
    quantity::Quantity,
};
use lattice_controller::compile::job;

use super::{Shared, print_resource};
use crate::{
    storage::SCRATCH,
    target::{Target, who_am_i},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Train {
    #[command(flatten)]
    shared: Shared,
    /// Pods that start together
    #[arg(long, default_value_t = 1)]
    workers: u32,
    /// Workers that must succeed [default: all]
    #[arg(long)]
    completions: Option<u32>,
    /// Restarts of the gang after a worker fails
    #[arg(long, default_value_t = 3, value_name = "N")]
    backoff_limit: u32,
    /// The longest that it may run, such as 48h
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// Makes a volume at /output, which outlives the job
    #[arg(long, value_name = "SIZE")]
    output_size: Option<Quantity>,
    #[arg(long, value_name = "CLASS", requires = "output_size")]
    output_class: Option<String>,
    /// An existing claim to mount read-only at /data
    #[arg(long, value_name = "CLAIM")]
    dataset: Option<String>,
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Let jobs of higher priority stop it; it then goes back to the queue
    #[arg(long)]
    preemptible: bool,
    /// Wait until nodes with one value of this label, such as that of racks, have room for all workers
    #[arg(long, value_name = "LABEL")]
    within: Option<String>,
    /// Delete it so long after it has ended, such as 24h
    #[arg(long, value_name = "DURATION", value_parser = lattice_common::duration::parse)]
    ttl: Option<std::time::Duration>,
    /// One job, NAME-0 and so on, for each combination; each gets its values as variables, and $(VARIABLE) in the command
    #[arg(long, value_name = "VARIABLE=A,B,…", value_parser = super::pair)]
    sweep: Vec<(String, String)>,
    /// Wait for its end, and exit with status 1 if it fails
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
}

fn sign(job: &mut LatticeJob, user: Option<String>) {
    job.annotations_mut()
        .extend(user.clone().map(|user| (names::SUBMITTER_ANNOTATION.to_owned(), user)));
    job.spec.owner = user;
}

impl Train {
    fn job(&self, namespace: Option<&str>) -> LatticeJob {
        let at = |path: &str| JobVolume { mount_path: path.to_owned(), ..JobVolume::default() };
        let storage = JobStorage {
            output: self.output_size.as_ref().map(|size| JobVolume {
                size: Some(size.clone()),
                storage_class: self.output_class.clone(),
                ..at("/output")
            }),
            dataset: self
                .dataset
                .as_ref()
                .map(|claim| JobVolume { claim_name: Some(claim.clone()), ..at("/data") }),
        };
        let shared = &self.shared;
        let mut job = LatticeJob::new(
            &shared.name,
            LatticeJobSpec {
                containers: shared.containers("trainer"),
                gpu: shared.gpu(),
                workers: self.workers,
                completions: self.completions,
                backoff_limit: self.backoff_limit,
                timeout: self.timeout.clone(),
                storage: (storage != JobStorage::default()).then_some(storage),
                mesh: shared.no_mesh.then_some(false),
                queue_name: self.queue.clone(),
                priority: self.priority,
                ttl_seconds_after_finished: self
                    .ttl
                    .map(|ttl| ttl.as_secs().try_into().unwrap_or(u32::MAX)),
                preemptible: self.preemptible,
                topology: self.within.clone().map(|label| JobTopology { required: Some(label) }),
                models: shared.models.clone(),
                attachments: shared.attachments.clone(),
                image_pull_secrets: shared.pull_secrets(),
                volumes: shared.pod.volumes(),
                service_account_name: shared.pod.service_account.clone(),
                ..LatticeJobSpec::default()
            },
        );
        job.metadata.labels = shared.labels();
        job.metadata.namespace = namespace.map(str::to_owned);
        job
    }

    fn checked_job(&self, namespace: Option<&str>) -> anyhow::Result<LatticeJob> {
        let job = self.job(namespace);
        job::check(&job, &self.shared.willing_cluster())?;
        Ok(job)
    }

    pub(crate) async fn submit(
        &self,
        client: &Client,
        namespace: &str,
    ) -> anyhow::Result<LatticeJob> {
        let mut job = self.checked_job(Some(namespace))?;
        sign(&mut job, who_am_i(client).await?);
        create(&Api::namespaced(client.clone(), namespace), &job).await
    }

    pub(crate) async fn run(&self, target: &Target) -> anyhow::Result<Outcome> {
        let mut jobs = super::sweep::runs(self.job(target.namespace.as_deref()), &self.sweep)?;
        for job in &jobs {
            job::check(job, &self.shared.willing_cluster())?;
        }
        if self.output_size.is_none()
            && !self.shared.pod.has_writable_claim()
            && self.shared.attachments.iter().all(|attach| attach.read_only)
        {
            lattice_common::output::tell(&format!(
                "note: this job has nowhere durable to write; give --attach STORAGE or --output-size. {SCRATCH}"
            ));
        }
        if self.shared.dry_run {
            match &jobs[..] {
                [job] => print_resource(job, target.output)?,
                several => target.print_objects(several)?,
            }
            return Ok(Outcome::Done);
        }
        let client = target.client().await?;
        let api = Api::namespaced(client.clone(), target.namespace(&client));
        let owner = who_am_i(&client).await?;
        for job in &mut jobs {
            sign(job, owner.clone());
            let created = create(&api, job).await?;
            target
                .output
                .print_with(&created, || format!("latticejob/{} created", job.name_any()))?;
        }
        let mut has_failed = false;
        for job in jobs.iter().filter(|_| self.wait) {
            has_failed |= wait(api.clone(), &job.name_any()).await? == Outcome::Refused;
        }
        Ok(Outcome::refused_if(has_failed))
    }
}

async fn create(api: &Api<LatticeJob>, job: &LatticeJob) -> anyhow::Result<LatticeJob> {
    let name = job.name_any();
    match call(api.create(&PostParams::default(), job)).await {
        Err(error) if error.is_conflict() => {
            bail!("job {name} already exists; choose another name, or `lattice delete job {name}`")
        }
        created => created.with_context(|| format!("cannot create job {name}")),
    }
}

async fn wait(api: Api<LatticeJob>, name: &str) -> anyhow::Result<Outcome> {
    let mut events =
        pin!(cluster::watch(api, Config::default().fields(&format!("metadata.name={name}"))));
    let (mut said, mut exists) = (String::new(), false);
    while let Some(event) = events.next().await {
        let (line, phase) = match event {
            Ok(Event::Apply(job) | Event::InitApply(job)) => {
                exists = true;
                let Some(status) = job.status else { continue };
                (format!("{}: {}", status.phase, status.message), Some(status.phase))
            }
            Ok(Event::InitDone) if exists => continue,
            Ok(Event::InitDone | Event::Delete(_)) => break,
            Ok(Event::Init) => {
                exists = false;
                continue;
            }
            Err(error) if matches!(error.code(), Some(401 | 403)) => return Err(error.into()),
            Err(error) => (format!("{error}; still waiting"), None),
        };
        if std::mem::replace(&mut said, line.clone()) != line {
            lattice_common::output::tell(&line);
        }
        if let Some(phase) = phase.filter(|phase| phase.is_finished()) {
            return Ok(Outcome::refused_if(phase == JobPhase::Failed));
        }
    }
    bail!("job {name} was deleted before it ended")
}
