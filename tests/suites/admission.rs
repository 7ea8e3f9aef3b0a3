//! Admission on a real control plane: policy, preemption and faults.

use lattice_lab::{Lab, until};
use serde_json::{Value, json};

use crate::support::{
    assert_mentions, await_controller_passes, nodes_of, resource, submit, text, version,
};

#[test]
fn policy_is_live_and_a_tenant_can_ask_why_without_waiting_jobs_being_rewritten() {
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.delete("lattice-system/configmaps/lattice-queues");
    let controller = lab.start_controller("");
    let (hosts, _agents) = lab.add_fleet(2);
    let first = submit(&lab, "first", "queueName: research, gpu: {count: 8}");
    lab.await_message(&first, "there is no queue policy");
    lab.await_field(
        &submit(&lab, "cpu", "tolerations: [{operator: Exists}]"),
        "/status/phase",
        "Running",
    );
    lab.set_policy("queues: [{name: other}]");
    lab.await_message(&first, "unknown queue research");
    lab.set_policy("queues: [{name: research, guaranteeGPU: 4000}]");
    lab.await_message(&first, "may hold at most 4");
    lab.set_policy(
        "queues: [{name: research, guaranteeGPU: 8000, maxGPU: 64000, weight: 1, borrow: true}]",
    );
    let busy = nodes_of(&lab.await_running("first", 1))[0].to_owned();
    lab.await_event("first", "NativeAdmitted");

    let waiting: Vec<_> = (0..10)
        .map(|index| {
            submit(
                &lab,
                &format!("w{index}"),
                "queueName: research, workers: 2, gpu: {count: 8, model: H100}",
            )
        })
        .collect();
    for job in &waiting {
        lab.await_field(job, "/status/phase", "Queued");
    }
    lab.await_event("w9", "NativeQueued");
    let versions = || waiting[3..].iter().map(|job| version(&lab, job)).collect::<Vec<_>>();
    let before = versions();
    hosts
        .iter()
        .find(|host| host.name() != busy)
        .unwrap()
        .change(|machine| machine.gpus[2].remap_failed = true);

    for command in [
        "create serviceaccount tenant",
        "create role r --verb get --resource latticejobs",
        "create rolebinding r --role r --serviceaccount default:tenant",
    ] {
        lab.kubectl(command, "").success();
    }
    let mut kubeconfig: Value =
        serde_json::from_slice(&std::fs::read(lab.kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] =
        json!({"token": lab.kubectl("create token tenant", "").success().trim()});
    let as_tenant = |command: &str| {
        lab.lattice(&format!(
            "{command} --kubeconfig {}",
            lab.file("tenant", &kubeconfig.to_string()).display()
        ))
    };
    assert_eq!(as_tenant("get nodes").code, 2);
    let answer = until(
        "the tenant's answer",
        || as_tenant("why w7").stdout,
        |answer| answer.contains("row remap"),
    );
    assert_mentions(
        answer,
        &["needs 2 nodes with 8 free H100s, 0 qualify", "Replace the GPU", "7 jobs are ahead"],
    );
    assert_eq!(versions(), before);
    let queue = &as_tenant("get queues -o json").json()["items"][0];
    assert_eq!((&queue["usedGPU"], &queue["waiting"]), (&json!(8000), &json!(10)));
    assert_eq!(controller.metric("lattice_unmet_demand_gpus{model=\"H100\""), Some(160.0));

    lab.set_policy("queues: oops");
    lab.await_message(&waiting[9], "policy.yaml:1: queues");
    assert_eq!(lab.get(&first)["status"]["phase"], "Running");
}

#[test]
fn preemption_waits_for_a_checkpoint_and_for_the_victims_pods() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("--leader-timeout 3s");
    let _fleet = lab.add_fleet(1);
    let victim = submit(
        &lab,
        "victim",
        "gpu: {count: 8}, preemptible: true, backoffLimit: 0, terminationGracePeriodSeconds: 600",
    );
    let pod = lab.await_running("victim", 1).remove(0);
    lab.linger(&pod, true);
    let checkpoint = |until: Option<&str>| {
        lab.patch(
            &victim,
            &json!({"metadata": {"annotations": {"lattice.dev/checkpoint-until": until}}}),
        );
    };
    checkpoint(Some("2099-01-01T00:00:00Z"));
    let urgent = submit(&lab, "urgent", "gpu: {count: 8}, priority: 5");
    lab.await_field(&urgent, "/status/phase", "Queued");
    await_controller_passes(&controller, 2);
    assert_eq!(lab.get(&victim)["status"]["phase"], "Running");

    checkpoint(None);
    assert_mentions(lab.await_event("victim", "NativePreempted"), &["job urgent"]);
    lab.await_field(
        &format!("default/pods/{}", text(&pod["metadata"]["name"])),
        "/metadata/deletionGracePeriodSeconds",
        600,
    );
    drop(controller);
    let thief = submit(&lab, "thief", "gpu: {count: 1}, priority: 9");
    let controller = lab.start_controller("");
    lab.await_field(&thief, "/status/phase", "Queued");
    await_controller_passes(&controller, 2);
    assert_eq!(lab.get("default/jobs/urgent"), Value::Null);

    lab.linger(&pod, false);
    let running = lab.await_running("urgent", 1);
    assert_eq!(
        lab.await_field(&victim, "/status/admission", Value::Null)["status"]["phase"],
        "Preempted"
    );
    lab.delete(&thief);
    lab.end_pod(&running[0], 0);
    lab.await_running("victim", 1);
    assert_eq!(lab.get(&victim)["status"]["retries"], 0);
}

#[test]
fn a_deleted_job_counts_against_its_queue_until_its_pods_have_stopped() {
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.set_policy("queues: [{name: default, guaranteeGPU: 2000}]");
    let controller = lab.start_controller("");
    let _fleet = lab.add_fleet(1);
    let first = submit(&lab, "first", "gpu: {count: 2}");
    let pod = lab.await_running("first", 1).remove(0);
    lab.await_field(&first, "/status/phase", "Running");
    lab.linger(&pod, true);
    lab.delete(&first);
    let second = submit(&lab, "second", "gpu: {count: 2}");
    await_controller_passes(&controller, 3);
    assert_eq!(lab.get(&second)["status"]["phase"], "Queued");
    lab.linger(&pod, false);
    lab.await_running("second", 1);
}

#[test]
fn a_fault_an_eviction_and_a_lost_node_requeue_a_gang_without_spending_a_retry() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("");
    let (hosts, _agents) = lab.add_fleet(4);
    let job = submit(&lab, "gang", "workers: 2, gpu: {count: 6}, backoffLimit: 0");
    let attempt = |number: u32, reason: Option<&str>| {
        assert_eq!(
            lab.await_field(&job, "/status/attempts", number)["status"]["lastEnding"]["reason"]
                .as_str(),
            reason
        );
        let pods = lab.await_running("gang", 2);
        lab.await_field(&job, "/status/phase", "Running");
        pods
    };
    let pods = attempt(1, None);
    assert_eq!(nodes_of(&pods), ["gpu-1", "gpu-2"]);
    let own = pods.iter().find(|pod| pod["spec"]["nodeName"] == "gpu-1").unwrap();
    let entry = json!({"PodUID": own["metadata"]["uid"], "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"0": ["GPU-gpu-1-0"]}});
    hosts[0].write(
        "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint",
        &json!({"Data": {"PodDeviceEntries": [entry]}}).to_string(),
    );
    hosts[0].log_xid(7, 79);
    lab.await_label("gpu-1", false);
    await_controller_passes(&controller, 3);
    assert_eq!(lab.get(&job)["status"]["attempts"], 1, "a fault on a GPU that it does not hold");
    hosts[0].log_xid(0, 79);
    let pods = attempt(2, Some("NodeFault"));
    assert_eq!(nodes_of(&pods), ["gpu-2", "gpu-3"]);

    lab.linger(&pods[0], true);
    lab.end_pod(&pods[1], 0);
    let evict = |pod: &Value| {
        let name = text(&pod["metadata"]["name"]);
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        lab.request("POST", &format!("default/pods/{name}/eviction"), Some(&eviction)).unwrap();
    };
    lab.await_field(&job, "/status/succeeded", 1);
    evict(&pods[1]);
    await_controller_passes(&controller, 3);
    let status = &lab.get(&job)["status"];
    assert_eq!(
        (text(&status["phase"]), &status["attempts"]),
        ("Running", &json!(2)),
        "that worker had finished"
    );
    evict(&pods[0]);
    lab.end_pod(&pods[0], 0);
    lab.linger(&pods[0], false);
    attempt(3, Some("Evicted"));

    lab.lose_node("gpu-2");
    assert_eq!(nodes_of(&attempt(4, Some("NodeLost"))), ["gpu-3", "gpu-4"]);

    lab.set_policy("{bindTimeout: 1s, queues: [{name: default, borrow: true}]}");
    let stuck = submit(&lab, "stuck", "gpu: {}, storage: {output: {size: 1Gi, mountPath: /out}}");
    lab.await_field(&stuck, "/status/lastEnding/reason", "BindTimeout");
}

#[test]
fn dra_devices_and_mig_slices_are_counted_and_admission_can_be_off() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("");
    let _fleet = lab.add_fleet(1);
    let share = |mode: &str| {
        lab.apply(&resource(
            "LatticeCluster",
            "lab",
            &format!(
                "compliance: {{allowUnencryptedTraffic: true}}, gpu: {{sharing: {{mode: {mode}}}}}"
            ),
        ));
    };
    let slices = json!({"nvidia.com/gpu": "0", "nvidia.com/mig-3g.40gb": "2"});
    lab.patch(
        "nodes/gpu-1/status",
        &json!({"status": {"capacity": slices, "allocatable": slices}}),
    );
    share("mig");
    lab.await_field("latticeclusters/lab", "/status/backends/migProfiles", json!(["3g.40gb"]));
    submit(&lab, "sliced", "workers: 2, gpu: {memory: 8Gi}");
    assert_eq!(
        lab.await_running("sliced", 2)[0]["spec"]["containers"][0]["resources"]["limits"],
        json!({"nvidia.com/mig-3g.40gb": "1"})
    );
    lab.await_message(&submit(&lab, "third", "gpu: {migProfile: 3g.40gb}"), "1 free 3g.40gb slice");

    share("dra");
    let device = |name: &str| json!({"name": name, "attributes": {"type": {"string": "gpu"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}}});
    let pool = json!({"driver": "gpu.nvidia.com", "nodeName": "gpu-1", "pool": {"name": "gpu-1", "generation": 1, "resourceSliceCount": 1}, "devices": [device("a"), device("b")]});
    for (kind, name, spec) in
        [("DeviceClass", "gpu.nvidia.com", json!({})), ("ResourceSlice", "gpu-1", pool)]
    {
        lab.apply(&json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string());
    }
    submit(&lab, "claims", "gpu: {count: 2, model: H100}");
    lab.await_running("claims", 1);
    let extra = submit(&lab, "extra", "gpu: {count: 1}");
    lab.await_field(&extra, "/status/phase", "Queued");

    controller.terminate();
    let _off = lab.start_controller("--admission off");
    let started = lab.await_field("default/jobs/extra", "/spec/backoffLimit", 0);
    assert_mentions(
        &started["spec"]["template"]["spec"]["affinity"],
        &["aicr.nvidia.com/recipe-compliant"],
    );
}
