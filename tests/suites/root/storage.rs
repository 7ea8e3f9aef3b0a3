//! Storage that comes and goes under running containers, through the real driver and kubelet.

use std::{fs, os::unix::fs::MetadataExt};

use lattice_lab::{
    Cluster, Finished, Hub, eventually,
    real::{ADDRESS, BUSYBOX, RealCluster},
    until,
};
use serde_json::{Value, json};

use crate::{
    real::{IMAGE, add_volume, install},
    storage::attachment,
    support::{assert_mentions, submit, text},
};

const FOLDER: &str = "/var/lib/volumes/data";
const FILE: &str = "/mnt/gpuaas/data/notes";

#[test]
#[ignore = "needs root, cgroup v1, containerd and buildah"]
fn storage_is_attached_and_detached_while_a_job_runs() {
    RealCluster::run(1, inside);
}

/// A GPU job that is not root, and passes Pod Security's `restricted`.
fn start(cluster: &Cluster, name: &str, first: &str, more: &str) -> String {
    let mut security = lattice_controller::compile::unprivileged();
    security["runAsUser"] = 1000.into();
    let container = json!({"image": BUSYBOX, "command": ["sh", "-ec", format!("{first}; exec sleep inf")], "securityContext": security});
    let job = submit(
        cluster,
        name,
        &format!(
            "gpu: {{}}, backoffLimit: 0, terminationGracePeriodSeconds: 1, containers: {{main: {container}}}, {more}"
        ),
    );
    cluster.await_field(&job, "/status/phase", "Running");
    job
}

fn exec(cluster: &Cluster, job: &str, script: &str) -> Finished {
    cluster.kubectl(&format!("exec -i job/{job} -- sh -e"), script)
}

fn mounts_of_storage(cluster: &RealCluster) -> Vec<String> {
    let table = cluster.nodes[0].mounts();
    table
        .lines()
        .filter(|line| line.contains("/volumes/data") || line.contains("lattice-storage"))
        .map(str::to_owned)
        .collect()
}

/// Replacing the pod spares the kubelet's growing pauses between restarts.
fn kill(cluster: &RealCluster, program: &str, container: &str) {
    let pods =
        format!("lattice-system/pods?labelSelector=app.kubernetes.io%2Fname=lattice-{program}");
    let is_up = |pod: &Value| {
        pod["metadata"]["deletionTimestamp"].is_null()
            && pod["status"]["containerStatuses"]
                .as_array()
                .is_some_and(|all| all.iter().all(|status| status["started"] == true))
    };
    let pod =
        until(program, || cluster.list(&pods), |pods| pods.len() == 1 && is_up(&pods[0])).remove(0);
    cluster.signal_container(&pod, container, "KILL");
    cluster.delete(&format!("lattice-system/pods/{}", text(&pod["metadata"]["name"])));
}

fn a_claim_of_the_users_keeps_its_permissions(cluster: &RealCluster) {
    add_volume(cluster, "node1", "theirs", "hostPath");
    cluster.apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: theirs}, spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}");
    cluster.lattice("storage create theirs --claim theirs").success();
    cluster.lattice("storage attach theirs reader").success();
    cluster.await_field(&attachment("theirs", "reader"), "/status/phase", "Attached");
    assert_mentions(
        exec(cluster, "reader", "touch /mnt/gpuaas/theirs/x").stderr,
        &["Permission denied"],
    );
    let untouched = fs::metadata(cluster.nodes[0].path("/var/lib/volumes/theirs")).unwrap();
    assert_eq!((untouched.mode() & 0o7777, untouched.gid()), (0o755, 0));
}

fn inside(cluster: &RealCluster) {
    let hub = Hub::start_on([ADDRESS; 2]);
    for name in ["org/open", "org/private"] {
        hub.publish(name, "main", &[("config.json", b"{}")]);
    }
    let spec = format!(
        "gpu: {{modelCache: {{path: /var/lib/models, models: [{{name: org/open}}, {{name: org/private, namespaces: [other]}}]}}}}, \
         compliance: {{gate: {{image: '{IMAGE}'}}}}, storage: {{backends: [{{name: local, storageClass: local, supportsMultiAttach: true}}]}}"
    );
    install(
        cluster,
        &spec,
        &format!(
            "--set controller.replicas=1,controller.extraArgs[0]=--leader-timeout=3s,env[0].name=HF_ENDPOINT,env[0].value={}",
            hub.endpoint
        ),
    );
    cluster
        .kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted", "")
        .success();
    add_volume(cluster, "node1", "data", "local");
    cluster.lattice("storage create data --backend local --size 1Gi").success();
    for index in 0..2 {
        cluster.await_field("latticeclusters/c", &format!("/status/models/{index}/readyNodes"), 1);
    }

    let writer = start(cluster, "writer", "true", "");
    assert_eq!(
        exec(cluster, "writer", "ls /mnt/gpuaas /models/org").success(),
        "/mnt/gpuaas:\n\n/models/org:\nopen\n"
    );
    cluster.await_message(
        &submit(cluster, "nosy", "gpu: {}, models: [org/private]"),
        "not open to namespace default",
    );
    let step = |verb: &str, phase: Option<&str>, victim: Option<(&str, &str)>| {
        cluster.lattice(&format!("storage {verb} data writer")).success();
        victim.inspect(|(program, container)| kill(cluster, program, container));
        cluster.await_field(&attachment("data", "writer"), "/status/phase", phase);
    };
    for victim in [None, Some(("agent", "csi")), Some(("controller", "controller"))] {
        step("attach", Some("Attached"), victim);
        exec(cluster, "writer", &format!("echo line >>{FILE}")).success();
        step("detach", None, victim);
        assert_eq!(exec(cluster, "writer", "ls /mnt/gpuaas").success(), "");
    }

    step("attach", Some("Attached"), None);
    let busy = exec(
        cluster,
        "writer",
        &format!("exec 3>>{FILE}; sleep inf </dev/null >/dev/null 2>&1 & echo $!"),
    )
    .success();
    step("detach", Some("Detaching"), None);
    cluster.await_message(&attachment("data", "writer"), "busy");
    exec(cluster, "writer", &format!("echo last >>{FILE}; kill {busy}")).success();
    cluster.await_field(&attachment("data", "writer"), "", Value::Null);
    step("attach", Some("Attached"), None);
    assert_eq!(cluster.get(&writer)["status"]["attempts"], 1);

    let kill_pod = || {
        cluster
            .kubectl("delete pod -l lattice.dev/job=writer --force --grace-period 0", "")
            .success()
    };
    for (verb, attempt, phase) in [("detach", 2, None), ("attach", 3, Some("Attached"))] {
        cluster.lattice(&format!("storage {verb} data writer")).success();
        kill_pod();
        cluster.await_field(&writer, "/status/attempts", attempt);
        cluster.await_field(&writer, "/status/phase", "Running");
        cluster.await_field(&attachment("data", "writer"), "/status/phase", phase);
    }
    kill_pod();
    kill(cluster, "agent", "csi");
    cluster.await_field(&writer, "/status/attempts", 4);
    until(
        "the storage in the next attempt",
        || exec(cluster, "writer", &format!("cat {FILE}")),
        |read| read.code == 0,
    );
    cluster.delete(&writer);

    let reader = start(
        cluster,
        "reader",
        &format!("cat {FILE}"),
        "attachments: [{storage: data, readOnly: true}]",
    );
    let written = "line\nline\nline\nlast\n";
    assert_eq!(
        until("its log", || cluster.lattice("logs reader").stdout, |log| !log.is_empty()),
        written
    );
    assert_mentions(
        exec(cluster, "reader", &format!("echo no >{FILE}")).stderr,
        &["Read-only file system"],
    );

    a_claim_of_the_users_keeps_its_permissions(cluster);

    cluster.delete(&reader);
    until("every mount to go", || mounts_of_storage(cluster), Vec::is_empty);
    eventually("the holders to go", || cluster.list("default/pods").is_empty());
    assert_eq!(fs::read_to_string(cluster.nodes[0].path(FOLDER).join("notes")).unwrap(), written);
}
