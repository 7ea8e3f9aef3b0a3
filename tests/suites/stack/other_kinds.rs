//! A JobSet, a PyTorchJob and a RayJob, unchanged, under their own controllers. Their pods run a
//! shell, and a static file stands in for Ray's dashboard.

use std::{fs, path::Path};

use lattice_lab::{
    Cluster, eventually,
    real::{BUSYBOX, RealCluster},
    until,
};
use serde_json::{Value, json};

use super::{
    add_ons::{await_webhook, install_job_controllers},
    on_the_stack,
};
use crate::{
    real::{install, shell},
    support::{assert_mentions, nodes_of, submit, text},
};

const UNTIL_TOLD: &str = "until grep -q SUCCEEDED /shared/api/jobs/job; do sleep 0.5; done";

struct Case {
    object: Value,
    /// Where its controller runs.
    namespace: &'static str,
    /// As `kubectl wait --for` takes it.
    success: &'static str,
}

fn template(shared: &Path, container: &str, gpus: u32, script: &str) -> Value {
    let limits = if gpus > 0 { json!({"nvidia.com/gpu": gpus}) } else { json!({}) };
    json!({"metadata": {"labels": {"gpus": gpus.to_string()}, "annotations": {"ray.io/overwrite-container-cmd": "true"}}, "spec": {
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": "shared", "hostPath": {"path": shared}}],
        "containers": [{
            "name": container, "image": BUSYBOX, "command": ["sh", "-c", script], "resources": {"limits": limits},
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        }],
    }})
}

fn object(api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    let metadata = json!({"name": name, "labels": {"lattice.dev/preemptible": "true"}});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// Its second Job is made only once its first runs. With no restart allowed, a counted failure would end it.
fn job_set(shared: &Path) -> Case {
    let job =
        json!({"spec": {"backoffLimit": 0, "template": template(shared, "c", 8, UNTIL_TOLD)}});
    let later = json!({"name": "later", "dependsOn": [{"name": "first", "status": "Ready"}], "template": job});
    let spec = json!({"replicatedJobs": [{"name": "first", "template": job}, later]});
    Case {
        object: object("jobset.x-k8s.io/v1alpha2", "JobSet", "staged", &spec),
        namespace: "jobset-system",
        success: "condition=Completed",
    }
}

fn pytorch_job(shared: &Path) -> Case {
    let mut template = template(shared, "pytorch", 8, UNTIL_TOLD);
    // A worker waits for `nslookup` of its master, and this busybox's fails unless every domain has the name.
    template["spec"]["dnsPolicy"] = "None".into();
    template["spec"]["dnsConfig"] =
        json!({"nameservers": ["10.96.0.10"], "searches": ["default.svc.cluster.local"]});
    let role = json!({"replicas": 1, "restartPolicy": "Never", "template": template});
    let spec = json!({"pytorchReplicaSpecs": {"Master": role, "Worker": role}});
    Case {
        object: object("kubeflow.org/v1", "PyTorchJob", "bert", &spec),
        namespace: "kubeflow",
        success: "condition=Succeeded",
    }
}

fn ray_job(shared: &Path, name: &str, shuts_down: bool) -> Case {
    let head = template(shared, "ray", 0, "exec httpd -f -p 8265 -h /shared");
    let workers = json!({"groupName": "gpu", "replicas": 2, "template": template(shared, "ray", 8, "exec sleep inf")});
    let spec = json!({
        "entrypoint": "train", "jobId": "job", "submissionMode": "HTTPMode", "shutdownAfterJobFinishes": shuts_down,
        "rayClusterSpec": {"headGroupSpec": {"template": head}, "workerGroupSpecs": [workers]},
    });
    Case {
        object: object("ray.io/v1", "RayJob", name, &spec),
        namespace: "kuberay-operator-system",
        success: "jsonpath={.status.jobDeploymentStatus}=Complete",
    }
}

fn bound_gpu_pods(cluster: &Cluster) -> Vec<Value> {
    cluster.list("default/pods?labelSelector=gpus=8&fieldSelector=spec.nodeName!=")
}

/// Its two GPU pods, once both run in this attempt.
#[track_caller]
fn await_whole(cluster: &Cluster, attempt: u32) -> Vec<Value> {
    let progress = || {
        let gangs = cluster.list("default/latticegangs");
        let pods = bound_gpu_pods(cluster);
        let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running").count();
        (running, gangs.iter().map(|gang| gang["status"].clone()).collect::<Vec<_>>())
    };
    until("the whole gang", progress, |(running, gangs)| {
        *running == 2
            && matches!(&gangs[..], [gang] if gang["attempts"] == attempt && gang["phase"] == "Running")
    });
    bound_gpu_pods(cluster)
}

fn waits_is_preempted_leaves_a_faulted_gpu_and_succeeds(
    cluster: &RealCluster,
    shared: &Path,
    case: &Case,
) {
    let set_state = |state: &str| {
        fs::write(shared.join("api/jobs/job"), json!({"status": state}).to_string()).unwrap();
    };
    let (kind, name) =
        (text(&case.object["kind"]).to_lowercase(), text(&case.object["metadata"]["name"]));
    let take_two_nodes = |job: &str| {
        let spec =
            format!("workers: 2, gpu: {{count: 8}}, priority: 1, {}", shell("exec sleep inf"));
        let path = submit(cluster, &format!("{job}-{name}"), &spec);
        cluster.await_field(&path, "/status/phase", "Running");
        path
    };
    set_state("RUNNING");
    await_webhook(cluster, case.namespace, &case.object.to_string());
    let earlier = take_two_nodes("earlier");
    cluster.apply(&case.object.to_string());
    let why = || cluster.lattice(&format!("why {kind}/{name}")).stdout;
    until("its wait", why, |why| why.contains("is Queued") && why.contains("needs"));
    assert_eq!(bound_gpu_pods(cluster), Vec::<Value>::new());
    cluster.delete(&earlier);
    await_whole(cluster, 1);

    let urgent = take_two_nodes("urgent");
    assert_mentions(cluster.await_event(name, "NativePreempted"), &["preempted for job urgent"]);
    eventually("its pods to go", || bound_gpu_pods(cluster).is_empty());
    cluster.delete(&urgent);
    let pods = await_whole(cluster, 2);

    let faulty = cluster.node(text(&pods[0]["spec"]["nodeName"]));
    faulty.host.log_xid(0, 79);
    assert!(!nodes_of(&await_whole(cluster, 3)).contains(&faulty.host.name()));
    cluster.lattice(&format!("node clear-faults {}", faulty.host.name())).success();

    set_state("SUCCEEDED");
    cluster
        .kubectl(&format!("wait {kind}/{name} --timeout 90s --for {}", case.success), "")
        .success();
    if case.object["spec"]["shutdownAfterJobFinishes"] == false {
        cluster.kubectl(&format!("delete {kind}/{name}"), "").success();
    }
    eventually("its admission to end", || cluster.list("default/latticegangs").is_empty());
    cluster
        .kubectl(&format!("delete {kind}/{name} --ignore-not-found --cascade=foreground"), "")
        .success();
    cluster.await_label(faulty.host.name(), true);
}

#[test]
#[ignore = "needs what the root suite does, and LATTICE_STACK_BIN"]
fn jobsets_pytorchjobs_and_rayjobs_are_admitted_and_stopped_with_no_retry_spent() {
    on_the_stack(|cluster| {
        install_job_controllers(cluster);
        install(cluster, "", "--manage default");
        let shared = cluster.nodes[0].host.beside("shared");
        fs::create_dir_all(shared.join("api/jobs")).unwrap();
        for case in [
            job_set(&shared),
            pytorch_job(&shared),
            ray_job(&shared, "tune", true),
            ray_job(&shared, "kept", false),
        ] {
            waits_is_preempted_leaves_a_faulted_gpu_and_succeeds(cluster, &shared, &case);
        }
    });
}
