//! Against other people's data in `../shared`: `cargo test --workspace -- --ignored reference::`.

mod add_ons;
mod aicr;
mod charts;
mod node_faults;

use std::{fs, path::PathBuf};

fn shared(path: &str) -> PathBuf {
    lattice_lab::workspace().join("../shared").join(path)
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(shared(folder))
        .unwrap_or_else(|error| panic!("this suite needs ../shared/{folder}: {error}"));
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect()
}
