//! What the release 50b7d01 stored and offered still works. Its own programs wrote `fixtures/`,
//! which are therefore never edited or regenerated. `root::upgrade` upgrades a live cluster.

mod interface;
mod stored;

use std::{fs, path::PathBuf};

fn fixture(name: &str) -> PathBuf {
    lattice_lab::workspace().join("tests/suites/released/fixtures").join(name)
}

fn lines_of(name: &str) -> Vec<String> {
    fs::read_to_string(fixture(name)).unwrap().lines().map(str::to_owned).collect()
}
