//! Kubernetes Events. A warning that repeats is folded into a series.

use std::{cell::RefCell, collections::HashMap};

use kube::{
    Client,
    runtime::events::{self, EventType, Recorder},
};
use lattice_common::{
    cluster::{ClusterError, call},
    text::shortened,
};

use super::{Event, api::MANAGER};
use crate::cache::digest;

const MOST_SERIES: usize = 512;

/// A `Recorder` folds Events whatever they say, and searches all that it holds for each new one. So
/// each warning has one of its own.
#[derive(Default)]
pub(super) struct Events(RefCell<HashMap<u64, Recorder>>);

impl Events {
    fn recorder(&self, client: &Client, event: &Event) -> Recorder {
        let new = || Recorder::new(client.clone(), MANAGER.into());
        if !event.is_warning {
            return new();
        }
        let mut series = self.0.borrow_mut();
        if series.len() == MOST_SERIES {
            series.clear();
        }
        series
            .entry(digest(&(&event.about.uid, &event.reason, &event.message)))
            .or_insert_with(new)
            .clone()
    }

    pub(super) async fn publish(&self, client: &Client, event: Event) -> Result<(), ClusterError> {
        let recorder = self.recorder(client, &event);
        let published = events::Event {
            type_: if event.is_warning { EventType::Warning } else { EventType::Normal },
            note: Some(shortened(&event.message, 1000)),
            action: "Reconcile".to_owned(),
            reason: event.reason,
            secondary: None,
        };
        call(recorder.publish(&published, &event.about)).await
    }
}
