//! `lattice render`: what the controller would create, before admission picks the nodes.

use anyhow::ensure;
use kube::api::ObjectMeta;
use lattice_common::{
    api::{LatticeClusterStatus, LatticeJob, LatticeService, names},
    document::{Document, DocumentError, Strictness},
    source::Source,
    text::closest,
};
use lattice_controller::compile::{Found, Peers, Platform, Workload, job, service};
use serde::de::DeserializeOwned;

use crate::{
    files::{cluster_document, is_cluster, read, resource},
    target::Target,
};

const COMPILED: [&str; 3] = ["LatticeJob", "LatticeService", "LatticeCluster"];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// LatticeJobs and LatticeServices: a path, - or an http(s) URL
    #[arg(long = "filename", short, visible_alias = "file", value_name = "FILE", required = true)]
    files: Vec<Source>,
    /// A LatticeCluster [default: Volcano, Cilium, Istio, the model cache, and HAMi with memory factor 64]
    #[arg(long, value_name = "FILE")]
    cluster: Option<Source>,
}

enum Parsed {
    Job(Box<LatticeJob>),
    Service(Box<LatticeService>),
}

pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let mut documents = Vec::new();
    for source in &options.files {
        documents.extend(read(source, target).await?);
    }
    let cluster = match &options.cluster {
        Some(source) => Some(cluster_document(source, target).await?),
        None => documents.iter().find(|document| is_cluster(document)).cloned(),
    };
    let platform = cluster.as_ref().map_or_else(|| Ok(Platform::assumed()), platform)?;

    let (mut workloads, mut peers, mut seen) =
        (Vec::new(), Peers::default(), std::collections::BTreeSet::new());
    for document in &documents {
        let Some(parsed) = parse(document, target.namespace.as_deref())? else { continue };
        let workload = match &parsed {
            Parsed::Job(found) => Workload::from(&**found),
            Parsed::Service(found) => Workload::from(&**found),
        };
        // A job and a service of one name would both want the ServiceAccount and the Service.
        if !seen.insert((workload.id.namespace.clone(), workload.id.name.clone())) {
            return Err(document
                .error("metadata.name", "another workload in this namespace has this name")
                .into());
        }
        peers.add(&workload, &platform);
        workloads.push((document, parsed));
    }
    ensure!(!workloads.is_empty(), "found no LatticeJob or LatticeService to render");
    let mut objects = Vec::new();
    for (document, parsed) in &workloads {
        let compiled = match parsed {
            Parsed::Job(found) => job::render(found, &platform, &peers),
            Parsed::Service(found) => service::render(found, &platform, &peers),
        };
        objects.extend(compiled.map_err(|error| document.place(error))?);
    }
    Ok(target.print_objects(&objects)?)
}

/// `auto` takes what the file's status says was found, or else the add-on.
fn platform(document: &Document) -> Result<Platform, DocumentError> {
    let (_, spec) = resource(document)?;
    let status: LatticeClusterStatus = document.decode("status", Strictness::Tolerant)?;
    let found = status
        .backends
        .map_or_else(Found::everything, |backends| Found { backends, pod_monitors: true });
    Ok(Platform::new(spec, found, names::COMPLIANT_LABEL))
}

/// `None` for a document that is not ours to compile.
fn parse(document: &Document, namespace: Option<&str>) -> Result<Option<Parsed>, DocumentError> {
    fn parts<S: DeserializeOwned>(
        document: &Document,
        namespace: Option<&str>,
    ) -> Result<(ObjectMeta, S), DocumentError> {
        let (mut metadata, spec) = match document.text("name").filter(|_| document.kind().is_none())
        {
            Some(name) => (
                ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
                document.decode("spec", Strictness::Exact)?,
            ),
            None => resource(document)?,
        };
        metadata.namespace = metadata.namespace.or(namespace.map(str::to_owned));
        Ok((metadata, spec))
    }
    match document.kind() {
        // A bare `name` and `spec` is shorthand for a job.
        kind if kind == Some("LatticeJob") || (kind.is_none() && document.has("name")) => {
            parts(document, namespace).map(|(metadata, spec)| {
                Some(Parsed::Job(Box::new(LatticeJob { metadata, spec, status: None })))
            })
        }
        Some("LatticeService") => parts(document, namespace).map(|(metadata, spec)| {
            Some(Parsed::Service(Box::new(LatticeService { metadata, spec, status: None })))
        }),
        Some("LatticeCluster") => Ok(None),
        Some(kind) if closest(kind, COMPILED).is_none() => {
            lattice_common::output::tell(&format!(
                "note: a {kind} compiles to nothing, and is left out"
            ));
            Ok(None)
        }
        _ => Err(document.error("kind", "expected LatticeJob or LatticeService")),
    }
}
