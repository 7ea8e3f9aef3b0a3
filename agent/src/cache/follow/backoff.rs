//! A fetch that failed, and when it is worth trying again.

use std::time::Duration;

use lattice_common::{
    cluster::Retry,
    model::{ErrorKind, ListedModel, ModelError, ModelList},
};
use tokio::time::Instant;

/// For failures that only a person can mend.
const SLOW_RETRY: Duration = Duration::from_mins(10);

pub(super) struct Backoff {
    pub(super) error: ModelError,
    pub(super) next_try: Instant,
    retry: Retry,
    /// The Secret's version and the budget. A change to either may have mended it.
    tried_with: (Option<String>, Option<u64>),
}

impl Backoff {
    pub(super) fn after(
        error: ModelError,
        earlier: Option<Self>,
        model: &ListedModel,
        list: &ModelList,
    ) -> Self {
        if earlier.as_ref().is_none_or(|earlier| earlier.error.kind != error.kind) {
            tracing::warn!(model = model.pin.name, %error, "cannot fetch");
        }
        let mut retry = earlier.map(|backoff| backoff.retry).unwrap_or_default();
        let wait = match error.kind {
            ErrorKind::Unreachable | ErrorKind::DiskFull | ErrorKind::Disk => retry.wait() * 15,
            _ => SLOW_RETRY,
        };
        let tried_with = (model.secret_version.clone(), list.storage);
        Self { error, next_try: Instant::now() + wait, retry, tried_with }
    }

    /// Whether a try now would only fail in the same way.
    pub(super) fn stands(&self, model: &ListedModel, list: &ModelList) -> bool {
        self.next_try > Instant::now()
            && self.tried_with == (model.secret_version.clone(), list.storage)
    }
}
