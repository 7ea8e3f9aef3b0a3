//! `cache pull` beside `hf download` and a plain copy with fsync, for 1.5 GiB from a loopback hub.

use std::{fs, hint::black_box, path::Path, process::Command, time::Instant};

use lattice_lab::{Hub, binaries::Places, program, scratch_folder, weights};
use sha2::{Digest, Sha256};

const RUNS: usize = 7;
const TOTAL: usize = 1536 << 20;

/// The median seconds and the peak resident MiB of each. They take turns, since the machine's speed drifts.
fn measure(into: &Path, commands: &mut [&mut Command; 3], endpoint: &str) -> [String; 3] {
    let mut runs = [const { Vec::new() }; 3];
    for turn in (0..commands.len()).cycle().take(RUNS * commands.len()) {
        commands[turn]
            .env("HF_ENDPOINT", endpoint)
            .env("HF_HOME", into.join("home"))
            .env("HF_HUB_DISABLE_UPDATE_CHECK", "1")
            .env("HF_HUB_DISABLE_TELEMETRY", "1");
        fs::create_dir_all(into).unwrap();
        runs[turn].push(super::measured(commands[turn]));
        fs::remove_dir_all(into).unwrap();
        nix::unistd::sync();
    }
    runs.map(|mut runs| {
        runs.sort_by_key(|(took, _)| *took);
        let peak = runs.iter().map(|(_, mib)| *mib).fold(0.0, f64::max);
        format!("{:.2} s, {peak:.0} MiB", runs[RUNS / 2].0.as_secs_f64())
    })
}

pub(super) fn run() {
    let hf = Places::of_this_machine().conda_packages(&["huggingface_hub"]).unwrap().join("hf");
    let (hub, folder) = (Hub::start(), scratch_folder());
    let (into, source) = (folder.path().join("into"), folder.path().join("source"));
    let shards: Vec<_> = (0..6)
        .map(|index| (format!("model-{index}.safetensors"), weights(index, TOTAL / 6)))
        .collect();
    hub.publish(
        "bench/sharded",
        "main",
        &shards.iter().map(|(name, bytes)| (name.as_str(), &bytes[..])).collect::<Vec<_>>(),
    );
    drop(shards);
    fs::write(&source, weights(9, TOTAL)).unwrap();
    hub.publish("bench/single", "main", &[("model.safetensors", &fs::read(&source).unwrap())]);
    nix::unistd::sync();

    let (bytes, started) = (fs::read(&source).unwrap(), Instant::now());
    black_box(Sha256::digest(&bytes));
    println!("SHA-256 alone, from memory: {:.2?}", started.elapsed());
    drop(bytes);

    let mut copy = Command::new("/bin/dd");
    copy.arg(format!("if={}", source.display()))
        .arg(format!("of={}/copy", into.display()))
        .args(["bs=1M", "conv=fsync"]);

    for limit in [None, Some(200_000_000)] {
        hub.state().faults.bytes_per_second = limit;
        for name in ["bench/sharded", "bench/single"] {
            let (mut ours, mut theirs) = (program("lattice-agent"), Command::new(&hf));
            ours.args(["cache", "pull", &format!("hf://{name}"), "--dir"]).arg(&into);
            theirs.args(["download", name, "--local-dir"]).arg(&into);
            let limit = limit
                .map(|rate| format!(", {} MB/s a connection", rate / 1_000_000))
                .unwrap_or_default();
            let [copy, ours, theirs] =
                measure(&into, &mut [&mut copy, &mut ours, &mut theirs], &hub.endpoint);
            println!(
                "{name}{limit}: copy with fsync {copy}; cache pull {ours}; hf download {theirs}"
            );
        }
    }
}
