//! `NetworkTopology.infiniband`: RDMA ports, so that a recipe can require enough fast ones.

use std::fs;

use lattice_common::snapshot::{Item, Section, Values, present};

use super::Host;

const DEVICES: &str = "sys/class/infiniband";
const RATES: [u32; 4] = [100, 200, 400, 800];

pub(crate) fn read(host: &Host) -> Section {
    let mut items = Vec::new();
    let mut active_rates = Vec::new();
    for device in host
        .list(DEVICES)
        .unwrap_or_default()
        .iter()
        .filter(|device| !manages_a_switch(host, device))
    {
        for port in host.list(format!("{DEVICES}/{device}/ports")).unwrap_or_default() {
            let value = |file: &str| host.value(format!("{DEVICES}/{device}/ports/{port}/{file}"));
            // `4: ACTIVE` and `400 Gb/sec (4X NDR)`.
            let state = value("state").and_then(|text| Some(text.split(": ").last()?.to_owned()));
            let rate =
                value("rate").and_then(|text| text.split([' ', '.']).next()?.parse::<u32>().ok());
            if state.as_deref() == Some("ACTIVE") {
                active_rates.push(rate.unwrap_or(0));
            }
            items.push(Item {
                context: present([("device", Some(device.clone())), ("port", Some(port.clone()))]),
                data: present([
                    ("state", state),
                    ("rate", rate.map(|r| r.to_string())),
                    ("link-layer", value("link_layer")),
                ]),
            });
        }
    }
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
