//! `lattice diff` of a real recipe and a real 80 KB snapshot, as a whole command.

use std::time::Instant;

use lattice_lab::{program, workspace};

const RUNS: usize = 101;
const ARGUMENTS: &str =
    "diff --recipe recipes/eks-h100-ubuntu-training.yaml --snapshot snapshots/h100.yaml";

pub(super) fn run() {
    let folder = workspace().join("../shared/reference/aicr");
    if !folder.exists() {
        return println!("diff: skipped, since it needs AICR's files in ../shared/reference");
    }
    let mut lattice = program("lattice");
    lattice.current_dir(&folder).args(ARGUMENTS.split(' '));
    let once = |_| {
        let started = Instant::now();
        assert!(lattice.output().unwrap().status.success());
        started.elapsed()
    };
    let mut times: Vec<_> = (0..RUNS).map(once).collect();
    times.sort();
    println!("diff: median {:.1?}, peak {:.1} MiB", times[RUNS / 2], super::measured(&lattice).1);
}
