//! `cache pull` beside `hf download` and a plain copy with fsync, for 1.5 GiB from a loopback hub.

use std::{fs, path::Path, process::Command, time::Instant};

use lattice_lab::{Hub, binaries::Places, program, run as run_command, scratch_folder, weights};

const RUNS: usize = 3;
const TOTAL: usize = 1536 << 20;

/// The median seconds, and the peak resident MiB. GNU time reports the latter.
fn measure(into: &Path, command: &Command, endpoint: &str) -> String {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        fs::create_dir_all(into).unwrap();
        let mut timed = Command::new("/usr/bin/time");
        timed.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args());
        timed
            .env_clear()
            .env("HF_ENDPOINT", endpoint)
            .env("HF_HOME", into.join("home"))
            .env("HF_HUB_DISABLE_UPDATE_CHECK", "1")
            .env("HF_HUB_DISABLE_TELEMETRY", "1");
        let started = Instant::now();
        let finished = run_command(&mut timed);
        assert_eq!(finished.code, 0, "{}", finished.stderr);
        runs.push((
            started.elapsed(),
            finished.stderr.lines().last().unwrap().parse::<u32>().unwrap(),
        ));
        fs::remove_dir_all(into).unwrap();
        nix::unistd::sync();
    }
    runs.sort();
    format!(
        "{:.2} s, {} MiB",
        runs[RUNS / 2].0.as_secs_f64(),
        runs.iter().map(|(_, kib)| kib / 1024).max().unwrap()
    )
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
            println!(
                // A disk's speed drifts, so the copy is measured beside each.
                "{name}{limit}: copy with fsync {}; cache pull {}; hf download {}",
                measure(&into, &copy, ""),
                measure(&into, &ours, &hub.endpoint),
                measure(&into, &theirs, &hub.endpoint)
            );
        }
    }
}
