//! What we keep of the objects of one kind.

use std::{
    any::type_name,
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashSet, btree_map::Entry},
    rc::Rc,
};

use kube::{Resource, api::ObjectMeta, runtime::watcher::Event};
use lattice_common::cluster::ClusterError;
use serde::de::DeserializeOwned;

use super::Raw;

/// A namespace and a name, joined so that keys sort by the one and then the other.
pub(crate) type Key = Rc<str>;

/// A key, with its value before and after.
type Change<T> = (Key, Option<Rc<T>>, Option<Rc<T>>);

/// Objects `K`, each reduced to a `T`.
pub(crate) struct Store<K, T> {
    /// For the log.
    kind: &'static str,
    decode: fn(&Raw) -> serde_json::Result<K>,
    reduce: fn(K) -> T,
    /// Carries over what only the old value knows, and says whether the change calls for a pass.
    update: fn(&T, &mut T) -> bool,
    /// Whether a deleted value is kept for [`Store::take_deleted`].
    mourns: fn(&T) -> bool,
    entries: RefCell<BTreeMap<Key, (u64, Rc<T>)>>,
    deleted: RefCell<Vec<T>>,
    /// For [`Store::take_changes`]: what each changed key held when that was last called.
    journal: Option<RefCell<BTreeMap<Key, Option<Rc<T>>>>>,
    /// While listing: the keys seen, or written by us, since the list began.
    listed: RefCell<Option<HashSet<Key>>>,
    synced: Cell<bool>,
    failure: RefCell<Option<String>>,
    version: Cell<u64>,
}

fn joined(namespace: &str, name: &str) -> String {
    [namespace, name].join(" ")
}

fn key(ObjectMeta { namespace, name, .. }: &ObjectMeta) -> String {
    joined(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
}

pub(super) fn resource_version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<K: DeserializeOwned, T: PartialEq> Store<K, T> {
    pub(super) fn with_managed_fields(self) -> Self {
        Self { decode: Raw::decode_whole, ..self }
    }

    pub(super) fn new(reduce: fn(K) -> T) -> Self {
        Self {
            kind: type_name::<K>().trim_end_matches('>').rsplit(':').next().unwrap_or_default(),
            decode: Raw::decode,
            reduce,
            update: |old, new| old != new,
            mourns: |_| false,
            entries: RefCell::default(),
            deleted: RefCell::default(),
            journal: None,
            listed: RefCell::default(),
            synced: false.into(),
            failure: RefCell::default(),
            version: 0.into(),
        }
    }
}

impl<K, T> Store<K, T> {
    pub(super) fn updating(self, update: fn(&T, &mut T) -> bool) -> Self {
        Self { update, ..self }
    }

    pub(super) fn mourning(self, mourns: fn(&T) -> bool) -> Self {
        Self { mourns, ..self }
    }

    pub(super) fn of_kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub(super) fn journaled(self) -> Self {
        Self { journal: Some(RefCell::default()), ..self }
    }

    fn at(&self, key: &str) -> Option<Rc<T>> {
        self.entries.borrow().get(key).map(|(_, value)| value.clone())
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<Rc<T>> {
        self.at(&joined(namespace, name))
    }

    /// By namespace and name.
    pub(crate) fn all(&self) -> Vec<Rc<T>> {
        self.entries.borrow().values().map(|(_, value)| value.clone()).collect()
    }

    pub(crate) fn take_changes(&self) -> impl Iterator<Item = Change<T>> {
        let earlier = self.journal.as_ref().map(RefCell::take).unwrap_or_default();
        earlier.into_iter().map(|(key, before)| (key.clone(), before, self.at(&key)))
    }

    fn record(&self, key: &Key, before: Option<Rc<T>>) {
        if let Some(journal) = &self.journal {
            journal.borrow_mut().entry(key.clone()).or_insert(before);
        }
    }

    pub(crate) fn take_deleted(&self) -> Vec<T> {
        self.deleted.take()
    }

    /// Grows with each change that matters.
    pub(crate) fn version(&self) -> u64 {
        self.version.get()
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced.get()
    }

    pub(super) fn awaited(&self, what: &str) -> Option<String> {
        let why = self.failure.borrow().as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        (!self.is_synced()).then(|| format!("the list of {what}{why}"))
    }

    pub(super) fn note_failure(&self, error: &ClusterError) {
        let text = Some(error.to_string());
        // An expired watch is routine, and is followed by a new list.
        if error.code() != Some(410) && self.failure.replace(text.clone()) != text {
            tracing::warn!(kind = self.kind, %error, "cannot watch; retrying");
        }
    }

    fn touch(&self) {
        self.version.set(self.version.get() + 1);
    }
}

impl<K: Resource, T> Store<K, T> {
    /// Our own write, which the watch will repeat.
    pub(crate) fn wrote(&self, object: K) {
        let (key, version) = (key(object.meta()), resource_version(object.meta()));
        self.put(&key, version, || Some(object));
    }
}

impl<K, T> Store<K, T> {
    /// What a watch or a write has shown.
    pub(crate) fn saw(&self, object: &Raw) {
        self.put(&key(object.meta()), resource_version(object.meta()), || self.decoded(object));
    }

    fn decoded(&self, object: &Raw) -> Option<K> {
        let warn = |error| {
            let (kind, name) = (self.kind, &object.meta().name);
            tracing::warn!(kind, name, %error, "ignoring an object that cannot be decoded");
        };
        (self.decode)(object).map_err(warn).ok()
    }

    fn put(&self, key: &str, version: u64, object: impl FnOnce() -> Option<K>) {
        let mut entries = self.entries.borrow_mut();
        let old = entries.get_key_value(key);
        let key = old.map_or_else(|| key.into(), |(key, _)| key.clone());
        if old.is_none_or(|(_, (known, _))| *known < version) {
            let Some(mut value) = object().map(self.reduce) else { return };
            if old.is_none_or(|(_, (_, old))| (self.update)(old, &mut value)) {
                self.touch();
            }
            let old = entries.insert(key.clone(), (version, Rc::new(value)));
            self.record(&key, old.map(|(_, value)| value));
        }
        if let Some(listed) = &mut *self.listed.borrow_mut() {
            listed.insert(key);
        }
    }

    fn remove(&self, object: &Raw) {
        // We may have created a successor already.
        if let Entry::Occupied(entry) = self.entries.borrow_mut().entry(key(object.meta()).into())
            && entry.get().0 <= resource_version(object.meta())
        {
            let (key, (_, old)) = entry.remove_entry();
            if let Some(mut last) = self.decoded(object).map(self.reduce) {
                (self.update)(&old, &mut last);
                self.deleted.borrow_mut().extend(Some(last).filter(self.mourns));
            }
            self.record(&key, Some(old));
            self.touch();
        }
    }

    pub(super) fn apply(&self, event: Event<Raw>) {
        match event {
            Event::Init => *self.listed.borrow_mut() = Some(HashSet::new()),
            Event::Apply(object) | Event::InitApply(object) => self.saw(&object),
            Event::Delete(object) => self.remove(&object),
            Event::InitDone => {
                let (listed, mut entries) =
                    (self.listed.take().unwrap_or_default(), self.entries.borrow_mut());
                for (key, (_, old)) in entries.extract_if(.., |key, _| !listed.contains(key)) {
                    self.record(&key, Some(old));
                }
                self.synced.set(true);
                self.touch();
            }
        }
    }
}
