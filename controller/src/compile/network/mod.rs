//! Who may reach a workload and whom it may reach. Everything else is denied.
//!
//! The rules are worked out once here, and then written for `cilium` or plain `kubernetes`, and for `istio`.

mod cilium;
mod istio;
mod kubernetes;

use std::{collections::BTreeMap, net::IpAddr};

use lattice_common::api::{Caller, Dependency, DependencyKind, Direction, Protocol};
use serde_json::Value;

use super::{Platform, Workload, WorkloadId, WorkloadKind};

/// Between two pods of the mesh, the network sees only this port.
const TUNNEL: Port = (15_008, Protocol::Tcp);
/// Where ambient makes the kubelet's probes appear to come from.
const PROBE_SOURCES: [&str; 2] =
    ["169.254.7.127/32", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128"];
const DNS_PORTS: [Port; 2] = [(53, Protocol::Udp), (53, Protocol::Tcp)];

type Port = (u16, Protocol);

#[derive(Debug, Clone, PartialEq)]
enum Party {
    Pods {
        namespace: String,
        labels: BTreeMap<String, String>,
    },
    Range(String),
    Host(String),
    /// What only Cilium can name, and what no address range matches there.
    Entities(&'static [&'static str]),
}

#[derive(Debug, Clone, PartialEq)]
struct Rule {
    party: Party,
    /// Empty: every port.
    ports: Vec<Port>,
    /// The party's ServiceAccount, where we know it.
    account: Option<String>,
    /// The call goes through the mesh's tunnel.
    tunnelled: bool,
}

impl Rule {
    fn plain(party: Party, ports: &[Port]) -> Self {
        Self { party, ports: ports.to_vec(), account: None, tunnelled: false }
    }

    fn with_workload(id: &WorkloadId, account: &str, ports: Vec<Port>, tunnelled: bool) -> Self {
        Self {
            party: Party::Pods { namespace: id.namespace.clone(), labels: id.selector() },
            ports,
            account: Some(account.to_owned()),
            tunnelled,
        }
    }

    fn ports_on_the_wire(&self) -> Vec<Port> {
        self.ports
            .iter()
            .copied()
            .chain((self.tunnelled && !self.ports.is_empty()).then_some(TUNNEL))
            .collect()
    }
}

struct Rules {
    ingress: Vec<Rule>,
    /// Kubelet probes, which pass the mesh by.
    probes: Vec<Rule>,
    dns: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq)]
struct Peer {
    dependencies: BTreeMap<String, Dependency>,
    ports: Vec<Port>,
    forwards: BTreeMap<u16, u16>,
    meshed: bool,
    account: String,
}

/// What every workload declares, so that a call opens only when both sides do.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Peers(BTreeMap<WorkloadId, Peer>);

impl Peers {
    pub fn add(&mut self, workload: &Workload<'_>, platform: &Platform) {
        let peer = Peer {
            dependencies: workload.dependencies.clone(),
            ports: workload.ports.clone(),
            forwards: workload.forwards.clone(),
            meshed: platform.meshes(workload.mesh),
            account: workload.account_name().to_owned(),
        };
        self.0.insert(workload.id.clone(), peer);
    }
}

/// The workloads that `of` declares a call to or from.
fn declared<'a>(
    of: &'a WorkloadId,
    dependencies: &'a BTreeMap<String, Dependency>,
    direction: Direction,
) -> impl Iterator<Item = (WorkloadId, &'a Dependency)> {
    dependencies
        .iter()
        .filter(move |(_, found)| [direction, Direction::Both].contains(&found.direction))
        .filter_map(|(key, found)| {
            let kind = match found.kind {
                DependencyKind::Service => WorkloadKind::Service,
                DependencyKind::Job => WorkloadKind::Job,
                DependencyKind::External => return None,
            };
            let namespace = found.namespace.as_ref().unwrap_or(&of.namespace).clone();
            Some((
                WorkloadId { kind, namespace, name: found.name.as_ref().unwrap_or(key).clone() },
                found,
            ))
        })
}

/// Each call that the workload declares in `direction`: its rule, or why it stays closed.
fn calls(
    workload: &Workload<'_>,
    meshed: bool,
    peers: &Peers,
    direction: Direction,
) -> Vec<(WorkloadId, Result<Rule, &'static str>)> {
    let outbound = direction == Direction::Outbound;
    let open = |other: &WorkloadId, ours: &Dependency| {
        let (closed, answer) = if outbound {
            ("does not declare this caller inbound", Direction::Inbound)
        } else {
            ("does not declare this call outbound", Direction::Outbound)
        };
        let peer = peers.0.get(other).ok_or(closed)?;
        let (_, theirs) = declared(other, &peer.dependencies, answer)
            .find(|(id, _)| *id == workload.id)
            .ok_or(closed)?;
        let (caller, callee, listening, forwards) = if outbound {
            (ours, theirs, &peer.ports, &peer.forwards)
        } else {
            (theirs, ours, &workload.ports, &workload.forwards)
        };
        // Either side may name the Service's port, but policies see the pod's.
        let on_pod = |port: u16| (forwards.get(&port).copied().unwrap_or(port), Protocol::Tcp);
        if meshed != peer.meshed && outbound == peer.meshed {
            return Err("cannot be called from outside the mesh");
        }
        let mut ports = callee.port.map_or_else(|| listening.clone(), |port| vec![on_pod(port)]);
        if let Some(port) =
            caller.port.map(on_pod).filter(|port| ports.is_empty() || ports.contains(port))
        {
            ports = vec![port];
        }
        Ok(Rule::with_workload(other, &peer.account, ports, meshed && peer.meshed))
    };
    declared(&workload.id, workload.dependencies, direction)
        .map(|(other, ours)| (other.clone(), open(&other, ours)))
        .collect()
}

/// Why each outbound dependency that is closed is so.
pub fn closed_dependencies(
    workload: &Workload<'_>,
    platform: &Platform,
    peers: &Peers,
) -> Vec<String> {
    let all = calls(workload, platform.meshes(workload.mesh), peers, Direction::Outbound);
    all.into_iter().filter_map(|(other, call)| Some(format!("{other} {}", call.err()?))).collect()
}

fn unmanaged_callers<'a>(
    workload: &'a Workload<'_>,
    platform: &'a Platform,
) -> impl Iterator<Item = &'a Caller> {
    let of_cluster = platform
        .spec
        .network
        .allow_from
        .iter()
        .filter(|_| workload.id.kind == WorkloadKind::Service);
    workload.allow_from.iter().chain(of_cluster)
}

/// Who the workload lets in, in words.
pub fn callers(workload: &Workload<'_>, platform: &Platform) -> Vec<String> {
    let managed = declared(&workload.id, workload.dependencies, Direction::Inbound)
        .map(|(id, _)| id.to_string());
    unmanaged_callers(workload, platform).map(Caller::to_string).chain(managed).collect()
}

fn rules(workload: &Workload<'_>, platform: &Platform, peers: &Peers) -> Rules {
    let meshed = platform.meshes(workload.mesh);
    let within = (workload.id.kind == WorkloadKind::Job)
        .then(|| Rule::with_workload(&workload.id, workload.account_name(), Vec::new(), meshed));
    let open = |direction| {
        within.clone().into_iter().chain(
            calls(workload, meshed, peers, direction).into_iter().filter_map(|(_, call)| call.ok()),
        )
    };
    let unmanaged = unmanaged_callers(workload, platform)
        .filter(|_| !workload.ports.is_empty())
        .filter_map(|caller| {
            let party = match &caller.namespace {
                Some(namespace) => {
                    Party::Pods { namespace: namespace.clone(), labels: caller.pod_labels.clone() }
                }
                None if caller.host_network => Party::Entities(&["host", "remote-node"]),
                None => Party::Range(caller.cidr.clone()?),
            };
            Some(Rule {
                party,
                ports: workload.ports.clone(),
                account: caller.service_account.clone(),
                tunnelled: meshed,
            })
        });
    let has_probes = workload.id.kind == WorkloadKind::Service
        || workload.containers.values().any(|c| {
            c.startup_probe.is_some() || c.readiness_probe.is_some() || c.liveness_probe.is_some()
        });
    let kube_dns = Party::Pods {
        namespace: "kube-system".to_owned(),
        labels: BTreeMap::from([("k8s-app".to_owned(), "kube-dns".to_owned())]),
    };
    let dns_servers = [kube_dns]
        .into_iter()
        .chain(platform.spec.network.dns_cidrs.iter().cloned().map(Party::Range));
    let api_server =
        workload.has_token.then(|| Rule::plain(Party::Entities(&["kube-apiserver"]), &[]));
    Rules {
        ingress: open(Direction::Inbound).chain(unmanaged).collect(),
        probes: PROBE_SOURCES
            .iter()
            .filter(|_| meshed && has_probes)
            .map(|range| Rule::plain(Party::Range((*range).to_owned()), &[]))
            .collect(),
        dns: dns_servers.map(|server| Rule::plain(server, &DNS_PORTS)).collect(),
        egress: open(Direction::Outbound)
            .chain(workload.dependencies.values().flat_map(|found| external(found, meshed)))
            .chain(api_server)
            .collect(),
    }
}

fn external(dependency: &Dependency, meshed: bool) -> Vec<Rule> {
    if dependency.kind != DependencyKind::External {
        return Vec::new();
    }
    if let (Some(namespace), None, None) =
        (&dependency.namespace, &dependency.host, &dependency.cidr)
    {
        let party =
            Party::Pods { namespace: namespace.clone(), labels: dependency.pod_labels.clone() };
        let ports = dependency.port.map(|port| (port, Protocol::Tcp)).into_iter().collect();
        return vec![Rule { party, ports, account: None, tunnelled: meshed }];
    }
    let host = dependency.host.clone().map(|host| match host.parse() {
        Ok(IpAddr::V4(address)) => Party::Range(format!("{address}/32")),
        Ok(IpAddr::V6(address)) => Party::Range(format!("{address}/128")),
        Err(_) => Party::Host(host),
    });
    let parties = host.into_iter().chain(dependency.cidr.clone().map(Party::Range));
    let port = (dependency.port.unwrap_or(443), Protocol::Tcp);
    parties.map(|party| Rule::plain(party, &[port])).collect()
}

pub(super) fn policies(workload: &Workload<'_>, platform: &Platform, peers: &Peers) -> Vec<Value> {
    let id = &workload.id;
    let name =
        if id.kind == WorkloadKind::Job { format!("job-{}", id.name) } else { id.name.clone() };
    let rules = rules(workload, platform, peers);
    let mut objects = vec![if platform.uses_cilium() {
        workload.child("cilium.io/v2", "CiliumNetworkPolicy", &name, cilium::spec(id, &rules))
    } else {
        workload.child("networking.k8s.io/v1", "NetworkPolicy", &name, kubernetes::spec(id, &rules))
    }];
    if platform.meshes(workload.mesh) {
        let authorization = istio::authorization(id, &rules, &platform.spec.network.trust_domain);
        objects.push(workload.child(
            "security.istio.io/v1",
            "PeerAuthentication",
            &name,
            istio::authentication(id),
        ));
        objects.push(workload.child(
            "security.istio.io/v1",
            "AuthorizationPolicy",
            &name,
            authorization,
        ));
    }
    objects
}
