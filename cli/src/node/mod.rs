//! `lattice node`: what an operator tells a node's agent, through annotations on its Node, and its `repair`.

mod repair;

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use lattice_common::{
    api::{Clearance, NodeReport, Override, names, stored_time},
    cluster::call,
    duration::{self, after},
    output,
};
use serde_json::json;

use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Lets a node take work for a while although checks fail
    Override {
        node: String,
        /// How long it lasts
        #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse, required_unless_present = "remove")]
        lasts: Option<Duration>,
        /// A check to waive [default: every recipe constraint, and no health finding]
        #[arg(long = "check", value_name = "NAME")]
        checks: Vec<String>,
        /// Shown beside each check that it waives
        #[arg(long)]
        reason: Option<String>,
        /// End it now
        #[arg(long, conflicts_with_all = ["lasts", "checks", "reason"])]
        remove: bool,
    },
    /// Forgets the faults that a node has reported from its kernel log, as after a GPU reset
    ClearFaults { node: String },
    /// Takes a node's hardware as it now is for what it should have, after a deliberate change
    AcceptHardware { node: String },
    /// Drains, checks, resets or reboots a node or a pool, within maxUnavailable
    Repair(repair::Options),
}

pub(crate) async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let (node, annotations, said) = match command {
        Command::Override { node, lasts, checks, reason, .. } => {
            let until = lasts.map(|lasts| stored_time(after(Timestamp::now(), lasts)).0);
            let checks = (!checks.is_empty()).then(|| checks.join(","));
            let said = until.map_or_else(
                || "has no override".to_owned(),
                |until| format!("is overridden until {until}"),
            );
            (
                node,
                json!({Override::UNTIL: until, Override::CHECKS: checks, Override::REASON: reason}),
                said,
            )
        }
        Command::Repair(options) => return options.run(&client).await,
        Command::AcceptHardware { node } => (
            node,
            json!({names::HARDWARE_ACCEPTED_ANNOTATION: Timestamp::now()}),
            "has its hardware accepted as it now is, and returns after a few good checks"
                .to_owned(),
        ),
        Command::ClearFaults { node } => {
            let report = call(Api::<NodeReport>::all(client.clone()).get(&node))
                .await
                .context("cannot read the node's report")?;
            let status = report.status.unwrap_or_default();
            let Some(through) = status.last_fault_sequence else {
                return Ok(output::print(&format!("{node} has no logged fault"))?);
            };
            let clearance = json!(Clearance { boot_id: status.boot_id, through }).to_string();
            (
                node,
                json!({Clearance::ANNOTATION: clearance}),
                "has its logged faults cleared, and returns after a few good checks".to_owned(),
            )
        }
    };
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    call(Api::<Node>::all(client).patch_metadata(&node, &PatchParams::default(), &patch))
        .await
        .context("cannot annotate the Node")?;
    Ok(output::print(&format!("{node} {said}"))?)
}
