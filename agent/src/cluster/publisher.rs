//! Writing the label, the report and the Lease, each only when it must change.
//!
//! The Lease vouches for the report, so it is renewed only while the stored report is true and
//! recent. The label turns false before anything else, and true after everything else.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference, Time},
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use lattice_common::{
    api::{NodeReport, NodeReportSpec, NodeReportStatus, names, stored_time},
    cluster::{ClusterError, Retry, call},
    daemon::Readiness,
    duration::between,
    verdict::Verdict,
};
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::{Identity, ObservedState};
use crate::assessment::Assessment;

const MANAGER: &str = "lattice-agent";
/// A flood of one Xid changes only a count, which is not worth a write each pass.
const COUNT_PERIOD: Duration = Duration::from_mins(1);

pub(crate) struct Publisher {
    client: Client,
    identity: Identity,
    interval: Duration,
    report: Option<NodeReport>,
    report_written: Instant,
    /// The version that the watch last showed, to notice someone else's write.
    watched_version: Option<String>,
    renewed: Option<Instant>,
}

impl Publisher {
    pub(crate) fn new(client: Client, identity: Identity, interval: Duration) -> Self {
        Self {
            client,
            identity,
            interval,
            report: None,
            report_written: Instant::now(),
            watched_version: None,
            renewed: None,
        }
    }

    /// Three intervals, and at least ten seconds.
    pub(crate) fn lease_duration(interval: Duration) -> Duration {
        (interval * 3).max(Duration::from_secs(10))
    }

    fn renewal_period(&self) -> Duration {
        self.interval.max(Duration::from_secs(1))
    }

    /// Keeps the cluster in step with the latest assessment, for as long as that is under `max_age` old.
    pub(crate) async fn run(
        mut self,
        mut assessments: watch::Receiver<Option<Arc<Assessment>>>,
        mut published: watch::Receiver<ObservedState>,
        max_age: Duration,
        readiness: Readiness,
    ) {
        let mut retry = Retry::default();
        loop {
            let (latest, seen) =
                (assessments.borrow_and_update().clone(), published.borrow_and_update().clone());
            if let Some(latest) =
                latest.filter(|latest| between(latest.taken, Timestamp::now()) < max_age)
            {
                if let Err(error) = self.publish(&latest, &seen).await {
                    if readiness.send_replace(Some(format!("the API server: {error}"))).is_none() {
                        tracing::warn!(%error, "cannot publish; retrying");
                    }
                    tokio::time::sleep(retry.wait().min(Self::lease_duration(self.interval) / 4))
                        .await;
                    continue;
                }
                retry = Retry::default();
                readiness.send_replace(None);
            }
            let due = self
                .renewed
                .map(|at| at + self.renewal_period())
                .filter(|due| *due > Instant::now());
            tokio::select! {
                Ok(()) = assessments.changed() => {}
                Ok(()) = published.changed() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(|| Instant::now() + self.renewal_period())) => {}
            }
        }
    }

    pub(crate) async fn publish(
        &mut self,
        assessment: &Assessment,
        seen: &ObservedState,
    ) -> Result<(), ClusterError> {
        let report = &assessment.report;
        // Until the kubelet names the same boot, the controller takes the report for an old one.
        let same_boot = seen.node_boot_id.is_empty() || seen.node_boot_id == report.boot_id;
        let compliant = report.verdict == Verdict::Compliant && same_boot;
        let owner = OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: self.identity.node.clone(),
            uid: seen.node_uid.clone().unwrap_or_default(),
            ..OwnerReference::default()
        };
        // The report goes out even if the label cannot, since admission goes by the report.
        let withdrawn = if compliant { Ok(()) } else { self.label(false, seen).await };
        self.write_report(report, &owner, seen).await?;
        withdrawn?;
        if self.renewed.is_none_or(|at| at.elapsed() >= self.renewal_period()) {
            self.renew_lease(assessment, &owner).await?;
        }
        if compliant { self.label(true, seen).await } else { Ok(()) }
    }

    async fn label(&self, compliant: bool, seen: &ObservedState) -> Result<(), ClusterError> {
        let value = compliant.to_string();
        let Some(key) =
            self.identity.label_key.as_ref().filter(|_| seen.label.as_ref() != Some(&value))
        else {
            return Ok(());
        };
        let patch = Patch::Merge(json!({"metadata": {"labels": {key: value}}}));
        let params =
            PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        call(Api::<Node>::all(self.client.clone()).patch_metadata(
            &self.identity.node,
            &params,
            &patch,
        ))
        .await
        .map(drop)
    }

    async fn write_report(
        &mut self,
        status: &NodeReportStatus,
        owner: &OwnerReference,
        seen: &ObservedState,
    ) -> Result<(), ClusterError> {
        let (api, name) = (Api::<NodeReport>::all(self.client.clone()), &self.identity.node);
        let params =
            PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        let watch_moved = std::mem::replace(&mut self.watched_version, seen.report_version.clone())
            != seen.report_version;
        // Taken out, so that after any failure it is read afresh.
        let known = self
            .report
            .take()
            .filter(|report| !watch_moved || report.resource_version() == seen.report_version);
        let stored = if known.is_some() { known } else { call(api.get_opt(name)).await? };
        let mut report = match stored {
            Some(report) if report.owner_references().contains(owner) => report,
            Some(mut report) => {
                report.metadata.owner_references = Some(vec![owner.clone()]);
                call(api.replace(name, &params, &report)).await?
            }
            None => {
                let mut report = NodeReport::new(name, NodeReportSpec {});
                report.metadata.owner_references = Some(vec![owner.clone()]);
                call(api.create(&params, &report)).await?
            }
        };
        let unchanged_since = report
            .status
            .as_ref()
            .filter(|old| old.verdict == status.verdict)
            .and_then(|old| old.since.clone());
        let wanted = NodeReportStatus {
            since: unchanged_since.or_else(|| Some(stored_time(Timestamp::now()))),
            fault_since: fault_since(report.status.as_ref(), status, Timestamp::now()),
            lease_namespace: self.identity.namespace.clone(),
            // They are the other containers' to write.
            mounts: report.status.as_ref().and_then(|old| old.mounts.clone()),
            cache: report.status.as_ref().and_then(|old| old.cache.clone()),
            models: report.status.as_ref().and_then(|old| old.models.clone()),
            ..status.clone()
        };
        let is_current = report.status.as_ref().is_some_and(|old| {
            *old == wanted
                || (self.report_written.elapsed() < COUNT_PERIOD
                    && uncounted(old) == uncounted(&wanted))
        });
        if !is_current {
            report.status = Some(wanted);
            report = call(api.replace_status(name, &params, &report)).await?;
            self.report_written = Instant::now();
        }
        self.report = Some(report);
        Ok(())
    }

    async fn renew_lease(
        &mut self,
        assessment: &Assessment,
        owner: &OwnerReference,
    ) -> Result<(), ClusterError> {
        let Identity { node, namespace, .. } = &self.identity;
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": node,
                "labels": {names::AGENT_LEASE_LABEL: "true"},
                "annotations": {names::TELEMETRY_ANNOTATION: json!(assessment.telemetry()).to_string()},
                "ownerReferences": [owner],
            },
            "spec": {
                "holderIdentity": node,
                "leaseDurationSeconds": Self::lease_duration(self.interval).as_secs().min(i32::MAX as u64),
                "renewTime": MicroTime(Timestamp::now()),
            },
        });
        let (api, started) =
            (Api::<Lease>::namespaced(self.client.clone(), namespace), Instant::now());
        call(api.patch(node, &PatchParams::apply(MANAGER).force(), &Patch::Apply(lease))).await?;
        self.renewed = Some(started);
        Ok(())
    }
}

/// `since` cannot date a fault, since the node may have been non-compliant for long before it.
fn fault_since(
    old: Option<&NodeReportStatus>,
    new: &NodeReportStatus,
    now: Timestamp,
) -> Option<Time> {
    let gravity = |status: &NodeReportStatus| {
        let faults = status
            .checks
            .iter()
            .filter(|check| check.is_fault() && check.name != "health.maintenance");
        faults.map(|fault| fault.fatal).max()
    };
    let known =
        old.filter(|old| gravity(old) >= gravity(new)).and_then(|old| old.fault_since.clone());
    gravity(new).map(|_| known.unwrap_or_else(|| stored_time(now)))
}

fn uncounted(status: &NodeReportStatus) -> NodeReportStatus {
    let mut status = NodeReportStatus { last_fault_sequence: None, ..status.clone() };
    status.checks.iter_mut().for_each(|check| check.count = None);
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_dated_by_its_own_start_and_again_when_it_turns_fatal() {
        let mut stored = None;
        for (second, (check, fatal, expected)) in (0..).zip([
            ("GPU.smi.driver", false, None),
            ("health.maintenance", false, None),
            ("health.driver-mismatch", false, Some(2)),
            ("health.nvml", false, Some(2)),
            ("health.xid.79", true, Some(4)),
            ("health.xid.79", true, Some(4)),
            ("health.recovery", false, None),
        ]) {
            let checks = json!({"checks": [{"name": check, "status": "fail", "fatal": fatal}]});
            let mut status: NodeReportStatus = serde_json::from_value(checks).unwrap();
            status.fault_since =
                fault_since(stored.as_ref(), &status, Timestamp::from_second(second).unwrap());
            assert_eq!(
                status.fault_since.as_ref().map(|time| time.0.as_second()),
                expected,
                "{check}"
            );
            stored = Some(status);
        }
    }
}
