//! What needs root: `cargo test --workspace -- --ignored root::`. Each test keeps to namespaces of its own.

mod bmc;
mod false_starts;
mod full_disk;
mod install;
mod kubelet;
mod repair;
mod storage;
mod systemd;
mod upgrade;
mod workloads;
