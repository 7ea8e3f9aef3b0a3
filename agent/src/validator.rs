//! One pass over the node: gather the rules, probe, read the kernel log, judge.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{Clearance, NodeReportStatus, Telemetry},
    judgement::Judgement,
    recipe::RecipeFile,
    snapshot::{Readings, Values, kubernetes, section},
    text::with_causes,
    verdict::{self, Check, Verdict},
};

use crate::{
    assessment::Assessment,
    cluster::Orders,
    health::{self, Finding},
    host::{Host, Wanted, device_plugin},
    kernel_log::{Bell, Catalogue, Follower, LogError},
    maintenance,
    probe::{Observation, Prober},
    recovery::{Pass, Recovery},
    rules::Rules,
    state::{Memory, StateDir, StateError},
};

pub(crate) struct Validator {
    host: Host,
    prober: Prober,
    catalogue: Catalogue,
    follower: Option<Follower>,
    file: Option<RecipeFile>,
    memory: Memory,
    state: Option<StateDir>,
    /// What the last probe found, and when.
    observed: Option<(Observation, Timestamp)>,
    /// What the API server says of itself, for a run that obeys no cluster.
    server: Option<Result<Values, String>>,
    /// `None` for a single run, which has no history to go by.
    good_checks_needed: Option<u32>,
}

impl Validator {
    pub(crate) fn new(
        host: Host,
        prober: Prober,
        catalogue: Catalogue,
        file: Option<RecipeFile>,
    ) -> Self {
        Self {
            host,
            prober,
            catalogue,
            follower: None,
            file,
            memory: Memory::default(),
            state: None,
            observed: None,
            server: None,
            good_checks_needed: None,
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
        let mut follower = follower
            .unwrap_or_else(|| Follower::new(self.host.path("dev/kmsg"), self.catalogue.clone()));
        let mut ledger = self.memory.ledger.clone();
        let reading =
            tokio::task::spawn_blocking(move || (follower.catch_up(&mut ledger), follower, ledger));
        let (news, follower, ledger) =
            reading.await.map_err(|error| LogError::Unreadable(error.to_string()))?;
        (self.follower, self.memory.ledger) = (Some(follower), ledger);
        news.map(|news| news || rebooted)
    }

    pub(crate) fn bell(&self) -> Option<Bell> {
        Bell::on(&self.host.path("dev/kmsg")).ok()
    }

    /// Judges news in the kernel log by the last probe, since the next may hang on that very fault.
    /// `None` unless the node is then not compliant: old readings prove nothing good.
    pub(crate) fn assess_news(&mut self, orders: Option<&Orders>) -> Option<Assessment> {
        let ((observation, taken), rules) =
            (self.observed.clone()?, self.rules(orders, Timestamp::now()));
        let assessment = self.judge(orders, &rules, observation, None, false);
        (assessment.report.verdict == Verdict::NonCompliant)
            .then_some(Assessment { taken, ..assessment })
    }

    /// `orders` is absent when there is no cluster to obey.
    pub(crate) async fn assess(&mut self, orders: Option<&Orders>, scheduled: bool) -> Assessment {
        let (taken, started) = (Timestamp::now(), std::time::Instant::now());
        let node = orders.and_then(|orders| orders.node.as_ref());
        let rules = self.rules(orders, taken);
        let wanted = Wanted::named(
            rules.readings().chain(orders.into_iter().flat_map(|orders| &orders.readings)),
        );
        let pause = node.and_then(|node| {
            maintenance::reason(node.labels(), &mut self.memory.maintenance_since, taken)
        });
        let mut observation = self.prober.observe(wanted, pause).await;
        observation.readings.merge(self.kubernetes_readings(orders));

        let log_error = self.follow_log().await.err();
        self.observed = Some((observation.clone(), taken));
        let assessment = self.judge(orders, &rules, observation, log_error.as_ref(), scheduled);
        if let Some(Err(error)) = self.state.as_mut().map(|state| state.save(&self.memory)) {
            tracing::warn!(error = with_causes(&error), "faults may not survive a restart");
        }
        Assessment { taken, took: started.elapsed(), ..assessment }
    }

    fn judge(
        &mut self,
        orders: Option<&Orders>,
        rules: &Rules,
        observation: Observation,
        log_error: Option<&LogError>,
        scheduled: bool,
    ) -> Assessment {
        let node = orders.and_then(|orders| orders.node.as_ref());
        let clearances = [
            node.and_then(|node| Clearance::from_annotations(node.annotations())),
            self.state.as_ref().and_then(StateDir::clearance),
        ];
        for clearance in clearances
            .into_iter()
            .flatten()
            .filter(|clearance| clearance.boot_id == self.memory.boot_id)
        {
            self.memory.ledger.clear_through(clearance.through);
        }
        self.memory.inventory.learn(&observation);
        let mut health = health::assess(&health::Evidence {
            observation: &observation,
            inventory: &self.memory.inventory,
            ledger: &self.memory.ledger,
            log_error,
            catalogue: &self.catalogue,
        });

        for fault in health.checks.iter_mut().filter(|check| check.fatal) {
            fault.held_by = fault
                .gpu
                .as_ref()
                .and_then(|gpu| device_plugin::holders(&self.host, gpu.uuid.as_ref()?));
        }

        let mut checks = rules.judge(&observation.readings);
        checks.append(&mut health.checks);
        let waived = rules.waive(&mut checks);
        let awaited = orders.and_then(Orders::awaited);
        // Checks made without the cluster's word say nothing about a recovery.
        if let Some(needed) = self.good_checks_needed.filter(|_| awaited.is_none()) {
            let pass =
                Pass { checks: &checks, waived: &waived, rules: &rules.identity(), scheduled };
            checks.extend(Recovery::advance(&mut self.memory.recovery, &pass, needed));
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
            last_fault_sequence: self
                .memory
                .ledger
                .faults
                .iter()
                .map(|fault| fault.last_sequence)
                .max(),
            recipes: rules.revisions.clone(),
            readings: observation.readings,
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

    fn rules(&mut self, orders: Option<&Orders>, now: Timestamp) -> Rules {
        let mut rules = Rules::default();
        let node = orders.and_then(|orders| orders.node.as_ref());
        if let Some(file) = &self.file {
            rules.add_file(file, node);
        }
        if let Some(node) = node {
            rules.add_override(node, now);
            if let Some(recipes) = orders.and_then(|orders| orders.recipes.as_ref()) {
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

    fn kubernetes_readings(&self, orders: Option<&Orders>) -> Readings {
        let [server, node] = if let Some(orders) = orders {
            [orders.server.clone(), orders.node.as_ref().map(kubernetes::node)]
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

impl Assessment {
    pub(crate) fn judgement(&self) -> Judgement {
        Judgement::new(self.report.checks.clone(), Vec::new(), self.notes.clone())
    }

    pub(crate) fn telemetry(&self) -> Telemetry {
        let loads = || self.gpus.iter().map(|gpu| &gpu.load);
        let (sum, count) = loads()
            .filter_map(|load| load.utilization_percent)
            .fold((0, 0), |(sum, n), p| (sum + p.min(100), n + 1));
        Telemetry {
            utilization: u32::checked_div(sum, count),
            memory_used_mib: loads()
                .filter_map(|load| load.memory_used_bytes)
                .map(|bytes| bytes >> 20)
                .reduce(u64::saturating_add),
        }
    }
}
