//! A disk that fills up in the middle of a download.

use std::{fs, process::Command};

use lattice_lab::{Hub, Lab, Process, eventually, program, weights};

use crate::support::resource;

#[test]
#[ignore = "needs root, for a small filesystem in a mount namespace of its own"]
fn a_full_disk_is_a_status_and_the_cache_recovers_unaided() {
    let (lab, hub, content) = (Lab::start(), Hub::start(), weights(1, 6 << 20));
    hub.publish("org/llm", "main", &[("m.safetensors", &content)]);
    hub.state().faults.allowance = Some(1 << 20);
    lab.apply(&resource("LatticeCluster", "lab", "gpu: {modelCache: {models: [{name: org/llm}]}}"));
    let (_controller, (hosts, _agents)) = (lab.start_controller_with(&hub), lab.add_fleet(1));
    let folder = hosts[0].beside("models");
    fs::create_dir(&folder).unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", r#"mount -t tmpfs -o size=8m tmpfs "$1" && exec "$0" cache run --node-name gpu-1 --dir "$1""#]);
    command
        .arg(program("lattice-agent").get_program())
        .arg(&folder)
        .env("KUBECONFIG", lab.agent_kubeconfig("gpu-1"))
        .env("HF_ENDPOINT", &hub.endpoint);
    let cache = Process::start(command, &hosts[0].beside("cache.log"));
    let inside = |name: &str| format!("/proc/{}/root{}/{name}", cache.id(), folder.display());

    eventually("the download to begin", || hub.state().faults.allowance == Some(0));
    fs::write(inside("filler"), vec![1; 5 << 20]).unwrap();
    hub.state().faults.allowance = None;
    lab.await_field("nodereports/gpu-1", "/status/models/0/reason", "DiskFull");
    lab.await_object("nodereports/gpu-1", "the bytes that it needs", |report| {
        report["status"]["models"].to_string().contains("it needs")
    });
    assert!(!fs::exists(inside("org/llm")).unwrap());
    fs::remove_file(inside("filler")).unwrap();
    lab.await_field("nodereports/gpu-1", "/status/models/0/state", "Ready");
    assert!(fs::read(inside("org/llm/m.safetensors")).unwrap() == content);
}
