//! Create-to-admitted on an idle lab.

use std::time::Instant;

use lattice_lab::Lab;
use serde_json::json;

const JOBS: usize = 41;

pub(super) fn run() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let (_controller, _fleet) = (lab.start_controller(""), lab.add_fleet(1));

    let mut millis = Vec::new();
    for number in 0..JOBS {
        let (name, spec) = (
            format!("job-{number}"),
            json!({"containers": {"main": {"image": "example"}}, "gpu": {"count": 1}}),
        );
        let job = json!({"apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob", "metadata": {"name": name}, "spec": spec});
        let (path, started) = (format!("default/latticejobs/{name}"), Instant::now());
        lab.request("POST", "default/latticejobs", Some(&job)).unwrap();
        while lab.get(&path)["status"]["admission"].is_null() {}
        millis.push(started.elapsed().as_secs_f64() * 1000.0);
        lab.end_pod(&lab.await_running(&name, 1)[0], 0);
        lab.await_field(&path, "/status/phase", "Succeeded");
        lab.await_field(&format!("default/jobs/{name}"), "/status/succeeded", 1);
    }
    millis.sort_by(f64::total_cmp);
    println!(
        "create to admitted, {JOBS} jobs: median {:.1} ms, 90th percentile {:.1} ms",
        millis[JOBS / 2],
        millis[JOBS * 9 / 10]
    );
}
