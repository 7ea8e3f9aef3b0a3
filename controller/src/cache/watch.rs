//! The watches that feed the cache.
//!
//! kube's watcher tells of a failure, but not of the recovery, and nothing may be admitted between
//! the two. So each kind is listed and watched here.

use std::{rc::Rc, time::Duration};

use futures::{AsyncBufReadExt, StreamExt};
use kube::{
    Client,
    api::{ListMeta, ListParams, WatchParams},
    core::{Request, Status},
};
use lattice_common::cluster::{ClusterError, Retry, call};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::Notify,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout},
};

use super::{
    Cache, Raw,
    kind::{Requirement, Source},
    store::{Event, Health, Watched},
};
use crate::config::Options;

/// The API server ends each watch after this, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// A watch that was broken has caught up once it has been open for this long.
const CATCHING_UP: Duration = Duration::from_millis(250);

/// They end when this is dropped.
pub(crate) struct Watches {
    client: Client,
    /// Told of each change that calls for a pass.
    changed: Rc<Notify>,
    tasks: JoinSet<()>,
    /// In the order of the cache's sources.
    running: Vec<Option<AbortHandle>>,
    /// The versions of what decides which kinds are watched.
    as_of: Option<[u64; 5]>,
}

impl Watches {
    pub(crate) fn new(client: Client, changed: Rc<Notify>) -> Self {
        Self { client, changed, tasks: JoinSet::new(), running: Vec::new(), as_of: None }
    }

    /// Starts and stops watches, as add-ons and settings come and go.
    pub(crate) fn follow(&mut self, cache: &Cache, options: &Options) {
        let versions = [
            cache.crds.version(),
            cache.clusters.version(),
            cache.managed_namespaces.version(),
            cache.gangs.is_empty().into(),
            cache.nodes.version(),
        ];
        if self.as_of.replace(versions) == Some(versions) {
            return;
        }
        self.running.resize(cache.sources.len(), None);
        for ((source, store), running) in cache.sources.iter().zip(&mut self.running) {
            let is_wanted = match source.requirement {
                Requirement::Required => true,
                Requirement::When(holds) => running.is_some() || holds(cache, options),
                Requirement::AddOn(holds) => cache.has_crd(source.kind) && holds(cache, options),
            };
            if is_wanted && running.is_none() {
                let namespace = if source.is_of_own_namespace { &options.namespace } else { "" };
                let watch = Watch {
                    client: self.client.clone(),
                    request: Request::new(source.kind.path(namespace)),
                    source: source.clone(),
                    store: store.clone(),
                    changed: self.changed.clone(),
                };
                *running = Some(self.tasks.spawn_local(watch.run()));
            } else if let Some(task) = running.take_if(|_| !is_wanted) {
                task.abort();
                store.apply(Event::Stopped);
            }
        }
    }
}

struct Watch {
    client: Client,
    request: Request,
    source: Rc<Source>,
    store: Rc<dyn Watched>,
    changed: Rc<Notify>,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: &'a RawValue,
}

fn garbled(error: impl std::fmt::Display) -> ClusterError {
    ClusterError::Unreachable(format!("its answer broke off: {error}"))
}

impl Watch {
    async fn run(self) {
        let mut retry = Retry::default();
        // Where to watch from. With none, the kind must be listed.
        let mut version = None;
        loop {
            let started = Instant::now();
            let outcome = match &mut version {
                Some(version) => self.watch(version).await,
                None => self.list().await.map(|listed| version = Some(listed)),
            };
            if started.elapsed() > LONGEST_SILENCE / 4 {
                retry = Retry::default();
            }
            let Err(error) = outcome else { continue };
            let has_expired = error.code() == Some(410);
            if has_expired {
                version = None;
            }
            self.note_failure(&error, has_expired);
            sleep(retry.wait()).await;
        }
    }

    fn set_health(&self, health: Health) -> bool {
        let is_news = *self.store.health().borrow() != health;
        if is_news {
            self.store.health().replace(health);
            self.changed.notify_one();
        }
        is_news
    }

    fn note_failure(&self, error: &ClusterError, is_routine: bool) {
        let why = error.to_string();
        let health =
            if self.store.was_listed() { Health::Stale(why) } else { Health::NotListed(Some(why)) };
        if self.set_health(health) && !is_routine {
            tracing::warn!(kind = self.source.kind.name, %error, "cannot watch; retrying");
        }
    }

    async fn list(&self) -> Result<u64, ClusterError> {
        let source = &self.source;
        let mut params = ListParams::default()
            .labels(&source.labels)
            .fields(source.fields)
            .limit(source.page_size);
        self.store.apply(Event::ListBegins);
        loop {
            let request = if source.is_metadata_only {
                self.request.list_metadata(&params)
            } else {
                self.request.list(&params)
            };
            let text =
                call(self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
            let page: Page<'_> = serde_json::from_str(&text).map_err(garbled)?;
            for item in page.items.unwrap_or_default() {
                self.store.apply(Event::Listed(&Raw::parse(item.get()).map_err(garbled)?));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version =
                    page.metadata.resource_version.unwrap_or_default().parse().map_err(garbled)?;
                self.store.apply(Event::ListEnds(version));
                self.set_health(Health::Fresh);
                return Ok(version);
            }
        }
    }

    /// Moves `version` on, until the API server ends the watch.
    async fn watch(&self, version: &mut u64) -> Result<(), ClusterError> {
        let source = &self.source;
        let params = WatchParams::default()
            .labels(&source.labels)
            .fields(source.fields)
            .timeout(WATCH_SECONDS);
        let from = version.to_string();
        let request = if source.is_metadata_only {
            self.request.watch_metadata(&params, &from)
        } else {
            self.request.watch(&params, &from)
        };
        let body =
            call(self.client.request_stream(request.map_err(kube::Error::BuildRequest)?)).await?;
        let mut lines = std::pin::pin!(body.lines());
        let opened = Instant::now();
        loop {
            let has_caught_up = opened.elapsed() >= CATCHING_UP;
            if has_caught_up {
                self.set_health(Health::Fresh);
            }
            let patience = if has_caught_up { LONGEST_SILENCE } else { CATCHING_UP };
            match timeout(patience, lines.next()).await {
                Ok(Some(line)) => *version = self.apply(&line.map_err(garbled)?)?,
                Ok(None) if has_caught_up => return Ok(()),
                Ok(None) => return Err(garbled("the watch ended at once")),
                Err(_) if has_caught_up => return Err(garbled("the watch fell silent")),
                Err(_) => {}
            }
        }
    }

    /// Returns the version that the line brings the watch to.
    fn apply(&self, line: &str) -> Result<u64, ClusterError> {
        let Line { kind, object } = serde_json::from_str(line).map_err(garbled)?;
        if kind == "ERROR" {
            let status: Status = serde_json::from_str(object.get()).map_err(garbled)?;
            return Err(ClusterError::Refused(status.boxed()));
        }
        let object = Raw::parse(object.get()).map_err(garbled)?;
        let before = self.store.version();
        match kind {
            "BOOKMARK" => {}
            "DELETED" => self.store.apply(Event::Deleted(&object)),
            _ => self.store.apply(Event::Changed(&object)),
        }
        if self.store.version() != before {
            self.changed.notify_one();
        }
        Ok(object.version)
    }
}
