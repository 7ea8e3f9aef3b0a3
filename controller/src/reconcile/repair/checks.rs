//! Making, reading and removing the pods of checks.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    time::Duration,
};

use lattice_common::{
    api::{CheckFormat, NodeRepair, RepairPhase},
    duration::between,
};

use super::pod_object;
use crate::{
    cache::digest,
    fleet::{PodInfo, pods::PodPhase},
    reconcile::Context,
    repair::check_pod::{self, Exit, PodState, Wanted},
    writer::{Change, Object, Priority, Step, WriteError},
};

const CREATE: &str = "create";
const READ: &str = "read log";
const MOST_READS: u32 = 4;
/// Before a pod that its kubelet turned away is replaced.
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct CheckPods {
    /// By name: why a pod cannot be made.
    pub(super) unmade: HashMap<String, String>,
}

/// A tenant can give its pods the label too.
pub(super) fn is_ours(context: &Context<'_>, pod: &PodInfo) -> bool {
    pod.check.is_some() && pod.namespace == context.options.namespace
}

fn object(context: &Context<'_>, name: &str) -> Object {
    Object::new(context.cache.pods.kind, &context.options.namespace, name)
}

/// Its log, or else its termination message. `None` while that may yet be read.
fn output(context: &Context<'_>, pod: &PodInfo, message: &str) -> Option<String> {
    if let Some(log) = context.cache.logs.borrow().get(&pod.uid) {
        return Some(if log.is_empty() { message } else { log }.to_owned());
    }
    let outcome = context.writes.queue.outcome(&pod_object(context, pod).target(), READ)?;
    let error = outcome.error.as_ref()?;
    if message.is_empty() {
        (outcome.failures >= MOST_READS).then(|| error.to_string())
    } else {
        Some(message.to_owned())
    }
}

pub(super) fn state(
    context: &Context<'_>,
    name: &str,
    unmade: &HashMap<String, String>,
) -> PodState {
    let Some(pod) = context.cache.pods.get(&context.options.namespace, name) else {
        let refusal = context.writes.error(&object(context, name).target(), CREATE);
        return PodState::Waiting(unmade.get(name).cloned().or(refusal.map(WriteError::cause)));
    };
    let check = pod.check.as_deref().cloned().unwrap_or_default();
    match check.exit.filter(|_| !pod.interrupted) {
        Some(exit) => match output(context, &pod, exit.message.as_deref().unwrap_or_default()) {
            Some(output) => {
                let was_out_of_memory = exit.reason.as_deref() == Some("OOMKilled");
                PodState::Ended(Exit { code: exit.exit_code, was_out_of_memory, output })
            }
            None => PodState::Running(Some(context.now)),
        },
        None if pod.phase == PodPhase::Running => PodState::Running(check.started),
        None => {
            let warning = || Some(context.index.warning(&pod.uid)?.text.clone());
            PodState::Waiting(pod.trouble.clone().or_else(warning))
        }
    }
}

impl CheckPods {
    /// Returns the UIDs of the pods whose GPUs the planner may give to work.
    pub(super) fn reconcile(
        &mut self,
        context: &Context<'_>,
        wanted: &[Wanted<'_>],
        repairs: &[Rc<NodeRepair>],
        runtime_class: &str,
    ) -> HashSet<String> {
        let mut pods = context.cache.pods.in_namespace(&context.options.namespace);
        pods.retain(|pod| pod.check.is_some());
        context.cache.logs.borrow_mut().retain(|uid, _| pods.iter().any(|pod| pod.uid == *uid));
        let mut wanted: HashMap<_, _> =
            wanted.iter().map(|wanted| (wanted.name(), wanted)).collect();
        let mut giving_way = HashSet::new();
        for pod in &pods {
            let wanted = wanted.remove(&pod.name);
            if wanted.is_none_or(|wanted| wanted.gives_way) {
                giving_way.insert(pod.uid.clone());
            }
            tend(context, pod, wanted, repairs);
        }
        for (name, wanted) in wanted {
            if let Err(why) = create(context, wanted, runtime_class) {
                self.unmade.insert(name, why);
            }
        }
        giving_way
    }
}

fn create(context: &Context<'_>, wanted: &Wanted<'_>, runtime_class: &str) -> Result<(), String> {
    let first =
        context.cache.pods.get(&context.options.namespace, &check_pod::name(wanted.repair, 0));
    let master = first.and_then(|pod| pod.check.as_ref()?.address.clone());
    if wanted.rank > 0 && master.is_none() {
        return Err("the first pod of the pair has no address".to_owned());
    }
    let (pod, object) =
        (wanted.pod(runtime_class, master.as_deref())?, object(context, &wanted.name()));
    let notice = format!("made it, for check {} on {}", wanted.check.name, wanted.node.name());
    context.writes.submit(object.target().write(CREATE, Priority::Work), || {
        Change::of([object.create(&pod)]).noting(notice)
    });
    Ok(())
}

fn tend(
    context: &Context<'_>,
    pod: &PodInfo,
    wanted: Option<&Wanted<'_>>,
    repairs: &[Rc<NodeRepair>],
) {
    let has_exited = pod.check.as_ref().is_some_and(|check| check.exit.is_some());
    let is_evidence = |repair: &Rc<NodeRepair>| {
        repair.is_open()
            && repair.phase() != RepairPhase::Draining
            && pod.name.starts_with(&check_pod::prefix(repair))
    };
    let is_needless = match wanted {
        Some(_) => pod.has_ended() && !has_exited && between(pod.created, context.now) > PAUSE,
        // Its log stays for whoever looks into the repair.
        None => !(has_exited && repairs.iter().any(is_evidence)),
    };
    let object = pod_object(context, pod);
    if pod.deleting.is_some() {
        return;
    }
    if is_needless {
        context.writes.submit(
            object.target().write("stop", Priority::Work).based_on(digest(&pod.uid)),
            || Change::of([object.delete(&pod.uid)]).noting("deleted the pod of a check"),
        );
    } else if let Some(wanted) =
        wanted.filter(|_| has_exited && !context.cache.logs.borrow().contains_key(&pod.uid))
    {
        if wanted.check.format == CheckFormat::ExitCode && pod.phase == PodPhase::Succeeded {
            context.cache.logs.borrow_mut().insert(pod.uid.clone(), String::new());
            return;
        }
        context.writes.submit(object.target().write(READ, Priority::Work), || {
            Change::of([Step::ReadLog { pod: object, uid: pod.uid.clone() }])
        });
    }
}
