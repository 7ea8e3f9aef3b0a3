//! The ledger, rebuilt from stored objects alone: nodes, bound pods, DRA claims and admissions.

use std::{collections::HashMap, rc::Rc};

use lattice_controller::{
    admission::Ledger,
    fleet::devices::{DraClaim, DraDevice},
};

use super::Pass;
use crate::{context::Context, roster::Roster, world::facts::JobEntry};

pub(super) struct Accounts {
    slices: Vec<Rc<Vec<DraDevice>>>,
    claims: Vec<Rc<DraClaim>>,
}

/// What the ledger knows an admitted job's room by.
pub(super) fn attempt_key(entry: &JobEntry) -> &str {
    entry.job.admission().and_then(|admission| admission.child.as_deref()).unwrap_or(entry.uid())
}

impl Accounts {
    pub(super) fn read(context: &Context<'_>) -> Self {
        let world = context.world;
        // Without the claims, every device would look free.
        Self {
            slices: if world.dra_claims.is_synced() { world.dra_devices.all() } else { Vec::new() },
            claims: world.dra_claims.all(),
        }
    }

    pub(super) fn ledger<'a>(&'a self, pass: &'a Pass<'a>, roster: &'a Roster) -> Ledger<'a> {
        let (mut devices, mut claims): (HashMap<_, Vec<_>>, HashMap<_, Vec<_>>) =
            Default::default();
        for device in self.slices.iter().flat_map(|slice| slice.iter()) {
            devices.entry(device.node.as_str()).or_default().push(device);
        }
        for claim in &self.claims {
            claims.entry(claim.pod_uid.as_deref()).or_default().push(&**claim);
        }
        let mut ledger = Ledger::default();
        for known in pass.fleet.gpu_nodes() {
            let member = known.member();
            let load = member
                .heartbeat
                .and_then(|beat| beat.recent_telemetry(pass.context.now)?.utilization);
            ledger.add_node(
                member,
                member.unfit(&known.standing),
                load,
                devices.get(member.name()).map_or(&[], Vec::as_slice),
            );
        }
        for pod in pass.pods.iter().filter(|pod| pod.node.is_some() && !pod.has_ended()) {
            ledger.add_pod(pod, &claims.remove(&Some(pod.uid.as_str())).unwrap_or_default());
        }
        claims.into_values().flatten().for_each(|claim| ledger.add_claim(claim));

        for listed in roster.started() {
            let (entry, Some(admission)) = (&listed.entry, listed.entry.job.admission()) else {
                continue;
            };
            let pods = pass.pods_of(admission.child.as_deref());
            let bound = |node: Option<&str>| {
                let on_it = pods.iter().filter(|pod| {
                    pod.node.is_some() && (node.is_none() || pod.node.as_deref() == node)
                });
                u32::try_from(on_it.count()).unwrap_or(u32::MAX)
            };
            let is_placed = bound(None) >= entry.job.spec.workers
                || entry.job.phase() == lattice_common::api::JobPhase::Running && !pods.is_empty();
            if !is_placed && let (Some(shape), _) = listed.prepare(pass) {
                for (node, planned) in &admission.nodes {
                    ledger.add_hold(
                        attempt_key(entry),
                        &shape,
                        node,
                        planned.saturating_sub(bound(Some(node))),
                    );
                }
            }
            if admission.ending.is_some() {
                ledger.release_soon(attempt_key(entry));
            }
        }
        ledger
    }
}
