//! The rules as a CiliumNetworkPolicy, with one kind of peer in each.

use serde_json::{Value, json};

use super::{Party, Rule, Rules};
use crate::compile::{WorkloadId, non_empty};

pub(super) fn spec(id: &WorkloadId, rules: &Rules) -> Value {
    let mut ingress: Vec<_> =
        rules.ingress.iter().chain(&rules.probes).map(|found| rule("from", id, found)).collect();
    if ingress.is_empty() {
        // With no rule at all, Cilium would not restrict this direction.
        ingress.push(json!({}));
    }
    // Cilium learns a name's addresses only from the DNS answers that it is told to inspect.
    let names_hosts = rules.egress.iter().any(|found| matches!(found.party, Party::Host(_)));
    let dns = rules.dns.iter().map(|server| {
        let mut entry = rule("to", id, server);
        entry["toPorts"] = json!([{"ports": [{"port": "53", "protocol": "ANY"}], "rules": names_hosts.then(|| json!({"dns": [{"matchPattern": "*"}]}))}]);
        entry
    });
    let egress: Vec<_> =
        rules.egress.iter().map(|found| rule("to", id, found)).chain(dns).collect();
    json!({"endpointSelector": {"matchLabels": id.selector()}, "ingress": ingress, "egress": egress})
}

fn rule(side: &str, id: &WorkloadId, rule: &Rule) -> Value {
    let (field, peer) = match &rule.party {
        Party::Pods { namespace, labels } => {
            let mut labels = json!(labels);
            if *namespace != id.namespace || labels == json!({}) {
                labels["k8s:io.kubernetes.pod.namespace"] = namespace.as_str().into();
            }
            ("Endpoints", json!({"matchLabels": labels}))
        }
        Party::Entities(entities) => ("Entities", json!(entities)),
        Party::Range(range) => ("CIDR", json!(range)),
        Party::Host(host) if host.contains('*') => ("FQDNs", json!({"matchPattern": host})),
        Party::Host(host) => ("FQDNs", json!({"matchName": host})),
    };
    let peers = if peer.is_array() { peer } else { json!([peer]) };
    let ports: Vec<_> = rule
        .ports_on_the_wire()
        .iter()
        .map(|(port, protocol)| json!({"port": port.to_string(), "protocol": protocol}))
        .collect();
    json!({format!("{side}{field}"): peers, "toPorts": non_empty(&ports).map(|ports| json!([{"ports": ports}]))})
}
