//! RDMA ports: InfiniBand, RoCE and EFA.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use lattice_common::snapshot::{Item, Section, Values, present};
use serde::{Deserialize, Serialize};

use super::{
    Host,
    pci::{Address, Link},
};

const DEVICES: &str = "sys/class/infiniband";
const RATES: [u32; 4] = [100, 200, 400, 800];
const COUNTERS: [&str; 7] = [
    "counters/link_downed",
    "counters/excessive_buffer_overrun_errors",
    "counters/local_link_integrity_errors",
    "hw_counters/rnr_nak_retry_err",
    "counters/symbol_error",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
];
/// An interface's own addresses come first in its port's table, and those of pods after them.
const FIRST_GIDS: u32 = 8;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ports {
    pub(crate) all: Vec<Port>,
    /// The PCI functions that may be hidden from us, in a virtual machine or in a pod's network.
    pub(crate) lent: BTreeSet<String>,
    /// The PCI functions that no driver has, if no port is left at all, as while the driver is replaced.
    pub(crate) without_driver: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Port {
    device: String,
    number: String,
    /// Its PCI function, or else its device's name. Names move up when a card vanishes.
    pub(crate) card: String,
    /// It is no virtual function, is not lent to a pod, and does not carry the host's own traffic.
    pub(crate) is_for_jobs: bool,
    pub(crate) has_driver: bool,
    state: Option<String>,
    /// Absent if that cannot be read.
    pub(crate) is_up: Option<bool>,
    /// In Gb/s.
    pub(crate) rate: Option<u32>,
    link_layer: Option<String>,
    /// For RoCE: whether it has a GID that routes.
    pub(crate) has_address: Option<bool>,
    pub(crate) link: Link,
    pub(crate) counters: BTreeMap<String, u64>,
}

impl Port {
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.device, self.number)
    }

    /// The same across boots.
    pub(crate) fn slot(&self) -> String {
        format!("{}/{}", self.card, self.number)
    }
}

/// The one with the default route, and those below it: a VLAN's, a bridge's or a bond's.
fn host_interfaces(host: &Host) -> Vec<String> {
    // Rails that route by source have a default route each, after the host's own.
    let first_default = |file: &str, name_in: fn(&[&str]) -> Option<String>| {
        let routes = host.read(file).ok()?;
        routes.lines().find_map(|line| name_in(&line.split_whitespace().collect::<Vec<_>>()))
    };
    let of_version_4 = first_default("proc/net/route", |fields| match fields {
        [name, "00000000", ..] => Some((*name).to_owned()),
        _ => None,
    });
    let of_version_6 = || {
        first_default("proc/net/ipv6_route", |fields| match fields {
            [_, "00", .., name] if *name != "lo" => Some((*name).to_owned()),
            _ => None,
        })
    };
    let (mut pending, mut found) = (Vec::from_iter(of_version_4.or_else(of_version_6)), Vec::new());
    while let Some(name) = pending.pop() {
        if found.contains(&name) {
            continue;
        }
        let folder = format!("sys/class/net/{name}");
        let members = host.value(format!("{folder}/bonding/slaves")).unwrap_or_default();
        let files = host.list(&folder).unwrap_or_default();
        let lower = files.iter().filter_map(|file| file.strip_prefix("lower_"));
        pending.extend(members.split_whitespace().chain(lower).map(str::to_owned));
        found.push(name);
    }
    found
}

fn lent(host: &Host) -> BTreeSet<String> {
    let is_exclusive =
        host.value("sys/module/ib_core/parameters/netns_mode").as_deref() == Some("N");
    let drivers: &[&str] = if is_exclusive {
        &["vfio-pci", "mlx5_core", "bnxt_en", "efa", "ice"]
    } else {
        &["vfio-pci"]
    };
    drivers
        .iter()
        .flat_map(|driver| host.list(format!("sys/bus/pci/drivers/{driver}")).unwrap_or_default())
        .collect()
}

fn has_address(port: &Host, interface: Option<&str>) -> Option<bool> {
    let routes = |index: u32| {
        let gid = port.value(format!("gids/{index}")).unwrap_or_default();
        let is_own = || {
            port.value(format!("gid_attrs/ndevs/{index}"))
                .is_none_or(|name| Some(name.as_str()) == interface)
        };
        !gid.starts_with("fe80") && gid.contains(|digit| !matches!(digit, '0' | ':')) && is_own()
    };
    port.path("gids").is_dir().then(|| (0..FIRST_GIDS).any(routes))
}

fn read_port(host: &Host, device: &str, number: &str, host_interfaces: &[String]) -> Port {
    let port = host.nested(&format!("{DEVICES}/{device}/ports/{number}"));
    let card = host.nested(&format!("{DEVICES}/{device}/device"));
    // `4: ACTIVE`, `5: LinkUp` and `400 Gb/sec (4X NDR)`.
    let word = |file| Some(port.value(file)?.split(": ").last()?.to_owned());
    let (state, link_layer) = (word("state"), port.value("link_layer"));
    let is_roce = link_layer.as_deref() == Some("Ethernet");
    let interface =
        port.value("gid_attrs/ndevs/0").or_else(|| card.list("net").ok()?.into_iter().next());
    let has_carrier = || {
        let state = |name: &String| {
            host.value(format!("sys/class/net/{name}/operstate"))
                .or_else(|| card.value(format!("net/{name}/operstate")))
        };
        !matches!(interface.as_ref().and_then(state).as_deref(), Some("down" | "lowerlayerdown"))
    };
    let is_up = |state: &String| {
        state == "ACTIVE"
            && word("phys_state").is_none_or(|state| state == "LinkUp")
            && (!is_roce || has_carrier())
    };
    let folder = card.path("");
    let function = folder
        .file_name()
        .and_then(|name| name.to_str())
        .filter(|name| name.parse::<Address>().is_ok());
    // A pod sets it up, and hands it back down and with no address.
    let is_in_a_pod = |name: &String| {
        host.path("sys/class/net").is_dir()
            && !host.path(format!("sys/class/net/{name}")).exists()
            && !card.path(format!("net/{name}")).exists()
    };
    let is_lent = is_roce && interface.as_ref().is_some_and(is_in_a_pod);
    let is_for_jobs = !is_lent
        && folder.join("physfn").symlink_metadata().is_err()
        && !interface.as_ref().is_some_and(|name| host_interfaces.contains(name));
    let counter = |file: &&str| Some((file.split_once('/')?.1.to_owned(), port.number(file)?));
    Port {
        device: device.to_owned(),
        number: number.to_owned(),
        card: function.unwrap_or(device).to_owned(),
        is_for_jobs,
        has_driver: folder.join("driver").symlink_metadata().is_ok(),
        is_up: state.as_ref().map(is_up),
        rate: port.value("rate").and_then(|text| text.split([' ', '.']).next()?.parse().ok()),
        has_address: is_roce.then(|| has_address(&port, interface.as_deref())).flatten(),
        link: Link::read(&card),
        counters: COUNTERS.iter().filter(|_| is_for_jobs).filter_map(counter).collect(),
        state,
        link_layer,
    }
}

pub(crate) fn read(host: &Host) -> Ports {
    let mut devices = host.list(DEVICES).unwrap_or_default();
    devices.retain(|device| !manages_a_switch(host, device));
    let host_interfaces = host_interfaces(host);
    let mut all = Vec::new();
    for device in &devices {
        let numbers = host.list(format!("{DEVICES}/{device}/ports")).unwrap_or_default();
        all.extend(numbers.iter().map(|number| read_port(host, device, number, &host_interfaces)));
    }
    let without_driver = if all.is_empty() { without_driver(host) } else { BTreeSet::new() };
    Ports { all, lent: lent(host), without_driver }
}

fn without_driver(host: &Host) -> BTreeSet<String> {
    let folder = host.path("sys/bus/pci/devices");
    let functions = host.list("sys/bus/pci/devices").unwrap_or_default().into_iter();
    functions.filter(|name| folder.join(name).join("driver").symlink_metadata().is_err()).collect()
}

/// `NetworkTopology.infiniband`, so that a recipe can require enough fast ports.
pub(crate) fn readings(ports: &Ports) -> Section {
    let item = |port: &Port| Item {
        context: present([
            ("device", Some(port.device.clone())),
            ("port", Some(port.number.clone())),
        ]),
        data: present([
            ("state", port.state.clone()),
            ("rate", port.rate.map(|rate| rate.to_string())),
            ("link-layer", port.link_layer.clone()),
        ]),
    };
    let items: Vec<_> = ports.all.iter().map(item).collect();
    let active = ports.all.iter().filter(|port| port.state.as_deref() == Some("ACTIVE"));
    let active_rates: Vec<_> = active.map(|port| port.rate.unwrap_or(0)).collect();
    let at_least =
        |floor: u32| active_rates.iter().filter(|rate| **rate >= floor).count().to_string();
    let mut data = Values::from([
        ("ports".into(), items.len().to_string()),
        ("active-ports".into(), at_least(0)),
    ]);
    data.extend(RATES.map(|rate| (format!("active-ports.{rate}g"), at_least(rate))));
    Section { data, items }
}

/// HGX B200 boards manage their NVSwitches through InfiniBand devices that carry no traffic.
fn manages_a_switch(host: &Host, device: &str) -> bool {
    let vpd = fs::read(host.path(format!("{DEVICES}/{device}/device/vpd"))).unwrap_or_default();
    vpd.windows(6).any(|window| window == b"SW_MNG")
}
