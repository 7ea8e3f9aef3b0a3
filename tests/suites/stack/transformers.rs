//! Real `transformers` loads a real model by name, in a pod whose node had it from its peers.

use std::fs;

use lattice_lab::{
    Hub,
    real::{ADDRESS, BUSYBOX},
};
use serde_json::json;

use super::{on_the_stack, peer, training::share};
use crate::{real::install, support::assert_mentions};

#[test]
#[ignore = "needs what the root suite does, and LATTICE_STACK_BIN"]
fn a_model_loads_by_name_offline_and_beside_other_downloads() {
    on_the_stack(|cluster| {
        let (hub, torch) = (Hub::start_on([ADDRESS; 2]), peer("torch"));
        let entries = fs::read_dir(peer("model")).unwrap().map(Result::unwrap);
        let files: Vec<_> = entries
            .filter_map(|entry| {
                Some((entry.file_name().into_string().ok()?, fs::read(entry.path()).ok()?))
            })
            .collect();
        let files: Vec<_> = files.iter().map(|(name, bytes)| (name.as_str(), &bytes[..])).collect();
        let commit = hub.publish("org/encoder", "main", &files);
        hub.publish("org/other", "main", &[("config.json", b"{}")]);
        let flags = format!("--set env[0].name=HF_ENDPOINT,env[0].value={}", hub.endpoint);
        install(cluster, "gpu: {modelCache: {path: /var/lib/models, allow: [org/enc*]}}", &flags);
        share(cluster, "torch", &torch);

        let run = |name: &str, env: &[(&str, &str)], others: &[&str]| {
            let python = torch.join("bin/python").display().to_string();
            let script = include_str!("by_name.py");
            let command = [&[&python, "-c", script, "--model", "org/encoder"], others].concat();
            let env = [("HOME", "/dev/shm"), ("USER", "researcher")].iter().chain(env);
            let env: Vec<_> =
                env.map(|(name, value)| json!({"name": name, "value": value})).collect();
            let spec = json!({
                "gpu": {},
                "backoffLimit": 0,
                "containers": {"main": {"image": BUSYBOX, "command": command, "env": env, "securityContext": {"runAsUser": 1000}}},
                "storage": {"dataset": {"claimName": "torch", "mountPath": torch}},
            });
            let job = json!({"apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob", "metadata": {"name": name}, "spec": spec});
            cluster.apply(&job.to_string());
            cluster.await_object(&format!("default/latticejobs/{name}"), "its end", |job| {
                job["status"]["completionTime"].is_string()
            });
            cluster.lattice(&format!("logs {name}")).stdout
        };
        let loaded = [&format!("commit {commit} writable False"), "loaded weights"];
        assert_mentions(run("offline", &[], &[]), &loaded);
        let online = run("online", &[("HF_ENDPOINT", &hub.endpoint)], &["org/other"]);
        assert_mentions(&online, &loaded);
        assert_mentions(online, &["downloaded 2 bytes"]);
        let size: usize = files.iter().map(|(_, bytes)| bytes.len()).sum();
        assert!(hub.state().bytes_sent < size as u64 * 11 / 10);
    });
}
