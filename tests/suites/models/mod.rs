//! The model cache in a cluster: pinning, pacing, admission and repair.

mod by_name;
mod sharing;

use lattice_lab::{Hub, Lab, eventually, until, weights};
use serde_json::{Value, json};

use crate::{
    cache::damage,
    support::{assert_mentions, await_controller_passes, nodes_of, resource, submit, text},
};

fn list(lab: &Lab, storage: &str, models: &str) {
    set_cache(lab, &format!("storage: {storage}, maxConcurrentNodes: 1, models: [{models}]"));
}

fn set_cache(lab: &Lab, cache: &str) {
    lab.apply(&resource(
        "LatticeCluster",
        "lab",
        &format!("compliance: {{allowUnencryptedTraffic: true}}, gpu: {{modelCache: {{{cache}}}}}"),
    ));
}

fn await_model(lab: &Lab, what: &str, holds: impl Fn(&Value) -> bool) {
    lab.await_object("latticeclusters/lab", what, |cluster| holds(&cluster["status"]["models"][0]));
}

fn mounted(pod: &Value) -> String {
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    text(&volumes.iter().find(|volume| text(&volume["name"]).starts_with("model")).unwrap()["hostPath"]["path"]).to_owned()
}

#[test]
fn a_job_takes_no_gpu_before_its_model_is_there() {
    let (lab, hub) = (Lab::start(), Hub::start());
    lab.open_for_jobs();
    let first = hub.publish("org/llm", "main", &[("m.safetensors", &weights(1, 4 << 20))]);
    hub.state().faults.gated = true;
    let _controller = lab.start_controller_with(&hub);
    let (hosts, _agents) = lab.add_fleet(2);
    let caches: Vec<_> = hosts.iter().map(|host| lab.start_cache(host, &hub.endpoint)).collect();
    let token = |token: &str| {
        lab.apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: hf, namespace: lattice-system}}, stringData: {{token: {token}}}}}"));
    };
    token("unlicensed");
    list(&lab, "9Mi", "{name: org/llm, secretRef: hf}");
    await_model(&lab, "the refusal", |model| {
        text(&model["message"]).starts_with("LicenceNotAccepted")
    });
    lab.await_message(&submit(&lab, "typo", "gpu: {}, models: [org/lmm]"), "not among");
    let job = submit(
        &lab,
        "tune",
        "workers: 2, gpu: {count: 6}, containers: {c: {image: i, args: [--model=/models/org/llm]}}",
    );
    lab.await_message(&job, "has not accepted its licence");

    hub.state().faults.allowance = Some(1 << 20);
    token("licensed");
    until(
        "the progress to show",
        || lab.lattice("why tune").stdout,
        |why| why.contains("fetching, 25% of 4 MiB") && why.contains("waiting for its turn"),
    );
    assert_mentions(lab.lattice("get models").success(), &[&first[..12], "0/2", "fetching"]);
    assert_eq!(lab.get("default/jobs/tune"), Value::Null);
    hub.state().faults.allowance = None;
    let pods = lab.await_running("tune", 2);
    assert_eq!(nodes_of(&pods), ["gpu-1", "gpu-2"]);
    assert_mentions(mounted(&pods[0]), &[&first[..12]]);
    assert!(
        !(lab.get("nodereports").to_string()
            + &lab.get("lattice-system/configmaps").to_string()
            + &caches[0].log())
            .contains("licensed")
    );
}

#[test]
fn a_job_keeps_the_commit_that_it_started_with_over_restarts_and_a_new_revision() {
    let (lab, hub) = (Lab::start(), Hub::start());
    lab.open_for_jobs();
    let first = hub.publish("org/llm", "main", &[("m.safetensors", &weights(1, 4 << 20))]);
    let controller = lab.start_controller_with(&hub);
    let (hosts, _agents) = lab.add_fleet(2);
    let mut caches: Vec<_> =
        hosts.iter().map(|host| lab.start_cache(host, &hub.endpoint)).collect();
    list(&lab, "9Mi", "{name: org/llm}");
    let job = submit(&lab, "tune", "workers: 2, gpu: {count: 6}, models: [org/llm]");
    let pods = lab.await_running("tune", 2);

    controller.terminate();
    let controller = lab.start_controller_with(&hub);
    await_controller_passes(&controller, 2);
    assert_eq!(
        hub.state().requests.iter().filter(|(_, path, _)| path.contains("/revision/")).count(),
        1,
        "pinned once for the fleet"
    );

    let second = hub.publish("org/llm", "v2", &[("m.safetensors", &weights(2, 6 << 20))]);
    list(&lab, "9Mi", "{name: org/llm, revision: v2}");
    caches[0] = {
        caches[0].signal(nix::sys::signal::Signal::SIGKILL);
        lab.start_cache(&hosts[0], &hub.endpoint)
    };
    await_model(&lab, "no room beside what is in use", |model| {
        text(&model["message"]).contains("needs 6291456 bytes")
    });
    lab.end_pod(&pods[0], 1);
    lab.await_field(&job, "/status/attempts", 2);
    let pods = lab.await_running("tune", 2);
    assert!(pods.iter().all(|pod| mounted(pod).contains(&first[..12])));

    for pod in &pods {
        lab.end_pod(pod, 0);
    }
    await_model(&lab, "the new revision everywhere", |model| {
        model["readyNodes"] == 2 && model["commit"] == second
    });
}

#[test]
fn a_damaged_model_is_withdrawn_and_repaired_under_a_service_that_stays() {
    let (lab, hub) = (Lab::start(), Hub::start());
    lab.open_for_jobs();
    let commit = hub.publish("org/llm", "main", &[("m.safetensors", &weights(2, 6 << 20))]);
    let _controller = lab.start_controller_with(&hub);
    let (hosts, _agents) = lab.add_fleet(1);
    let _cache = lab.start_cache(&hosts[0], &hub.endpoint);
    list(&lab, "9Mi", "{name: org/llm}");
    lab.apply(&resource(
        "LatticeService",
        "serve",
        "gpu: {}, models: [org/llm], containers: {c: {image: i}}",
    ));
    lab.await_field("default/latticeservices/serve", "/status/readyReplicas", 1);
    assert_mentions(
        &lab.get("default/deployments/serve")["spec"]["template"]["spec"]["affinity"],
        &[&format!("model.lattice.dev/{}", &commit[..12])],
    );

    let (file, labelled) = (hosts[0].beside("models/org/llm/m.safetensors"), || {
        lab.get("nodes/gpu-1")["metadata"]["labels"].to_string().contains("model.lattice.dev")
    });
    hub.publish("org/other", "main", &[("m.safetensors", &weights(3, 2 << 20))]);
    hub.state().faults.allowance = Some(1 << 20);
    list(&lab, "9Mi", "{name: org/llm}, {name: org/other}");
    eventually("another download to hang", || hub.state().faults.allowance == Some(0));
    damage(&file);
    eventually("Ready to be withdrawn", || !labelled() && !file.exists());
    hub.state().faults.allowance = None;
    eventually("the repair", || {
        labelled() && std::fs::read(&file).is_ok_and(|bytes| bytes == weights(2, 6 << 20))
    });
    assert_eq!(lab.get("default/deployments/serve")["metadata"]["generation"], json!(1));
}

#[test]
fn an_imported_model_is_used_with_no_network_and_cannot_be_removed_while_listed() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let (_controller, (hosts, _agents)) = (lab.start_controller(""), lab.add_fleet(1));
    let by_hand = |arguments: &str| {
        lattice_lab::run(
            lattice_lab::program("lattice-agent")
                .current_dir(hosts[0].beside(""))
                .args(arguments.split(' ')),
        )
    };
    let imported = by_hand("cache import root/etc --name site/tuned --dir models -o json").json();
    let _cache = lab.start_cache(&hosts[0], "http://127.0.0.1:1");
    list(
        &lab,
        "9Mi",
        &format!("{{source: imported, name: site/tuned, revision: {}}}", imported["commit"]),
    );
    submit(&lab, "j", "gpu: {}, models: [site/tuned]");
    assert_mentions(mounted(&lab.await_running("j", 1)[0]), &[text(&imported["version"])]);
    assert_mentions(by_hand("cache remove site/tuned --dir models").stderr, &["is listed"]);
}

#[test]
fn a_pin_outlasts_the_loss_of_any_one_object_and_the_status_tells_of_its_files() {
    let (lab, hub) = (Lab::start(), Hub::start());
    let files: [(&str, &[u8]); 2] =
        [("model.safetensors", &weights(1, 2 << 20)), ("pytorch_model.bin", b"old")];
    let first = hub.publish("org/llm", "main", &files);
    let mut controller = lab.start_controller_with(&hub);
    list(&lab, "9Mi", "{name: org/llm}");
    await_model(&lab, "its files", |model| {
        model["leftOut"] == json!(["pytorch_model.bin"]) && model["bytes"] == 2 << 20
    });
    hub.publish("org/llm", "main", &[("model.safetensors", &weights(2, 2 << 20))]);

    let maps = || lab.list("lattice-system/configmaps");
    let holds_pin = |map: &Value| map["data"].to_string().contains(&first);
    let await_both = || {
        let both = |maps: &Vec<Value>| maps.iter().filter(|map| holds_pin(map)).count() == 2;
        until("two records of the pin", maps, both).into_iter().filter(holds_pin)
    };
    for map in await_both() {
        controller.terminate();
        lab.delete(&format!("lattice-system/configmaps/{}", text(&map["metadata"]["name"])));
        controller = lab.start_controller_with(&hub);
        drop(await_both());
    }
    lab.delete("latticeclusters/lab");
    lab.await_object("lattice-system/configmaps/lattice-models", "no model", |map| !holds_pin(map));
    list(&lab, "1Mi", "{name: org/llm}");
    await_model(&lab, "the same commit", |model| model["commit"] == first);

    // Its turn never comes, and the status says why it would fail.
    let (hosts, _agents) = lab.add_fleet(1);
    let version = lab.get("latticeclusters/lab")["status"]["backends"]["models"]["org/llm"].take();
    let waiting = json!({"name": "org/llm", "version": version, "commit": first, "state": "Waiting", "bytesDone": 0, "bytesTotal": 0});
    lab.patch("nodereports/gpu-1/status", &json!({"status": {"models": [waiting]}}));
    await_model(&lab, "no room", |model| text(&model["message"]).contains("it cannot fit"));
    let _cache = lab.start_cache(&hosts[0], &hub.endpoint);
    lab.await_object("nodereports/gpu-1", "its disk", |report| {
        report["status"]["cache"]["disk"]["totalBytes"].as_u64() > Some(0)
    });
    set_cache(&lab, "");
    until("its record to go", maps, |maps| !maps.iter().any(holds_pin));
}
