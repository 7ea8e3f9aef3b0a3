//! The resident agent on eight GPUs and eight ports: what it uses, and how soon a fatal Xid turns its label.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use lattice_lab::{Lab, Process, SimulatedHost, eventually};

const FAULTS: usize = 200;
const QUIET: Duration = Duration::from_secs(95);

fn checks(agent: &Process) -> f64 {
    agent.metric("aicr_node_validation_total").unwrap_or(0.0)
}

fn at_rest(lab: &Lab, host: &SimulatedHost) {
    let agent = lab.start_agent(host, "--interval 30s");
    lab.await_label(host.name(), true);
    let before = agent.cpu_seconds();
    sleep(QUIET);
    let cores = (agent.cpu_seconds() - before) / QUIET.as_secs_f64();

    println!(
        "agent, every 30 s: {cores:.4} cores with its probes, peak {:.1} MiB; a probe peaks at no more than {:.1} MiB",
        agent.memory("VmHWM"),
        super::measured(&host.agent("node-validate")).1
    );
}

fn xid_to_label(lab: &Lab, host: &SimulatedHost) {
    let (_agent, path) = (
        lab.start_agent(host, "--interval 30s --recovery-checks 0"),
        format!("nodes/{}", host.name()),
    );
    let once = |_| {
        lab.await_label(host.name(), true);
        sleep(Duration::from_millis(100));
        let started = Instant::now();
        host.log_xid(0, 79);
        while lab.get(&path)["metadata"]["labels"]["aicr.nvidia.com/recipe-compliant"] != "false" {}
        let took = started.elapsed();
        lab.await_field(
            &format!("nodereports/{}", host.name()),
            "/status/verdict",
            "non-compliant",
        );
        lab.lattice(&format!("node clear-faults {}", host.name())).success();
        took
    };
    let mut times: Vec<_> = (0..FAULTS).map(once).collect();
    times.sort();
    println!(
        "fatal Xid to label, {FAULTS} times: median {:.1?}, 99th percentile {:.1?}",
        times[FAULTS / 2],
        times[FAULTS * 99 / 100]
    );
}

fn over_time(lab: &Lab, host: &SimulatedHost) {
    let agent = lab.start_agent(host, "--interval 1ms");
    let after = |count: f64| {
        while checks(&agent) < count {
            sleep(Duration::from_millis(250));
        }
        agent.memory("VmRSS")
    };
    let (early, late) = (after(500.0), after(10_000.0));
    host.log(std::iter::repeat_n(host.xid_line(0, 95), 800_000));
    eventually("the flood to be counted", || {
        std::fs::read_to_string(host.beside("state/state.json"))
            .unwrap()
            .contains("\"count\": 800000")
    });
    println!(
        "agent, resident: {early:.1} MiB after 500 checks, {late:.1} after 10,000, {:.1} after 800,000 Xid lines; peak {:.1}",
        agent.memory("VmRSS"),
        agent.memory("VmHWM")
    );
}

pub(super) fn run() {
    let lab = Lab::start();
    let node = |name| {
        let host = lab.add_node(name);
        host.equip();
        host
    };
    at_rest(&lab, &node("gpu-1"));
    xid_to_label(&lab, &node("gpu-2"));
    over_time(&lab, &node("gpu-3"));
}
