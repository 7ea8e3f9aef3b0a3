//! NodeRepairs: gathering the `sites`, carrying out their plan, and running the `checks`.

mod checks;
mod export;
mod sites;

use std::collections::{HashMap, HashSet};

use kube::ResourceExt;
use lattice_common::api::{NodeRepair, NodeRepairStatus, RepairPhase};

use super::{
    Context,
    context::{event, object},
};
use crate::{
    cache::{JobIndex, Watched, digest},
    fleet::{Fleet, PodInfo},
    repair::{self, Input, Plan, Removal, Settings, marks},
    scheduler::Repairs,
    writer::{Change, Object, Priority, Step, Verb},
};

/// The purpose of a write that takes a place in the budget.
const ADVANCE: &str = "advance";
const EVICT: &str = "evict";

#[derive(Default)]
pub(crate) struct RepairReconciler {
    sites: sites::Survey,
    checks: checks::CheckPods,
    /// The UIDs of pods whose eviction has had its dry run.
    tried: HashSet<String>,
    /// The versions that the metrics show.
    exported: Option<[u64; 3]>,
}

fn pod_object(context: &Context<'_>, pod: &PodInfo) -> Object {
    Object::new(context.cache.pods.kind, &pod.namespace, &pod.name)
}

fn is_starting(context: &Context<'_>, repair: &NodeRepair) -> bool {
    let target = object(context.cache.repairs.kind, repair).target();
    context.writes.queue.current(&target) == Some(ADVANCE)
        || context
            .writes
            .error(&target, ADVANCE)
            .is_some_and(crate::writer::WriteError::is_in_doubt)
}

/// While NodeRepairs cannot be watched: the nodes that joined `since` checks began, and are not known to have passed.
fn perhaps_unchecked(
    context: &Context<'_>,
    fleet: &Fleet,
    since: jiff::Timestamp,
) -> std::collections::BTreeMap<String, &'static str> {
    let repairs = context.cache.repairs.all();
    let passed = repairs.iter().filter(|repair| repair.phase() == RepairPhase::Succeeded);
    let passed: HashSet<_> = passed.map(|repair| repair.spec.node_name.as_str()).collect();
    let is_new = |node: &&crate::fleet::FleetNode| {
        node.node.creation_timestamp().is_some_and(|at| at.0 >= since)
            && !passed.contains(node.name())
    };
    let why = "may not have had its checks, and the controller cannot watch NodeRepairs";
    fleet.gpu_nodes().filter(is_new).map(|node| (node.name().to_owned(), why)).collect()
}

impl RepairReconciler {
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        jobs: &JobIndex,
    ) -> Repairs {
        let cache = context.cache;
        let cluster = cache.cluster_in_force();
        let spec = cluster.as_ref().map(|cluster| cluster.spec.clone()).unwrap_or_default();
        let mut conditions = cluster
            .iter()
            .flat_map(|cluster| &cluster.status)
            .flat_map(|status| &status.conditions);
        let checks_since = conditions.find(|found| found.type_ == repair::CHECKS_CONDITION);
        let checks_since = checks_since.map(|found| found.last_transition_time.0);
        if !cache.repairs.is_fresh() || context.options.observe_only {
            if self.exported.take().is_some() {
                context.metrics.repairs.reset();
            }
            let since = checks_since.filter(|_| !context.options.observe_only);
            let withheld = since.map(|since| perhaps_unchecked(context, fleet, since));
            return Repairs { withheld: withheld.unwrap_or_default(), ..Repairs::default() };
        }

        let (sites, is_work_waiting) = self.sites.take(context, fleet, jobs);
        let (settings, repairs) = (Settings::new(&spec.repair, sites.len()), cache.repairs.all());
        let unmade = std::mem::take(&mut self.checks.unmade);
        let input = Input {
            settings: &settings,
            sites: &sites,
            repairs: &repairs,
            pod: &|name| checks::state(context, name, &unmade),
            is_starting: &|repair| is_starting(context, repair),
            checks_since,
            is_work_waiting,
            now: context.now,
        };
        let plan = repair::plan(&input);
        let versions = [cache.repairs.version(), cache.clusters.version(), fleet.version];
        if self.exported.replace(versions) != Some(versions) {
            export::export(&context.metrics.repairs, &settings, &repairs, plan.is_paused);
        }
        write_repairs(context, fleet, &plan);
        mark_nodes(context, fleet, &plan);
        let giving_way = self.checks.reconcile(
            context,
            &plan.check_pods,
            &repairs,
            &spec.gpu.runtime_class_name,
        );
        let drained = self.drain(context, &plan);
        Repairs { withheld: plan.withheld, giving_way, drained }
    }

    /// Returns the pods whose attempts must end.
    fn drain(&mut self, context: &Context<'_>, plan: &Plan<'_>) -> HashMap<String, String> {
        let (tried, mut drained) = (std::mem::take(&mut self.tried), HashMap::new());
        for &(pod, removal, repair) in &plan.removals {
            let why = format!(
                "node {} is drained for NodeRepair {}",
                repair.spec.node_name,
                repair.name_any()
            );
            if removal == Removal::Requeue {
                drained.insert(pod.uid.clone(), why);
                continue;
            }
            let (object, is_dry_run) = (pod_object(context, pod), removal == Removal::DryRun);
            let write = object
                .target()
                .write(EVICT, Priority::Work)
                .based_on(digest(&(&pod.uid, is_dry_run)));
            let has_passed =
                tried.contains(&pod.uid) && context.writes.error(&write.target, EVICT).is_none();
            let step = Step::Evict { pod: object, uid: pod.uid.clone(), is_dry_run };
            if !is_dry_run {
                context
                    .writes
                    .submit(write, || Change::of([step]).noting(format!("evicted: {why}")));
            } else if has_passed || context.writes.submit(write, || Change::of([step])) {
                self.tried.insert(pod.uid.clone());
            }
        }
        drained
    }
}

fn write_repairs(context: &Context<'_>, fleet: &Fleet, plan: &Plan<'_>) {
    let kind = context.cache.repairs.kind;
    for repair in &plan.creations {
        let object = object(kind, repair);
        context.writes.submit(object.target().write("create", Priority::Work), || {
            Change::of([object.create(repair)]).noting(format!(
                "made it, for a {} of {}",
                repair.spec.action, repair.spec.node_name
            ))
        });
    }
    for (repair, status) in &plan.updates {
        write_status(context, fleet, repair, status);
    }
    for (repair, why) in &plan.deletions {
        let (object, uid) = (object(kind, *repair), repair.uid().unwrap_or_default());
        context
            .writes
            .submit(object.target().write("delete", Priority::Work).based_on(digest(&uid)), || {
                Change::of([object.delete(&uid)]).noting(format!("deleted, since {why}"))
            });
    }
}

fn write_status(
    context: &Context<'_>,
    fleet: &Fleet,
    repair: &NodeRepair,
    status: &NodeRepairStatus,
) {
    let (object, phase) = (object(context.cache.repairs.kind, repair), status.phase);
    let is_news = phase != repair.phase();
    let takes_a_place = is_news && matches!(phase, RepairPhase::Draining | RepairPhase::Repairing);
    let write =
        object.target().write(if takes_a_place { ADVANCE } else { "status" }, Priority::Work);
    context.writes.submit(write, || {
        let change = Change::of([object.replace_status(
            repair.metadata.resource_version.as_deref(),
            status,
            false,
        )]);
        if !is_news {
            return change;
        }
        let message = format!("NodeRepair {} is {phase}: {}", repair.name_any(), status.message);
        let news = fleet.get(&repair.spec.node_name).map(|node| {
            event(
                &*node.node,
                phase == RepairPhase::NeedsPerson,
                &format!("Repair{phase}"),
                &message,
            )
        });
        change.announcing(news).noting(message)
    });
}

fn mark_nodes(context: &Context<'_>, fleet: &Fleet, plan: &Plan<'_>) {
    for node in &fleet.nodes {
        let marks::Patch { operations, deeds } =
            marks::Patch::of(&node.node, plan.marks.get(node.name()));
        if operations.is_empty() {
            continue;
        }
        let object = object(context.cache.nodes.kind, &*node.node);
        let write =
            object.target().write("fence", Priority::NodeSafety).based_on(digest(&operations));
        context.writes.submit(write, || Change {
            notice: (!deeds.is_empty()).then(|| deeds.join(", and ")),
            ..Change::of([Step::Send(object, Verb::JsonPatch(operations))])
        });
    }
}
