//! One pass: each reconciler in turn reads memory and says what to write. Nothing in it waits.
//!
//! Reconcilers do not know each other. What one works out for another is handed over here.

use std::rc::Rc;

use jiff::Timestamp;
use kube::Client;

use crate::{
    cache::{Cache, Index, JobIndex},
    config::{AdmissionMode, Options},
    fleet::Fleet,
    lifecycle::{FaultHold, mesh::Breaches},
    metrics::Metrics,
    reconcile::{
        Context,
        accounting::AccountingReconciler,
        cluster::ClusterReconciler,
        drift::DriftReconciler,
        gang::GangReconciler,
        job::{self, JobReconciler},
        kueue,
        model::ModelReconciler,
        node::NodeReconciler,
        quotas_left,
        recipe::RecipeReconciler,
        repair::RepairReconciler,
        scheduler::{SchedulerReconciler, Work},
        service::ServiceReconciler,
        storage::StorageReconciler,
        suspect::SuspectReconciler,
    },
    writer::{Batch, Intent},
};

pub(super) struct Reconcilers {
    of_cache: CacheReconcilers,
    drift: DriftReconciler,
}

/// Those that need no client.
#[derive(Default)]
pub(crate) struct CacheReconcilers {
    index: Index,
    jobs: JobIndex,
    recipes: RecipeReconciler,
    nodes: NodeReconciler,
    of_workloads: WorkloadReconcilers,
}

#[derive(Default)]
struct WorkloadReconcilers {
    models: ModelReconciler,
    storage: StorageReconciler,
    cluster: ClusterReconciler,
    breaches: Breaches,
    hold: FaultHold,
    suspects: SuspectReconciler,
    repairs: RepairReconciler,
    jobs: JobReconciler,
    gangs: GangReconciler,
    scheduler: SchedulerReconciler,
    accounting: AccountingReconciler,
    services: ServiceReconciler,
}

impl Reconcilers {
    pub(super) fn new(client: Client) -> Self {
        Self { of_cache: CacheReconcilers::default(), drift: DriftReconciler::new(client) }
    }

    pub(super) fn pass(
        &mut self,
        cache: &Cache,
        options: &Options,
        metrics: &Metrics,
        writes: Batch<'_>,
        now: Timestamp,
    ) -> Vec<Intent> {
        self.of_cache.pass(cache, options, metrics, writes, now, |context, fleet| {
            self.drift.reconcile(context, fleet);
        })
    }
}

impl CacheReconcilers {
    /// `last` runs only if workloads were decided on.
    pub(crate) fn pass(
        &mut self,
        cache: &Cache,
        options: &Options,
        metrics: &Metrics,
        writes: Batch<'_>,
        now: Timestamp,
        last: impl FnOnce(&Context<'_>, &Fleet),
    ) -> Vec<Intent> {
        self.index.refresh(cache, &mut self.jobs, now);
        let context = Context { options, cache, index: &self.index, metrics, writes, now };
        // A node loses its label even while workloads must wait for some other watch.
        let knows_nodes = cache.nodes.is_fresh()
            && cache.reports.is_fresh()
            && cache.leases.is_fresh()
            && cache.recipes.is_fresh();
        if knows_nodes {
            let recipes = self.recipes.reconcile(&context);
            let fleet: Rc<Fleet> = self.nodes.reconcile(&context, &recipes);
            if cache.is_fresh() {
                self.of_workloads.pass(&context, &fleet, &mut self.jobs);
                last(&context, &fleet);
            }
        }
        context.writes.into_intents()
    }
}

impl WorkloadReconcilers {
    fn pass(&mut self, context: &Context<'_>, fleet: &Fleet, jobs: &mut JobIndex) {
        let policy = self.scheduler.policy(context);
        let models = self.models.reconcile(context, fleet, jobs, &policy);
        let attachments = self.storage.reconcile(context, fleet, jobs);
        let compiler = self.cluster.reconcile(context, jobs, models, attachments);
        self.breaches.find(&context.index.pods, context.now);
        self.hold.observe(fleet, context.options.mass_failure_hold, context.now);

        self.suspects.reconcile(context, fleet, &policy, jobs);
        self.jobs.prepare(context, compiler, &policy, jobs);
        let repairs = &self.repairs.reconcile(context, fleet, jobs);
        let (breaches, hold) = (&self.breaches, &self.hold);
        self.jobs.reconcile(
            &job::Surroundings {
                context,
                fleet,
                compiler,
                breaches,
                hold,
                policy: &policy,
                repairs,
            },
            jobs,
        );
        let stored_quotas = context.cache.quotas.all();
        let quotas = &mut quotas_left(context, &stored_quotas, jobs);
        let (candidates, mut assumed) = job::candidates(context, compiler, jobs, quotas);
        let gangs = self.gangs.reconcile(context, fleet, hold, &policy, repairs);
        assumed.extend(match context.options.admission {
            AdmissionMode::Native => {
                let work = Work { jobs, candidates: &candidates, gangs: &gangs, repairs };
                let (assumed, decisions) =
                    self.scheduler.reconcile(context, fleet, compiler, work, quotas);
                self.gangs.carry_out(context, &gangs, decisions);
                assumed
            }
            AdmissionMode::Kueue => kueue::reconcile(context, compiler, jobs, &candidates, quotas),
            AdmissionMode::Off => Vec::new(),
        });
        self.accounting.reconcile(context, fleet, jobs, &gangs, repairs, &self.scheduler.reserved);
        for (key, status) in assumed {
            if let Some(info) = jobs.unfinished.get_mut(&key) {
                info.assumed = Some(Box::new(status));
            }
        }
        self.services.reconcile(context, fleet, compiler, breaches, hold, &policy);
    }
}
