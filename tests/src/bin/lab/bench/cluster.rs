//! Figures that need a cluster: create-to-admitted on an idle lab, and what the binaries use.

use std::time::Instant;

use lattice_lab::{Lab, Process, eventually};
use serde_json::json;

const JOBS: usize = 41;

fn peak_mib(process: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
    });
    kib.unwrap() / 1024.0
}

pub(super) fn run() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("");
    let host = lab.add_node("gpu-1");
    let agent = lab.start_agent(&host, "");
    lab.await_label("gpu-1", true);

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

    host.log(std::iter::repeat_n(host.xid_line(0, 95), 800_000));
    eventually("the flood to be counted", || {
        agent.get("/metrics");
        std::fs::read_to_string(host.beside("state/state.json"))
            .unwrap()
            .contains("\"count\": 800000")
    });
    println!(
        "peak resident memory: agent {:.1} MiB (8 GPUs, scraped, 800,000 Xid lines), controller {:.1} MiB",
        peak_mib(&agent),
        peak_mib(&controller)
    );
}
