//! Reading the end of a pod's log.

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::LogParams};
use lattice_common::cluster::REQUEST_LIMIT;

use super::{Object, WriteError};

const MOST_BYTES: u64 = 4 << 20;
/// DCGM's report of its longest test, on the largest node, has fewer.
const LINES_OF_A_CHECK: i64 = 20_000;

pub(super) async fn last_lines(
    pods: &Api<Pod>,
    name: &str,
    container: Option<String>,
    lines: i64,
) -> anyhow::Result<String> {
    let params = LogParams { container, tail_lines: Some(lines), ..LogParams::default() };
    let mut bytes = Vec::new();
    Box::pin(pods.log_stream(name, &params).await?)
        .take(MOST_BYTES)
        .read_to_end(&mut bytes)
        .await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) async fn read(client: &Client, pod: &Object) -> Result<String, WriteError> {
    let pods = Api::namespaced(client.clone(), &pod.namespace);
    let read =
        tokio::time::timeout(REQUEST_LIMIT, last_lines(&pods, &pod.name, None, LINES_OF_A_CHECK))
            .await;
    let read = read.map_err(anyhow::Error::from).and_then(|read| read);
    read.map_err(|error| WriteError::Declined(format!("its log cannot be read: {error}")))
}
