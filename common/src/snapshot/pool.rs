//! Most sections are the same on every node of a pool, so a program that holds a fleet shares them.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize, Serializer};

use super::{Readings, Section};

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Section")]
pub(super) struct Shared(pub(super) Arc<Section>);

impl From<Section> for Shared {
    fn from(section: Section) -> Self {
        Self(section.into())
    }
}

impl Serialize for Shared {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

#[derive(Debug, Default)]
pub struct SectionPool(HashSet<Arc<Section>>);

impl SectionPool {
    /// Sections with items are left alone: they name a node's own devices.
    pub fn share(&mut self, readings: &mut Readings) {
        for Shared(section) in readings.sections.values_mut().filter(|own| own.0.items.is_empty()) {
            if let Some(known) = self.0.get(section) {
                *section = known.clone();
                continue;
            }
            if self.0.len() == self.0.capacity() {
                self.0.retain(|known| Arc::strong_count(known) > 1);
            }
            self.0.insert(section.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Values;

    #[test]
    fn equal_sections_are_held_once_and_unused_ones_are_let_go() {
        let mut pool = SectionPool::default();
        let mut shared = |value: u32| {
            let mut readings = Readings::default();
            readings.insert("OS.release", Values::from([("ID".to_owned(), value.to_string())]));
            pool.share(&mut readings);
            readings
        };
        let (first, others) = (shared(0), 1..1000);
        others.for_each(|value| {
            assert_eq!(shared(value).get("OS.release", "ID"), Some(&*value.to_string()));
        });
        let second = shared(0);
        assert!(Arc::ptr_eq(&first.sections["OS.release"].0, &second.sections["OS.release"].0));
        assert!(pool.0.len() < 10);
    }
}
