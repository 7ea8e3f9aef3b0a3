//! What is known about each node: its report, weighed by its Lease, its boot and the recipes in force.

pub mod devices;
pub(crate) mod fence;
pub(crate) mod gang_member;
pub(crate) mod marks;
mod mass_event;
pub(crate) mod offers;
mod pod_index;
mod pod_info;
mod pod_status;
pub mod pods;
pub(crate) mod selection;
mod snapshot;
pub(crate) mod suspicion;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::ResourceExt;
use lattice_common::{
    api::{Mode, NodeReportStatus, RecipeVersion, Telemetry},
    duration::{after, between},
    verdict::{Check, Verdict},
};
pub use mass_event::in_mass_failure;
pub(crate) use pod_index::PodIndex;
pub(crate) use pod_info::{PodInfo, Role};
pub(crate) use pod_status::Obstacle;
pub(crate) use snapshot::{Fleet, FleetNode, Recipes};

// The names that they were released under.
pub use self::{
    EffectiveVerdict as Standing, Freshness as Trust, NodeRef as Member,
    in_mass_failure as spared_nodes,
};

/// A node that has not been Ready for this long has lost its work.
const LOST_AFTER: Duration = Duration::from_secs(30);
const TELEMETRY_MAX_AGE: Duration = Duration::from_mins(1);

/// An agent's Lease.
#[derive(Debug, Clone, PartialEq)]
pub struct Heartbeat {
    pub renewed: Timestamp,
    pub duration: Duration,
    pub telemetry: Option<Telemetry>,
}

impl From<&Lease> for Heartbeat {
    fn from(lease: &Lease) -> Self {
        let spec = lease.spec.clone().unwrap_or_default();
        // The API server's clock, so that a node whose own is wrong is neither immortal nor dead.
        // It is cut to whole seconds.
        let by_agent = lease
            .managed_fields()
            .iter()
            .find(|entry| entry.manager.as_deref() == Some("lattice-agent"));
        let owns_renewal = by_agent
            .and_then(|entry| entry.fields_v1.as_ref())
            .is_some_and(|f| f.0["f:spec"].get("f:renewTime").is_some());
        let written = by_agent.filter(|_| owns_renewal).and_then(|entry| entry.time.as_ref());
        let renewed = written
            .map(|time| after(time.0, Duration::from_secs(1)))
            .or(spec.renew_time.map(|time| time.0));
        Self {
            renewed: renewed.unwrap_or(Timestamp::UNIX_EPOCH),
            duration: Duration::from_secs(
                spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into(),
            ),
            telemetry: Telemetry::on(lease),
        }
    }
}

impl Heartbeat {
    fn is_fresh(&self, now: Timestamp) -> bool {
        between(self.renewed, now) < self.duration
    }

    /// A renewal has been missed, though the Lease may not have run out yet.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        between(self.renewed, now) >= self.duration / 2
    }

    pub fn recent_telemetry(&self, now: Timestamp) -> Option<&Telemetry> {
        self.telemetry.as_ref().filter(|_| between(self.renewed, now) <= TELEMETRY_MAX_AGE)
    }
}

/// Whether a report can be taken at its word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Current,
    /// It is recent, but a recipe that applies has changed since.
    AwaitingRecipe,
    NoReport,
    Silent,
    EarlierBoot,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EffectiveVerdict {
    pub verdict: Verdict,
    pub trust: Freshness,
    /// Why it is not compliant, and what mends that.
    pub reason: String,
}

impl EffectiveVerdict {
    /// Whether the report's readings describe the node as it is now.
    pub fn is_heard(&self) -> bool {
        matches!(self.trust, Freshness::Current | Freshness::AwaitingRecipe)
    }
}

/// Everything stored about one node.
#[derive(Debug, Clone, Copy)]
pub struct NodeRef<'a> {
    pub node: &'a Node,
    pub report: Option<&'a NodeReportStatus>,
    pub heartbeat: Option<&'a Heartbeat>,
}

impl<'a> NodeRef<'a> {
    pub fn name(&self) -> &'a str {
        self.node.metadata.name.as_deref().unwrap_or_default()
    }

    /// A node with neither GPUs nor an agent is none of our business.
    pub fn belongs(&self) -> bool {
        self.report.is_some() || devices::advertises_gpus(self.node)
    }

    pub fn standing(
        &self,
        recipes: &BTreeMap<String, RecipeVersion>,
        now: Timestamp,
    ) -> EffectiveVerdict {
        let unknown = |trust, reason: &str| EffectiveVerdict {
            verdict: Verdict::Unknown,
            trust,
            reason: reason.to_owned(),
        };
        let Some(report) = self.report else {
            return unknown(Freshness::NoReport, "it has no report. Run the Lattice agent on it.");
        };
        let info = self.node.status.as_ref().and_then(|status| status.node_info.as_ref());
        if info.is_some_and(|info| !info.boot_id.is_empty() && info.boot_id != report.boot_id) {
            return unknown(
                Freshness::EarlierBoot,
                "its report is from an earlier boot. Wait for its agent, or restart it.",
            );
        }
        if !self.heartbeat.is_some_and(|heartbeat| heartbeat.is_fresh(now)) {
            return unknown(Freshness::Silent, "its agent is silent. Check the agent's pod on it.");
        }
        let unjudged = recipes.iter().find(|(name, version)| {
            version.mode == Mode::Enforce
                && report.recipes.get(*name) != Some(&version.revision)
                && version.selects(self.node)
        });
        match unjudged {
            Some((name, _)) if report.verdict == Verdict::Compliant => unknown(
                Freshness::AwaitingRecipe,
                &format!("it has not yet been judged by NodeRecipe {name}."),
            ),
            _ => EffectiveVerdict {
                verdict: report.verdict,
                trust: Freshness::Current,
                reason: report.message.clone(),
            },
        }
    }

    /// The evidence, while it is used last because jobs fail on it.
    pub fn suspicion(&self) -> Option<&'a str> {
        suspicion::condition(self.node)?.message.as_deref()
    }

    /// Since when the kubelet has not been Ready.
    pub fn not_ready_since(&self) -> Option<Timestamp> {
        let mut conditions =
            self.node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions
            .find(|condition| condition.type_ == "Ready")
            .filter(|ready| ready.status != "True")?;
        Some(ready.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
    }

    pub fn is_lost(&self, now: Timestamp) -> bool {
        self.not_ready_since().is_some_and(|since| between(since, now) >= LOST_AFTER)
    }

    /// Why no new GPU work may start here.
    pub fn unfit(&self, standing: &EffectiveVerdict) -> Option<String> {
        match (fence::explanation(self.node), self.unfit_but_for_fence(standing)) {
            (Some(fence), Some(other)) => Some(format!("{fence}, and {other}")),
            (fence, other) => fence.or(other),
        }
    }

    pub(crate) fn unfit_but_for_fence(&self, standing: &EffectiveVerdict) -> Option<String> {
        let cordoned = self.node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
        match standing.verdict {
            Verdict::Compliant if self.not_ready_since().is_some() => {
                Some("is not ready".to_owned())
            }
            Verdict::Compliant if cordoned || self.node.metadata.deletion_timestamp.is_some() => {
                Some("is cordoned".to_owned())
            }
            Verdict::Compliant => None,
            verdict => Some(format!("is {verdict} ({})", standing.reason)),
        }
    }

    /// The report, if it describes the node as it is now.
    pub fn current_report(&self, standing: &EffectiveVerdict) -> Option<&'a NodeReportStatus> {
        self.report.filter(|_| standing.is_heard())
    }

    /// Findings that stop the work on a GPU, from a report that still holds.
    pub fn fatal_faults(
        &self,
        standing: &EffectiveVerdict,
    ) -> impl Iterator<Item = &'a Check> + use<'a> {
        self.current_report(standing)
            .into_iter()
            .flat_map(|report| &report.checks)
            .filter(|check| check.fatal && check.blocks())
    }
}

#[cfg(test)]
mod tests {
    use lattice_common::api::NodeRecipeSpec;
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from_json, heartbeat};

    #[test]
    fn a_compliant_report_counts_only_while_fresh_of_this_boot_and_by_the_current_recipes() {
        let node: Node = from_json(json!({"status": {"nodeInfo": {"bootID": "b"}}}));
        let spec: NodeRecipeSpec =
            from_json(json!({"constraints": [{"name": "OS.a.b", "value": "c"}]}));
        let version = spec.version(lattice_common::api::RecipeContent::default()).unwrap();
        let recipes = BTreeMap::from([("r".to_owned(), version.clone())]);
        let trust = |boot: &str, revision: &str, second| {
            let report = from_json(
                json!({"verdict": "compliant", "bootId": boot, "recipes": {"r": revision}}),
            );
            let standing =
                NodeRef { node: &node, report: Some(&report), heartbeat: Some(&heartbeat(0)) }
                    .standing(&recipes, at(second));
            assert_eq!(
                standing.verdict == Verdict::Compliant,
                standing.trust == Freshness::Current
            );
            standing.trust
        };
        assert_eq!(trust("b", &version.revision, 89), Freshness::Current);
        assert_eq!(trust("b", &version.revision, 90), Freshness::Silent);
        assert_eq!(trust("a", &version.revision, 0), Freshness::EarlierBoot);
        assert_eq!(trust("b", "old", 0), Freshness::AwaitingRecipe);
    }

    #[test]
    fn a_lease_is_dated_by_the_api_server_and_not_by_its_node() {
        let lease: Lease = from_json(json!({
            "metadata": {"managedFields": [{"manager": "lattice-agent", "time": at(100), "fieldsV1": {"f:spec": {"f:renewTime": {}}}}]},
            "spec": {"renewTime": "2099-01-01T00:00:00.000000Z", "leaseDurationSeconds": 10},
        }));
        assert!(
            Heartbeat::from(&lease).is_fresh(at(110)) && !Heartbeat::from(&lease).is_fresh(at(111))
        );
    }
}
