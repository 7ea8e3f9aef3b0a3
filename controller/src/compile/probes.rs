//! A service's ports and probes, on the containers that serve them.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Container, ContainerPort, HTTPGetAction, Probe, TCPSocketAction},
    apimachinery::pkg::util::intstr::IntOrString,
};
use lattice_common::api::{LatticeService, Protocol};

use super::{
    container::protocol_name,
    ports::{ports, target, tcp_port},
    servers,
};

const PROBE_SECONDS: u8 = 5;

/// Returns the name of the container port to scrape.
pub(super) fn add(
    containers: &mut [Container],
    service: &LatticeService,
    main: &str,
    startup: Duration,
) -> Option<String> {
    let probed = tcp_port(service, "http").map(target);
    let scraped = tcp_port(service, "metrics").map(target);
    let health_path =
        service.spec.service.as_ref().and_then(|listening| listening.health_path.as_deref());
    let mut scraped_name = None;
    for (name, port) in ports(service) {
        let wanted = ContainerPort {
            container_port: target(port).into(),
            protocol: Some(protocol_name(port.protocol)),
            ..ContainerPort::default()
        };
        let is_it = |found: &ContainerPort| {
            found.container_port == wanted.container_port && found.protocol == wanted.protocol
        };
        let declaring = containers.iter().position(|found| found.ports.iter().flatten().any(is_it));
        let serving =
            declaring.or_else(|| containers.iter().position(|found| found.name == main))?;
        let container = &mut containers[serving];
        let declared = container.ports.get_or_insert_default();
        if !declared.iter().any(is_it) {
            declared.push(wanted.clone());
        }
        let name = declared.iter_mut().find(|found| is_it(found))?.name.get_or_insert(name).clone();

        let tcp = (port.protocol == Protocol::Tcp).then_some(target(port));
        if tcp.is_some() && tcp == scraped {
            scraped_name.get_or_insert(name);
        }
        if tcp.is_some() && tcp == probed {
            add_probes(container, target(port), health_path, startup);
        }
    }
    scraped_name
}

/// A start-up probe that fails restarts the container, so a path is used only where it is known.
fn add_probes(container: &mut Container, port: u16, path: Option<&str>, startup: Duration) {
    let path = path.or(container.image.as_deref().and_then(servers::health_path));
    let port = IntOrString::Int(port.into());
    let probe = |failures: i32| Probe {
        http_get: path.map(|path| HTTPGetAction {
            path: Some(path.to_owned()),
            port: port.clone(),
            ..HTTPGetAction::default()
        }),
        tcp_socket: path.is_none().then(|| TCPSocketAction { port: port.clone(), host: None }),
        period_seconds: Some(PROBE_SECONDS.into()),
        timeout_seconds: Some(PROBE_SECONDS.into()),
        failure_threshold: Some(failures),
        ..Probe::default()
    };
    let periods = startup.as_secs().div_ceil(PROBE_SECONDS.into()).clamp(1, 1 << 30);
    container.startup_probe.get_or_insert_with(|| probe(periods.try_into().unwrap_or(i32::MAX)));
    container.readiness_probe.get_or_insert_with(|| probe(6));
}
