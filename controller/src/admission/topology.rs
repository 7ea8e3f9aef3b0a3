//! Which nodes are near each other: the domains, such as racks, of each level.

use std::collections::HashMap;

use super::{Ledger, Policy, Shape, resources::MILLI_GPU};

/// Workers for each site.
pub(super) type Assignment = Vec<(usize, u32)>;

struct Level<'a> {
    label: &'a str,
    /// By site. Absent for one without the label.
    domains: Vec<Option<usize>>,
}

pub(super) struct Topology<'a> {
    /// The policy's, widest first, and then those that only some job requires.
    levels: Vec<Level<'a>>,
    of_policy: usize,
    /// By site. Among nodes that are equally full the lower is taken, so whole domains stay free.
    pub(super) ranks: Vec<usize>,
}

impl<'a> Level<'a> {
    /// Racks of different blocks may share a name.
    fn new(ledger: &Ledger<'_>, label: &'a str, parent: Option<&Self>) -> Self {
        let mut numbers = HashMap::new();
        let domains = ledger.sites.iter().enumerate().map(|(index, site)| {
            let name = (parent.and_then(|parent| parent.domains[index]), site.labels.get(label)?);
            let next = numbers.len();
            Some(*numbers.entry(name).or_insert(next))
        });
        Self { label, domains: domains.collect() }
    }

    /// By site: whether its domain is unused, what is free in it, and its number.
    fn emptiness(&self, ledger: &Ledger<'_>) -> Vec<Option<(bool, i64, usize)>> {
        let mut sums = vec![(true, 0); ledger.sites.len()];
        for (site, domain) in ledger.sites.iter().zip(&self.domains) {
            let Some((is_unused, free)) = domain.map(|domain| &mut sums[domain]) else { continue };
            *is_unused &= site.used_gpus() == 0 && site.unfit.is_none();
            *free += if site.unfit.is_none() { site.free.get(MILLI_GPU) } else { 0 };
        }
        let of_domain = |domain: usize| (sums[domain].0, sums[domain].1, domain);
        self.domains.iter().map(|domain| domain.map(of_domain)).collect()
    }
}

impl<'a> Topology<'a> {
    pub(super) fn new(ledger: &Ledger<'_>, policy: &'a Policy) -> Self {
        let mut levels: Vec<Level<'a>> = Vec::new();
        for label in policy.levels() {
            levels.push(Level::new(ledger, label, levels.last()));
        }
        let mut ranks = vec![0; ledger.sites.len()];
        if let Some((narrowest, wider)) = levels.split_last() {
            let own = narrowest.emptiness(ledger);
            let wider: Vec<_> = wider.iter().rev().map(|level| level.emptiness(ledger)).collect();
            let mut sites: Vec<_> = (0..ranks.len()).collect();
            sites.sort_by(|one, other| {
                let free = |site: usize| own[site].map(|(is_unused, free, _)| (is_unused, free));
                let around = |site: usize| wider.iter().chain([&own]).map(move |level| level[site]);
                free(*one).cmp(&free(*other)).then_with(|| around(*one).cmp(around(*other)))
            });
            sites.into_iter().enumerate().for_each(|(rank, site)| ranks[site] = rank);
        }
        Self { of_policy: levels.len(), levels, ranks }
    }

    /// The levels within which a shape is tried, narrowest first. `None` is the whole fleet.
    pub(super) fn scopes(&mut self, ledger: &Ledger<'_>, shape: &'a Shape) -> Vec<Option<usize>> {
        if shape.workers == 1 {
            return vec![None];
        }
        let Some(label) = shape.required_level.as_deref() else {
            return (0..self.of_policy).rev().map(Some).chain([None]).collect();
        };
        let known = self.levels.iter().position(|level| level.label == label);
        let level = known.unwrap_or_else(|| {
            self.levels.push(Level::new(ledger, label, None));
            self.levels.len() - 1
        });
        (level..self.of_policy.max(level + 1)).rev().map(Some).collect()
    }

    /// A domain's number is below the number of sites.
    pub(super) fn domain(&self, level: Option<usize>, site: usize) -> Option<usize> {
        level.map_or(Some(0), |level| self.levels[level].domains[site])
    }

    /// Takes sites in order until those of one domain have room for every worker.
    pub(super) fn fill(
        &self,
        level: Option<usize>,
        candidates: impl Iterator<Item = (usize, u32)>,
        workers: u32,
    ) -> Option<Assignment> {
        if level.is_none() {
            return fill(candidates, workers);
        }
        let mut found: HashMap<usize, (u32, Assignment)> = HashMap::new();
        for (site, fits) in candidates.filter(|(_, fits)| *fits > 0) {
            let Some(domain) = self.domain(level, site) else { continue };
            let (room, sites) = found.entry(domain).or_default();
            *room += fits;
            sites.push((site, fits));
            if *room >= workers {
                return fill(sites.iter().copied(), workers);
            }
        }
        None
    }
}

/// Takes sites in order until every worker has one.
fn fill(candidates: impl Iterator<Item = (usize, u32)>, mut workers: u32) -> Option<Assignment> {
    let mut placement = Vec::new();
    for (site, fits) in candidates.filter(|(_, fits)| *fits > 0) {
        placement.push((site, fits.min(workers)));
        workers -= fits.min(workers);
        if workers == 0 {
            return Some(placement);
        }
    }
    None
}
