//! Leader election on a Lease. Every time is measured on our own clock, so skew cannot elect two.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt, api::PostParams};
use lattice_common::{
    cluster::{ClusterError, Retry, call},
    daemon::Awaiting,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// With a dot and a word that no node's name is likely to have, since agents' Leases lie beside it.
const LEASE: &str = "lattice-controller.leader";

pub(crate) struct Election {
    api: Api<Lease>,
    identity: String,
    timeout: Duration,
    /// The Lease as we last saw it, and since when it has been so.
    seen: Option<(Lease, Instant)>,
    /// When we began our last renewal that succeeded.
    renewed: Instant,
}

impl Election {
    pub(crate) fn new(client: &Client, namespace: &str, timeout: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "lattice-controller".to_owned());
        let identity = format!("{host}_{:x}", RandomState::new().hash_one(std::process::id()));
        Self {
            api: Api::namespaced(client.clone(), namespace),
            identity,
            timeout,
            seen: None,
            renewed: Instant::now(),
        }
    }

    /// A replica that stands by is ready.
    pub(crate) async fn win(&mut self, awaiting: &Awaiting) {
        let mut retry = Retry::default();
        loop {
            let pause = match self.try_to_lead().await {
                Ok(true) => return,
                Ok(false) => {
                    awaiting.send_replace(None);
                    self.timeout / 10
                }
                Err(error) => {
                    let what = Some(format!("the leader's Lease: {error}"));
                    if awaiting.send_replace(what.clone()) != what {
                        tracing::warn!(%error, "cannot take part in the election; retrying");
                    }
                    retry.wait().min(self.timeout / 2)
                }
            };
            sleep(pause).await;
        }
    }

    /// Returns when we can no longer be sure to lead, which is before anyone else may start to.
    pub(crate) async fn hold(&mut self) {
        loop {
            let (deadline, pause) = (self.renewed + self.timeout * 4 / 5, self.timeout / 5);
            let renewal = async {
                sleep(pause).await;
                self.try_to_lead().await
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                outcome = renewal => if matches!(outcome, Ok(false)) { return },
            }
        }
    }

    /// Lets the next replica take over at once.
    pub(crate) async fn resign(&mut self) {
        let release = async {
            let mut lease =
                self.api.get(LEASE).await.ok().filter(|lease| holder(lease) == self.identity)?;
            lease.spec.as_mut()?.holder_identity = None;
            self.api.replace(LEASE, &PostParams::default(), &lease).await.ok()
        };
        drop(timeout(Duration::from_secs(2), release).await);
    }

    async fn try_to_lead(&mut self) -> Result<bool, ClusterError> {
        let started = Instant::now();
        let stored = call(self.api.get_opt(LEASE)).await?;
        // A deleted Lease may still have a holder, who will put it back.
        let lease = stored
            .clone()
            .or_else(|| self.seen.as_ref().map(|(lease, _)| lease.clone()))
            .unwrap_or_default();
        let unchanged = self
            .seen
            .take()
            .filter(|(seen, _)| seen.resource_version() == lease.resource_version());
        let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((lease.clone(), since));
        let mut spec = lease.spec.clone().unwrap_or_default();
        let lasts =
            Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        if holder(&lease) != self.identity {
            if !holder(&lease).is_empty() && since.elapsed() < lasts {
                return Ok(false);
            }
            spec.acquire_time = Some(MicroTime(Timestamp::now()));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = self.timeout.as_millis().div_ceil(1000).try_into().ok();
        let mut ours = Lease { spec: Some(spec), ..stored.clone().unwrap_or_default() };
        ours.metadata.name = Some(LEASE.to_owned());
        let written = match stored {
            Some(_) => call(self.api.replace(LEASE, &PostParams::default(), &ours)).await,
            None => call(self.api.create(&PostParams::default(), &ours)).await,
        };
        match written {
            Err(error) if error.is_conflict() => Ok(false),
            written => {
                (self.seen, self.renewed) = (Some((written?, Instant::now())), started);
                Ok(true)
            }
        }
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
