//! A simulated HGX H100 machine: the files of `/proc`, `/sys`, `/etc` and `/dev/kmsg`, and NVML.

use std::{
    cell::{Cell, RefCell},
    fs,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    process::Command,
};

use nvml_sim::{Gpu, HANG_MARK, INIT_LOG, MACHINE_FILE, Machine};
use serde_json::Value;
use tempfile::TempDir;

use crate::{build::artifact, program, run, scratch_folder};

pub const GOOD_DRIVER: &str = "580.82.07";
pub const OLD_DRIVER: &str = "570.133.20";
const LIBRARIES: &str = "usr/lib64";

pub struct SimulatedHost {
    name: String,
    folder: TempDir,
    machine: RefCell<Machine>,
    boots: Cell<u32>,
    logged: Cell<u64>,
    /// In seconds.
    uptime: Cell<u64>,
}

impl SimulatedHost {
    pub fn new(name: &str, gpu_count: u8) -> Self {
        let gpu = |index: u8| Gpu {
            bus: 0x18 + 0x10 * index,
            uuid: format!("GPU-{name}-{index}"),
            serial: format!("165000000{index}"),
            name: "NVIDIA H100 80GB HBM3".into(),
            vbios: "96.00.74.00.01".into(),
            memory_mib: 81_559,
            pcie_width: 16,
            nvlinks: 18,
            fabric_state: 3,
            clock_events: 0x1,
            minor: index.into(),
            ..Gpu::default()
        };
        let machine = Machine { gpus: (0..gpu_count).map(gpu).collect(), ..Machine::default() };
        let host = Self {
            name: name.to_owned(),
            folder: scratch_folder(),
            machine: machine.into(),
            boots: 0.into(),
            logged: 0.into(),
            uptime: 0.into(),
        };
        for (path, content) in [
            ("etc/os-release", "ID=ubuntu\nVERSION_ID=\"24.04\""),
            ("proc/cmdline", "root=UUID=1 ro iommu=pt"),
            ("proc/modules", "nvidia 104091648 57 nvidia_uvm, Live 0x0000000000000000 (POE)"),
            ("proc/sys/kernel/osrelease", "6.8.0-1028-aws"),
            ("proc/sys/kernel/hostname", name),
        ] {
            host.write(path, content);
        }
        for gpu in &host.machine.borrow().gpus {
            host.add_pci_device(gpu.bus, "0x030200");
        }
        host.add_pci_device(0x05, "0x068000");
        host.install_driver(GOOD_DRIVER);
        host.set_uptime(86_400);
        host.reboot();
        host
    }

    fn add_pci_device(&self, bus: u8, class: &str) {
        for (file, content) in [("vendor", "0x10de"), ("class", class), ("device", "0x2330")] {
            self.write(&format!("sys/bus/pci/devices/0000:{bus:02x}:00.0/{file}"), content);
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn gpu_count(&self) -> usize {
        self.machine.borrow().gpus.len()
    }

    pub fn gpu_uuids(&self) -> Vec<String> {
        self.machine.borrow().gpus.iter().map(|gpu| gpu.uuid.clone()).collect()
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    /// A place for files that are not part of the machine.
    pub fn beside(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step, since an agent may be reading it.
    pub fn write(&self, path: &str, content: &str) {
        let (path, draft) = (self.root().join(path), self.beside("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, format!("{content}\n")).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn change(&self, change: impl FnOnce(&mut Machine)) {
        change(&mut self.machine.borrow_mut());
        self.write(
            &format!("{LIBRARIES}/{MACHINE_FILE}"),
            &serde_json::to_string(&self.machine).unwrap(),
        );
    }

    pub fn install_driver(&self, version: &str) {
        self.change(|machine| version.clone_into(&mut machine.driver));
        let line = format!(
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build"
        );
        self.write("proc/driver/nvidia/version", &line);
        self.install_library(version);
    }

    /// Only the user-space half, as an unattended update does.
    pub fn install_library(&self, version: &str) {
        let (folder, name) = (self.root().join(LIBRARIES), format!("libnvidia-ml.so.{version}"));
        let (built, file) = (artifact("libnvml_sim.so"), folder.join(&name));
        if !file.exists() {
            fs::hard_link(&built, &file).or_else(|_| fs::copy(&built, &file).map(drop)).unwrap();
        }
        std::os::unix::fs::symlink(name, self.beside("link")).unwrap();
        fs::rename(self.beside("link"), self.library()).unwrap();
    }

    pub fn library(&self) -> PathBuf {
        self.root().join(LIBRARIES).join("libnvidia-ml.so.1")
    }

    /// How often NVML has been initialised.
    pub fn nvml_inits(&self) -> u64 {
        self.root().join(LIBRARIES).join(INIT_LOG).metadata().map_or(0, |log| log.len())
    }

    /// Whether a call of NVML has begun to hang.
    pub fn has_hung(&self) -> bool {
        self.root().join(LIBRARIES).join(HANG_MARK).exists()
    }

    pub fn boot_id(&self) -> String {
        format!("{}-boot-{}", self.name, self.boots.get())
    }

    /// In seconds. It stands still, over a reboot too, and the kernel log's records carry it.
    pub fn set_uptime(&self, seconds: u64) {
        self.uptime.set(seconds);
        self.write("proc/uptime", &format!("{seconds}.00 1000.00"));
    }

    pub fn remove(&self, folder: &str) {
        fs::remove_dir_all(self.root().join(folder)).unwrap();
    }

    pub fn reboot(&self) {
        self.boots.set(self.boots.get() + 1);
        self.logged.set(0);
        self.write("dev/kmsg", "6,0,0,-;Linux version 6.8.0");
        self.write("proc/sys/kernel/random/boot_id", &self.boot_id());
    }

    pub fn log<T: AsRef<str>>(&self, messages: impl IntoIterator<Item = T>) {
        let mut log = BufWriter::new(
            fs::File::options().append(true).open(self.root().join("dev/kmsg")).unwrap(),
        );
        for message in messages {
            self.logged.set(self.logged.get() + 1);
            let (sequence, micros) = (self.logged.get(), self.uptime.get() * 1_000_000);
            writeln!(log, "4,{sequence},{micros},-;{}", message.as_ref()).unwrap();
        }
    }

    pub fn xid_line(&self, gpu: usize, code: u32) -> String {
        format!(
            "NVRM: Xid (PCI:0000:{:02x}:00): {code}, pid=42, name=python, simulated",
            self.machine.borrow().gpus[gpu].bus
        )
    }

    pub fn log_xid(&self, gpu: usize, code: u32) {
        self.log([self.xid_line(gpu, code)]);
    }

    /// `lattice-agent` with these arguments, on this machine.
    pub fn agent(&self, arguments: &str) -> Command {
        let mut command = program("lattice-agent");
        command
            .current_dir(self.folder.path())
            .args(arguments.split_whitespace())
            .arg("--host-root")
            .arg(self.root());
        command
    }

    /// The JSON that one `node-validate` prints.
    pub fn validate(&self, arguments: &str) -> Value {
        run(&mut self.agent(&format!("node-validate -o json {arguments}"))).json()
    }
}
