//! What a Node must say of its verdict: when its label is stripped, and what its condition is.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeCondition;
use kube::ResourceExt;
use lattice_common::{
    api::{names, stored_time},
    verdict::Verdict,
};

use super::{EffectiveVerdict, FleetNode, Freshness};

/// A report, its Lease and the label are three writes, which we may see in any order.
const SETTLING: Duration = Duration::from_secs(1);

/// What differs on a Node from what we know of it.
#[derive(Debug)]
pub(crate) struct Correction {
    pub(crate) strips_label: bool,
    pub(crate) condition: Option<NodeCondition>,
    pub(crate) changes_verdict: bool,
}

impl Correction {
    pub(crate) fn of(
        node: &FleetNode,
        label_key: &str,
        may_label: bool,
        now: Timestamp,
    ) -> Option<Self> {
        let EffectiveVerdict { verdict, trust, reason } = &node.standing;
        let label = node.node.labels().get(label_key).map(String::as_str);
        // The agent is about to answer; until then admission alone holds back.
        if *trust == Freshness::AwaitingRecipe || (label.is_none() && !node.member().belongs()) {
            return None;
        }
        let keeps_label = node.is_in_mass_failure && *trust != Freshness::EarlierBoot;
        let strips_label =
            may_label && label == Some("true") && *verdict != Verdict::Compliant && !keeps_label;
        let (status, word) = match (verdict, trust) {
            (Verdict::Compliant, _) => ("True", "Compliant"),
            (Verdict::NonCompliant, _) => ("False", "NonCompliant"),
            (_, Freshness::Silent) => ("Unknown", "AgentSilent"),
            (_, Freshness::EarlierBoot) => ("Unknown", "EarlierBoot"),
            (_, Freshness::NoReport) => ("Unknown", "NoReport"),
            _ => ("Unknown", "Unknown"),
        };
        let mut conditions =
            node.node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let stored = conditions.find(|condition| condition.type_ == names::COMPLIANT_CONDITION);
        let same_status = stored.filter(|stored| stored.status == status);
        let is_current = same_status.is_some_and(|stored| {
            stored.reason.as_deref() == Some(word)
                && stored.message.as_deref().unwrap_or_default() == reason
        });
        let condition = (!is_current).then(|| {
            let since = same_status.and_then(|stored| stored.last_transition_time.clone());
            NodeCondition {
                type_: names::COMPLIANT_CONDITION.to_owned(),
                status: status.to_owned(),
                reason: Some(word.to_owned()),
                message: Some(reason.clone()),
                last_transition_time: Some(since.unwrap_or(stored_time(now))),
                last_heartbeat_time: None,
            }
        });
        let changes_verdict = same_status.is_none();
        (strips_label || condition.is_some()).then_some(Self {
            strips_label,
            condition,
            changes_verdict,
        })
    }

    /// It has been `needed_for` so long, and we have `listened_for` so long with no break.
    pub(crate) fn is_certain(
        &self,
        node: &FleetNode,
        needed_for: Duration,
        listened_for: Duration,
    ) -> bool {
        // After an outage every Lease is old, and agents need a moment to renew theirs.
        let grace = node.member().heartbeat.map_or(Duration::from_secs(10), |beat| {
            (beat.duration / 3).min(Duration::from_secs(30))
        });
        match node.standing.trust {
            Freshness::Current => !self.strips_label || needed_for >= SETTLING,
            Freshness::EarlierBoot => true,
            _ => listened_for > grace + 2 * SETTLING && needed_for >= SETTLING,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use serde_json::json;

    use super::*;
    use crate::{
        fleet::Recipes,
        testing::{at, from_json, heartbeat},
    };

    #[test]
    fn a_silent_node_loses_its_label_once_we_have_listened_and_unless_many_fell_silent() {
        let labelled = from_json(json!({"metadata": {"labels": {"ok": "true"}}}));
        let report =
            from_json(json!({"metadata": {}, "spec": {}, "status": {"verdict": "compliant"}}));
        let mut node = FleetNode::new(
            Rc::new(labelled),
            Some(Rc::new(report)),
            Some(Rc::new(heartbeat(0))),
            &Recipes::new(),
            at(100),
        );
        let correction = Correction::of(&node, "ok", true, at(100)).unwrap();
        let is_certain = |needed, listened| {
            correction.is_certain(&node, Duration::from_secs(needed), Duration::from_secs(listened))
        };
        assert!(correction.strips_label);
        assert_eq!([is_certain(1, 33), is_certain(0, 33), is_certain(1, 32)], [true, false, false]);
        assert!(!Correction::of(&node, "ok", false, at(100)).unwrap().strips_label);
        node.is_in_mass_failure = true;
        assert!(!Correction::of(&node, "ok", true, at(100)).unwrap().strips_label);
    }
}
