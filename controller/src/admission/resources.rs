//! Amounts of every resource on one node: what it has, what is free, or what someone holds.

use std::ops::{AddAssign, SubAssign};

/// Resources are numbered by the ledger. These are always the first.
pub(super) const CPU: usize = 0;
pub(super) const MEMORY: usize = 1;
pub(super) const PODS: usize = 2;
/// Thousandths of a card, in whatever form. It is reported, and never limits a fit.
pub(super) const MILLI_GPU: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Resources {
    amounts: Vec<i64>,
    pub(super) cards: Vec<Card>,
}

/// Amounts on one shared card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Card {
    pub(super) memory: i64,
    pub(super) cores: i64,
    pub(super) slots: i64,
}

/// What one worker takes of each of `count` different cards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct CardRequest {
    pub(super) count: usize,
    /// Absent: all of it.
    pub(super) memory: Option<i64>,
    pub(super) cores: i64,
}

/// What one worker takes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Requests {
    pub(super) amounts: Vec<(usize, i64)>,
    pub(super) cards: Option<CardRequest>,
    pub(super) milli: i64,
    pub(super) is_one_per_node: bool,
}

impl Resources {
    pub(super) fn get(&self, resource: usize) -> i64 {
        self.amounts.get(resource).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, resource: usize, amount: i64) {
        if self.amounts.len() <= resource {
            self.amounts.resize(resource + 1, 0);
        }
        self.amounts[resource] = self.amounts[resource].saturating_add(amount);
    }

    pub(super) fn card(&mut self, index: usize) -> &mut Card {
        if self.cards.len() <= index {
            self.cards.resize(index + 1, Card::default());
        }
        &mut self.cards[index]
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        let short = |(resource, amount): (usize, &i64)| resource != MILLI_GPU && *amount < 0;
        self.amounts.iter().enumerate().any(short)
            || self.cards.iter().any(|card| card.memory.min(card.cores).min(card.slots) < 0)
    }

    /// How many workers fit, up to `most`, on a node whose whole is `total`.
    pub(super) fn fits(&self, need: &Requests, most: u32, total: &Self) -> u32 {
        let most = if need.is_one_per_node { most.min(1) } else { most };
        let by_amounts = need
            .amounts
            .iter()
            .fold(i64::from(most), |most, (resource, each)| most.min(self.get(*resource) / each));
        let most = u32::try_from(by_amounts).unwrap_or(0);
        match need.cards {
            Some(wanted) if most > 0 => self.take_cards(wanted, most, total, &mut Self::default()),
            _ => most,
        }
    }

    /// What `workers` would hold. Their cards are chosen from this room.
    pub(super) fn allocation(&self, need: &Requests, workers: u32, total: &Self) -> Self {
        let mut allocation = Self::default();
        for (resource, each) in need.amounts.iter().chain([&(MILLI_GPU, need.milli)]).rev() {
            allocation.add(*resource, each.saturating_mul(workers.into()));
        }
        if let Some(wanted) = need.cards {
            self.take_cards(wanted, workers, total, &mut allocation);
        }
        allocation
    }

    /// A part must fit on one card; the fullest that has room is taken, as Volcano's binpack does.
    fn take_cards(
        &self,
        wanted: CardRequest,
        most: u32,
        total: &Self,
        allocation: &mut Self,
    ) -> u32 {
        let mut free = self.cards.clone();
        for placed in 0..most {
            let part = |index: usize| Card {
                memory: wanted.memory.unwrap_or(total.cards[index].memory),
                cores: wanted.cores,
                slots: 1,
            };
            let has_room = |index: &usize| {
                let (left, part) = (free[*index], part(*index));
                // All of a card's compute means having it alone.
                let alone_if_needed = part.cores < 100 || left.slots == total.cards[*index].slots;
                left.slots > 0
                    && left.memory >= part.memory
                    && left.cores >= part.cores.max(1)
                    && alone_if_needed
            };
            let mut chosen: Vec<_> =
                (0..free.len().min(total.cards.len())).filter(has_room).collect();
            if chosen.len() < wanted.count {
                return placed;
            }
            chosen.sort_by_key(|index| free[*index].memory);
            for index in chosen.into_iter().take(wanted.count) {
                free[index].add(part(index), -1);
                allocation.card(index).add(part(index), 1);
            }
        }
        most
    }

    /// The lesser of each amount. Shared cards are left out.
    pub(super) fn capped(&self, most: &Self) -> Self {
        let amounts = self.amounts.iter().zip(&most.amounts).map(|(own, most)| *own.min(most));
        Self { amounts: amounts.collect(), cards: Vec::new() }
    }

    fn combine(&mut self, other: &Self, sign: i64) {
        for (resource, amount) in other.amounts.iter().enumerate().rev() {
            self.add(resource, amount.saturating_mul(sign));
        }
        for (index, card) in other.cards.iter().enumerate() {
            self.card(index).add(*card, sign);
        }
    }
}

impl Card {
    pub(super) fn add(&mut self, other: Self, sign: i64) {
        self.memory += sign * other.memory;
        self.cores += sign * other.cores;
        self.slots += sign * other.slots;
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, 1);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, -1);
    }
}
