//! What each GPU node has, less what every pod on it holds and what admitted jobs are about to.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;

use super::{
    Shape,
    resources::{Card, CardRequest, MILLI_GPU, Requests, Resources},
};
use crate::{
    compile::gpu::Grant,
    fleet::{
        EffectiveVerdict, NodeRef,
        devices::{self, DraClaim, DraDevice},
        fence,
        pods::PodFacts,
    },
};

/// One node, as admission sees it.
#[derive(Debug, Clone)]
pub struct NodeInfo<'a> {
    pub name: &'a str,
    /// With what DRA says about its GPUs, where no label does.
    pub labels: Cow<'a, BTreeMap<String, String>>,
    /// Why it takes no new work.
    pub unfit: Option<String>,
    /// Mean use of its GPUs, in percent, if that is recent.
    pub load: Option<u32>,
    pub(super) is_suspect: bool,
    /// It is unfit only for its fence, behind which short jobs may still run.
    takes_short_jobs: bool,
    /// A check runs on it, which would have to give way.
    is_checked: bool,
    pub(super) taints: &'a [Taint],
    pub(super) models: &'a [lattice_common::api::ModelReport],
    pub(super) total: Resources,
    /// Whole GPUs that it would advertise again after a repair.
    pub(super) missing_gpus: i64,
    pub(super) free: Resources,
    /// Held by jobs that are stopping.
    pub(super) leaving: Resources,
    /// Held by pods that no reservation waits for: services, other tools', and jobs with no end in sight.
    pub(super) lasting: Resources,
    card_ids: Vec<String>,
    /// Some plugin versions register cards in MiB while advertising memory in larger units.
    card_scale: i64,
}

/// What one attempt holds on each site.
pub(super) type Holding = Vec<(usize, Resources)>;

/// GPUs that one pod or claim holds, or that are kept for an attempt's unbound workers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GpuUse<'a> {
    pub(crate) site: usize,
    pub(crate) milli: i64,
    pub(crate) attempt: Option<&'a str>,
    pub(crate) pod: Option<&'a PodFacts>,
}

#[derive(Debug, Clone)]
pub struct Ledger<'a> {
    pub sites: Vec<NodeInfo<'a>>,
    by_name: HashMap<&'a str, usize>,
    resources: HashMap<String, usize>,
    /// Each DRA device's site and resource.
    dra: HashMap<&'a str, (usize, &'a str)>,
    holdings: HashMap<&'a str, Holding>,
    /// The attempts whose holdings are lasting.
    lasting: HashSet<&'a str>,
    pub(crate) uses: Vec<GpuUse<'a>>,
}

impl Default for Ledger<'_> {
    fn default() -> Self {
        let resources =
            ["cpu", "memory", "pods", ""].map(str::to_owned).into_iter().zip(0..).collect();
        Self {
            sites: Vec::new(),
            by_name: HashMap::new(),
            resources,
            dra: HashMap::new(),
            holdings: HashMap::new(),
            lasting: HashSet::new(),
            uses: Vec::new(),
        }
    }
}

impl NodeInfo<'_> {
    pub(super) fn unfit_for(&self, shape: &Shape) -> Option<&String> {
        self.unfit.as_ref().filter(|_| !(self.takes_short_jobs && shape.fills_drains))
    }

    pub(super) fn is_used_last(&self) -> bool {
        self.is_suspect || self.takes_short_jobs || self.is_checked
    }

    /// In thousandths of a card.
    pub fn total_gpus(&self) -> i64 {
        self.total.get(MILLI_GPU)
    }

    /// With those that it has lost to a fault.
    pub(crate) fn installed_gpus(&self) -> i64 {
        self.total_gpus() + self.missing_gpus * 1000
    }

    pub fn used_gpus(&self) -> i64 {
        self.total_gpus() - self.free.get(MILLI_GPU)
    }

    /// More is promised than it has, so a pod that is still unbound may never fit.
    pub fn is_overdrawn(&self) -> bool {
        self.free.is_overdrawn()
    }
}

impl<'a> Ledger<'a> {
    /// The nodes, in this order, less what bound pods and DRA claims hold.
    pub fn of_cluster<'n>(
        nodes: impl IntoIterator<Item = (NodeRef<'a>, &'n EffectiveVerdict)>,
        pods: impl IntoIterator<Item = &'a PodFacts>,
        dra_devices: impl IntoIterator<Item = &'a DraDevice>,
        dra_claims: impl IntoIterator<Item = &'a DraClaim>,
        now: Timestamp,
    ) -> Self {
        let mut devices_by_node: HashMap<_, Vec<_>> = HashMap::new();
        for device in dra_devices {
            devices_by_node.entry(device.node.as_str()).or_default().push(device);
        }
        let mut claims_by_pod: HashMap<_, Vec<_>> = HashMap::new();
        for claim in dra_claims {
            claims_by_pod.entry(claim.pod_uid.as_deref()).or_default().push(claim);
        }
        let mut ledger = Self::default();
        for (member, standing) in nodes {
            let load = member.heartbeat.and_then(|beat| beat.recent_telemetry(now)?.utilization);
            let devices = devices_by_node.get(member.name()).map_or(&[][..], Vec::as_slice);
            ledger.add_node(member, member.unfit(standing), load, devices);
            let is_open = fence::takes_short_jobs(member.node)
                && member.unfit_but_for_fence(standing).is_none();
            if let Some(site) = ledger.sites.last_mut() {
                site.takes_short_jobs = is_open;
            }
        }
        for pod in pods.into_iter().filter(|pod| pod.node.is_some() && !pod.has_ended()) {
            ledger.add_pod(pod, &claims_by_pod.remove(&Some(pod.uid.as_str())).unwrap_or_default());
        }
        for claim in claims_by_pod.into_values().flatten() {
            ledger.add_claim(claim);
        }
        ledger
    }

    fn resource(&mut self, name: &str) -> usize {
        let next = self.resources.len();
        self.resources
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.resources.entry(name.to_owned()).or_insert(next))
    }

    /// A resource that no node has gets a number that no room has.
    pub(super) fn known_resource(&self, name: &str) -> usize {
        self.resources.get(name).copied().unwrap_or(self.resources.len())
    }

    pub fn site(&self, name: &str) -> Option<&NodeInfo<'a>> {
        self.by_name.get(name).map(|index| &self.sites[*index])
    }

    pub fn add_node(
        &mut self,
        member: NodeRef<'a>,
        unfit: Option<String>,
        load: Option<u32>,
        dra: &[&'a DraDevice],
    ) {
        let (index, node) = (self.sites.len(), member.node);
        let mut labels = Cow::Borrowed(node.labels());
        let mut amounts = devices::allocatable(node);
        let newest = dra.iter().map(|device| device.pool_generation).max();
        for device in dra.iter().filter(|device| Some(device.pool_generation) == newest) {
            *amounts.entry(device.resource.clone()).or_default() += 1;
            self.dra.insert(&device.id, (index, &device.resource));
            let memory = device
                .memory_mib
                .filter(|_| device.resource == devices::DRA_WHOLE)
                .map(|mib| mib.to_string());
            for (key, value) in
                [(devices::PRODUCT_LABEL, device.product.clone()), (devices::MEMORY_LABEL, memory)]
            {
                labels.to_mut().extend(value.map(|value| (key.to_owned(), value)));
            }
        }
        let (cards, unfit) = match devices::shared_cards(node) {
            Ok(cards) => (cards, unfit),
            Err(why) => (Vec::new(), unfit.or(Some(why))),
        };
        // The device plugin can be slow to notice that a GPU is gone.
        let healthy = member
            .report
            .filter(|_| unfit.is_none())
            .map(|report| i64::from(report.healthy_gpus) * 1000);
        let mut total = Resources::default();
        for (name, amount) in &amounts {
            let unit = devices::unit_milli(name, &labels);
            let amount = healthy
                .filter(|_| unit > 0)
                .map_or(*amount, |healthy| (healthy / unit).min(*amount));
            total.add(self.resource(name), amount);
            total.add(MILLI_GPU, amount.saturating_mul(unit));
        }
        let registered: i64 = cards.iter().map(|card| card.memory).sum();
        let advertised = amounts.get(devices::VGPU_MEMORY).copied().filter(|units| *units > 0);
        let card_scale = advertised.map_or(1, |units| ((registered + units / 2) / units).max(1));
        for card in &cards {
            total.cards.push(Card {
                memory: card.memory / card_scale,
                cores: 100,
                slots: card.slots,
            });
            total.add(MILLI_GPU, 1000);
        }
        let expected = member
            .report
            .filter(|_| amounts.contains_key(devices::WHOLE))
            .map_or(0, |report| report.expected_gpus);
        let missing_gpus =
            (i64::from(expected) - total.get(MILLI_GPU) / 1000).max(0) * i64::from(unfit.is_some());
        self.by_name.insert(member.name(), index);
        self.sites.push(NodeInfo {
            name: member.name(),
            is_suspect: member.suspicion().is_some(),
            takes_short_jobs: false,
            is_checked: false,
            taints: node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default(),
            models: member.report.and_then(|report| report.models.as_deref()).unwrap_or_default(),
            free: total.clone(),
            leaving: Resources::default(),
            lasting: Resources::default(),
            card_ids: cards.into_iter().map(|card| card.uuid).collect(),
            labels,
            unfit,
            load,
            total,
            missing_gpus,
            card_scale,
        });
    }

    /// Counts a bound pod, and the DRA `claims` that are reserved for it.
    pub fn add_pod(&mut self, pod: &'a PodFacts, claims: &[&DraClaim]) {
        let site = pod.node.as_deref().and_then(|name| self.by_name.get(name)).copied();
        let Some(index) = site.filter(|_| !pod.has_ended()) else { return };
        let mut held = Resources::default();
        held.add(super::resources::PODS, 1);
        for (name, amount) in &pod.requests {
            held.add(self.resource(name), *amount);
            held.add(
                MILLI_GPU,
                amount.saturating_mul(devices::unit_milli(name, &self.sites[index].labels)),
            );
        }
        held += &self.sites[index].cards_of(pod);
        for (_, device) in claims.iter().flat_map(|claim| self.dra_devices(claim)) {
            held += &device;
        }
        self.hold(index, held, pod.attempt.as_deref(), Some(pod));
    }

    /// Counts a DRA claim that no counted pod has.
    pub fn add_claim(&mut self, claim: &DraClaim) {
        for (index, device) in self.dra_devices(claim) {
            self.hold(index, device, None, None);
        }
    }

    fn dra_devices(&self, claim: &DraClaim) -> Holding {
        let one = |(index, resource): &(usize, &str)| {
            let mut room = Resources::default();
            room.add(self.known_resource(resource), 1);
            room.add(MILLI_GPU, devices::unit_milli(resource, &BTreeMap::new()));
            (*index, room)
        };
        claim.devices.iter().filter_map(|id| self.dra.get(id.as_str())).map(one).collect()
    }

    /// Keeps room for `workers` of an admitted job that are not bound yet.
    pub fn add_hold(&mut self, attempt: &'a str, shape: &Shape, node: &str, workers: u32) {
        if let Some(&index) = self.by_name.get(node) {
            let site = &self.sites[index];
            let allocation = site.free.allocation(&self.need(shape), workers, &site.total);
            self.hold(index, allocation, Some(attempt), None);
        }
    }

    pub(crate) fn withhold(&mut self, node: &str, why: &str) {
        if let Some(&index) = self.by_name.get(node) {
            self.sites[index].unfit.get_or_insert_with(|| why.to_owned());
            self.sites[index].takes_short_jobs = false;
        }
    }

    pub(crate) fn note_check(&mut self, node: &str) {
        if let Some(&index) = self.by_name.get(node) {
            self.sites[index].is_checked = true;
        }
    }

    /// Marks all that an attempt holds as about to be free.
    pub fn release_soon(&mut self, attempt: &str) {
        for (index, held) in self.holdings.remove(attempt).unwrap_or_default() {
            self.sites[index].leaving += &held;
        }
    }

    /// Frees all that an attempt holds.
    pub(crate) fn release(&mut self, attempt: &str) {
        let was_lasting = self.lasting.remove(attempt);
        for (index, held) in self.holdings.remove(attempt).unwrap_or_default() {
            self.sites[index].free += &held;
            if was_lasting {
                self.sites[index].lasting -= &held;
            }
        }
    }

    /// No reservation is to wait for what an attempt holds. It can still be preempted.
    pub(crate) fn count_as_lasting(&mut self, attempt: &'a str) {
        for (index, held) in self.holdings.get(attempt).into_iter().flatten() {
            self.sites[*index].lasting += held;
        }
        self.lasting.insert(attempt);
    }

    pub(super) fn is_lasting(&self, attempt: &str) -> bool {
        self.lasting.contains(attempt)
    }

    fn hold(
        &mut self,
        index: usize,
        held: Resources,
        attempt: Option<&'a str>,
        pod: Option<&'a PodFacts>,
    ) {
        let (milli, stopping) =
            (held.get(MILLI_GPU), pod.is_some_and(|pod| pod.deleting.is_some()));
        self.uses.extend((milli > 0).then_some(GpuUse { site: index, milli, attempt, pod }));
        let site = &mut self.sites[index];
        site.free -= &held;
        match attempt {
            Some(_) if stopping => site.leaving += &held,
            Some(attempt) => self.holdings.entry(attempt).or_default().push((index, held)),
            None => site.lasting += &held,
        }
    }

    pub(super) fn holding(&self, attempt: &str) -> &[(usize, Resources)] {
        self.holdings.get(attempt).map_or(&[], Vec::as_slice)
    }

    pub(super) fn need(&self, shape: &Shape) -> Requests {
        let amounts = shape.requests.iter().filter(|(_, amount)| **amount > 0);
        let cards = match shape.gpu.grant {
            Grant::Hami { memory, cores } => Some(CardRequest {
                count: shape.gpu.count.try_into().unwrap_or(0),
                memory,
                cores: cores.unwrap_or(0),
            }),
            _ => None,
        };
        Requests {
            amounts: amounts.map(|(name, amount)| (self.known_resource(name), *amount)).collect(),
            cards,
            milli: shape.gpu.milli,
            is_one_per_node: shape.is_one_per_node,
        }
    }
}

impl NodeInfo<'_> {
    fn cards_of(&self, pod: &PodFacts) -> Resources {
        let mut held = Resources::default();
        for used in &pod.cards {
            if let Some(index) = self.card_ids.iter().position(|id| *id == used.uuid) {
                held.card(index).add(
                    Card { memory: used.memory / self.card_scale, cores: used.cores, slots: 1 },
                    1,
                );
            }
        }
        // Bound a moment ago, and not yet told which cards are its own.
        if let Some(count) = pod.requests.get(devices::VGPU_NUMBER).filter(|_| pod.cards.is_empty())
        {
            let (memory, cores) = (
                pod.requests.get(devices::VGPU_MEMORY).copied(),
                pod.requests.get(devices::VGPU_CORES).copied(),
            );
            let cards = Some(CardRequest {
                count: (*count).try_into().unwrap_or(0),
                memory,
                cores: cores.unwrap_or(0),
            });
            held = self.free.allocation(&Requests { cards, ..Requests::default() }, 1, &self.total);
        }
        let share = |(part, whole): (&Card, &Card)| {
            (part.memory * 1000 / whole.memory.max(1)).max(part.cores * 10)
        };
        held.add(MILLI_GPU, held.cards.iter().zip(&self.total.cards).map(share).sum());
        held
    }
}
