//! Why a job waits, in a sentence.

use std::collections::BTreeMap;

use lattice_common::{
    quantity::decimal,
    text::{counted, listed, shortened},
};

use super::{
    Ledger, Queue, Shape, Wait,
    resources::{MILLI_GPU, Requests, Resources},
    shape::Mismatch,
};
use crate::{
    compile::gpu::Grant,
    fleet::{devices, suspicion},
};

const NODES_NAMED: usize = 3;

/// `held` is what the job's queue holds.
pub fn explain(wait: Wait, shape: &Shape, queue: &Queue, held: i64, ledger: &Ledger<'_>) -> String {
    let never = (wait != Wait::TooLargeForQueue).then(|| never_fits(shape, ledger)).flatten();
    match never {
        Some(never) => format!("{never}; it {}", capacity(shape, ledger)),
        None => explain_wait(wait, shape, queue, held, ledger),
    }
}

/// Why no amount of waiting or repair would make room for it.
pub(crate) fn never_fits(gang: &Shape, ledger: &Ledger<'_>) -> Option<String> {
    gang.pod_sets().find_map(|set| {
        let fit = survey(set, &ledger.need(set), ledger).fit_ever;
        (fit < set.workers).then(|| format!(
            "It can never fit this cluster, which when empty and healthy has room for {fit} of its {}{}",
            counted(set.workers, "worker"),
            within_domain(set)
        ))
    })
}

fn within_domain(shape: &Shape) -> String {
    shape.required_level.as_ref().map(|label| format!(" within one {label}")).unwrap_or_default()
}

fn explain_wait(
    wait: Wait,
    shape: &Shape,
    queue: &Queue,
    held: i64,
    ledger: &Ledger<'_>,
) -> String {
    let (name, wanted, limit) =
        (&queue.name, decimal(shape.milli()), decimal(queue.limit().unwrap_or(0)));
    let setting =
        if queue.borrow { "its cap, maxGPU" } else { "its guaranteeGPU, as it may not borrow" };
    match wait {
        Wait::TooLargeForQueue => format!(
            "can never fit: it needs {wanted} GPUs, and queue {name} may hold at most {limit} ({setting}){}",
            queue.warning().map(|warning| format!("; {warning}")).unwrap_or_default()
        ),
        Wait::QueueFull => format!(
            "needs {wanted} GPUs, and queue {name} holds or keeps {} of the {limit} that it may ({setting})",
            decimal(held)
        ),
        Wait::Capacity => capacity(shape, ledger),
        Wait::Reserved => format!(
            "has waited long, so room is reserved for it as other jobs end; it {}",
            capacity(shape, ledger)
        ),
        Wait::QuotaReserved => format!(
            "has waited long, so quota is reserved for it as other jobs end; it {}",
            explain_wait(Wait::QueueFull, shape, queue, held, ledger)
        ),
        Wait::Victims => {
            "is waiting for preempted jobs to stop; their GPUs are held for it".to_owned()
        }
    }
}

#[derive(Default)]
struct Survey<'a> {
    /// Workers that fit now, and that would on empty nodes: in the best domain, if it requires one.
    fit_now: u32,
    fit_ever: u32,
    most_on_a_node: u32,
    free_milli: i64,
    most_free_milli: i64,
    unfit: Vec<String>,
    suspect: Option<&'a str>,
    mismatched: BTreeMap<Mismatch<'a>, usize>,
    /// Nodes with the GPUs free, by the resource that they lack.
    short: BTreeMap<&'a str, usize>,
}

fn survey<'a>(shape: &'a Shape, need: &Requests, ledger: &'a Ledger<'_>) -> Survey<'a> {
    let mut survey = Survey::default();
    let gpu_resource = shape.gpu.resource();
    let mut by_domain: BTreeMap<_, (u32, u32)> = BTreeMap::new();
    for site in &ledger.sites {
        let lacking_model = match shape.mismatch(site) {
            Some(Mismatch::Model { name, version }) => {
                let report = site.models.iter().find(|model| model.version == version);
                Some(format!(
                    "does not have {name} yet ({})",
                    report.map_or_else(
                        || "its cache has not reported".to_owned(),
                        lattice_common::api::ModelReport::progress
                    )
                ))
            }
            // Kubernetes sets these on a node that is cordoned, not ready or short of something.
            Some(Mismatch::Taint(key)) if key.starts_with("node.kubernetes.io/") => {
                Some(format!("has the taint {key}"))
            }
            Some(mismatch) => {
                *survey.mismatched.entry(mismatch).or_default() += 1;
                continue;
            }
            None => None,
        };
        let fits = |room: &Resources| {
            Some(room.fits(need, shape.workers, &site.total))
                .filter(|fits| !shape.one_node || *fits == shape.workers)
                .unwrap_or(0)
        };
        let mut mended = site.total.clone();
        mended.add(ledger.known_resource(devices::WHOLE), site.missing_gpus);
        let domain = shape.required_level.as_ref().and_then(|label| site.labels.get(label));
        let (fit_now, fit_ever) = by_domain.entry(domain).or_default();
        *fit_ever += fits(&mended);
        survey.fit_ever = survey.fit_ever.max(*fit_ever);
        survey.most_on_a_node = survey.most_on_a_node.max(fits(&site.total));
        if let Some(why) = site.unfit_for(shape).or(lacking_model.as_ref()) {
            survey.unfit.push(format!("{} {}", site.name, shortened(why, 260)));
            continue;
        }
        survey.suspect = survey.suspect.or(site.is_suspect.then_some(site.name));
        *fit_now += fits(&site.free);
        survey.fit_now = survey.fit_now.max(*fit_now);
        let free = site.free.get(MILLI_GPU).max(0);
        (survey.free_milli, survey.most_free_milli) =
            (survey.free_milli + free, survey.most_free_milli.max(free));
        let mut lacking = shape
            .requests
            .iter()
            .filter(|(name, amount)| site.free.get(ledger.known_resource(name)) < **amount);
        if lacking.clone().all(|(name, _)| *name != gpu_resource)
            && let Some((name, _)) = lacking.next()
        {
            *survey.short.entry(name).or_default() += 1;
        }
    }
    survey
}

/// Of the first pod set that lacks room.
fn capacity(gang: &Shape, ledger: &Ledger<'_>) -> String {
    let mut surveys = gang.pod_sets().map(|set| (set, survey(set, &ledger.need(set), ledger)));
    let lacking = surveys.find(|(set, survey)| survey.fit_now < set.workers);
    let (shape, survey) =
        lacking.unwrap_or_else(|| (gang, survey(gang, &ledger.need(gang), ledger)));
    let kind = match (&shape.gpu.grant, shape.model.as_deref().unwrap_or("GPU")) {
        (Grant::Mig { profile } | Grant::Dra { profile: Some(profile) }, _) => {
            format!("free {profile} slice")
        }
        (_, model) if shape.gpu.milli < shape.gpu.count * 1000 => {
            format!("free {} of one {model}", decimal(shape.gpu.milli / shape.gpu.count))
        }
        (_, model) => format!("free {model}"),
    };
    let (each, fit) = (counted(shape.gpu.count, &kind), survey.fit_now.min(shape.workers));
    let text = if survey.most_on_a_node <= 1 {
        format!(
            "needs {} with {each}, {fit} {}",
            counted(shape.workers, "node"),
            if fit == 1 { "qualifies" } else { "qualify" }
        )
    } else {
        format!(
            "needs room for {} with {each} each, {fit} {}",
            counted(shape.workers, "worker"),
            if fit == 1 { "fits" } else { "fit" }
        )
    };
    let mut causes = Vec::new();
    if survey.fit_now >= shape.workers {
        causes.push("that room is kept for jobs ahead of it".to_owned());
    }
    causes.extend((!survey.unfit.is_empty()).then(|| listed(&survey.unfit, NODES_NAMED)));
    causes.extend(survey.suspect.map(suspicion::note));
    causes.extend(
        survey.short.iter().map(|(resource, nodes)| {
            format!("too little {resource} on {}", counted(*nodes, "node"))
        }),
    );
    causes.extend(survey.mismatched.iter().map(|(mismatch, nodes)| {
        let nodes = counted(*nodes, "node");
        match mismatch {
            Mismatch::Label(devices::PRODUCT_LABEL) => {
                format!("another GPU model on {nodes}")
            }
            Mismatch::Label(key) => format!("the label {key} does not match on {nodes}"),
            Mismatch::Affinity => format!("its node affinity does not match on {nodes}"),
            Mismatch::SplitGpus => format!("only shared or MIG GPUs on {nodes}"),
            Mismatch::Taint(key) => format!("the taint {key} is not tolerated on {nodes}"),
            Mismatch::Model { name, .. } => format!("{name} is missing on {nodes}"),
            Mismatch::Volume => format!("its volume cannot be reached from {nodes}"),
        }
    }));
    causes.extend(
        (shape.one_node && shape.workers > 1)
            .then(|| "its ReadWriteOnce volume keeps all workers on one node".to_owned()),
    );
    causes.push(format!(
        "{} free, at most {} on any node that is compliant",
        decimal(survey.free_milli),
        decimal(survey.most_free_milli)
    ));
    format!("{text}{}: {}", within_domain(shape), causes.join("; "))
}
