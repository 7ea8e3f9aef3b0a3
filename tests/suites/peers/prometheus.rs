//! The dashboards and alerts, against a real Prometheus that scrapes the lab.

use std::{fs, process::Command};

use lattice_lab::{Hub, Lab, OLD_DRIVER, Process, free_port, run, until, workspace};
use serde_json::{Value, json};

use crate::support::{DRIVER_580, assert_mentions, project_file, resource, serve, submit, text};

fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.current_dir(workspace());
    command
}

#[test]
#[ignore = "needs Prometheus"]
fn the_alerts_fire_when_they_should_and_each_has_a_remedy() {
    for arguments in
        ["check rules dashboards/alerts.yaml", "test rules dashboards/alerts.test.yaml"]
    {
        let checked = run(tool("promtool").args(arguments.split(' ')));
        assert_eq!(checked.code, 0, "{checked:?}");
    }
    let rules = project_file("dashboards/alerts.yaml");
    assert_eq!(rules.matches("- alert:").count(), rules.matches(" remedy:").count());
}

/// Stands in for NVIDIA's exporter, which needs a GPU.
fn dcgm_exporter() -> u16 {
    serve(|_| b"DCGM_FI_DEV_GPU_UTIL{Hostname=\"gpu-1\"} 73\n".into()).port()
}

#[test]
#[ignore = "needs Prometheus"]
fn every_panel_has_data_and_every_alert_watches_a_real_series() {
    let (lab, hub) = (Lab::start(), Hub::start());
    lab.open_for_jobs();
    hub.publish("org/llm", "main", &[("m.safetensors", b"weights")]);
    let controller = lab.start_controller_with(&hub);
    let (hosts, agents) = lab.add_repairing_fleet(2, "");
    let _cache = lab.start_cache(&hosts[0], &hub.endpoint);
    lab.apply(&resource("LatticeCluster", "lab", "compliance: {allowUnencryptedTraffic: true}, gpu: {modelCache: {models: [{name: org/llm}]}}"));
    lab.apply(&resource("NodeRecipe", "r", DRIVER_580));
    lab.apply(&resource("DriftWatch", "w", "recipe: r"));
    hosts[1].install_driver(OLD_DRIVER);
    hosts[1].log_xid(0, 79);
    lab.turn_on_repair("auto", "checks: [{name: nccl, image: nccl, format: nccl}]");
    lab.apply(&resource("NodeRepair", "check", "nodeName: gpu-1, action: Check"));
    lab.set_repair("maxUnavailable: 3");
    lab.end_check(&lab.await_check("gpu-1"), 0, "# Avg bus bandwidth    : 460");
    submit(&lab, "waits", "workers: 3, gpu: {count: 8}");

    let job = |name: &str, ports: Vec<u16>| {
        let targets: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        json!({"job_name": name, "honor_labels": true, "static_configs": [{"targets": targets, "labels": {"cluster": "lab"}}]})
    };
    let jobs = [
        job("lattice-controller", vec![controller.port()]),
        job("lattice-agent", agents.iter().map(Process::port).collect()),
        job("dcgm", vec![dcgm_exporter()]),
    ];
    let settings = lab.file(
        "prometheus.yaml",
        &json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}).to_string(),
    );
    let (mut server, address) = (tool("prometheus"), format!("127.0.0.1:{}", free_port()));
    server
        .arg("--config.file")
        .arg(&settings)
        .arg("--storage.tsdb.path")
        .arg(settings.with_extension("data"))
        .args(["--web.listen-address", &address]);
    let (_server, url) =
        (Process::start(server, &lab.file("prometheus.log", "")), format!("http://{address}"));
    let await_data = |query: &str| {
        until(
            query,
            || run(tool("promtool").args(["query", "instant", &url, query])),
            |answer| answer.stdout.contains("=>"),
        );
    };

    let files =
        fs::read_dir(workspace().join("dashboards")).unwrap().map(|entry| entry.unwrap().path());
    let dashboards: Vec<Value> = files
        .filter(|path| path.extension().unwrap() == "json")
        .map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
        .collect();
    assert_eq!(dashboards.len(), 6);
    for panel in dashboards.iter().flat_map(|dashboard| dashboard["panels"].as_array().unwrap()) {
        let query = text(&panel["targets"][0]["expr"]);
        assert_mentions(query, &["cluster=~\"$cluster\""]);
        await_data(&query.replace("$cluster", "lab"));
    }
    let rules = project_file("dashboards/alerts.yaml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // That counter has no series until a write fails.
    words
        .filter(|word| word.starts_with("lattice_") && !word.contains("write_errors"))
        .for_each(await_data);

    await_data("DCGM_FI_DEV_GPU_UTIL");
    assert_mentions(lab.lattice(&format!("get gpus --prometheus {url}")).success(), &["73%"]);
}
