//! The options that every command shares, and finding what they point at.

use anyhow::{Context, bail};
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::ConfigMap};
use kube::{Api, Client, api::PostParams};
use lattice_common::{
    api::{LatticeCluster, LatticeJob, LatticeService, names},
    cluster::{ClusterError, Connection, call, list_all},
    output::{self, Format},
};
use lattice_controller::admission::Summary;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Chosen {
    Table,
    Json,
    Yaml,
    Csv,
}

#[derive(Debug, Clone, clap::Args)]
pub(crate) struct Target {
    /// The namespace of jobs and services [default: the context's]
    #[arg(long, short, global = true, value_name = "NS")]
    pub(crate) namespace: Option<String>,
    /// csv is for `usage` and `get trace`
    #[arg(
        id = "output",
        long,
        short,
        global = true,
        default_value = "table",
        value_name = "FORMAT"
    )]
    chosen: Chosen,
    #[arg(skip)]
    pub(crate) output: Format,
    /// The controller's namespace
    #[arg(long, global = true, env = "LATTICE_NAMESPACE", default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    pub(crate) system_namespace: String,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

impl Target {
    /// CSV takes the place of the table, for a command that has it.
    pub(crate) fn with_format(self, has_csv: bool) -> anyhow::Result<Self> {
        let output = match self.chosen {
            Chosen::Csv if !has_csv => bail!("only `usage` and `get trace` have CSV output"),
            Chosen::Table | Chosen::Csv => Format::Table,
            Chosen::Json => Format::Json,
            Chosen::Yaml => Format::Yaml,
        };
        Ok(Self { output, ..self })
    }

    pub(crate) fn wants_csv(&self) -> bool {
        self.chosen == Chosen::Csv
    }

    pub(crate) async fn client(&self) -> anyhow::Result<Client> {
        Ok(self.connection.client().await?)
    }

    pub(crate) fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.namespace.as_deref().unwrap_or(client.default_namespace())
    }

    /// As YAML documents, or as one JSON list. kubectl applies either.
    pub(crate) fn print_objects<T: Serialize>(&self, objects: &[T]) -> std::io::Result<()> {
        match self.output {
            Format::Json => Format::Json.print_with(&list_of(objects), String::new),
            _ => output::print(&output::yaml_documents(objects)?),
        }
    }

    pub(crate) async fn summary(&self, client: &Client) -> anyhow::Result<Summary> {
        let (namespace, name) = (&self.system_namespace, names::SUMMARY_CONFIG_MAP);
        let stored = call(Api::<ConfigMap>::namespaced(client.clone(), namespace).get(name)).await;
        let stored = stored.with_context(|| {
            format!(
                "cannot read {namespace}/{name}, which a controller with native admission writes"
            )
        })?;
        let text = stored.data.unwrap_or_default().remove(names::SUMMARY_KEY).unwrap_or_default();
        serde_json::from_str(&text).with_context(|| format!("{namespace}/{name} is damaged"))
    }
}

pub(crate) async fn cluster_in_force(
    client: &Client,
) -> Result<Option<LatticeCluster>, ClusterError> {
    list_all(&Api::all(client.clone())).await.map(LatticeCluster::in_force)
}

/// The user's name, as admission policies see it.
pub(crate) async fn who_am_i(client: &Client) -> anyhow::Result<Option<String>> {
    let review = call(
        Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()),
    )
    .await;
    Ok(review
        .context("cannot ask the cluster who you are")?
        .status
        .and_then(|status| status.user_info?.username))
}

pub(crate) fn list_of<T: Serialize>(items: &[T]) -> serde_json::Value {
    serde_json::json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// A workload on the command line.
#[derive(Debug, clap::Args)]
pub(crate) struct Named {
    /// NAME, or its kind and NAME: job NAME, service NAME, job/NAME
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    words: Vec<String>,
}

pub(crate) enum Found {
    Job(Box<LatticeJob>),
    Service(Box<LatticeService>),
}

/// Whether a job, and whether a service, is of this kind.
pub(crate) fn kinds(word: &str) -> Option<(bool, bool)> {
    match word.to_lowercase().trim_start_matches("lattice").trim_end_matches('s') {
        "job" | "lj" => Some((true, false)),
        "service" | "svc" | "lsvc" => Some((false, true)),
        _ => None,
    }
}

impl Named {
    /// Of `NAME...`, `KIND NAME...` or `KIND/NAME...`.
    pub(crate) fn each_of(words: &[String]) -> Vec<Self> {
        match words {
            [kind, names @ ..] if !names.is_empty() && kinds(kind).is_some() => {
                names.iter().map(|name| Self::new(kind, name)).collect()
            }
            names => names.iter().map(|name| Self { words: vec![name.clone()] }).collect(),
        }
    }

    /// The kind is empty if none was given.
    pub(crate) fn kind_and_name(&self) -> (String, String) {
        let joined = self.words.join("/");
        let (kind, name) = joined.split_once('/').unwrap_or(("", &joined));
        (kind.to_lowercase(), name.to_owned())
    }

    pub(crate) fn new(kind: &str, name: &str) -> Self {
        Self { words: vec![kind.to_owned(), name.to_owned()] }
    }
    pub(crate) async fn find(&self, client: &Client, namespace: &str) -> anyhow::Result<Found> {
        let joined = self.words.join("/");
        let (kind, name) = joined.split_once('/').unwrap_or(("", &joined));
        let (may_be_job, may_be_service) = match kinds(kind) {
            Some(kinds) => kinds,
            None if kind.is_empty() => (true, true),
            None => bail!("`{kind}` is not a kind; expected job or service"),
        };
        let (jobs, services) = (
            Api::namespaced(client.clone(), namespace),
            Api::namespaced(client.clone(), namespace),
        );
        let job = if may_be_job { call(jobs.get_opt(name)).await? } else { None };
        let service = if may_be_service { call(services.get_opt(name)).await } else { Ok(None) };
        match (job, service) {
            (Some(_), Ok(Some(_))) => bail!(
                "both a job and a service are named {name}; say `job {name}` or `service {name}`"
            ),
            (Some(job), _) => Ok(Found::Job(Box::new(job))),
            (None, service) => {
                let what = if kind.is_empty() { "job or service" } else { kind };
                service?.map(|service| Found::Service(Box::new(service))).with_context(|| {
                    format!("{what} {name} was not found in namespace {namespace}")
                })
            }
        }
    }
}
