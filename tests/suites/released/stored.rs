//! Its resources and ConfigMaps, a model cache, and an agent's state.

use std::{fs, path::Path, process::Command};

use lattice_lab::{Lab, Process, SimulatedHost, program, run};
use serde_json::{Value, json};

use super::{fixture, lines_of};
use crate::support::{Watcher, assert_mentions, await_controller_passes, check, text};

fn path_of(object: &Value) -> String {
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
    let root = if version == "v1" { "api" } else { "apis" };
    let plural = format!("{kind}s").replace("policys", "policies").replace("watchs", "watches");
    let namespace = object["metadata"]["namespace"].as_str();
    let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{root}/{version}{scope}/{plural}")
}

/// Whether every field of `old` is in `new`, with the same value.
fn holds_all(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(key, old)| holds_all(&new[key], old))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds_all(new, old))
        }
        _ => new == old,
    }
}

/// Stores every object as a backup tool would. Each gets a new UID, and references follow.
fn restore_objects(lab: &Lab) {
    let mut lines = lines_of("objects.jsonl");
    let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    for index in 0..lines.len() {
        let mut object = parse(&lines[index]);
        let old_uid = object["metadata"]["uid"].take();
        match text(&object["kind"]) {
            "Job" => object["spec"]["manualSelector"] = true.into(),
            "PersistentVolume" => object["spec"]["claimRef"] = Value::Null,
            _ => {}
        }
        let strict = format!("{}?fieldValidation=Strict", path_of(&object));
        let created = lab.request("POST", &strict, Some(&object)).unwrap();
        for line in &mut lines {
            *line = line.replace(text(&old_uid), text(&created["metadata"]["uid"]));
        }
    }
    for object in lines.iter().map(|line| parse(line)) {
        let is_ours = text(&object["apiVersion"]).starts_with("lattice.dev/");
        if !is_ours && object["kind"] != "PersistentVolumeClaim" {
            continue;
        }
        let path = format!("{}/{}", path_of(&object), text(&object["metadata"]["name"]));
        lab.patch(
            &format!("{path}/status?fieldValidation=Strict"),
            &json!({"status": object["status"]}),
        );
        let stored = lab.get(&path);
        for part in ["spec", "status"] {
            assert!(holds_all(&stored[part], &object[part]), "{path} has lost some of its {part}");
        }
    }
}

/// The release's cluster, with today's agents and no controller yet.
pub(super) fn restored() -> (Lab, (Vec<SimulatedHost>, Vec<Process>)) {
    let mut lab = Lab::start();
    // They would act on objects that are half restored.
    lab.stop_controllers();
    lab.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}");
    let hosts = vec![lab.add_node("gpu-1"), lab.add_node("gpu-2")];
    restore_objects(&lab);
    let agents = hosts.iter().map(|host| lab.start_agent(host, "")).collect();
    for host in &hosts {
        lab.await_label(host.name(), true);
    }
    lab.await_running("running", 2);
    (lab, (hosts, agents))
}

#[test]
fn a_new_controller_takes_over_what_was_stored_and_restarts_nothing() {
    let (lab, _fleet) = restored();
    let kept = || {
        let status = |name: &str| lab.get(&format!("default/latticejobs/{name}"))["status"].take();
        let (running, done) = (status("running"), status("done"));
        let list = lab.get("lattice-system/configmaps/lattice-models");
        let list: Value = serde_json::from_str(text(&list["data"]["models.json"])).unwrap();
        json!({
            "running": [running["admission"], running["attempts"], running["retries"], running["backends"]],
            "done": done,
            "pin": list["models"][0]["pin"],
            "runner": lab.get("default/jobs/running")["metadata"]["uid"],
            "replicas": lab.get("default/deployments/judge")["spec"]["template"],
            "grant": lab.get("default/storageattachments/data.job.running")["status"]["grant"],
            "recipe": lab.get("noderecipes/driver")["status"]["inForce"],
        })
    };
    let before = kept();
    assert!(!before.to_string().contains("null"), "{before}");
    let controller = lab.start_controller("");
    await_controller_passes(&controller, 5);
    assert_eq!(kept(), before);
    assert_mentions(lab.lattice("why waiting").success(), &["Queued in queue research"]);
    assert_mentions(lab.lattice("get queues").success(), &["research"]);

    for pod in lab.await_running("running", 2) {
        lab.end_pod(&pod, 0);
    }
    lab.await_field("default/latticejobs/waiting", "/status/attempts", 1);
    assert_eq!(lab.get("default/latticejobs/running")["status"]["phase"], "Succeeded");
}

fn copy(name: &str, to: &Path) {
    run(Command::new("cp").arg("-R").arg(fixture(name)).arg(to)).success();
}

#[test]
fn a_model_cache_opens_whole() {
    let folder = lattice_lab::scratch_folder();
    let cache = folder.path().join("models");
    copy("models", &cache);
    // Git keeps neither an empty folder nor that a snapshot's files are links to the blobs.
    fs::create_dir_all(cache.join(".lattice/partial")).unwrap();
    for blob in fs::read_dir(cache.join(".lattice/blobs")).unwrap().flatten() {
        let is_config = blob.file_name().to_string_lossy().starts_with("git-");
        let file =
            cache.join("org/llm").join(if is_config { "config.json" } else { "model.safetensors" });
        fs::remove_file(&file).unwrap();
        fs::hard_link(blob.path(), file).unwrap();
    }
    let agent = |arguments: &str| {
        run(program("lattice-agent").args(arguments.split(' ')).arg("--dir").arg(&cache)).success()
    };
    assert_mentions(agent("cache list"), &["org/llm", "54dea8b25518"]);
    assert_mentions(agent("cache verify --no-repair"), &["sound"]);
    assert_eq!(fs::read_to_string(cache.join("org/llm/config.json")).unwrap(), "{\"layers\": 2}\n");
}

#[test]
fn an_agents_state_still_holds_a_fault_that_the_kernel_log_has_lost() {
    let host = SimulatedHost::new("gpu-1", 8);
    copy("state", &host.beside("state"));
    let judged = host.validate("--state-dir state");
    assert_mentions(check(&judged, "health.xid.79"), &["fail", "0000:28:00.0"]);
    assert_mentions(Watcher::start(&host, "").await_verdict("non-compliant"), &["Xid 79"]);
}
