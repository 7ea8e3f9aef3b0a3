//! The lab: a real Kubernetes control plane on loopback, with simulated GPU nodes.
//!
//! Real: etcd, the API server, controller manager and scheduler, and Lattice's own binaries.
//! Simulated: NVML and the host's files (`host`), and the kubelets (`kubelet`).
#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    clippy::panic,
    clippy::missing_panics_doc,
    reason = "a lab that cannot go on fails the test that started it"
)]

pub mod binaries;
mod browser;
mod build;
mod cluster;
mod console;
mod control_plane;
mod host;
mod host_devices;
mod hub;
mod kubelet;
mod lab;
mod obstacle;
mod pki;
mod process;
mod proxy;
pub mod real;
pub mod release;
mod repair;
pub mod schedule;
pub mod stack;
mod wait;

pub use browser::Browser;
pub use build::{program, programs_folder, scratch_folder, without_package_variables, workspace};
pub use cluster::{Cluster, RUNTIME};
pub use console::Console;
pub use control_plane::free_port;
pub use host::{GOOD_DRIVER, OLD_DRIVER, SimulatedHost};
pub use host_devices::SimulatedPort;
pub use hub::{Faults, Hub, weights};
pub use lab::Lab;
pub use nvml_sim::{Architecture, Behaviour};
pub use obstacle::{Effect, Obstacle};
pub use process::{Finished, Process, run, run_with_input};
pub use proxy::{Dice, Mischief, Proxy};
pub use repair::FENCE;
pub use wait::{await_interrupt, eventually, until, unwind_on_interrupt};
