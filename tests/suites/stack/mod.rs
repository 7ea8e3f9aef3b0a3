//! Lattice from its chart, on three real kubelets, beside real add-ons. Only the GPUs are simulated.
//! docs/contributing.md lists what `LATTICE_STACK_BIN` must hold.

mod add_ons;
mod kueue;
mod mock_nvml;
mod network;
mod other_kinds;
mod training;
mod transformers;
mod volcano;

use std::{io::Write, sync::Mutex};

use lattice_lab::{
    Cluster,
    real::RealCluster,
    stack::{FOLDER, is_at_hand, peer},
};
use serde_json::Value;

/// Says so if they are not.
fn has_peers() -> bool {
    if !is_at_hand() {
        let name = std::thread::current().name().unwrap().to_owned();
        // Not through `eprintln!`, whose output a passing test hides.
        let notice = format!("DID NOT RUN: {name}, since {FOLDER} is not set\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    is_at_hand()
}

fn on_the_stack(test: impl FnOnce(&RealCluster)) {
    // Two such clusters would starve each other.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if !has_peers() {
        return;
    }
    let _turn = ONE_AT_A_TIME.lock();
    RealCluster::run(3, |cluster| {
        let _shown = ShownOnFailure(cluster);
        test(cluster);
    });
}

struct ShownOnFailure<'a>(&'a Cluster);

impl Drop for ShownOnFailure<'_> {
    fn drop(&mut self) {
        let questions = [
            "get pods -A -o wide",
            "get jobs.batch.volcano.sh,podgroups",
            "get latticegangs",
            "get events --sort-by .metadata.resourceVersion",
            "-n volcano-system logs --tail 40 deploy/volcano-controllers",
            "-n lattice-system logs --tail 20 -l app.kubernetes.io/name=lattice-controller",
        ];
        for question in questions.iter().filter(|_| std::thread::panicking()) {
            eprintln!("--- {question}\n{}", self.0.kubectl(question, "").stdout);
        }
    }
}

/// The job's attempts and spent retries.
fn counts(job: &Value) -> [u64; 2] {
    ["attempts", "retries"].map(|field| job["status"][field].as_u64().unwrap())
}

/// The pods of the job's attempt of this number, once so many run.
#[track_caller]
fn await_attempt(cluster: &Cluster, name: &str, attempt: u64, workers: usize) -> Vec<Value> {
    let runs = |job: &Value| job["status"]["phase"] == "Running" && counts(job)[0] >= attempt;
    let job =
        cluster.await_object(&format!("default/latticejobs/{name}"), "the attempt to run", runs);
    assert_eq!(counts(&job)[0], attempt, "{}", job["status"]);
    cluster.await_running(name, workers)
}
