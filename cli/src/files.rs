//! Our own resources, read from files.

use anyhow::{Context, ensure};
use kube::api::ObjectMeta;
use lattice_common::{
    api::API_VERSION,
    document::{Document, DocumentError, Strictness},
    source::{Source, Sources},
};
use serde::de::DeserializeOwned;

use crate::target::Target;

pub(crate) async fn read(source: &Source, target: &Target) -> anyhow::Result<Vec<Document>> {
    let bytes = Sources(target.connection.clone()).read(source, &[]).await?;
    Ok(Document::parse_unwrapped(&source.to_string(), &bytes)?)
}

pub(crate) fn is_cluster(document: &Document) -> bool {
    document.kind() == Some("LatticeCluster")
}

pub(crate) async fn cluster_document(source: &Source, target: &Target) -> anyhow::Result<Document> {
    let mut clusters = read(source, target).await?.into_iter().filter(is_cluster);
    let first = clusters.next().with_context(|| format!("{source} holds no LatticeCluster"))?;
    ensure!(clusters.next().is_none(), "{source} holds more than one LatticeCluster");
    Ok(first)
}

pub(crate) fn resource<S: DeserializeOwned>(
    document: &Document,
) -> Result<(ObjectMeta, S), DocumentError> {
    document.require_resource_fields()?;
    if document.text("apiVersion").is_some_and(|version| version != API_VERSION) {
        return Err(document.error("apiVersion", format!("expected {API_VERSION}")));
    }
    Ok((
        document.decode("metadata", Strictness::Exact)?,
        document.decode("spec", Strictness::Exact)?,
    ))
}
