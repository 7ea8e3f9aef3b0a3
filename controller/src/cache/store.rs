//! What we keep of the objects of one kind: what its watch has shown, and what we have written since.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use super::{Kind, Raw, kind::Source};

/// A namespace and a name, joined so that keys sort by the one and then the other.
pub(crate) type Key = Rc<str>;

/// A key, with its value before and after.
pub(super) type Change<T> = (Key, Option<Rc<T>>, Option<Rc<T>>);

/// What to keep of an object. `None`: nothing.
pub(super) type Transform<T> = fn(&Raw<'_>) -> serde_json::Result<Option<T>>;

pub(crate) fn key(namespace: &str, name: &str) -> String {
    [namespace, name].join(" ")
}

pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_once(' ').unwrap_or(("", key))
}

pub(crate) enum Event<'a> {
    ListBegins,
    Listed(&'a Raw<'a>),
    /// With the list's resource version.
    ListEnds(u64),
    Changed(&'a Raw<'a>),
    Deleted(&'a Raw<'a>),
    /// The answer to a request of our own, which may come before or after the watch shows it.
    Answer(&'a Raw<'a>),
    /// The kind is no longer watched.
    Stopped,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Health {
    /// With the last error, if there was one.
    NotListed(Option<String>),
    Fresh,
    Stale(String),
}

/// A store, whatever it holds.
pub(crate) trait Watched {
    fn kind(&self) -> Kind;
    fn apply(&self, event: Event<'_>);
    fn version(&self) -> u64;
    fn health(&self) -> &RefCell<Health>;

    fn was_listed(&self) -> bool {
        !matches!(*self.health().borrow(), Health::NotListed(_))
    }
}

pub(crate) struct Store<T> {
    pub(crate) kind: Kind,
    transform: Transform<T>,
    /// Carries over what only the old value knows, and says whether the change calls for a pass.
    merge: fn(&T, &mut T) -> bool,
    keeps_tombstone: fn(&T) -> bool,
    entries: RefCell<BTreeMap<Key, (u64, Rc<T>)>>,
    tombstones: RefCell<Vec<T>>,
    /// What each changed key held when changes were last taken.
    changes: Option<RefCell<BTreeMap<Key, Option<Rc<T>>>>>,
    listing: RefCell<Option<Listing>>,
    /// The watch has shown everything up to this resource version.
    watched_up_to: Cell<u64>,
    health: RefCell<Health>,
    version: Cell<u64>,
}

#[derive(Default)]
struct Listing {
    listed: HashSet<Key>,
    answered: HashSet<Key>,
}

impl<T: PartialEq> Store<T> {
    pub(super) fn new(source: &Source, transform: Transform<T>) -> Self {
        Self {
            kind: source.kind,
            transform,
            merge: |old, new| old != new,
            keeps_tombstone: |_| false,
            entries: RefCell::default(),
            tombstones: RefCell::default(),
            changes: None,
            listing: RefCell::default(),
            watched_up_to: 0.into(),
            health: Health::NotListed(None).into(),
            version: 0.into(),
        }
    }
}

impl<T> Store<T> {
    pub(super) fn merging(self, merge: fn(&T, &mut T) -> bool) -> Self {
        Self { merge, ..self }
    }

    pub(super) fn keeping_tombstones(self, keeps_tombstone: fn(&T) -> bool) -> Self {
        Self { keeps_tombstone, ..self }
    }

    pub(super) fn tracking_changes(self) -> Self {
        Self { changes: Some(RefCell::default()), ..self }
    }

    pub(crate) fn at(&self, key: &str) -> Option<Rc<T>> {
        self.entries.borrow().get(key).map(|(_, value)| value.clone())
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<Rc<T>> {
        self.at(&key(namespace, name))
    }

    /// By namespace and name.
    pub(crate) fn all(&self) -> Vec<Rc<T>> {
        self.entries.borrow().values().map(|(_, value)| value.clone()).collect()
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> Vec<Rc<T>> {
        let entries = self.entries.borrow();
        if entries.is_empty() {
            return Vec::new();
        }
        let from = entries.range(Key::from(key(namespace, ""))..);
        from.take_while(|(key, _)| split_key(key).0 == namespace)
            .map(|(_, (_, value))| value.clone())
            .collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    pub(crate) fn is_fresh(&self) -> bool {
        *self.health.borrow() == Health::Fresh
    }

    pub(super) fn take_changes(&self) -> impl Iterator<Item = Change<T>> {
        let earlier = self.changes.as_ref().map(RefCell::take).unwrap_or_default();
        earlier.into_iter().map(|(key, before)| (key.clone(), before, self.at(&key)))
    }

    /// Deleted objects, as they were last seen.
    pub(crate) fn take_tombstones(&self) -> Vec<T> {
        self.tombstones.take()
    }

    /// Lets go of objects that no decision needs. One that changes comes back.
    pub(super) fn forget(&self, is_needless: impl Fn(&T) -> bool) {
        self.remove_where(|_, _, value| is_needless(value));
    }

    fn remove_where(&self, is_gone: impl Fn(&Key, u64, &T) -> bool) {
        let mut entries = self.entries.borrow_mut();
        for (key, (_, old)) in
            entries.extract_if(.., |key, (version, value)| is_gone(key, *version, value))
        {
            self.track(&key, Some(old));
        }
    }

    fn track(&self, key: &Key, before: Option<Rc<T>>) {
        if let Some(changes) = &self.changes {
            changes.borrow_mut().entry(key.clone()).or_insert(before);
        }
    }

    fn touch(&self) {
        self.version.set(self.version.get() + 1);
    }

    fn transformed(&self, object: &Raw<'_>) -> Option<T> {
        (self.transform)(object).unwrap_or_else(|error| {
            let (kind, name) = (self.kind.name, &*object.name);
            tracing::warn!(kind, name, %error, "ignoring an object that cannot be decoded");
            None
        })
    }

    /// `replaces` is given the key and the version that is held. Returns the key.
    fn put(&self, object: &Raw<'_>, replaces: impl Fn(&str, u64) -> bool) -> Key {
        let wanted = key(&object.namespace, &object.name);
        let mut entries = self.entries.borrow_mut();
        let old = entries.get_key_value(wanted.as_str());
        let key = old.map_or_else(|| wanted.as_str().into(), |(key, _)| key.clone());
        if old.is_some_and(|(_, (held, _))| !replaces(&key, *held)) {
            return key;
        }
        let Some(mut value) = self.transformed(object) else { return key };
        if old.is_none_or(|(_, (_, old))| (self.merge)(old, &mut value)) {
            self.touch();
        }
        let old = entries.insert(key.clone(), (object.version, Rc::new(value)));
        self.track(&key, old.map(|(_, value)| value));
        key
    }

    fn delete(&self, object: &Raw<'_>) {
        let wanted = key(&object.namespace, &object.name);
        let mut entries = self.entries.borrow_mut();
        // We may have created a successor already.
        if entries.get(wanted.as_str()).is_none_or(|(held, _)| *held > object.version) {
            return;
        }
        let Some((key, (_, old))) = entries.remove_entry(wanted.as_str()) else { return };
        if (self.keeps_tombstone)(&old)
            && let Some(mut last) = self.transformed(object)
        {
            (self.merge)(&old, &mut last);
            self.tombstones.borrow_mut().push(last);
        }
        self.track(&key, Some(old));
        self.touch();
    }
}

impl<T> Watched for Store<T> {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn apply(&self, event: Event<'_>) {
        let listing = &mut *self.listing.borrow_mut();
        match event {
            Event::ListBegins => *listing = Some(Listing::default()),
            Event::Listed(object) => {
                let Listing { listed, answered } = listing.get_or_insert_default();
                // Versions go back when etcd is restored, so only our own later write outranks a list.
                let is_ours = |key: &str, held| held > object.version && answered.contains(key);
                listed.insert(
                    self.put(object, |key, held| held != object.version && !is_ours(key, held)),
                );
            }
            Event::ListEnds(version) => {
                let Listing { listed, answered } = listing.take().unwrap_or_default();
                let is_newer = |key: &Key, held| held > version && answered.contains(key);
                self.remove_where(|key, held, _| !listed.contains(key) && !is_newer(key, held));
                self.watched_up_to.set(version);
                self.touch();
            }
            Event::Changed(object) => {
                self.put(object, |_, held| held < object.version);
                self.watched_up_to.set(object.version);
            }
            Event::Deleted(object) => {
                self.delete(object);
                self.watched_up_to.set(object.version);
            }
            // The watch may have shown its deletion since.
            Event::Answer(object) if object.version <= self.watched_up_to.get() => {}
            Event::Answer(object) => {
                let key = self.put(object, |_, held| held < object.version);
                if let Some(listing) = listing {
                    listing.answered.insert(key);
                }
            }
            Event::Stopped => {
                self.remove_where(|_, _, _| true);
                self.health.replace(Health::NotListed(None));
                self.touch();
            }
        }
    }

    /// Grows with each change that matters.
    fn version(&self) -> u64 {
        self.version.get()
    }

    fn health(&self) -> &RefCell<Health> {
        &self.health
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::kind::watch;

    /// Each step is an event's first letters, a name and a version. Returns the versions held.
    fn after(steps: &str) -> Vec<u64> {
        let store = Store::new(&watch("v1", "K", "ks"), |raw| Ok(Some(raw.version)));
        for step in steps.split(", ") {
            let [event, name, version] = step.split(' ').collect::<Vec<_>>()[..] else {
                unreachable!()
            };
            let text =
                format!(r#"{{"metadata": {{"name": "{name}", "resourceVersion": "{version}"}}}}"#);
            let object = Raw::parse(&text).unwrap();
            store.apply(match event {
                "begin" => Event::ListBegins,
                "listed" => Event::Listed(&object),
                "end" => Event::ListEnds(object.version),
                "changed" => Event::Changed(&object),
                "deleted" => Event::Deleted(&object),
                _ => Event::Answer(&object),
            });
        }
        store.all().iter().map(|version| **version).collect()
    }

    #[test]
    fn answers_and_watches_agree_in_whatever_order_they_come() {
        for (steps, expected) in [
            ("answer a 5, changed a 4", &[5][..]),
            ("changed a 4, deleted a 6, answer a 5", &[]),
            ("changed a 4, answer a 7, deleted a 6", &[7]),
            ("changed a 1, changed b 2, begin - 0, listed b 3, end - 4", &[3]),
            ("begin - 0, answer a 9, answer b 3, listed a 2, end - 4", &[9]),
            ("begin - 0, answer a 9, end - 4", &[9]),
            ("changed a 90, begin - 0, listed a 2, end - 4, answer a 5", &[5]),
        ] {
            assert_eq!(after(steps), expected, "{steps}");
        }
    }
}
