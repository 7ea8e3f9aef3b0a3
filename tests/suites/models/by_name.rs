//! Models that a workload names as Hugging Face does.

use lattice_lab::{Hub, Lab, eventually, weights};
use serde_json::json;

use super::{await_model, set_cache};
use crate::support::{assert_mentions, submit};

#[test]
fn an_allowed_model_goes_where_its_job_could_run_and_is_evicted_when_long_unused() {
    let (lab, hub) = (Lab::start(), Hub::start());
    lab.open_for_jobs();
    let commit = hub.publish("org/llm", "main", &[("m.safetensors", &weights(1, 1 << 20))]);
    let _controller = lab.start_controller_with(&hub);
    let (hosts, _agents) = lab.add_fleet(2);
    let _caches: Vec<_> = hosts.iter().map(|host| lab.start_cache(host, &hub.endpoint)).collect();
    set_cache(&lab, "allow: ['org/*'], keepUnused: 1s");
    lab.await_object("nodereports/gpu-1", "its cache", |it| it["status"]["models"].is_array());
    let barred = submit(&lab, "barred", "gpu: {}, models: [other/llm]");
    lab.await_message(&barred, "ask the operator");
    lab.await_message(&submit(&lab, "typo", "gpu: {}, models: [org/lmm]"), "was not found");
    lab.delete("default/latticejobs/typo");

    let job = submit(
        &lab,
        "serve",
        "gpu: {}, nodeSelector: {kubernetes.io/hostname: gpu-2}, containers: {c: {image: i, args: [--model, org/llm, --out, org/result]}}",
    );
    let pod = lab.await_running("serve", 1).remove(0);
    let snapshot = format!("/models/.hub/models--org--llm/snapshots/{commit}");
    assert_mentions(&pod["spec"]["containers"], &["HF_HUB_CACHE", &snapshot, "/models/org/llm"]);
    await_model(&lab, "one node", |model| {
        [&model["name"], &model["readyNodes"], &model["nodes"]]
            == [&json!("org/llm"), &json!(1), &json!(1)]
    });
    let is_on = |node: usize| hosts[node].beside("models/org/llm/m.safetensors").exists();
    assert_eq!([is_on(0), is_on(1)], [false, true]);

    lab.end_pod(&pod, 0);
    lab.await_field(&job, "/status/phase", "Succeeded");
    eventually("its eviction", || !is_on(1));
}
