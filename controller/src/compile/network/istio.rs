//! The inbound rules for Istio ambient, whose ztunnel enforces identity and port.

use serde_json::{Value, json};

use super::{Party, Rule, Rules};
use crate::compile::{WorkloadId, non_empty};

/// Ambient accepts plain text unless told not to.
pub(super) fn authentication(id: &WorkloadId) -> Value {
    json!({"selector": {"matchLabels": id.selector()}, "mtls": {"mode": "STRICT"}})
}

/// With no rules, an ALLOW policy lets nobody in.
pub(super) fn authorization(id: &WorkloadId, rules: &Rules, trust_domain: &str) -> Value {
    let rule = |rule: &Rule| {
        let source = match (&rule.party, &rule.account) {
            (Party::Pods { namespace, .. }, Some(account)) => {
                json!({"principals": [format!("{trust_domain}/ns/{namespace}/sa/{account}")]})
            }
            (Party::Pods { namespace, .. }, None) => json!({"namespaces": [namespace]}),
            (Party::Range(range), _) => json!({"ipBlocks": [range]}),
            (Party::Host(_) | Party::Entities(_), _) => return None,
        };
        let ports: Vec<_> = rule.ports.iter().map(|(port, _)| port.to_string()).collect();
        Some(
            json!({"from": [{"source": source}], "to": non_empty(&ports).map(|ports| json!([{"operation": {"ports": ports}}]))}),
        )
    };
    let allowed: Vec<_> = rules.ingress.iter().filter_map(rule).collect();
    json!({"selector": {"matchLabels": id.selector()}, "action": "ALLOW", "rules": non_empty(&allowed)})
}
