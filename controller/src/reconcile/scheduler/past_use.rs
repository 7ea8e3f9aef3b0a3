//! Keeping each queue's past use in a ConfigMap, so that fair share outlasts a leader.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::duration::between;

use crate::{
    admission::{PastUse, Policy},
    reconcile::{Context, context::named},
};

const CONFIG_MAP: &str = "lattice-past-use";
const KEY: &str = "use.json";
const PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Store {
    /// Absent until it has been read.
    synced: Option<Timestamp>,
}

impl Store {
    pub(super) fn sync(&mut self, context: &Context<'_>, policy: &Policy, past_use: &mut PastUse) {
        if policy.half_life().is_none() {
            self.synced = None;
            return;
        }
        match self.synced {
            None => *past_use = read(context),
            Some(last) if between(last, context.now) < PERIOD => return,
            Some(_) => {
                let text = serde_json::to_string(past_use).unwrap_or_default();
                context.publish(named(CONFIG_MAP), KEY, text);
            }
        }
        self.synced = Some(context.now);
    }
}

fn read(context: &Context<'_>) -> PastUse {
    let stored = context.own_config_map(CONFIG_MAP);
    let Some(text) = stored.as_ref().and_then(|map| map.data.as_ref()?.get(KEY)) else {
        return PastUse::default();
    };
    serde_json::from_str(text).unwrap_or_else(|error| {
        tracing::warn!(%error, "{CONFIG_MAP} is damaged, so fair share starts anew");
        PastUse::default()
    })
}
