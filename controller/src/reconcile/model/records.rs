//! The ConfigMap of each version. It and the list are each written again from the other, so a pin
//! outlasts the loss of either.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kube::ResourceExt;
use lattice_common::{
    api::{PieceHashes, first_paths, stored_time},
    duration::between,
    model::{Address, ListedModel, Listing, ModelError, Origin, Pin, VersionRecord, pieces},
};
use serde_json::json;

use super::lookups::{Answer, Lookups};
use crate::{
    reconcile::{Context, context::named},
    writer::{Change, Priority},
};

/// With the hashes of so many pieces, it stays well below a ConfigMap's 1 MiB.
const MOST_LISTING_BYTES: usize = 500_000;
const MOST_PIECES: usize = 4096;

pub(super) struct Entry {
    record: VersionRecord,
    pub(super) pieces: usize,
    /// Its files are listed, or are being listed for the first time.
    pub(super) can_be_shared: bool,
    /// Absent after a change.
    text: Option<String>,
}

impl Entry {
    fn new(record: VersionRecord) -> Self {
        let pieces = record.listing.as_ref().map_or(0, |listing| pieces::of(&listing.files).len());
        Self { record, pieces, can_be_shared: pieces > 0, text: None }
    }

    pub(super) fn hashes(&self) -> &PieceHashes {
        &self.record.pieces
    }

    /// `change` returns whether it changed them.
    pub(super) fn change_hashes(&mut self, change: impl FnOnce(&mut PieceHashes) -> bool) {
        if change(&mut self.record.pieces) {
            self.text = None;
        }
    }
}

/// We are their only writer, so they are read once.
#[derive(Default)]
pub(super) struct Records {
    pub(super) by_version: BTreeMap<String, Entry>,
    were_read: bool,
    listings: Lookups<Listing>,
}

fn stored(
    context: &Context<'_>,
) -> impl Iterator<Item = std::rc::Rc<k8s_openapi::api::core::v1::ConfigMap>> {
    let start = VersionRecord::name("");
    let maps = context.cache.config_maps.all().into_iter();
    maps.filter(move |map| {
        map.name_any().starts_with(&start)
            && map.data.as_ref().is_some_and(|data| data.contains_key(VersionRecord::KEY))
    })
}

async fn list(origin: &Origin, pin: &Pin) -> Result<Listing, ModelError> {
    let (files, left_out) = origin.list(pin).await?;
    let pieces = pieces::of(&files);
    let bytes = pieces.iter().map(pieces::Piece::bytes).sum();
    if pieces.len() > MOST_PIECES || json!([files, left_out]).to_string().len() > MOST_LISTING_BYTES
    {
        return Ok(Listing { bytes, files: Vec::new(), left_out: first_paths(&left_out) });
    }
    Ok(Listing { bytes, files, left_out })
}

impl Records {
    pub(super) fn models(&mut self, context: &Context<'_>) -> impl Iterator<Item = &ListedModel> {
        if !std::mem::replace(&mut self.were_read, true) {
            let records = stored(context).filter_map(|map| VersionRecord::in_config_map(&map));
            self.by_version
                .extend(records.map(|record| (record.model.pin.version(), Entry::new(record))));
        }
        self.by_version.values().map(|entry| &entry.record.model)
    }

    pub(super) fn get(&self, version: &str) -> Option<&VersionRecord> {
        self.by_version.get(version).map(|entry| &entry.record)
    }

    /// A version that came `on_demand` keeps its pin for `keep_unused` after it has left the list.
    pub(super) fn follow(
        &mut self,
        context: &Context<'_>,
        listed: &[ListedModel],
        on_demand: impl Fn(&str) -> bool,
        keep_unused: Duration,
    ) {
        let now = context.now;
        let versions: BTreeSet<_> = listed.iter().map(|model| model.pin.version()).collect();
        self.by_version.retain(|version, Entry { record, .. }| {
            let is_replaced =
                listed.iter().any(|model| model.current && model.pin.name == record.model.pin.name);
            let is_recent =
                record.last_used.as_ref().is_some_and(|at| between(at.0, now) < keep_unused);
            versions.contains(version) || (is_recent && !is_replaced)
        });
        let records = &self.by_version;
        self.listings.collect(now, |version| {
            records.get(version).is_some_and(|entry| entry.record.listing.is_none())
        });
        for model in listed {
            let version = model.pin.version();
            let model = ListedModel { awaited: false, secret_version: None, ..model.clone() };
            let entry = self.by_version.entry(version.clone()).or_insert_with(|| {
                let (model, pieces) = (model.clone(), PieceHashes::default());
                Entry::new(VersionRecord { model, listing: None, pieces, last_used: None })
            });
            let recent = entry.record.last_used.clone();
            let recent = recent.filter(|at| between(at.0, now) < keep_unused / 16);
            let last_used = on_demand(&version).then(|| recent.unwrap_or(stored_time(now)));
            if entry.record.model != model || entry.record.last_used != last_used {
                (entry.record.model, entry.record.last_used, entry.text) = (model, last_used, None);
            }
            let ListedModel { pin, secret, .. } = &entry.record.model;
            if entry.record.listing.is_some() || matches!(pin.address, Address::Folder(_)) {
                continue;
            }
            match self.listings.ask(context, &version, pin, secret.as_deref(), list) {
                Answer::Found(listing) => {
                    *entry = Entry::new(VersionRecord {
                        listing: Some(listing),
                        ..entry.record.clone()
                    });
                }
                // The nodes then ask for themselves, and report why they cannot.
                answer => entry.can_be_shared = matches!(answer, Answer::Pending(None)),
            }
        }
    }

    pub(super) fn publish(&mut self, context: &Context<'_>) {
        for (version, entry) in &mut self.by_version {
            let text = entry.text.get_or_insert_with(|| json!(entry.record).to_string());
            let name = VersionRecord::name(version);
            let is_stored = context.own_config_map(&name).is_some_and(|map| {
                map.data.as_ref().and_then(|data| data.get(VersionRecord::KEY)) == Some(text)
            });
            if !is_stored {
                context.publish(named(&name), VersionRecord::KEY, text.clone());
            }
        }
        let wanted: BTreeSet<_> =
            self.by_version.keys().map(|version| VersionRecord::name(version)).collect();
        for map in stored(context).filter(|map| !wanted.contains(&map.name_any())) {
            let object = context.own_config_map_object(&map.name_any());
            context.writes.submit(object.target().write("forget", Priority::Report), || {
                Change::of([object.delete(&map.uid().unwrap_or_default())])
            });
        }
    }
}
