//! `cache pull`, with its progress bar.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use lattice_common::{
    model::{Access, ErrorKind, ModelError, Origin, Pin, http::RetryConfig, is_hex},
    text::{counted, listed},
};

use super::{ModelRequest, Options, describe};
use crate::cache::{
    defects,
    progress::Progress,
    pull::Pull,
    space::Limits,
    store::{Manifest, Store},
};

impl Options {
    /// A commit needs no network. A branch falls back to the commit that it last named.
    async fn commit(&self, store: &Store, pin: &Pin) -> Result<String, ModelError> {
        if is_hex(&pin.revision, 40) {
            return Ok(pin.revision.clone());
        }
        let is_same = |manifest: &Manifest| manifest.pin.answers(pin) && store.is_whole(manifest);
        let cached = store.manifests().into_iter().map(|(_, manifest)| manifest).rfind(is_same);
        let patience = if cached.is_some() {
            RetryConfig { tries: 1, ..self.patience() }
        } else {
            self.patience()
        };
        match (
            Origin::open(&pin.address, &Access::from_environment(), patience)?
                .resolve(&pin.revision)
                .await,
            cached,
        ) {
            (Err(error), Some(cached)) if error.kind == ErrorKind::Unreachable => {
                tracing::warn!(%error, "using the cached commit");
                Ok(cached.pin.commit)
            }
            (resolved, _) => resolved,
        }
    }

    pub(super) async fn fetch(
        &self,
        store: &Store,
        pin: &Pin,
        budget: Option<u64>,
        publish: bool,
    ) -> Result<Manifest, ModelError> {
        let (origin, progress) = (
            Origin::open(&pin.address, &Access::from_environment(), self.patience())?,
            Progress::default(),
        );
        let limits =
            Limits { budget, floor: self.min_free, protected: budget.map(|_| BTreeSet::new()) };
        let style = ProgressStyle::with_template(
            "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
        );
        let bar = ProgressBar::new(0)
            .with_message(pin.name.clone())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let draw = async {
            loop {
                bar.set_length(progress.total.get());
                bar.set_position(progress.done.get());
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let lock = store.lock().await?;
        let pull = Pull { store, pin, limits: &limits, progress: &progress, lock: &lock };
        let manifest = tokio::select! {
            fetched = pull.fetch_from(&origin, self.connections.into()) => fetched?,
            never = draw => never,
        };
        if publish { store.publish(pin).map(|()| manifest) } else { Ok(manifest) }
    }

    pub(super) async fn pull(&self, request: &ModelRequest) -> anyhow::Result<()> {
        let (mut pin, failed) = (request.pin()?, || format!("cannot pull {}", request.source));
        let store = Store::create(&self.dir)?;
        pin.commit = self.commit(&store, &pin).await.with_context(failed)?;
        let manifest = match store
            .manifest(&pin)
            .filter(|known| store.is_whole(known) && store.is_published(&pin))
        {
            Some(known) => {
                defects::require_loadable(&store, &known).with_context(failed)?;
                known
            }
            None => self.fetch(&store, &pin, request.storage, true).await.with_context(failed)?,
        };
        store.mark_used(&pin);
        let (path, size) = (store.published_path(&pin.name), HumanBytes(manifest.bytes()));
        let mut lines = vec![format!(
            "{} is at {}: commit {}, {}, {size}",
            pin.name,
            path.display(),
            pin.commit,
            counted(manifest.files.len(), "file")
        )];
        lines.extend((!manifest.left_out.is_empty()).then(|| {
            format!("Skipped (--include chooses others): {}", listed(&manifest.left_out, 12))
        }));
        Ok(self.output.print_with(&describe(&store, &manifest), || lines.join("\n"))?)
    }
}
