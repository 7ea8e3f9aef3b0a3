//! `lattice logs`: every pod's log, each line marked with its pod when there are several.
//!
//! A log is its container's own output, and is passed through as kubectl does.

mod follow;
mod previous;

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, ensure};
use futures::AsyncBufReadExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, LogParams},
};
use lattice_common::{
    api::names,
    cluster::{ClusterError, call, for_each_match},
};
use lattice_controller::compile::Workload;

use crate::target::{Found, Named, Target};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    named: Named,
    /// Wait for it to start, and keep printing, over its restarts, until it ends
    #[arg(long, short)]
    follow: bool,
    /// The last lines of a job's last attempt whose pods are gone, or of a service's last crash
    #[arg(long, short, conflicts_with = "follow")]
    previous: bool,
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

/// The logs that were asked for.
struct Logs<'a> {
    options: &'a Options,
    client: Client,
    namespace: String,
    selector: String,
    container: String,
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
    let logs = Logs {
        options,
        client,
        namespace: workload.id.namespace.clone(),
        selector: format!("{}={}", workload.id.kind.label(), workload.id.name),
        container: options
            .container
            .clone()
            .unwrap_or_else(|| workload.main_container().to_owned()),
    };
    let outcome = match &found {
        _ if options.follow => follow::run(&logs, &found).await,
        Found::Job(job) if options.previous => previous::run(&logs, job).await,
        _ => {
            let pods = logs.pods().await?;
            let state = state.map_or("it has not started", String::as_str);
            let hint = if matches!(&found, Found::Job(job) if job.status.as_ref().is_some_and(|status| status.start_time.is_some()))
            {
                " (--previous shows its last attempt)"
            } else {
                ""
            };
            ensure!(!pods.is_empty(), "{} has no such pod{hint}: {state}", workload.id);
            logs.print(&pods).await
        }
    };
    outcome.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
}

/// A reader that has left, such as `head`, is no error.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

pub(crate) fn rank(pod: &Pod) -> Option<u32> {
    names::RANK_ANNOTATIONS.iter().find_map(|key| pod.annotations().get(*key)?.parse().ok())
}

/// How far a log has been printed.
#[derive(Default)]
struct Position {
    /// By its node's clock.
    time: Option<Timestamp>,
    has_lines: bool,
}

/// Splits off the time that the kubelet puts before a line.
fn dated(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space = line.iter().position(|byte| *byte == b' ')?;
    Some((str::from_utf8(&line[..space]).ok()?.parse().ok()?, &line[space + 1..]))
}

fn print_line(pod: Option<&str>, line: &[u8]) -> io::Result<()> {
    let mark = pod.map(|pod| format!("[{pod}] ")).unwrap_or_default();
    io::stdout()
        .lock()
        .write_all(&[mark.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat())
}

impl Logs<'_> {
    fn api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn pods(&self) -> Result<Vec<Pod>, ClusterError> {
        let mut pods = Vec::new();
        for_each_match(&self.api(), ListParams::default().labels(&self.selector), |pod| {
            pods.push(pod);
        })
        .await?;
        pods.retain(|pod| self.options.worker.is_none() || rank(pod) == self.options.worker);
        pods.sort_by_key(rank);
        Ok(pods)
    }

    fn params(&self) -> LogParams {
        LogParams {
            container: Some(self.container.clone()),
            follow: self.options.follow,
            timestamps: self.options.follow,
            previous: self.options.previous,
            tail_lines: self.options.tail.map(Into::into),
            ..LogParams::default()
        }
    }

    /// One that cannot be read does not hide the others.
    async fn print(&self, pods: &[Pod]) -> anyhow::Result<()> {
        let mut outcomes = Vec::new();
        for pod in pods {
            outcomes.push(
                self.copy(
                    &pod.name_any(),
                    &self.params(),
                    pods.len() > 1,
                    &mut Position::default(),
                )
                .await,
            );
        }
        outcomes.into_iter().collect()
    }

    /// Goes on from `position`, and moves that on.
    async fn copy(
        &self,
        pod: &str,
        params: &LogParams,
        is_marked: bool,
        position: &mut Position,
    ) -> anyhow::Result<()> {
        let opened = call(self.api().log_stream(pod, params)).await;
        let mut log =
            std::pin::pin!(opened.with_context(|| format!("cannot read the log of {pod}"))?);
        let (mut line, printed_until) = (Vec::new(), position.time);
        while log.read_until(b'\n', &mut line).await? > 0 {
            let (time, text) = params
                .timestamps
                .then(|| dated(&line))
                .flatten()
                .map_or((None, &line[..]), |(time, text)| (Some(time), text));
            if time.is_none() || time > printed_until {
                print_line(is_marked.then_some(pod), text)?;
                *position = Position { time: time.max(position.time), has_lines: true };
            }
            line.clear();
        }
        Ok(())
    }
}
