//! The probe process: a request on stdin, and one JSON message on each line of stdout.

use std::{
    io::{self, Write},
    thread,
};

use lattice_common::snapshot::section;
use nix::sys::{prctl, signal::Signal};

use super::{Machine, Message, Part, Request};
use crate::{
    gpu::nvml,
    host::{
        driver::{Library, Module},
        fabric_manager, hwmon, infiniband, memory, os, pci, storage, systemd,
    },
};

pub(crate) fn run() -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let request: &Request = &serde_json::from_reader(io::stdin().lock())?;
    thread::scope(|scope| {
        for &part in &request.parts {
            scope.spawn(move || {
                match part {
                    Part::Files => read_files(request),
                    Part::Sysctls => {
                        send(&Message::Readings(os::read_sysctls(&request.host, &request.wanted)));
                    }
                    Part::Units => {
                        send(&Message::Readings(systemd::read(&request.host, &request.wanted)));
                    }
                    Part::Nvml => read_gpus(request),
                    Part::Hwmon => read_chips(request),
                }
                send(&Message::Done(part));
            });
        }
    });
    Ok(())
}

fn send(message: &Message) {
    // On a line of its own, whatever the library may have printed. If the agent is gone, so are we.
    if let Ok(line) = serde_json::to_string(message) {
        let _ = writeln!(io::stdout().lock(), "\n{line}");
    }
}

fn read_files(Request { host, wanted, .. }: &Request) {
    let bus = pci::scan(host);
    let has_silent_fabric = bus.as_ref().is_some_and(pci::Bus::has_silent_fabric);
    let machine = Machine {
        uptime: host.uptime(),
        bus,
        module: Module::read(host),
        identity: host.value("sys/class/dmi/id/product_uuid"),
        has_fabric_manager: has_silent_fabric.then(|| fabric_manager::is_running(host)).flatten(),
        damaged_memory: memory::with_uncorrected_errors(host),
        dead_drives: storage::dead_drives(host),
        local_drives: storage::local_drives(host),
        mounts: storage::mounts(host),
    };
    let mut readings = os::read_files(host, wanted);
    let driver_loaded =
        readings.get(section::OS_KMOD, "nvidia").is_some() || machine.module.version().is_some();
    match &machine.bus {
        Some(bus) => readings.insert(section::GPU_HARDWARE, bus.readings(driver_loaded)),
        None => readings.insert_gap(section::GPU_HARDWARE, "the host has no /sys/bus/pci/devices"),
    }
    send(&Message::Machine(Box::new(machine)));
    send(&Message::Readings(readings));
    send(&Message::Ports(infiniband::read(host)));
}

fn read_chips(Request { host, .. }: &Request) {
    thread::scope(|scope| {
        for chip in hwmon::chips(host) {
            scope.spawn(move || {
                let alarms = hwmon::read(host, &chip);
                send(&Message::Alarms(chip, alarms));
            });
        }
    });
}

fn read_gpus(request: &Request) {
    let library = Library::find(&request.host, request.library.as_deref());
    let path = library.path.clone();
    send(&Message::Library(library));
    match path.map(|path| nvml::start(&path)) {
        None => {}
        Some(Err(error)) => send(&Message::Started(Err(error))),
        Some(Ok((library, system))) => {
            let (library, count) = (&library, system.count.min(super::MAX_GPUS));
            send(&Message::Started(Ok(system)));
            thread::scope(|scope| {
                for index in 0..count {
                    scope.spawn(move || {
                        send(&Message::Gpu(Box::new(nvml::read_gpu(library, index))));
                    });
                }
            });
        }
    }
}
