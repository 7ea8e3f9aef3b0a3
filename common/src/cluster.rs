//! Finding the cluster as kubectl does, and the calls that every binary makes to it.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    Api, Client, Config, Resource,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
    runtime::{WatchStreamExt, utils::Backoff, watcher},
};
use serde::de::DeserializeOwned;

use crate::text::with_causes;

/// Bounds one request. Watches have their own idle timeout.
///
/// A webhook's default limit is 10 s, after which the API server's answer names it.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("no cluster found: {0}")]
    NotConfigured(String),
    /// The API server answered, and said no.
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Unreachable(with_causes(&other)),
        }
    }
}

impl ClusterError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Someone else wrote first, or the object already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

impl Connection {
    /// Whether a flag names the cluster or we run in it. A kubeconfig that is merely there may be of any cluster.
    pub fn is_meant(&self) -> bool {
        self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
    }

    pub async fn client(&self) -> Result<Client, ClusterError> {
        let not_configured =
            |error: &dyn std::error::Error| ClusterError::NotConfigured(with_causes(error));
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let named = self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        let mut config =
            match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
                Ok(file) => Config::from_custom_kubeconfig(file, &options)
                    .await
                    .map_err(|e| not_configured(&e))?,
                // A cluster that was asked for by name never falls back to the one we happen to run in.
                Err(error) if named || self.kubeconfig.is_some() => {
                    return Err(not_configured(&error));
                }
                Err(error) => Config::incluster().map_err(|_| not_configured(&error))?,
            };
        config.connect_timeout = Some(Duration::from_secs(5));
        // Callers decide again from fresh state instead of repeating a stale request.
        config.default_retry = false;
        Client::try_from(config).map_err(|error| not_configured(&error))
    }
}

/// Runs one request under [`REQUEST_LIMIT`].
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ClusterError> {
    if let Ok(result) = tokio::time::timeout(REQUEST_LIMIT, request).await {
        return Ok(result?);
    }
    // Connecting has a shorter limit, so the server was reached.
    let message = format!(
        "the API server gave no answer within {REQUEST_LIMIT:?}; it is overloaded, or waits for an admission webhook"
    );
    Err(ClusterError::Refused(Status::failure(&message, "Timeout").with_code(504).boxed()))
}

/// Visits every object, a page at a time, so that memory does not grow with the cluster.
pub async fn for_each_object<K>(api: &Api<K>, visit: impl FnMut(K)) -> Result<(), ClusterError>
where
    K: Clone + DeserializeOwned + Debug,
{
    for_each_match(api, ListParams::default(), visit).await
}

pub async fn for_each_match<K>(
    api: &Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> Result<(), ClusterError>
where
    K: Clone + DeserializeOwned + Debug,
{
    let mut params = params.limit(250);
    loop {
        let page = call(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

pub async fn list_all<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
) -> Result<Vec<K>, ClusterError> {
    let mut all = Vec::new();
    for_each_object(api, |object| all.push(object)).await?;
    Ok(all)
}

/// Without the record of who set which field, which is often the larger part of an object.
pub fn trimmed<K: Resource>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    object
}

/// Lists and then watches for good, retrying with backoff.
pub fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = Result<watcher::Event<K>, ClusterError>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher(api, config.page_size(250)).backoff(Retry::default()).map(|event| {
        event.map_err(|error| match error {
            watcher::Error::InitialListFailed(cause)
            | watcher::Error::WatchStartFailed(cause)
            | watcher::Error::WatchFailed(cause) => cause.into(),
            watcher::Error::WatchError(status) => ClusterError::Refused(status),
            other @ watcher::Error::NoResourceVersion => {
                ClusterError::Unreachable(other.to_string())
            }
        })
    })
}

/// Waits that double from a quarter of a second to eight, spread so that a fleet does not retry in step.
#[derive(Debug, Default)]
pub struct Retry {
    failures: u32,
    calm: bool,
}

impl Retry {
    pub fn wait(&mut self) -> Duration {
        use std::hash::{BuildHasher, RandomState};
        let full = Duration::from_millis(250) * 2_u32.pow(self.failures.min(5));
        self.failures = self.failures.saturating_add(1);
        let spread =
            u8::try_from(RandomState::new().hash_one(self.failures) % 50).unwrap_or_default();
        full * (100 - u32::from(spread)) / 100
    }
}

impl Iterator for Retry {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.wait())
    }
}

impl Backoff for Retry {
    fn reset(&mut self) {
        // A watcher yields `Init` before each list, however often the list has failed, and any
        // event resets its backoff. So one event only takes back half a failure.
        self.calm = !self.calm;
        if !self.calm {
            self.failures = self.failures.saturating_sub(1);
        }
    }
}
