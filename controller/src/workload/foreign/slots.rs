//! An admitted gang's slots, and which pod takes which.

use lattice_common::api::GangSlot;

use super::{ForeignGang, Plan};
use crate::fleet::{
    PodInfo,
    pods::{self, PodFacts},
};
use crate::workload::PodSet;

/// One for each pod set, with no node yet.
pub(crate) fn unplaced(plan: &Plan) -> Vec<GangSlot> {
    let slot = |(role, set): &(String, PodSet)| {
        let mut requests = set.template.spec.as_ref().map(pods::requests).unwrap_or_default();
        // Under DRA the pod has a claim, and no request.
        requests.extend(set.gpu.as_ref().map(|gpu| (gpu.resource(), gpu.count)));
        let milli_gpu = set.gpu.as_ref().map_or(0, |gpu| gpu.milli);
        GangSlot { role: role.clone(), node: String::new(), pods: set.count, requests, milli_gpu }
    };
    plan.iter().map(slot).collect()
}

/// `nodes` has those of each pod set of `plan` in turn.
pub(crate) fn of(unplaced: &[GangSlot], nodes: Vec<(String, u32)>) -> Vec<GangSlot> {
    let (mut slots, mut nodes) = (Vec::new(), nodes.into_iter());
    for whole in unplaced {
        let mut left = whole.pods;
        while left > 0
            && let Some((node, pods)) = nodes.next()
        {
            left = left.saturating_sub(pods);
            slots.push(GangSlot { node, pods, ..whole.clone() });
        }
    }
    slots
}

/// Orders names as people count, so that `worker-2` comes before `worker-10`.
fn counting_order(name: &str) -> Vec<Result<u64, &str>> {
    name.split('-').map(|part| part.parse().map_err(|_| part)).collect()
}

/// Puts each role's nodes of one rack next to each other. `domains` gives a node's, widest first.
pub(crate) fn order_by_topology(slots: &mut [GangSlot], domains: impl Fn(&str) -> Vec<String>) {
    for of_role in slots.chunk_by_mut(|one, other| one.role == other.role) {
        of_role.sort_by(|one, other| counting_order(&one.node).cmp(&counting_order(&other.node)));
        of_role.sort_by_cached_key(|slot| domains(&slot.node));
    }
}

/// For each slot: how many more pods it takes, when those count that `counts` says.
fn room(
    gang: &ForeignGang<'_>,
    slots: &[GangSlot],
    attempt: &str,
    counts: impl Fn(&PodInfo) -> bool,
) -> Vec<u32> {
    let mut room: Vec<_> = slots.iter().map(|slot| slot.pods).collect();
    for (_, slot) in gang
        .live()
        .filter(|pod| counts(pod))
        .filter_map(PodInfo::admission)
        .filter(|(own, _)| own == attempt)
    {
        if let Some(left) = room.get_mut(*slot) {
            *left = left.saturating_sub(1);
        }
    }
    room
}

#[derive(Default)]
pub(crate) struct Filling<'a> {
    /// Each with its slot.
    pub(crate) placed: Vec<(&'a PodInfo, usize)>,
    /// More than was admitted, as after scaling up.
    pub(crate) extra: Vec<&'a PodInfo>,
}

pub(crate) fn fill<'a>(gang: &ForeignGang<'a>, slots: &[GangSlot], attempt: &str) -> Filling<'a> {
    let mut free = room(gang, slots, attempt, |_| true);
    let mut soon_free = room(gang, slots, attempt, |pod| pod.deleting.is_none());
    let mut filling = Filling::default();
    // Every kind that has ranks puts them in its pods' names, so neighbouring ranks get neighbouring slots.
    let mut gated: Vec<_> = gang.gated().collect();
    gated.sort_by_cached_key(|(_, pod)| counting_order(&pod.name));
    for (role, pod) in gated {
        let milli =
            pod.gate().and_then(|gate| gang.gpu_request(&gate.template)).map_or(0, |gpu| gpu.milli);
        let find = |room: &[u32]| {
            (0..slots.len()).find(|index| {
                room[*index] > 0 && slots[*index].role == *role && milli <= slots[*index].milli_gpu
            })
        };
        if let Some(slot) = find(&free).filter(|slot| soon_free[*slot] > 0) {
            free[slot] -= 1;
            soon_free[slot] -= 1;
            filling.placed.push((pod, slot));
        } else if let Some(slot) = find(&soon_free) {
            soon_free[slot] -= 1;
        } else {
            filling.extra.push(pod);
        }
    }
    filling
}

/// Gives up the free slots that its owner no longer wants, as when pods have succeeded.
pub(crate) fn retire(gang: &ForeignGang<'_>, slots: &mut [GangSlot], attempt: &str) {
    let Some(owner) = &gang.owner else { return };
    for (index, free) in
        room(gang, slots, attempt, |_| true).into_iter().enumerate().filter(|(_, free)| *free > 0)
    {
        let role = &slots[index].role;
        let wanted =
            owner.roles.iter().find(|found| found.name == *role).map_or(0, |found| found.pods);
        let kept: u32 = slots.iter().filter(|slot| slot.role == *role).map(|slot| slot.pods).sum();
        slots[index].pods -= free.min(kept.saturating_sub(wanted));
    }
}

/// Stand-ins for the pods that are yet to be bound, so that nobody else takes their room.
pub(crate) fn expected(gang: &ForeignGang<'_>, slots: &[GangSlot], attempt: &str) -> Vec<PodFacts> {
    let open = slots.iter().zip(room(gang, slots, attempt, |pod| pod.node.is_some()));
    let stand_in = |slot: &GangSlot| PodFacts {
        attempt: Some(attempt.to_owned()),
        node: Some(slot.node.clone()),
        requests: slot.requests.clone(),
        ..PodFacts::default()
    };
    open.flat_map(|(slot, room)| std::iter::repeat_n(slot, room as usize)).map(stand_in).collect()
}
