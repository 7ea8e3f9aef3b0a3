//! The model cache: verified weights on the node's own disk.
//!
//! `pull` brings one pinned model into the `store`: it makes `space` and has each file's `download`
//! hashed as it arrives, or has the files come from `peers`. The store publishes the whole with one
//! rename. `scrub` finds later damage, and `follow` does all this for the list that the controller
//! publishes.

pub(crate) mod defects;
mod download;
mod expiry;
pub(crate) mod follow;
mod gguf;
mod hashing;
mod partial;
pub(crate) mod peers;
pub(crate) mod progress;
pub(crate) mod pull;
mod request;
pub(crate) mod scrub;
pub(crate) mod space;
pub(crate) mod store;
pub(crate) mod view;

use lattice_common::model::{ErrorKind, ModelError};

/// Runs slow file work off the thread that serves the network.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ModelError> + Send + 'static,
) -> Result<T, ModelError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ModelError::new(ErrorKind::Disk, error.to_string()))?
}
