//! `snapshot`: every reading of this node, in AICR's format.

use anyhow::Context;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use lattice_common::{
    api::stored_time,
    cluster::{Connection, call},
    output::{Format, Outcome},
    snapshot::{Snapshot, kubernetes, present, section},
};

use super::ProbeOptions;
use crate::host::WantedReadings;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    probe: ProbeOptions,
    #[arg(long, short, default_value = "yaml", value_name = "FORMAT")]
    output: Format,
    /// Also read K8s.server and K8s.node from the cluster, for the Node of this name
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<Outcome> {
    let everything = WantedReadings { everything: true, ..WantedReadings::default() };
    let mut readings = options.probe.prober()?.observe(everything, None).await.readings;
    if let Some(name) = &options.node_name {
        let client = options.connection.client().await?;
        let node = call(Api::<Node>::all(client.clone()).get(name))
            .await
            .context("cannot read the Node")?;
        readings.insert(section::K8S_NODE, kubernetes::node(&node));
        readings.insert(section::K8S_SERVER, kubernetes::server(&client).await?);
    }
    for (readings, reason) in readings.gaps() {
        tracing::warn!(readings, reason, "left out");
    }
    let host_name =
        readings.get(section::OS_SYSCTL, "/proc/sys/kernel/hostname").map(str::to_owned);
    let metadata = present([
        ("timestamp", Some(stored_time(jiff::Timestamp::now()).0.to_string())),
        ("version", Some(concat!("lattice-", env!("CARGO_PKG_VERSION")).to_owned())),
        (
            "source-node",
            options.node_name.or_else(|| std::env::var("NODE_NAME").ok()).or(host_name),
        ),
    ]);
    options.output.print(&Snapshot { metadata, readings })?;
    Ok(Outcome::Done)
}
