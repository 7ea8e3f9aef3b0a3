//! `node-validate`: its options, and the single run.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use lattice_common::{
    api::names,
    cluster::{Connection, REQUEST_LIMIT},
    duration,
    output::{Format, Outcome},
    recipe::RecipeFile,
    snapshot::{kubernetes, section},
    source::{Source, Sources},
    verdict::Verdict,
};

use super::{ProbeOptions, gate::GateFile, validate_loop};
use crate::{
    cluster::{Identity, NodeInputs, Publisher, Watches},
    health::FindingPolicy,
    kernel_log::XidPolicy,
    probe::Sensors,
    repair::{self, Repairer},
    validator::Validator,
};

/// What a single run is trusted for three of.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// An AICR RecipeResult or a NodeRecipe: a path, -, an http(s) URL or cm://NAMESPACE/NAME
    #[arg(long, short, value_name = "SRC")]
    recipe: Option<Source>,
    #[command(flatten)]
    pub(super) probe: ProbeOptions,
    /// Exit with status 1 unless the node is compliant
    #[arg(long, conflicts_with = "interval")]
    fail_on_drift: bool,
    #[arg(long, short, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// Obey the cluster's NodeRecipes, and publish the report, label and Lease of this Node
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    /// Keep running, and judge the node this often
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    interval: Option<Duration>,
    #[command(flatten)]
    pub(super) endpoint: lattice_common::daemon::Endpoint,
    /// The controller's namespace, which holds the Lease
    #[arg(long, short, default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    namespace: String,
    /// Where faults and the hardware are remembered, and the gate's verdict is written
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The Node label that holds the verdict
    #[arg(long, default_value = names::COMPLIANT_LABEL, value_name = "KEY")]
    label_key: String,
    /// Report, but change no label
    #[arg(long)]
    observe_only: bool,
    /// Good checks in a row that a node needs to become compliant again
    #[arg(long, default_value_t = 3, value_name = "N")]
    pub(super) recovery_checks: u32,
    #[command(flatten)]
    xid_policy: XidPolicy,
    #[command(flatten)]
    finding_policy: FindingPolicy,
    /// A program that prints the BMC's sensors as `ipmitool sdr elist` does [default: the host's ipmitool]
    #[arg(long, value_name = "PROGRAM")]
    bmc_command: Option<PathBuf>,
    /// How long a single run waits for slow sensors
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = duration::parse, conflicts_with = "interval")]
    sensor_timeout: Duration,
    #[command(flatten)]
    repair: repair::Options,
    #[command(flatten)]
    connection: Connection,
}

/// The agent's link to the cluster.
pub(super) struct Link {
    pub(super) node: String,
    pub(super) watches: Watches,
    pub(super) publisher: Publisher,
    pub(super) repairer: Option<Repairer>,
}

impl Link {
    /// The orders once they have all arrived, or as they stand after `patience`.
    pub(super) async fn inputs(&mut self, patience: Duration) -> NodeInputs {
        let inputs = &mut self.watches.inputs;
        drop(tokio::time::timeout(patience, inputs.wait_for(NodeInputs::is_settled)).await);
        inputs.borrow_and_update().clone()
    }
}

pub(crate) async fn run(options: Options) -> anyhow::Result<Outcome> {
    let file = match &options.recipe {
        Some(source) => Some(RecipeFile::load(source, &Sources(options.connection.clone())).await?),
        None => None,
    };
    let names_server = file
        .iter()
        .flat_map(|file| file.recipe.readings())
        .any(|(_, name)| name.section == section::K8S_SERVER);
    let host = options.probe.host.host()?;
    let sensors = Sensors::start(&host, options.bmc_command.clone(), options.interval);
    let (xids, findings) = (options.xid_policy.clone(), options.finding_policy.clone());
    let mut validator =
        Validator::new(host, options.probe.prober()?, sensors, xids, findings, file);
    if names_server && options.node_name.is_none() && options.connection.is_meant() {
        let answer = async { kubernetes::server(&options.connection.client().await?).await };
        validator.know_server(answer.await.map_err(|error| error.to_string()));
    }
    let interval = options.interval.unwrap_or(DEFAULT_INTERVAL);
    let state =
        options.state_dir.as_deref().map(|folder| validator.remember_in(folder)).transpose()?;
    let valid_for = Publisher::lease_duration(interval).max(interval + options.probe.probe_timeout);
    let gate = state.map(|state| GateFile { path: state.gate_file(), valid_for });
    let mut link = link(&options, interval).await?;
    if options.interval.is_some() {
        return Box::pin(validate_loop::run(&options, interval, validator, link, gate)).await;
    }

    let inputs = match &mut link {
        Some(link) => Some(link.inputs(REQUEST_LIMIT).await),
        None => None,
    };
    let probed = validator.probe(inputs.as_ref()).await;
    validator.sensors.wait(options.sensor_timeout).await;
    let assessment = validator.assess(probed, inputs.as_ref(), true).await;
    options.output.print(&assessment.judgement())?;
    if let Some(awaited) = inputs.as_ref().and_then(NodeInputs::awaited) {
        bail!("nothing was published; still waiting for {awaited}");
    }
    if let Some(gate) = gate {
        gate.write(&assessment)?;
    }
    if let Some(Link { watches, mut publisher, .. }) = link {
        let seen = watches.published.borrow().clone();
        publisher.publish(&assessment, &seen).await.context("cannot publish the verdict")?;
    }
    Ok(Outcome::refused_if(
        options.fail_on_drift && assessment.report.verdict != Verdict::Compliant,
    ))
}

async fn link(options: &Options, interval: Duration) -> anyhow::Result<Option<Link>> {
    let Some(node) = options.node_name.clone() else { return Ok(None) };
    let client = options.connection.client().await?;
    let label_key = (!options.observe_only).then(|| options.label_key.clone());
    let identity = Identity { node: node.clone(), namespace: options.namespace.clone(), label_key };
    let watches = Watches::start(&client, &identity);
    let host = options.probe.host.host()?;
    let state_dir = options.state_dir.as_deref().filter(|_| options.repair.allow_repair);
    let repairer = state_dir
        .map(|folder| Repairer::new(&options.repair, client.clone(), &node, host, folder))
        .transpose()?;
    let publisher = Publisher::new(client, identity, interval);
    Ok(Some(Link { node, watches, publisher, repairer }))
}
