//! What we keep of the objects of one kind.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use kube::{Resource, ResourceExt, runtime::watcher::Event};

type Key = (String, String);

/// Objects `K`, each reduced to a `T`.
pub(crate) struct Store<K, T> {
    reduce: fn(K) -> T,
    /// Carries over what only the old value knows, and says whether the change calls for a pass.
    update: fn(&T, &mut T) -> bool,
    /// Whether a deleted value is kept for [`Store::take_deleted`].
    mourns: fn(&T) -> bool,
    entries: RefCell<BTreeMap<Key, (u64, Rc<T>)>>,
    deleted: RefCell<Vec<T>>,
    /// While listing: the keys seen, or written by us, since the list began.
    listed: RefCell<Option<HashSet<Key>>>,
    synced: Cell<bool>,
    pub(super) failure: RefCell<Option<String>>,
    version: Cell<u64>,
}

fn key(object: &impl Resource) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

pub(super) fn resource_version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<K, T: PartialEq> Store<K, T> {
    pub(super) fn new(reduce: fn(K) -> T) -> Self {
        Self {
            reduce,
            update: |old, new| old != new,
            mourns: |_| false,
            entries: RefCell::default(),
            deleted: RefCell::default(),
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

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<Rc<T>> {
        self.entries
            .borrow()
            .get(&(namespace.to_owned(), name.to_owned()))
            .map(|(_, value)| value.clone())
    }

    /// By namespace and name.
    pub(crate) fn all(&self) -> Vec<Rc<T>> {
        self.entries.borrow().values().map(|(_, value)| value.clone()).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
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

    fn touch(&self) {
        self.version.set(self.version.get() + 1);
    }
}

impl<K: Resource, T> Store<K, T> {
    /// Our own write, which the watch will repeat.
    pub(crate) fn wrote(&self, object: K) {
        self.put(object);
    }

    fn reduced(&self, object: K, old: Option<&T>) -> (T, bool) {
        let mut value = (self.reduce)(object);
        let matters = old.is_none_or(|old| (self.update)(old, &mut value));
        (value, matters)
    }

    fn put(&self, object: K) {
        let (key, version) = (key(&object), resource_version(&object));
        if let Some(listed) = &mut *self.listed.borrow_mut() {
            listed.insert(key.clone());
        }
        let mut entries = self.entries.borrow_mut();
        let old = entries.get(&key);
        if old.is_none_or(|(known, _)| *known < version) {
            let (value, matters) = self.reduced(object, old.map(|(_, value)| &**value));
            entries.insert(key, (version, Rc::new(value)));
            if matters {
                self.touch();
            }
        }
    }

    fn remove(&self, object: K) {
        let (key, mut entries) = (key(&object), self.entries.borrow_mut());
        // We may have created a successor already.
        if entries.get(&key).is_some_and(|(known, _)| *known <= resource_version(&object)) {
            let old = entries.remove(&key);
            let (last, _) = self.reduced(object, old.as_ref().map(|(_, value)| &**value));
            self.deleted.borrow_mut().extend(Some(last).filter(self.mourns));
            self.touch();
        }
    }

    pub(super) fn apply(&self, event: Event<K>) {
        match event {
            Event::Init => *self.listed.borrow_mut() = Some(HashSet::new()),
            Event::Apply(object) | Event::InitApply(object) => self.put(object),
            Event::Delete(object) => self.remove(object),
            Event::InitDone => {
                let listed = self.listed.take().unwrap_or_default();
                self.entries.borrow_mut().retain(|key, _| listed.contains(key));
                self.synced.set(true);
                self.touch();
            }
        }
    }
}
