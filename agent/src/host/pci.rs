//! NVIDIA devices on the PCI bus, which sysfs shows with or without a driver.

use std::{fmt, fs, str::FromStr};

use lattice_common::snapshot::{Values, present};
use serde::{Deserialize, Serialize};

use super::Host;

/// A device without its function, since Xid lines leave that out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Address {
    domain: u32,
    bus: u8,
    device: u8,
}

impl FromStr for Address {
    type Err = &'static str;

    /// Takes sysfs's `0000:9b:00.0`, NVML's `00000000:9B:00.0` and the kernel log's `PCI:0000:9b:00`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (domain, rest) = text.strip_prefix("PCI:").unwrap_or(text).split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            Some(Self {
                domain: u32::from_str_radix(domain, 16).ok()?,
                bus: u8::from_str_radix(bus, 16).ok()?,
                device: u8::from_str_radix(rest.split('.').next()?, 16).ok()?,
            })
        };
        parse().ok_or("not a PCI address")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.0", self.domain, self.bus, self.device)
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bus {
    pub(crate) gpus: Vec<BusGpu>,
    pub(crate) nvswitches: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct BusGpu {
    pub(crate) address: Address,
    pub(crate) device_id: String,
    pub(crate) link: Link,
    /// Handed to a virtual machine, so the host's NVML is right not to list it.
    pub(crate) passed_through: bool,
}

/// A device's PCIe link. Its speed is left out, since that falls while the device is idle.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) width: Option<u32>,
    pub(crate) fatal_errors: Option<u64>,
}

impl Link {
    pub(super) fn read(device: &Host) -> Self {
        let errors = device.value("aer_dev_fatal").unwrap_or_default();
        Self {
            // A virtual or sleeping device says 0 or 63.
            width: device.number("current_link_width").filter(|lanes| (1..=32).contains(lanes)),
            fatal_errors: errors
                .lines()
                .find_map(|line| line.strip_prefix("TOTAL_ERR_FATAL ")?.parse().ok()),
        }
    }
}

/// `None` when sysfs has no PCI folder at all.
pub(crate) fn scan(host: &Host) -> Option<Bus> {
    const DEVICES: &str = "sys/bus/pci/devices";
    let mut bus = Bus::default();
    for name in host.list(DEVICES).ok()? {
        let value = |file: &str| host.value(format!("{DEVICES}/{name}/{file}")).unwrap_or_default();
        let folder = host.path(format!("{DEVICES}/{name}"));
        let is_virtual_function = || folder.join("physfn").symlink_metadata().is_ok();
        let Ok(address) = name.parse() else { continue };
        if value("vendor") != "0x10de" || is_virtual_function() {
            continue;
        }
        match value("class").get(..6) {
            Some("0x0300" | "0x0302") => bus.gpus.push(BusGpu {
                address,
                device_id: value("device"),
                link: Link::read(&host.nested(&format!("{DEVICES}/{name}"))),
                passed_through: fs::read_link(folder.join("driver"))
                    .is_ok_and(|d| d.to_string_lossy().contains("vfio")),
            }),
            Some("0x0680") => bus.nvswitches += 1,
            _ => {}
        }
    }
    Some(bus)
}

impl Bus {
    pub(crate) fn link_of(&self, address: Option<Address>) -> Option<Link> {
        Some(self.gpus.iter().find(|gpu| Some(gpu.address) == address)?.link)
    }

    /// Its GPUs have switches, and are too old to say whether those are set up.
    pub(crate) fn has_silent_fabric(&self) -> bool {
        let is_old = |gpu: &BusGpu| {
            !gpu.passed_through && matches!(model(&gpu.device_id), Some("v100" | "a100" | "a800"))
        };
        self.nvswitches > 0 && self.gpus.iter().any(is_old)
    }

    /// `GPU.hardware`. A node with two models has none.
    pub(crate) fn readings(&self, driver_loaded: bool) -> Values {
        let first = self.gpus.first().and_then(|gpu| model(&gpu.device_id));
        let shared = first.filter(|_| self.gpus.iter().all(|gpu| model(&gpu.device_id) == first));
        present([
            ("gpu-present", Some((!self.gpus.is_empty()).to_string())),
            ("gpu-count", Some(self.gpus.len().to_string())),
            ("nvswitch-count", Some(self.nvswitches.to_string())),
            ("driver-loaded", Some(driver_loaded.to_string())),
            ("detection-source", Some("nfd".to_owned())),
            ("model", shared.map(str::to_owned)),
        ])
    }
}

fn model(device_id: &str) -> Option<&'static str> {
    Some(match device_id.strip_prefix("0x")? {
        "1db1" | "1db4" | "1db5" | "1db6" | "1db8" | "1df6" => "v100",
        "1eb8" => "t4",
        "20b0" | "20b2" | "20b5" | "20f1" => "a100",
        "20f3" | "20f5" => "a800",
        "20b7" => "a30",
        "2235" => "a40",
        "2236" => "a10",
        "2237" => "a10g",
        "2321" | "2330" | "2331" | "2339" => "h100",
        "2322" | "2324" => "h800",
        "2329" | "232c" => "h20",
        "2335" | "233b" => "h200",
        "2342" | "2348" => "gh200",
        "26b5" => "l40",
        "26b9" => "l40s",
        "27b8" => "l4",
        "2901" => "b200",
        "2941" => "gb200",
        "2bb1" | "2bb4" | "2bb5" => "rtx-pro-6000",
        "3182" => "b300",
        "31c2" => "gb300",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::tests::host_with;

    #[test]
    fn the_three_spellings_of_an_address_agree() {
        for text in ["0000:9b:00.0", "00000000:9B:00.0", "PCI:0000:9b:00"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), "0000:9b:00.0");
        }
    }

    #[test]
    fn counts_physical_gpus_only() {
        let mut files = Vec::new();
        for (name, vendor, class) in [
            ("0000:18:00.0", "0x10de", "0x030200"),
            ("0000:18:00.1", "0x10de", "0x040300"),
            ("0000:18:00.4", "0x10de", "0x030200"),
            ("0000:05:00.0", "0x10de", "0x068000"),
            ("0000:03:00.0", "0x1a03", "0x030000"),
        ] {
            files.extend(
                [("vendor", vendor), ("class", class), ("device", "0x2330")]
                    .map(|(file, value)| (format!("sys/bus/pci/devices/{name}/{file}"), value)),
            );
        }
        files.push(("sys/bus/pci/devices/0000:18:00.4/physfn".into(), "-> ../0000:18:00.0"));
        let (_root, host) = host_with(
            &files.iter().map(|(path, value)| (path.as_str(), *value)).collect::<Vec<_>>(),
        );
        let read = scan(&host).unwrap().readings(true);
        assert_eq!(
            [&read["gpu-count"], &read["nvswitch-count"], &read["model"]],
            ["1", "1", "h100"]
        );
    }
}
