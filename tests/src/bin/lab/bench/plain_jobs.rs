//! 3,000 unchanged batch Jobs on 128 GPUs, under Lattice and then under real Kueue. The Job controller
//! and the scheduler are real, and each pod succeeds as soon as it runs.

use std::{
    collections::HashSet,
    fs,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, Secret},
};
use kube::{
    Api, ResourceExt,
    runtime::watcher::{Config, Event},
};
use lattice_common::cluster::watch;
use lattice_lab::{Cluster, Lab, Process, RUNTIME, eventually, free_port, stack};
use serde_json::{Value, json};

use super::{
    reporting::{ReportingNodes, for_each_at_once},
    requests::Requests,
};

const JOBS: u32 = 3_000;
const NODES: u32 = 16;
const LONGEST_RUN: Duration = Duration::from_mins(30);

fn job(name: &str) -> Value {
    let container =
        json!({"name": "c", "image": "i", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let pod = json!({"restartPolicy": "Never", "tolerations": [{"operator": "Exists"}], "containers": [container]});
    let metadata = json!({"name": name, "labels": {"kueue.x-k8s.io/queue-name": "all"}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}})
}

fn start_lattice(lab: &Lab) -> Process {
    let template = "template lattice manifests/chart -n lattice-system -s templates/admission-gate.yaml \
                    --api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy";
    lab.apply(&lab.helm(template).success());
    lab.kubectl("label namespace default lattice.dev/managed=true", "").success();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": job("")["spec"]["template"]["spec"]});
    eventually("the gate", || {
        let made = lab.request("POST", "default/pods?dryRun=All", Some(&pod));
        made.is_ok_and(|pod| pod["spec"]["schedulingGates"].is_array())
    });
    let controller = lab.start_controller("");
    eventually("the controller", || controller.get("/readyz").0 == 200);
    controller
}

fn point_webhooks_at(port: u16, object: &mut Value) {
    let point = |webhook: &mut Value| webhook["clientConfig"]["service"]["port"] = port.into();
    object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten().for_each(point);
    object.pointer_mut("/spec/conversion/webhook").map(point);
    if object["kind"] == "Service" {
        object["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    }
}

/// On loopback, with its webhooks and its own rights, and with its client's rate limit lifted.
fn start_kueue(lab: &Lab) -> Process {
    let port = free_port();
    let mut objects = stack::render(lab, "kueue", &json!({}));
    objects.retain(|object| object["kind"] != "Deployment");
    for object in &mut objects {
        point_webhooks_at(port, object);
    }
    stack::apply(lab, "kueue-system", &objects);

    let log = lab.file("kueue.log", "");
    let certificates = log.with_file_name("kueue-certificates");
    fs::create_dir(&certificates).unwrap();
    let mut config = stack::kueue_config();
    config["webhook"] = json!({"host": "127.0.0.1", "port": port, "certDir": certificates});
    config["health"] = json!({"healthProbeBindAddress": format!("127.0.0.1:{}", free_port())});
    config["metrics"] = json!({"bindAddress": format!("127.0.0.1:{}", free_port())});
    config["clientConnection"] = json!({"qps": 5000, "burst": 10_000});
    let user = "system:serviceaccount:kueue-system:kueue-controller-manager";
    let mut command = lab.program_from(stack::peer("kueue").parent().unwrap(), "kueue");
    command.env("KUBECONFIG", lab.kubeconfig_as(user, None)).arg("--zap-log-level=error");
    command.arg("--config").arg(lab.file("kueue.json", &config.to_string()));
    let mut kueue = Process::start(command, &log);

    // Kueue writes its certificate to a Secret, which a kubelet would mount.
    let secret = "/api/v1/namespaces/kueue-system/secrets/kueue-webhook-server-cert";
    let secret =
        lab.await_object(secret, "a certificate", |found| found["data"]["tls.crt"].is_string());
    for (name, content) in serde_json::from_value::<Secret>(secret).unwrap().data.unwrap() {
        fs::write(certificates.join(name), content.0).unwrap();
    }
    let quota = json!([{"name": "all", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": NODES * 8}]}]);
    let groups = json!([{"coveredResources": ["nvidia.com/gpu"], "flavors": quota}]);
    for (kind, spec) in [
        ("ResourceFlavor", json!({})),
        ("ClusterQueue", json!({"namespaceSelector": {}, "resourceGroups": groups})),
        ("LocalQueue", json!({"clusterQueue": "all"})),
    ] {
        let object = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": "all"}, "spec": spec});
        eventually("Kueue's webhook", || {
            assert!(kueue.exit_status().is_none(), "{}", kueue.log());
            lab.try_apply(&object.to_string()).code == 0
        });
    }
    kueue
}

async fn end_running_pods(cluster: Cluster) {
    let running = Config::default().fields("status.phase=Running");
    let pods = watch(Api::<Pod>::all(cluster.client.clone()), running);
    let end = async |event: Result<Event<Pod>, _>| {
        let Ok(Event::Apply(pod) | Event::InitApply(pod)) = event else { return };
        let path = format!("default/pods/{}/status", pod.name_any());
        drop(cluster.send("PATCH", &path, Some(&json!({"status": {"phase": "Succeeded"}}))).await);
    };
    pods.for_each_concurrent(16, end).await;
}

async fn all_complete(cluster: Cluster) {
    let mut complete = HashSet::new();
    let jobs = watch(Api::<Job>::all(cluster.client.clone()), Config::default());
    let mut jobs = std::pin::pin!(jobs);
    while complete.len() < JOBS as usize {
        let Some(Ok(Event::Apply(job) | Event::InitApply(job))) = jobs.next().await else {
            continue;
        };
        if job.status.as_ref().is_some_and(|status| status.completion_time.is_some()) {
            complete.insert(job.name_any());
        }
    }
}

fn measure(name: &str, start: fn(&Lab) -> Process) {
    let lab = Lab::start();
    lab.open_for_jobs();
    let mut nodes = ReportingNodes::add(&lab, NODES);
    nodes.start_renewing();
    let controller = start(&lab);
    let requests = Requests::so_far(&lab);
    let (own_before, server_before) = (controller.cpu_seconds(), lab.api_server().cpu_seconds());
    let (started, kubelets) = (Instant::now(), RUNTIME.spawn(end_running_pods(lab.clone())));
    let done = RUNTIME.spawn(all_complete(lab.clone()));
    for_each_at_once(JOBS, async |index| {
        lab.send("POST", "default/jobs", Some(&job(&format!("job-{index}")))).await.unwrap();
    });
    RUNTIME.block_on(async { tokio::time::timeout(LONGEST_RUN, done).await }).unwrap().unwrap();
    kubelets.abort();
    println!(
        "{JOBS} Jobs under {name}: {:.0?}; its controller {:.1} CPU-s, peak {:.0} MiB; API server {:.0} CPU-s",
        started.elapsed(),
        controller.cpu_seconds() - own_before,
        controller.memory("VmHWM"),
        lab.api_server().cpu_seconds() - server_before
    );
    requests.print_for_each_job(&lab, JOBS.into());
}

pub(super) fn run() {
    measure("Lattice", start_lattice);
    if stack::is_at_hand() {
        measure("Kueue", start_kueue);
    } else {
        println!("Kueue did not run, since {} is not set", stack::FOLDER);
    }
}
