//! Taking the step that a NodeRepair orders for this node.
//!
//! The controller announces each order on the Node. It is written to a journal before its `programs`
//! run, so that no restart takes it twice.

mod programs;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::{Api, Client};
use lattice_common::{
    api::{NodeRepair, OrderState, RepairAction, RepairMark, RepairReport, RepairStep},
    cluster::call,
    text::with_causes,
};
use programs::{ProgramError, Programs};
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, task::JoinHandle};

use crate::{
    host::Host,
    state::{self, StateError},
    validator::Validator,
};

#[derive(Debug, clap::Args)]
#[group(id = "repair")]
pub(crate) struct Options {
    /// Reset this node's GPUs, or reboot it, when a NodeRepair for it says so
    #[arg(long, requires_all = ["node_name", "interval", "state_dir"])]
    pub(crate) allow_repair: bool,
    /// A program that resets the GPUs whose PCI addresses it is given [default: the host's nvidia-smi]
    #[arg(long, value_name = "PROGRAM")]
    reset_command: Option<PathBuf>,
    /// A program that reboots this machine [default: the host's systemctl or reboot]
    #[arg(long, value_name = "PROGRAM")]
    reboot_command: Option<PathBuf>,
}

/// The last order that was taken.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Journal {
    action: RepairAction,
    report: RepairReport,
}

struct Running {
    task: JoinHandle<Result<(), ProgramError>>,
    gpus: Vec<String>,
    /// The last record of the kernel log before it began. Later faults are not mended by it.
    logged_through: Option<u64>,
}

pub(crate) struct Repairer {
    api: Api<NodeRepair>,
    node: String,
    programs: Programs,
    journal: Journal,
    journal_file: PathBuf,
    running: Option<Running>,
    ended: Arc<Notify>,
}

impl Repairer {
    pub(crate) fn new(
        options: &Options,
        client: Client,
        node: &str,
        host: Host,
        state_dir: &Path,
    ) -> Result<Self, StateError> {
        let journal_file = state_dir.join("repair.json");
        let mut journal: Journal = state::read_or_set_aside(&journal_file)?.unwrap_or_default();
        if journal.action == RepairAction::Reset && journal.report.state == OrderState::Started {
            journal.report.state = OrderState::Failed;
            "the agent stopped during the reset".clone_into(&mut journal.report.message);
        }
        let programs = Programs {
            host,
            reset: options.reset_command.clone(),
            reboot: options.reboot_command.clone(),
            log: state_dir.join("repair.log"),
        };
        Ok(Self {
            api: Api::all(client),
            node: node.to_owned(),
            programs,
            journal,
            journal_file,
            running: None,
            ended: Arc::default(),
        })
    }

    pub(crate) fn report(&self) -> RepairReport {
        self.journal.report.clone()
    }

    /// Returns when a step has ended.
    pub(crate) async fn ended(&self) {
        self.ended.notified().await;
    }

    /// Only while no probe runs. Returns whether the report has changed.
    pub(crate) async fn advance(
        &mut self,
        mark: Option<&RepairMark>,
        validator: &mut Validator,
    ) -> bool {
        let before = self.report();
        if let Some(running) = self.running.take_if(|running| running.task.is_finished()) {
            self.finish(running, validator).await;
        }
        let is_new = |mark: &&RepairMark| mark.order.as_ref().is_some_and(|id| *id != before.order);
        if let Some(mark) = mark.filter(is_new)
            && let Some((order, step)) = self.confirmed(&mark.name).await
        {
            self.begin(order, step, validator).await;
        }
        validator.repair = Some(self.report());
        validator.is_resetting =
            self.running.is_some() && self.journal.action == RepairAction::Reset;
        self.report() != before
    }

    /// Read afresh, since a watch that catches up shows orders that were withdrawn long ago.
    async fn confirmed(&self, name: &str) -> Option<(String, RepairStep)> {
        let found = call(self.api.get_opt(name)).await;
        let repair =
            found.inspect_err(|error| tracing::warn!(%error, name, "cannot read a NodeRepair"));
        let repair = repair.ok()?.filter(|repair| repair.spec.node_name == self.node)?;
        let (order, step) = repair.order()?;
        let is_due = order != self.journal.report.order
            && step.boot_id == self.programs.host.boot_id()
            // A reset can hang for good, and a reboot is then its cure.
            && (self.running.is_none() || step.action == RepairAction::Reboot);
        is_due.then(|| (order, step.clone()))
    }

    async fn begin(&mut self, order: String, step: RepairStep, validator: &mut Validator) {
        let RepairStep { action, gpus, .. } = step;
        let report = RepairReport { state: OrderState::Started, order, message: String::new() };
        self.journal = Journal { action, report };
        let is_reset = action == RepairAction::Reset && !gpus.is_empty();
        if !is_reset && action != RepairAction::Reboot {
            return self
                .record(Err("the order is neither a reboot nor a reset of some GPUs".to_owned()));
        }
        if let Err(error) = state::write_file(&self.journal_file, &self.journal) {
            return self.record(Err(format!("it was not tried: {}", with_causes(&error))));
        }
        tracing::info!(%action, ?gpus, "repairing this node");
        let logged_through = validator.logged_through().await;
        let (programs, addresses, ended) =
            (self.programs.clone(), gpus.clone(), self.ended.clone());
        let task = tokio::spawn(async move {
            let outcome =
                if is_reset { programs.reset(&addresses).await } else { programs.reboot().await };
            ended.notify_one();
            outcome
        });
        self.running = Some(Running { task, gpus, logged_through });
    }

    async fn finish(&mut self, running: Running, validator: &mut Validator) {
        let outcome = match running.task.await {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        if outcome.is_ok() && self.journal.action == RepairAction::Reset {
            validator.forget_what_a_reset_mends(&running.gpus, running.logged_through);
        }
        self.record(outcome);
    }

    fn record(&mut self, outcome: Result<(), String>) {
        let report = &mut self.journal.report;
        report.state = if outcome.is_ok() { OrderState::Done } else { OrderState::Failed };
        report.message = outcome.err().unwrap_or_default();
        tracing::info!(state = ?report.state, cause = report.message, "a repair's step has ended");
        if let Err(error) = state::write_file(&self.journal_file, &self.journal) {
            tracing::warn!(error = with_causes(&error), "its outcome may not survive a restart");
        }
    }
}
