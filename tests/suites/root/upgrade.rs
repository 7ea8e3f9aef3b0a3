//! A live upgrade from the last release's build, under running jobs, services and storage.

use std::collections::BTreeMap;

use lattice_lab::{
    Cluster, Hub, programs_folder,
    real::{ADDRESS, RealCluster},
    release, until,
};
use serde_json::json;

use crate::{
    real::{IMAGE, add_volume, install_from, shell},
    storage::attachment,
    support::{assert_mentions, nodes_of, resource, submit, text},
};

const RELEASED_IMAGE: &str = "localhost/lattice:released";
const SPEC: &str = "gpu: {modelCache: {path: /var/lib/models, models: [{name: org/llm}]}}, \
                    storage: {backends: [{name: local, storageClass: local}]}";
const AGENTS: &str = "lattice-system/daemonsets/lattice-agent";

#[test]
#[ignore = "needs root, cgroup v1, containerd, buildah and this repository's history"]
fn an_upgrade_restarts_no_pod_and_old_and_new_agents_work_together() {
    let released = release::programs();
    RealCluster::run(2, |cluster| {
        let hub = Hub::start_on([ADDRESS; 2]);
        hub.publish("org/llm", "main", &[("config.json", b"cached\n")]);
        cluster.load_image_of(&released.with_file_name("source"), &released, RELEASED_IMAGE);
        cluster.load_image(programs_folder(), IMAGE);
        let flags = format!("--set env[0].name=HF_ENDPOINT,env[0].value={}", hub.endpoint);
        install_from(cluster, &released, SPEC, &format!("--image {RELEASED_IMAGE} {flags}"));
        start_work(cluster);
        let before = containers(cluster);
        let downloaded = hub.state().bytes_sent;

        // The rollout is held, so that it leaves one agent of each build.
        let roll =
            |how: &str| cluster.patch(AGENTS, &json!({"spec": {"updateStrategy": {"type": how}}}));
        roll("OnDelete");
        install_from(cluster, programs_folder(), SPEC, &format!("--image {IMAGE} --no-wait"));
        await_images(cluster, "controller", [IMAGE, IMAGE]);
        let agent = "-l app.kubernetes.io/name=lattice-agent --field-selector spec.nodeName=node2";
        cluster.kubectl(&format!("-n lattice-system delete pod {agent}"), "").success();
        await_images(cluster, "agent", [RELEASED_IMAGE, IMAGE]);
        run_on_both_nodes(cluster, "mixed");

        roll("RollingUpdate");
        await_images(cluster, "agent", [IMAGE, IMAGE]);
        run_on_both_nodes(cluster, "after");
        let now = containers(cluster);
        for (pod, container) in &before {
            assert_eq!(now.get(pod), Some(container), "{pod}");
        }
        assert_eq!(cluster.get("default/deployments/web")["metadata"]["generation"], 1);
        assert_eq!(hub.state().bytes_sent, downloaded);

        let script = "echo after >>/mnt/gpuaas/data/notes; cat /mnt/gpuaas/data/notes";
        assert_eq!(
            cluster.kubectl("exec -i job/writer -- sh -e", script).success(),
            "before\nafter\n"
        );
        cluster.lattice("storage detach data writer").success();
        cluster.await_field(&attachment("data", "writer"), "", json!(null));
        assert_mentions(cluster.lattice("why waiting").success(), &["Queued"]);
        for name in ["latticejobs/gang", "latticejobs/writer", "latticeservices/web"] {
            cluster.delete(&format!("default/{name}"));
        }
        cluster.await_field("default/latticejobs/waiting", "/status/phase", "Succeeded");
    });
}

fn start_work(cluster: &RealCluster) {
    let sleep = shell("exec sleep inf");
    add_volume(cluster, "node2", "data", "local");
    cluster.apply(&resource("ProjectStorage", "data", "backend: local, size: 1Gi"));
    cluster.await_field("default/projectstorages/data", "/status/capacity", "1Gi");
    submit(cluster, "gang", &format!("workers: 2, gpu: {{count: 5}}, models: [org/llm], {sleep}"));
    cluster.await_running("gang", 2);
    submit(
        cluster,
        "writer",
        &format!("gpu: {{}}, {sleep}, nodeSelector: {{kubernetes.io/hostname: node2}}"),
    );
    cluster.await_running("writer", 1);
    cluster.lattice("storage attach data writer").success();
    cluster.await_field(&attachment("data", "writer"), "/status/phase", "Attached");
    cluster.kubectl("exec -i job/writer -- sh -e", "echo before >/mnt/gpuaas/data/notes").success();
    cluster.apply(&resource(
        "LatticeService",
        "web",
        &format!("gpu: {{}}, models: [org/llm], {sleep}"),
    ));
    cluster.await_field("default/latticeservices/web", "/status/readyReplicas", 1);
    let waiting =
        submit(cluster, "waiting", &format!("workers: 2, gpu: {{count: 8}}, {}", shell("true")));
    cluster.await_field(&waiting, "/status/phase", "Queued");
}

/// The first container's id, by pod. The storage's holder is among them.
fn containers(cluster: &Cluster) -> BTreeMap<String, String> {
    let pods = cluster.list("default/pods?fieldSelector=status.phase=Running");
    assert_eq!(pods.len(), 5);
    let entry = |pod: &serde_json::Value| {
        let id = text(&pod["status"]["containerStatuses"][0]["containerID"]);
        (text(&pod["metadata"]["name"]).to_owned(), id.to_owned())
    };
    pods.iter().map(entry).collect()
}

fn await_images(cluster: &Cluster, program: &str, expected: [&str; 2]) {
    let pods =
        format!("lattice-system/pods?labelSelector=app.kubernetes.io%2Fname=lattice-{program}");
    let images = || {
        let image = |pod: &serde_json::Value| {
            let statuses = pod["status"]["containerStatuses"].as_array();
            let is_ready =
                statuses.is_some_and(|all| all.iter().all(|found| found["ready"] == true));
            if is_ready { text(&pod["spec"]["containers"][0]["image"]) } else { "not ready" }
                .to_owned()
        };
        let mut images: Vec<_> = cluster.list(&pods).iter().map(image).collect();
        images.sort();
        images
    };
    until(&format!("the {program}'s pods"), images, |images| *images == expected);
}

/// It needs each agent's verdict, model cache and CSI driver.
fn run_on_both_nodes(cluster: &Cluster, name: &str) {
    let mut paths = Vec::new();
    for node in ["node1", "node2"] {
        let place = format!(
            "gpu: {{}}, models: [org/llm], nodeSelector: {{kubernetes.io/hostname: {node}}}"
        );
        let read = shell("grep cached /models/org/llm/config.json");
        paths.push(submit(cluster, &format!("{name}-{node}"), &format!("{place}, {read}")));
    }
    for path in paths {
        assert_eq!(
            cluster.await_field(&path, "/status/phase", "Succeeded")["status"]["retries"],
            0
        );
    }
    assert_eq!(nodes_of(&cluster.await_running("gang", 2)), ["node1", "node2"]);
}
