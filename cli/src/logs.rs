//! `lattice logs`: every pod's log, each line marked with its pod when there are several.

use std::io::{ErrorKind, Write};

use anyhow::{Context, ensure};
use futures::{AsyncBufReadExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};
use lattice_common::cluster::{call, for_each_match};
use lattice_controller::compile::{
    Workload,
    job::{BATCH_INDEX, VOLCANO_INDEX},
};

use crate::target::{Found, Named, Target};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    named: Named,
    /// Keep printing as the pods write
    #[arg(long, short)]
    follow: bool,
    /// Only the worker of this rank
    #[arg(long, short, value_name = "RANK")]
    worker: Option<u32>,
    /// [default: the one with the GPUs]
    #[arg(long, short, value_name = "NAME")]
    container: Option<String>,
    /// Only this many of each pod's last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
}

pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let found = options.named.find(&client, target.namespace(&client)).await?;
    let (workload, state) = match &found {
        Found::Job(job) => {
            (Workload::from(&**job), job.status.as_ref().map(|status| &status.message))
        }
        Found::Service(service) => {
            (Workload::from(&**service), service.status.as_ref().map(|status| &status.message))
        }
    };
    let (api, mut pods) =
        (Api::<Pod>::namespaced(client.clone(), &workload.id.namespace), Vec::new());
    let own =
        ListParams::default().labels(&format!("{}={}", workload.id.kind.label(), workload.id.name));
    for_each_match(&api, own, |pod| pods.push(pod)).await?;
    let rank = |pod: &Pod| {
        [BATCH_INDEX, VOLCANO_INDEX]
            .iter()
            .find_map(|key| pod.annotations().get(*key)?.parse::<u32>().ok())
    };
    pods.retain(|pod| options.worker.is_none() || rank(pod) == options.worker);
    pods.sort_by_key(rank);
    ensure!(
        !pods.is_empty(),
        "{} has no such pod: {}",
        workload.id,
        state.map_or("it has not started", String::as_str)
    );

    let container =
        options.container.clone().or_else(|| Some(workload.main_container().to_owned()));
    let params = LogParams {
        container,
        follow: options.follow,
        tail_lines: options.tail.map(Into::into),
        ..LogParams::default()
    };
    let copies = pods.iter().map(|pod| copy(&api, pod.name_any(), &params, pods.len() > 1));
    let mut outcomes = Vec::new();
    if options.follow {
        outcomes = join_all(copies).await;
    } else {
        for one in copies {
            outcomes.push(one.await);
        }
    }
    outcomes.into_iter().collect()
}

async fn copy(api: &Api<Pod>, pod: String, params: &LogParams, marked: bool) -> anyhow::Result<()> {
    let mut log = std::pin::pin!(
        call(api.log_stream(&pod, params))
            .await
            .with_context(|| format!("cannot read the log of {pod}"))?
    );
    let mark = if marked { format!("[{pod}] ") } else { String::new() };
    loop {
        let mut line = mark.clone().into_bytes();
        if log.read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        line.extend((!line.ends_with(b"\n")).then_some(b'\n'));
        match std::io::stdout().lock().write_all(&line) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written?,
        }
    }
}
