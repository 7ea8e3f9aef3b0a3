//! Where a gang that does not fit now will, and when.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    fit::FreeCapacity,
    ledger::Holding,
    resources::{MILLI_GPU, Resources},
    timeline::Release,
};

#[derive(Default)]
pub(super) struct Claim {
    /// Its place among the demand's scopes.
    pub(super) scope: usize,
    pub(super) holding: Holding,
    /// For the nodes that it will not fill: what is released on each before it starts.
    pub(super) released: HashMap<usize, Resources>,
}

/// Which nodes a gang is given first.
#[derive(Clone, Copy)]
enum Preference {
    /// They drain soonest, and stay the emptiest from pass to pass.
    EmptiestNow,
    FullestThen,
}

fn once_stopped(capacity: &FreeCapacity<'_>, site: usize) -> Resources {
    let mut room = capacity.free(site).clone();
    room += &capacity.ledger.sites[site].leaving;
    room
}

/// The narrowest scope in which it fits once the stopping jobs are gone.
pub(super) fn scope_once_stopped(capacity: &mut FreeCapacity<'_>, demand: usize) -> Option<usize> {
    (0..capacity.demands[demand].scopes.len()).find(|scope| {
        assign(capacity, demand, *scope, Preference::EmptiestNow, &once_stopped).is_some()
    })
}

/// The narrowest room that it has once every job has ended, beside what others are `promised`.
pub(super) fn once_drained(
    capacity: &mut FreeCapacity<'_>,
    demand: usize,
    promised: &HashMap<usize, Resources>,
) -> Option<Claim> {
    let drained = |capacity: &FreeCapacity<'_>, site: usize| {
        let node = &capacity.ledger.sites[site];
        let mut room = node.total.clone();
        room -= &node.lasting;
        promised.get(&site).inspect(|allocation| room -= allocation);
        room
    };
    (0..capacity.demands[demand].scopes.len())
        .find_map(|scope| assign(capacity, demand, scope, Preference::EmptiestNow, &drained))
}

/// The first time, `from` then on, at which enough has been released for it within `scope`.
pub(super) fn earliest<'t>(
    capacity: &mut FreeCapacity<'_>,
    demand: usize,
    scope: usize,
    from: Timestamp,
    releases: impl Iterator<Item = Release<'t>>,
) -> Option<(Timestamp, Claim)> {
    let mut outlook = Outlook::of_now(capacity, demand, scope);
    let mut releases = releases.peekable();
    // Only the first pod set is counted as room comes free. If the others keep failing, looks grow rarer.
    let (mut time, mut failures, mut skips) = (from, 0, 0_usize);
    loop {
        if outlook.has_room && (skips == 0 || releases.peek().is_none()) {
            if let Some(claim) = outlook.claim(capacity, scope) {
                return Some((time, claim));
            }
            failures += 1;
            skips = 1 << (failures / 4);
        }
        skips = skips.saturating_sub(1);
        let (end, holding) = releases.next()?;
        time = time.max(end);
        for (site, freed) in holding {
            *outlook.room_mut(capacity, *site) += freed;
            outlook.refit(capacity, *site);
        }
    }
}

/// The room that a gang's first pod set would have at some time.
struct Outlook {
    demand: usize,
    level: Option<usize>,
    /// By site, once something has been released on it.
    rooms: Vec<Option<Resources>>,
    workers_by_site: Vec<u32>,
    workers_by_domain: Vec<u32>,
    has_room: bool,
}

impl Outlook {
    fn of_now(capacity: &mut FreeCapacity<'_>, demand: usize, scope: usize) -> Self {
        let sites = capacity.ledger.sites.len();
        let mut outlook = Self {
            demand,
            level: capacity.demands[demand].scopes[scope],
            rooms: vec![None; sites],
            workers_by_site: vec![0; sites],
            workers_by_domain: vec![0; sites],
            has_room: false,
        };
        (0..sites).for_each(|site| outlook.refit(capacity, site));
        outlook
    }

    fn room(&self, capacity: &FreeCapacity<'_>, site: usize) -> Resources {
        self.rooms[site].clone().unwrap_or_else(|| once_stopped(capacity, site))
    }

    fn room_mut(&mut self, capacity: &FreeCapacity<'_>, site: usize) -> &mut Resources {
        self.rooms[site].get_or_insert_with(|| once_stopped(capacity, site))
    }

    fn claim(&self, capacity: &mut FreeCapacity<'_>, scope: usize) -> Option<Claim> {
        let room = |capacity: &FreeCapacity<'_>, site| self.room(capacity, site);
        let mut claim = assign(capacity, self.demand, scope, Preference::FullestThen, &room)?;
        let has_one_pod_set = capacity.pod_sets(self.demand).count() == 1;
        for (site, allocation) in claim.holding.iter().filter(|_| has_one_pod_set) {
            let mut room = self.room(capacity, *site);
            if room.get(MILLI_GPU) > allocation.get(MILLI_GPU) {
                room -= capacity.free(*site);
                claim.released.insert(*site, room);
            }
        }
        Some(claim)
    }

    fn refit(&mut self, capacity: &mut FreeCapacity<'_>, site: usize) {
        let domain = capacity.topology.domain(self.level, site);
        let Some(domain) = domain.filter(|_| capacity.allows(self.demand, site)) else { return };
        let wanted = &capacity.demands[self.demand];
        let (workers, total) = (wanted.shape.workers, &capacity.ledger.sites[site].total);
        let fits = wanted.fits(&self.room(capacity, site), workers, total);
        self.workers_by_domain[domain] += fits;
        self.workers_by_domain[domain] -= std::mem::replace(&mut self.workers_by_site[site], fits);
        self.has_room |= self.workers_by_domain[domain] >= workers;
    }
}

/// Places every pod set in the `room` of each site. The scope is that of the first.
fn assign(
    capacity: &mut FreeCapacity<'_>,
    demand: usize,
    scope: usize,
    preference: Preference,
    room: &impl Fn(&FreeCapacity<'_>, usize) -> Resources,
) -> Option<Claim> {
    let mut holding = Holding::new();
    for pod_set in capacity.pod_sets(demand) {
        let sites = &capacity.ledger.sites;
        let mut allowed: Vec<_> =
            (0..sites.len()).filter(|site| capacity.allows(pod_set, *site)).collect();
        allowed.sort_by_cached_key(|site| match preference {
            Preference::EmptiestNow => -capacity.amount(pod_set, capacity.free(*site)),
            Preference::FullestThen => capacity.amount(pod_set, &room(capacity, *site)),
        });
        let left = |site: usize| {
            let mut room = room(capacity, site);
            for (_, allocation) in holding.iter().filter(|(found, _)| *found == site) {
                room -= allocation;
            }
            room
        };
        let wanted = &capacity.demands[pod_set];
        let workers = wanted.shape.workers;
        let fits = |site: usize| (site, wanted.fits(&left(site), workers, &sites[site].total));
        let level = wanted.scopes[scope.min(wanted.scopes.len() - 1)].filter(|_| pod_set == demand);
        let placement = capacity.topology.fill(level, allowed.into_iter().map(fits), workers)?;
        let allocation = |(site, pods): (usize, u32)| {
            (site, left(site).allocation(&wanted.need, pods, &sites[site].total))
        };
        let allocations: Vec<_> = placement.into_iter().map(allocation).collect();
        holding.extend(allocations);
    }
    Some(Claim { scope, holding, released: HashMap::new() })
}
