//! Machines with nothing wrong. The models' figures are those of NVIDIA's mock NVML profiles, of AICR's
//! snapshots and of the driver's list of supported products; the layouts are those of each system's packages.

use std::fs;

use lattice_lab::{
    Architecture::{self, Ada, Ampere, Blackwell, Hopper, Turing},
    SimulatedHost,
};

use super::found;

struct Model {
    name: &'static str,
    device_id: &'static str,
    architecture: Architecture,
    nvlinks: u32,
}

const fn model(
    name: &'static str,
    device_id: &'static str,
    architecture: Architecture,
    nvlinks: u32,
) -> Model {
    Model { name, device_id, architecture, nvlinks }
}

const A100: Model = model("NVIDIA A100-SXM4-40GB", "0x20b0", Ampere, 12);
const H100: Model = model("NVIDIA H100 80GB HBM3", "0x2330", Hopper, 18);
const H100_CARD: Model = model("NVIDIA H100 PCIe", "0x2331", Hopper, 0);
const GB200: Model = model("NVIDIA GB200", "0x2941", Blackwell, 18);
const L40S: Model = model("NVIDIA L40S", "0x26b9", Ada, 0);
const T4: Model = model("Tesla T4", "0x1eb8", Turing, 0);

/// Its `os-release` ID, where it keeps NVML, and its mounts.
type System = (&'static str, &'static str, &'static str);

const UBUNTU: System = (
    "ubuntu",
    "usr/lib/ARCH-linux-gnu",
    "/dev/nvme0n1p1 / ext4 rw,errors=remount-ro 0 0\n/dev/loop0 /snap/core22/1 squashfs ro 0 0",
);
const RHEL: System = ("rhel", "usr/lib64", "/dev/mapper/rhel-root / xfs rw,seclabel 0 0");
const BOTTLEROCKET: System = (
    "bottlerocket",
    "usr/lib/nvidia/tesla",
    "/dev/root / ext4 ro,seclabel 0 0\n/dev/nvme1n1p1 /local xfs rw,seclabel 0 0",
);
const COS: System = (
    "cos",
    "home/kubernetes/bin/nvidia/lib64",
    "/dev/root / ext2 ro 0 0\n/dev/sda8 /usr/share/oem ext4 ro 0 0\n/dev/sda1 /var ext4 rw 0 0",
);
const TALOS: System =
    ("talos", "usr/local/glibc/usr/lib", "/dev/loop0 / squashfs ro 0 0\n/dev/sda6 /var xfs rw 0 0");

fn no_switches(host: &SimulatedHost) {
    host.remove("sys/bus/pci/devices/0000:05:00.0");
}

fn no_fabric(host: &SimulatedHost) {
    no_switches(host);
    host.change(|it| it.gpus.iter_mut().for_each(|gpu| gpu.fabric_state = 0));
}

fn hgx(host: &SimulatedHost) {
    host.equip();
    host.port(8).set_up(false);
    host.write("proc/900/comm", "nv-fabricmanage");
    host.write("proc/net/tcp", "sl local_address");
}

/// EFA has no error counters, and its link layer no name.
fn efa(host: &SimulatedHost) {
    for index in 0..32 {
        let port = format!("sys/class/infiniband/rdmap{index}s0/ports/1");
        host.write(&format!("{port}/state"), "4: ACTIVE");
        host.write(&format!("{port}/rate"), "100 Gb/sec (4X EDR)");
        host.write(&format!("{port}/link_layer"), "Unknown");
    }
}

fn mig(host: &SimulatedHost) {
    host.change(|it| {
        for gpu in &mut it.gpus {
            (gpu.is_in_mig_mode, gpu.nvlinks, gpu.fabric_state) = (true, 0, 1);
        }
    });
}

/// One card is in a slot of eight lanes.
fn cards(host: &SimulatedHost) {
    no_fabric(host);
    host.change(|it| it.gpus[0].pcie_width = 8);
}

fn machine(
    model: &Model,
    gpus: u8,
    driver: &str,
    system: System,
    rest: fn(&SimulatedHost),
) -> SimulatedHost {
    let (host, (id, libraries, mounts)) = (SimulatedHost::new("n", gpus), system);
    host.install_driver(driver);
    host.change(|it| {
        for gpu in &mut it.gpus {
            (gpu.name, gpu.architecture, gpu.nvlinks) =
                (model.name.into(), model.architecture, model.nvlinks);
            host.write(
                &format!("sys/bus/pci/devices/0000:{:02x}:00.0/device", gpu.bus),
                model.device_id,
            );
        }
    });
    rest(&host);
    host.write("etc/os-release", &format!("ID={id}"));
    host.write("proc/1/mounts", mounts);
    host.log([
        "EDAC MC0: Giving out device to module i10nm_edac controller Intel_10nm Socket#0 IMC#0",
        "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
        "pcieport 0000:16:01.0: AER: enabled with IRQ 124",
        "nvme nvme0: 32/0/0 default/read/poll queues",
        "EXT4-fs (nvme0n1p1): mounted filesystem ro with ordered data mode. Quota mode: none.",
    ]);
    let folder = host.root().join(libraries.replace("ARCH", std::env::consts::ARCH));
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    fs::rename(host.library().parent().unwrap(), folder).unwrap();
    host
}

#[test]
fn healthy_machines_have_no_finding_at_first_or_later_or_after_a_reboot() {
    for (name, host) in [
        ("HGX A100", machine(&A100, 8, "550.163.01", RHEL, hgx)),
        ("HGX H100", machine(&H100, 8, "580.82.07", UBUNTU, hgx)),
        ("GB200", machine(&GB200, 4, "580.82.07", UBUNTU, no_switches)),
        ("H100 cards", machine(&H100_CARD, 4, "570.133.20", TALOS, cards)),
        ("L40S cards", machine(&L40S, 8, "550.163.01", RHEL, cards)),
        ("a VM with hidden switches", machine(&H100, 8, "570.133.20", COS, no_switches)),
        ("an A100 VM with hidden switches", machine(&A100, 2, "550.163.01", COS, no_switches)),
        ("a VM with EFA", machine(&H100, 8, "570.133.20", BOTTLEROCKET, efa)),
        ("MIG", machine(&H100, 8, "580.82.07", UBUNTU, mig)),
        ("a single T4", machine(&T4, 1, "550.163.01", BOTTLEROCKET, no_fabric)),
    ] {
        assert_eq!([found(&host, ""), found(&host, "")], ["", ""], "{name}");
        host.reboot();
        host.set_uptime(60);
        assert_eq!(found(&host, ""), "", "{name}");
    }
}
