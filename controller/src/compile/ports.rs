//! The ports that a service listens on.

use std::collections::BTreeMap;

use lattice_common::api::{LatticeService, Protocol, ServicePort};

use super::{servers, version::template_version};

/// The Service's ports: those under `service`, else those that containers declare, else a known server's.
pub(super) fn ports(service: &LatticeService) -> BTreeMap<String, ServicePort> {
    let spec = &service.spec;
    if let Some(listening) = spec.service.as_ref().filter(|listening| !listening.ports.is_empty()) {
        return listening.ports.clone();
    }
    let declared = spec.containers.values().flat_map(|container| &container.ports).map(|port| {
        let name = port.name.clone().unwrap_or_else(|| {
            format!(
                "{}-{}",
                if port.protocol == Protocol::Tcp { "tcp" } else { "udp" },
                port.container_port
            )
        });
        (
            name,
            ServicePort { port: port.container_port, target_port: None, protocol: port.protocol },
        )
    });
    let mut ports: BTreeMap<_, _> = declared.collect();
    if ports.is_empty()
        && template_version(service) > 1
        && let Some(port) = spec.containers.values().find_map(|container| servers::port(container))
    {
        let http = ServicePort { port, target_port: None, protocol: Protocol::Tcp };
        ports.insert("http".to_owned(), http);
    }
    ports
}

/// The TCP port of this name, else the one that serves.
pub(super) fn tcp_port(service: &LatticeService, preferred: &str) -> Option<ServicePort> {
    let tcp = ports(service).into_iter().filter(|(_, port)| port.protocol == Protocol::Tcp);
    tcp.min_by_key(|(name, _)| (name != preferred, name != "http", name == "metrics"))
        .map(|(_, port)| port)
}

pub(super) fn target(port: ServicePort) -> u16 {
    port.target_port.unwrap_or(port.port)
}
