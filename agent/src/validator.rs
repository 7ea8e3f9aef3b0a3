//! One pass over the node: gather the rules, probe, read the kernel log, judge.

use std::{
    path::Path,
    rc::Rc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{Clearance, NodeReportStatus, RepairReport, names},
    recipe::RecipeFile,
    snapshot::{Readings, Values, kubernetes, section},
    text::with_causes,
    verdict::{self, Check, Verdict},
};
use tokio::sync::Mutex;

use crate::{
    assessment::Assessment,
    cluster::NodeInputs,
    health::{self, Finding, FindingPolicy},
    host::{Host, WantedReadings, device_plugin},
    hysteresis::{Hysteresis, Sample},
    kernel_log::{Follower, KmsgWatcher, LogError, XidPolicy},
    operator_pause,
    probe::{Observation, Prober, Sensors},
    rules::Rules,
    state::{PersistedState, StateDir, StateError},
};

pub(crate) struct Validator {
    host: Host,
    prober: Rc<Mutex<Prober>>,
    pub(crate) sensors: Sensors,
    xid_policy: XidPolicy,
    finding_policy: FindingPolicy,
    follower: Option<Follower>,
    file: Option<RecipeFile>,
    memory: PersistedState,
    state: Option<StateDir>,
    /// What the last probe found, and when.
    observed: Option<(Observation, Timestamp)>,
    /// What the API server says of itself, for a run that obeys no cluster.
    server: Option<Result<Values, String>>,
    /// `None` for a single run, which has no history to go by.
    good_checks_needed: Option<u32>,
    pub(crate) repair: Option<RepairReport>,
    /// A probe would count as a client of the GPUs, and make their reset fail.
    pub(crate) is_resetting: bool,
}

/// A probe that has ended, and what the node is to be judged by.
pub(crate) struct Probed {
    observation: Observation,
    rules: Rules,
    taken: Timestamp,
    started: Instant,
}

impl Validator {
    pub(crate) fn new(
        host: Host,
        prober: Prober,
        sensors: Sensors,
        xid_policy: XidPolicy,
        finding_policy: FindingPolicy,
        file: Option<RecipeFile>,
    ) -> Self {
        Self {
            host,
            prober: Rc::new(prober.into()),
            sensors,
            xid_policy,
            finding_policy,
            follower: None,
            file,
            memory: PersistedState::default(),
            state: None,
            observed: None,
            server: None,
            good_checks_needed: None,
            repair: None,
            is_resetting: false,
        }
    }

    pub(crate) fn remember_in(&mut self, folder: &Path) -> Result<&StateDir, StateError> {
        let (state, memory) = StateDir::open(folder)?;
        self.memory = memory;
        Ok(self.state.insert(state))
    }

    pub(crate) fn know_server(&mut self, answer: Result<Values, String>) {
        self.server = Some(answer);
    }

    pub(crate) fn recover_after(&mut self, good_checks: u32) {
        self.good_checks_needed = Some(good_checks);
    }

    /// Reads what is new in the kernel log. Returns whether that may change the verdict.
    pub(crate) async fn follow_log(&mut self) -> Result<bool, LogError> {
        let rebooted = self.memory.enter_boot(&self.host.boot_id());
        self.observed.take_if(|_| rebooted);
        let follower = self.follower.take().filter(|_| !rebooted);
        let mut follower = follower.unwrap_or_else(|| {
            let follower = Follower::new(self.host.path("dev/kmsg"), self.xid_policy.clone());
            follower.first_of_boot(self.host.uptime().filter(|_| rebooted))
        });
        let mut fault_log = self.memory.fault_log.clone();
        let reading = tokio::task::spawn_blocking(move || {
            (follower.catch_up(&mut fault_log), follower, fault_log)
        });
        let (news, follower, fault_log) =
            reading.await.map_err(|error| LogError::Unreadable(error.to_string()))?;
        (self.follower, self.memory.fault_log) = (Some(follower), fault_log);
        news.map(|news| news || rebooted)
    }

    /// The last record of the kernel log, as it now is, that a fault rests on.
    pub(crate) async fn logged_through(&mut self) -> Option<u64> {
        drop(self.follow_log().await);
        self.memory.fault_log.last_sequence()
    }

    pub(crate) fn forget_what_a_reset_mends(&mut self, gpus: &[String], through: Option<u64>) {
        self.memory.fault_log.clear_for_reset(gpus, through, &self.xid_policy);
        for gpu in gpus {
            self.memory.baseline.forget_link_errors(gpu);
        }
        self.save();
    }

    fn save(&mut self) {
        if let Some(Err(error)) = self.state.as_mut().map(|state| state.save(&self.memory)) {
            tracing::warn!(error = with_causes(&error), "faults may not survive a restart");
        }
    }

    pub(crate) fn kmsg_watcher(&self) -> Option<KmsgWatcher> {
        KmsgWatcher::on(&self.host.path("dev/kmsg")).ok()
    }

    /// Judges news in the kernel log by the last probe, since the next may hang on that very fault.
    /// `None` unless the node is then not compliant: old readings prove nothing good.
    pub(crate) fn assess_news(&mut self, inputs: Option<&NodeInputs>) -> Option<Assessment> {
        let ((observation, taken), rules) =
            (self.observed.clone()?, self.rules(inputs, Timestamp::now()));
        let assessment = self.judge(inputs, &rules, observation, None, false);
        (assessment.report.verdict == Verdict::NonCompliant)
            .then_some(Assessment { taken, ..assessment })
    }

    /// `inputs` is absent when there is no cluster to obey. The kernel log can be followed meanwhile.
    pub(crate) fn probe(
        &mut self,
        inputs: Option<&NodeInputs>,
    ) -> impl Future<Output = Probed> + use<> {
        let (taken, started) = (Timestamp::now(), Instant::now());
        let node = inputs.and_then(|inputs| inputs.node.as_ref());
        let rules = self.rules(inputs, taken);
        let wanted = WantedReadings::named(
            rules.readings().chain(inputs.into_iter().flat_map(|inputs| &inputs.readings)),
        );
        let pause = node.and_then(|node| {
            operator_pause::reason(node.labels(), &mut self.memory.paused_since, taken)
        });
        let pause = self.is_resetting.then(|| "a GPU reset".to_owned()).or(pause);
        let prober = self.prober.clone();
        async move {
            let observation = prober.lock().await.observe(wanted, pause).await;
            Probed { observation, rules, taken, started }
        }
    }

    pub(crate) async fn assess(
        &mut self,
        probed: Probed,
        inputs: Option<&NodeInputs>,
        scheduled: bool,
    ) -> Assessment {
        let Probed { mut observation, rules, taken, started } = probed;
        observation.readings.merge(self.kubernetes_readings(inputs));
        let log_error = self.follow_log().await.err();
        self.accept_hardware(inputs);
        self.memory.baseline.learn(&observation, &self.memory.boot_id, Timestamp::now());
        self.observed = Some((observation.clone(), taken));
        let assessment = self.judge(inputs, &rules, observation, log_error.as_ref(), scheduled);
        self.save();
        Assessment { taken, took: started.elapsed(), ..assessment }
    }

    fn accept_hardware(&mut self, inputs: Option<&NodeInputs>) {
        let node = inputs.and_then(|inputs| inputs.node.as_ref());
        let of_node = node
            .and_then(|node| node.annotations().get(names::HARDWARE_ACCEPTED_ANNOTATION))
            .cloned();
        for (source, word) in
            [("node", of_node), ("folder", self.state.as_ref().and_then(StateDir::acceptance))]
        {
            if word.is_some_and(|word| self.memory.baseline.accept(source, &word)) {
                tracing::info!(source, "taking the hardware as it now is");
                self.memory.inventory.reboot();
                self.memory.baseline.accept_fans(&self.sensors.alarms());
            }
        }
    }

    fn judge(
        &mut self,
        inputs: Option<&NodeInputs>,
        rules: &Rules,
        observation: Observation,
        log_error: Option<&LogError>,
        scheduled: bool,
    ) -> Assessment {
        let node = inputs.and_then(|inputs| inputs.node.as_ref());
        let clearances = [
            node.and_then(|node| Clearance::from_annotations(node.annotations())),
            self.state.as_ref().and_then(StateDir::clearance),
        ];
        for clearance in clearances
            .into_iter()
            .flatten()
            .filter(|clearance| clearance.boot_id == self.memory.boot_id)
        {
            self.memory.fault_log.clear_through(clearance.through);
        }
        self.memory.inventory.learn(&observation);
        let mut health = health::assess(&health::Evidence {
            observation: &observation,
            inventory: &self.memory.inventory,
            fault_log: &self.memory.fault_log,
            log_error,
            xid_policy: &self.xid_policy,
            finding_policy: &self.finding_policy,
            has_lost_records: self.follower.as_ref().is_some_and(Follower::has_lost_records),
            baseline: &self.memory.baseline,
            alarms: &self.sensors.alarms(),
            now: Timestamp::now(),
        });

        for fault in health.checks.iter_mut().filter(|check| check.fatal) {
            let uuid = fault.gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref());
            fault.held_by = uuid.and_then(|uuid| {
                device_plugin::holders(&self.host, uuid, self.memory.inventory.minor(uuid))
            });
        }

        let mut checks = rules.judge(&observation.readings);
        checks.append(&mut health.checks);
        let waived = rules.waive(&mut checks);
        let awaited = inputs.and_then(NodeInputs::awaited);
        // Checks made without the cluster's word say nothing about a recovery.
        if let Some(needed) = self.good_checks_needed.filter(|_| awaited.is_none()) {
            let pass =
                Sample { checks: &checks, waived: &waived, rules: &rules.identity(), scheduled };
            checks.extend(Hysteresis::advance(&mut self.memory.hysteresis, &pass, needed));
        }
        checks.extend(
            rules.problems.iter().cloned().chain(awaited.map(|what| self.cluster_unheard(&what))),
        );
        health.gpus.iter_mut().for_each(|gpu| gpu.settle(&checks));

        let count = |gpus: usize| u32::try_from(gpus).unwrap_or(u32::MAX);
        let report = NodeReportStatus {
            verdict: Verdict::of(&checks),
            message: verdict::reason(&checks),
            boot_id: self.memory.boot_id.clone(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            expected_gpus: count(health.gpus.len()).max(rules.least_gpus()),
            healthy_gpus: count(health.gpus.iter().filter(|gpu| gpu.report.healthy).count()),
            gpus: health.gpus.iter().map(|gpu| gpu.report.clone()).collect(),
            last_fault_sequence: self.memory.fault_log.last_sequence(),
            recipes: rules.revisions.clone(),
            readings: observation.readings,
            repair: self.repair.clone(),
            checks,
            ..NodeReportStatus::default()
        };
        Assessment {
            report,
            gpus: health.gpus,
            notes: rules.notes(),
            expires: rules.expiry(),
            taken: Timestamp::now(),
            took: Duration::ZERO,
        }
    }

    fn rules(&mut self, inputs: Option<&NodeInputs>, now: Timestamp) -> Rules {
        let mut rules = Rules::default();
        let node = inputs.and_then(|inputs| inputs.node.as_ref());
        if let Some(file) = &self.file {
            rules.add_file(file, node);
        }
        if let Some(node) = node {
            rules.add_override(node, now);
            if let Some(recipes) = inputs.and_then(|inputs| inputs.recipes.as_ref()) {
                rules.add_cluster_recipes(recipes.values(), node, &mut self.memory.recipes);
            }
        }
        rules
    }

    fn cluster_unheard(&self, awaited: &str) -> Check {
        let finding = Finding::unknown(
            "cluster",
            "the cluster's NodeRecipes are known",
            format!("waiting for {awaited}"),
        );
        // Nothing is published meanwhile, so a recipe that was given can stand by itself.
        let finding = if self.file.is_some() { finding.warning() } else { finding };
        finding.remedy(
            "Check that the API server can be reached and Lattice's CRDs are installed.",
            "its answer",
        )
    }

    fn kubernetes_readings(&self, inputs: Option<&NodeInputs>) -> Readings {
        let [server, node] = if let Some(inputs) = inputs {
            [inputs.server.clone(), inputs.node.as_ref().map(kubernetes::node)]
                .map(|values| values.ok_or_else(|| "the API server has not answered".to_owned()))
        } else {
            let unasked = |flag| Err(format!("no cluster was asked; give {flag}"));
            [self.server.clone().unwrap_or_else(|| unasked("--kubeconfig")), unasked("--node-name")]
        };
        let mut readings = Readings::default();
        for (name, read) in [(section::K8S_SERVER, server), (section::K8S_NODE, node)] {
            match read {
                Ok(values) => readings.insert(name, values),
                Err(why) => readings.insert_gap(name, why),
            }
        }
        readings
    }
}
