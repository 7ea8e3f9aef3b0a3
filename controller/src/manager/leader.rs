//! Leader election on a Lease. Every time is measured on our own clock, so skew cannot elect two.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt, api::PostParams};
use lattice_common::{
    cluster::{ClusterError, Retry, call},
    daemon::{Liveness, Readiness},
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// With a dot and a word that no node's name is likely to have, since agents' Leases lie beside it.
const LEASE: &str = "lattice-controller.leader";
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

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
    pub(crate) async fn win(&mut self, readiness: &Readiness, liveness: &Liveness) {
        let mut retry = Retry::default();
        loop {
            let pause = match self.try_to_lead().await {
                Ok(true) => return,
                Ok(false) => {
                    readiness.send_replace(None);
                    self.timeout / 10
                }
                Err(error) => {
                    let what = Some(format!("the leader's Lease: {error}"));
                    if readiness.send_replace(what.clone()) != what {
                        tracing::warn!(%error, "cannot take part in the election; retrying");
                    }
                    retry.wait().min(self.timeout / 2)
                }
            };
            liveness.renew();
            sleep(pause.min(LONGEST_PAUSE)).await;
        }
    }

    /// Returns when we can no longer be sure to lead, which is before anyone else may start to.
    ///
    /// Each try starts on time, whether or not the ones before have ended.
    pub(crate) async fn hold(&mut self) {
        let period = self.timeout / 5;
        let mut tries = FuturesUnordered::new();
        let mut next_try = self.renewed + period;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.renewed + self.timeout * 4 / 5) => return,
                Some(outcome) = tries.next() => match outcome {
                    Ok(Some((lease, started))) => {
                        self.seen = Some((lease, Instant::now()));
                        self.renewed = self.renewed.max(started);
                    }
                    Ok(None) => return,
                    Err(error) => {
                        tracing::debug!(%error, "cannot renew the Lease");
                        next_try = next_try.min(Instant::now() + period / 4);
                    }
                },
                () = sleep_until(next_try) => {
                    next_try = Instant::now() + period;
                    tries.push(renew(&self.api, &self.identity, self.timeout));
                }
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
        if !may_take(&lease, &self.identity, since.elapsed()) {
            return Ok(false);
        }
        match write(&self.api, stored, &self.identity, self.timeout).await {
            Err(error) if error.is_conflict() => Ok(false),
            written => {
                self.seen = Some((written?, Instant::now()));
                self.renewed = started;
                Ok(true)
            }
        }
    }
}

fn may_take(lease: &Lease, identity: &str, unchanged_for: Duration) -> bool {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
    ["", identity].contains(&holder(lease))
        || unchanged_for >= Duration::from_secs(seconds.unsigned_abs().into())
}

/// The renewed Lease and when we began to renew it, or `None` if it has another holder.
async fn renew(
    api: &Api<Lease>,
    identity: &str,
    lasts: Duration,
) -> Result<Option<(Lease, Instant)>, ClusterError> {
    let started = Instant::now();
    let stored = call(api.get_opt(LEASE)).await?;
    if stored.as_ref().is_some_and(|lease| holder(lease) != identity) {
        return Ok(None);
    }
    Ok(Some((write(api, stored, identity, lasts).await?, started)))
}

/// Fails if the Lease is no longer as `stored`.
async fn write(
    api: &Api<Lease>,
    stored: Option<Lease>,
    identity: &str,
    lasts: Duration,
) -> Result<Lease, ClusterError> {
    let exists = stored.is_some();
    let mut lease = stored.unwrap_or_default();
    lease.metadata.name = Some(LEASE.to_owned());
    let is_new_holder = holder(&lease) != identity;
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = Some(identity.to_owned());
    spec.renew_time = Some(MicroTime(Timestamp::now()));
    spec.lease_duration_seconds = lasts.as_millis().div_ceil(1000).try_into().ok();
    if is_new_holder {
        spec.acquire_time.clone_from(&spec.renew_time);
    }
    if exists {
        call(api.replace(LEASE, &PostParams::default(), &lease)).await
    } else {
        call(api.create(&PostParams::default(), &lease)).await
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn anothers_lease_is_taken_only_after_it_has_stood_still_for_its_own_duration() {
        let takes = |holder: &str, seconds| {
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 10, "renewTime": "2001-01-01T00:00:00.000000Z"});
            may_take(&from_json(json!({"spec": spec})), "us", Duration::from_secs(seconds))
        };
        assert_eq!(
            [takes("them", 9), takes("them", 10), takes("us", 0), takes("", 0)],
            [false, true, true, true]
        );
    }
}
