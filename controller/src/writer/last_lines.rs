//! Keeping the end of an attempt's logs, just before its pods are deleted.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Api, Client, api::PatchParams};
use lattice_common::{
    api::{AttemptLog, AttemptLogSpec, WorkerLog},
    text::tail,
};
use tokio::time::timeout;

use super::api::MANAGER;

const LINES: i64 = 100;
const MOST_KEPT_BYTES: usize = 16 << 10;
/// For the reads, and again for the write. GPUs wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct LastLines {
    pub(crate) namespace: String,
    pub(crate) job: OwnerReference,
    pub(crate) attempt: u32,
    /// Each with its container, and with the text to keep if its log cannot be read.
    pub(crate) workers: Vec<(WorkerLog, Option<String>)>,
}

async fn read(pods: &Api<Pod>, name: &str, container: Option<String>) -> anyhow::Result<String> {
    Ok(tail(&super::logs::last_lines(pods, name, container, LINES).await?, MOST_KEPT_BYTES))
}

impl LastLines {
    /// It never fails, since the pods must go whatever becomes of their logs.
    pub(super) async fn keep(self, client: &Client) {
        let pods = Api::namespaced(client.clone(), &self.namespace);
        let of_worker = async |(mut worker, container): (WorkerLog, _)| {
            match timeout(PATIENCE, read(&pods, &worker.pod, container)).await {
                Ok(Ok(text)) if !text.is_empty() => worker.text = text,
                other => tracing::debug!(pod = worker.pod, outcome = ?other, "no log to keep"),
            }
            worker
        };
        let mut workers = join_all(self.workers.into_iter().map(of_worker)).await;
        workers.retain(|worker| !worker.text.is_empty());
        if workers.is_empty() {
            return;
        }
        let name = self.job.name.clone();
        let mut log = AttemptLog::new(&name, AttemptLogSpec { attempt: self.attempt, workers });
        log.metadata.owner_references = Some(vec![self.job]);
        let logs = Api::<AttemptLog>::namespaced(client.clone(), &self.namespace);
        let written = timeout(
            PATIENCE,
            logs.patch(&name, &PatchParams::apply(MANAGER).force(), &super::apply::patch(&log)),
        )
        .await;
        if let Err(error) = written.map_err(anyhow::Error::from).and_then(|answer| Ok(answer?)) {
            tracing::warn!(namespace = self.namespace, name, %error, "cannot keep an attempt's last lines");
        }
    }
}
