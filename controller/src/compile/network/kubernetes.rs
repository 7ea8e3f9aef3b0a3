//! The rules as a plain NetworkPolicy.

use serde_json::{Value, json};

use super::{Party, Rule, Rules};
use crate::compile::{WorkloadId, non_empty};

pub(super) fn spec(id: &WorkloadId, rules: &Rules) -> Value {
    let ingress: Vec<_> = rules
        .ingress
        .iter()
        .chain(&rules.probes)
        .filter_map(|found| rule("from", id, found))
        .collect();
    let egress: Vec<_> =
        rules.egress.iter().chain(&rules.dns).filter_map(|found| rule("to", id, found)).collect();
    json!({"podSelector": {"matchLabels": id.selector()}, "policyTypes": ["Ingress", "Egress"], "ingress": non_empty(&ingress), "egress": egress})
}

/// It cannot name a host, which then stays closed.
fn rule(side: &str, id: &WorkloadId, rule: &Rule) -> Option<Value> {
    let peer = match &rule.party {
        Party::Pods { namespace, labels } => json!({
            "namespaceSelector": (*namespace != id.namespace).then(|| json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})),
            "podSelector": {"matchLabels": (!labels.is_empty()).then_some(labels)},
        }),
        Party::Range(range) => json!({"ipBlock": {"cidr": range}}),
        Party::Host(_) | Party::Entities(_) => return None,
    };
    let ports: Vec<_> = rule
        .ports_on_the_wire()
        .iter()
        .map(|(port, protocol)| json!({"port": port, "protocol": protocol}))
        .collect();
    Some(json!({side: [peer], "ports": non_empty(&ports)}))
}
