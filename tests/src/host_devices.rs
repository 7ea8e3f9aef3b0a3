//! What a simulated machine may have besides its GPUs, laid out as Linux's sysfs documentation says.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::SimulatedHost;

/// An RDMA card with one port, which is up at 400 Gb/s.
pub struct SimulatedPort<'a> {
    host: &'a SimulatedHost,
    device: String,
    card: String,
}

impl SimulatedPort<'_> {
    pub fn set(&self, file: &str, content: &str) -> &Self {
        self.host.write(&format!("{}/ports/1/{file}", self.device), content);
        self
    }

    pub fn set_on_card(&self, file: &str, content: &str) -> &Self {
        self.host.write(&format!("{}/{file}", self.card), content);
        self
    }

    pub fn set_up(&self, is_up: bool) -> &Self {
        let (state, physical) =
            if is_up { ("4: ACTIVE", "5: LinkUp") } else { ("1: DOWN", "2: Polling") };
        self.set("state", state).set("phys_state", physical)
    }

    /// With the interface of this name, which has an IPv4 address.
    pub fn make_roce(&self, interface: &str) -> &Self {
        self.host.write(&format!("sys/class/net/{interface}/operstate"), "up");
        self.set("link_layer", "Ethernet")
            .set("gids/0", "fe80:0000:0000:0000:0ac0:ebff:fe00:0001")
            .set("gids/3", "0000:0000:0000:0000:0000:ffff:0a00:0001")
            .set("gid_attrs/ndevs/0", interface)
            .set("gid_attrs/ndevs/3", interface)
    }

    pub fn remove(&self) {
        self.host.remove(&self.device);
        self.host.remove(&self.card);
    }
}

impl SimulatedHost {
    /// The card `mlx5_INDEX`, which is made if the machine lacks it.
    pub fn port(&self, index: u8) -> SimulatedPort<'_> {
        let card = format!("bus/pci/devices/0000:{:02x}:00.0", 0xc0 + index);
        let device = format!("sys/class/infiniband/mlx5_{index}");
        let port = SimulatedPort { host: self, device, card: format!("sys/{card}") };
        let link = self.root().join(&port.device).join("device");
        if !link.exists() {
            port.set_on_card("vendor", "0x15b3").set_on_card("current_link_width", "16");
            port.set_on_card("aer_dev_fatal", "DLP 0\nTOTAL_ERR_FATAL 0");
            port.set_up(true).set("rate", "400 Gb/sec (4X NDR)").set("link_layer", "InfiniBand");
            for counter in [
                "counters/link_downed",
                "counters/excessive_buffer_overrun_errors",
                "counters/local_link_integrity_errors",
                "counters/symbol_error",
                "counters/link_error_recovery",
                "counters/port_rcv_errors",
                "hw_counters/rnr_nak_retry_err",
            ] {
                port.set(counter, "0");
            }
            symlink(format!("../../../{card}"), link).unwrap();
        }
        port
    }

    /// Writes files of the chip `hwmonINDEX`, given as `FILE=VALUE FILE=VALUE`.
    pub fn set_hwmon(&self, index: u8, files: &str) {
        for (file, value) in files.split(' ').filter_map(|pair| pair.split_once('=')) {
            self.write(&format!("sys/class/hwmon/hwmon{index}/{file}"), value);
        }
    }

    /// Makes the BMC list these sensors as `ipmitool sdr elist` does. Returns the flag that has it read.
    pub fn set_bmc(&self, listing: &str) -> &'static str {
        self.write("bmc.txt", listing);
        let program = self.beside("bmc");
        if !program.exists() {
            // Written by a child, since a file that one of our threads has open cannot be run.
            let mut tee = std::process::Command::new("tee");
            crate::run_with_input(tee.arg(&program), "#!/bin/sh\nexec /bin/cat root/bmc.txt\n")
                .success();
            fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
        }
        "--bmc-command ./bmc"
    }

    /// Eight ports, and the sensors of a sound server.
    pub fn equip(&self) {
        for index in 0..8 {
            self.port(index);
        }
        self.set_hwmon(0, "name=coretemp temp1_input=52000 temp1_crit=100000 temp1_crit_alarm=0");
        self.set_hwmon(1, "name=nct6779 fan1_input=9200 fan1_min=1000 fan1_alarm=0");
        self.set_hwmon(2, "name=pmbus in1_label=vin in1_input=230000 in1_alarm=0");
        self.write("sys/devices/system/edac/mc/mc0/ue_count", "0");
        self.write("sys/class/nvme/nvme0/state", "live");
        self.write("proc/1/mounts", "/dev/nvme0n1p1 / ext4 rw,errors=remount-ro 0 0");
    }
}
