//! What lives in a namespace: `get jobs`, `get services` and `get storage`.

use std::fmt::Debug;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectMeta},
    core::NamespaceResourceScope,
};
use lattice_common::{
    api::{JobPhase, LatticeGang, LatticeJob, LatticeJobStatus, LatticeService, ProjectStorage},
    cluster::for_each_match,
    duration::{between, brief},
    output::{Format, Table},
    quantity::decimal,
    text::{listed, shortened},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    gangs,
    target::{Target, list_of},
};

const LONGEST_MESSAGE: usize = 120;

pub(super) struct Scope<'a> {
    /// Absent: all of them.
    pub(super) namespace: Option<&'a str>,
    pub(super) name: Option<String>,
    pub(super) labels: &'a str,
}

struct Row {
    name: String,
    cells: Vec<String>,
    message: String,
    metadata: ObjectMeta,
    object: serde_json::Value,
}

fn gang_row(mut gang: LatticeGang, message: String) -> Row {
    gang.metadata.managed_fields = None;
    let status = gang.status.clone().unwrap_or_default();
    let cells = vec![
        format!("{}/{}", status.active, gang.spec.pods),
        status.admission.map(|admission| decimal(admission.milli_gpu)).unwrap_or_default(),
        status.phase.to_string(),
        status
            .start_time
            .map(|start| brief(between(start.0, Timestamp::now())))
            .unwrap_or_default(),
    ];
    Row {
        name: gangs::title(&gang),
        cells,
        message,
        object: serde_json::json!(gang),
        metadata: gang.metadata,
    }
}

pub(super) async fn jobs(
    client: &Client,
    scope: &Scope<'_>,
    target: &Target,
) -> anyhow::Result<()> {
    // Without native admission there is no summary, and no start time to show.
    let summary = target.summary(client).await.unwrap_or_default();
    let message = |uid: Option<&str>, status: LatticeJobStatus| {
        let waits = status.admission.is_none()
            && matches!(status.phase, JobPhase::Queued | JobPhase::Preempted);
        let start =
            uid.filter(|_| waits).and_then(|uid| summary.brief_start(uid, Timestamp::now()));
        match (status.phase, start) {
            (JobPhase::Running | JobPhase::Succeeded, _) => String::new(),
            (_, Some(start)) => format!("{}; {start}", shortened(&status.message, LONGEST_MESSAGE)),
            (_, None) => shortened(&status.message, LONGEST_MESSAGE),
        }
    };
    let row = |job: &LatticeJob| {
        let (status, now) = (job.status.clone().unwrap_or_default(), Timestamp::now());
        let ran = status.start_time.as_ref().map(|start| {
            brief(between(start.0, status.completion_time.as_ref().map_or(now, |end| end.0)))
        });
        let columns = vec![
            format!("{}/{}", status.active + status.succeeded, job.spec.workers),
            job.spec.gpu.as_ref().map(ToString::to_string).unwrap_or_default(),
            status.phase.to_string(),
            ran.unwrap_or_default(),
        ];
        (columns, message(job.metadata.uid.as_deref(), status))
    };
    let mut others = Vec::new();
    if scope.labels.is_empty() {
        others = gangs::list(client, scope.namespace, scope.name.as_deref())
            .await?
            .into_iter()
            .map(|gang| {
                let status = gang.status.clone().unwrap_or_default();
                let message = message(gang.metadata.name.as_deref(), status);
                gang_row(gang, message)
            })
            .collect();
    }
    show(client, scope, target.output, &["WORKERS", "GPU", "PHASE", "DURATION"], row, others).await
}

pub(super) async fn services(
    client: &Client,
    scope: &Scope<'_>,
    format: Format,
) -> anyhow::Result<()> {
    let row = |service: &LatticeService| {
        let status = service.status.clone().unwrap_or_default();
        let gpu = service.spec.gpu.as_ref().map(ToString::to_string).unwrap_or_default();
        let ready = format!("{}/{}", status.ready_replicas, status.replicas);
        (
            vec![ready, gpu, status.phase.to_string(), status.address.unwrap_or_default()],
            shortened(&status.message, LONGEST_MESSAGE),
        )
    };
    show(client, scope, format, &["READY", "GPU", "PHASE", "ADDRESS"], row, Vec::new()).await
}

pub(super) async fn storage(
    client: &Client,
    scope: &Scope<'_>,
    format: Format,
) -> anyhow::Result<()> {
    let row = |storage: &ProjectStorage| {
        let status = storage.status.clone().unwrap_or_default();
        let allows = crate::storage::capabilities(status.capabilities);
        (
            vec![
                status.phase.to_string(),
                status.backend.unwrap_or_default(),
                status.capacity.unwrap_or_default(),
                allows,
                listed(&status.used_by, 3),
            ],
            shortened(&status.message, LONGEST_MESSAGE),
        )
    };
    show(
        client,
        scope,
        format,
        &["PHASE", "BACKEND", "CAPACITY", "ALLOWS", "USED BY"],
        row,
        Vec::new(),
    )
    .await
}

/// `row` gives the cells under `header`, and the message.
async fn show<K>(
    client: &Client,
    scope: &Scope<'_>,
    format: Format,
    header: &[&str],
    row: impl Fn(&K) -> (Vec<String>, String),
    others: Vec<Row>,
) -> anyhow::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Serialize
        + DeserializeOwned
        + Debug,
{
    let (namespace, name) = (scope.namespace, scope.name.as_deref());
    let api = namespace.map_or_else(
        || Api::<K>::all(client.clone()),
        |namespace| Api::namespaced(client.clone(), namespace),
    );
    let params = name.map_or_else(ListParams::default, |name| {
        ListParams::default().fields(&format!("metadata.name={name}"))
    });
    let mut all = Vec::new();
    for_each_match(&api, params.labels(scope.labels), |object| all.push(object))
        .await
        .with_context(|| format!("cannot list {}s", K::kind(&())))?;
    ensure!(
        name.is_none() || !all.is_empty() || !others.is_empty(),
        "{} {} was not found",
        K::kind(&()),
        name.unwrap_or_default()
    );
    let leading = namespace.is_none().then_some("NAMESPACE").into_iter().chain(["NAME"]);
    let mut table = Table::new(leading.chain(header.iter().copied()).chain(["AGE", "MESSAGE"]));
    let own = all.into_iter().map(|mut object: K| {
        object.meta_mut().managed_fields = None;
        let (cells, message) = row(&object);
        Row {
            name: object.name_any(),
            cells,
            message,
            metadata: object.meta().clone(),
            object: serde_json::json!(object),
        }
    });
    let mut objects = Vec::new();
    for Row { name, cells, message, metadata, object } in own.chain(others) {
        let age = metadata.creation_timestamp.map(|time| brief(between(time.0, Timestamp::now())));
        let leading = metadata.namespace.filter(|_| namespace.is_none()).into_iter().chain([name]);
        table.row(leading.chain(cells).chain([age.unwrap_or_default(), message]));
        objects.push(object);
    }
    Ok(format.print_with(&list_of(&objects), || table.to_string())?)
}
