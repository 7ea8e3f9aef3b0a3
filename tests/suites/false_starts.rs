//! Work that cannot start holds no GPUs, and stops nobody else's.

use lattice_lab::{Lab, until};
use serde_json::{Value, json};

use crate::support::{
    assert_mentions, await_controller_passes, resource, submit, submit_to, text, working_lab,
};

fn add_tenant(lab: &Lab) {
    lab.set_policy("{defaultQueue: default, queues: [{name: default, borrow: true}]}");
    lab.add_namespace("tenant");
}

#[test]
fn a_gang_that_its_quota_forbids_waits_says_so_and_preempts_nobody() {
    let (lab, controller, _fleet) = working_lab(2, "");
    add_tenant(&lab);
    let quota = |gpus: u32| {
        lab.apply(&format!("{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: gpus, namespace: tenant}}, spec: {{hard: {{requests.nvidia.com/gpu: '{gpus}'}}}}}}"));
        lab.await_field(
            "/api/v1/namespaces/tenant/resourcequotas/gpus",
            "/status/hard/requests.nvidia.com~1gpu",
            gpus.to_string(),
        );
    };
    quota(8);
    let healthy = submit(&lab, "healthy", "workers: 2, gpu: {count: 8}, preemptible: true");
    lab.await_field(&healthy, "/status/phase", "Running");
    let gang = submit_to(&lab, "tenant", "gang", "workers: 2, gpu: {count: 8}, priority: 10");
    lab.await_message(&gang, "ResourceQuota gpus allows 8");
    assert_mentions(
        lab.lattice("why gang -n tenant").success(),
        &["can never fit", "ResourceQuota gpus"],
    );
    await_controller_passes(&controller, 3);
    assert_eq!(lab.get(&healthy)["status"]["phase"], "Running");
    assert_eq!(lab.get(&gang)["status"]["attempts"], 0);

    lab.delete(&gang);
    lab.delete(&healthy);
    let [first, second] =
        ["first", "second"].map(|name| submit_to(&lab, "tenant", name, "gpu: {count: 8}"));
    lab.await_field(&first, "/status/phase", "Running");
    assert_eq!(
        lab.await_message(&second, "8 of the 8 that ResourceQuota gpus")["status"]["attempts"],
        0
    );
    quota(16);
    lab.await_field(&second, "/status/phase", "Running");
}

#[test]
fn a_limit_range_forbids_pods_and_its_defaults_take_room() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    lab.apply("{apiVersion: v1, kind: LimitRange, metadata: {name: sizes}, spec: {limits: [{type: Container, max: {cpu: '60'}}]}}");
    let large = submit(
        &lab,
        "large",
        "gpu: {}, containers: {c: {image: i, resources: {limits: {cpu: 64}}}}",
    );
    lab.await_message(
        &large,
        "LimitRange sizes forbids its pods: container c must have a limit of at most 60 of cpu",
    );
    submit(&lab, "first", "gpu: {}");
    lab.await_running("first", 1);
    lab.await_message(&submit(&lab, "second", "gpu: {}"), "too little cpu");
}

#[test]
fn refused_pods_back_off_and_cause_no_further_preemption() {
    let (lab, controller, _fleet) = working_lab(1, "");
    add_tenant(&lab);
    lab.kubectl("label namespace tenant pod-security.kubernetes.io/enforce=restricted", "")
        .success();
    let victim = submit(&lab, "victim", "gpu: {count: 8}, preemptible: true");
    lab.await_field(&victim, "/status/phase", "Running");
    let refused = submit_to(&lab, "tenant", "refused", "gpu: {count: 8}, priority: 10");
    let waiting = lab.await_field(&refused, "/status/reason", "Waiting");
    assert_mentions(&waiting["status"]["message"], &["PodSecurity"]);
    lab.await_field(&victim, "/status/phase", "Running");
    await_controller_passes(&controller, 3);
    assert_eq!(lab.get(&victim)["status"]["attempts"], 2);
    assert_eq!(lab.get(&refused)["status"]["attempts"], 1);
}

#[test]
fn a_mistyped_image_gives_its_gpus_to_the_next_job_and_can_be_corrected() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    lab.set_policy("{startTimeout: 3s, queues: [{name: default, borrow: true}]}");
    let typo = submit(
        &lab,
        "typo",
        "gpu: {count: 8}, priority: 10, containers: {main: {image: missing/image}}",
    );
    lab.await_field(&typo, "/status/attempts", 1);
    let next = submit(&lab, "next", "gpu: {count: 8}, preemptible: true");
    lab.await_field(&next, "/status/phase", "Running");
    let waiting = lab.await_field(&typo, "/status/reason", "Waiting");
    assert_eq!(waiting["status"]["retries"], 0);
    assert_mentions(lab.lattice("why typo").success(), &["startTimeout", "missing/image"]);
    assert_eq!(lab.get(&next)["status"]["attempts"], 1);

    let image = |name: &str| json!({"spec": {"containers": {"main": {"image": name}}}});
    assert_mentions(
        lab.request("PATCH", &next, Some(&image("other"))).unwrap_err(),
        &["cannot change"],
    );
    lab.patch(&typo, &image("right"));
    assert_eq!(lab.await_running("typo", 1)[0]["spec"]["containers"][0]["image"], "right");
}

#[test]
fn a_cpu_job_is_corrected_while_it_tries_to_start_but_gains_no_gpu_that_way() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    let job = submit(
        &lab,
        "cpu",
        "tolerations: [{operator: Exists}], containers: {main: {image: missing/image}}",
    );
    lab.await_message(&job, "ImagePullBackOff");
    assert_mentions(
        lab.request("PATCH", &job, Some(&json!({"spec": {"gpu": {}}}))).unwrap_err(),
        &["cannot change"],
    );
    lab.patch(&job, &json!({"spec": {"containers": {"main": {"image": "right"}}}}));
    assert_eq!(lab.await_field(&job, "/status/phase", "Running")["status"]["retries"], 0);
}

#[test]
fn what_can_never_fit_says_so_first() {
    let (lab, _controller, (hosts, _agents)) = working_lab(2, "");
    hosts[0].log_xid(0, 79);
    lab.await_label("gpu-1", false);
    lab.patch("nodes/gpu-1/status", &json!({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}));
    let message = |name, spec| {
        let job = lab.await_field(&submit(&lab, name, spec), "/status/phase", "Queued");
        text(&job["status"]["message"]).to_owned()
    };
    assert!(message("huge", "workers: 3, gpu: {count: 8}").starts_with("It can never fit"));
    let after_repair = message("pair", "workers: 2, gpu: {count: 8}");
    assert!(after_repair.contains("Xid 79") && !after_repair.contains("never"), "{after_repair}");

    lab.set_policy("queues: [{name: default, guaranteeGPU: 16}]");
    until(
        "a warning",
        || lab.lattice("get queues").stderr,
        |said| said.contains("16 is 0.016 GPU"),
    );
    assert_mentions(lab.await_event("lattice-queues", "TinyAmount"), &["write 16000"]);
    let rendered = crate::support::offline(
        "render -f -",
        &resource("LatticeJob", "j", "containers: {c: {image: i}}, gpu: {memory: 7Ei}"),
    );
    assert_mentions(rendered.stderr, &["too large"]);
    assert_eq!(lab.list("default/pods"), Vec::<Value>::new());
}

#[test]
fn a_job_whose_volume_a_quota_forbids_preempts_nobody() {
    let (lab, controller, _fleet) = working_lab(1, "");
    lab.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.storage: 1Gi}}}");
    lab.await_field(
        "/api/v1/namespaces/default/resourcequotas/q",
        "/status/used/requests.storage",
        "0",
    );
    let victim = submit(&lab, "victim", "gpu: {count: 8}, preemptible: true");
    lab.await_field(&victim, "/status/phase", "Running");
    let large = submit(
        &lab,
        "large",
        "gpu: {count: 8}, priority: 1, storage: {output: {size: 1Ti, mountPath: /out}}",
    );
    lab.await_message(&large, "exceeded quota");
    await_controller_passes(&controller, 3);
    assert_eq!(lab.get(&victim)["status"]["attempts"], 1);
}

#[test]
fn a_worker_that_gives_up_on_one_that_cannot_start_spends_no_retry_and_blames_that_node() {
    let (lab, _controller, _fleet) = working_lab(2, "");
    let job = submit(
        &lab,
        "pair",
        "workers: 2, gpu: {count: 8}, backoffLimit: 0, containers: {c: {image: missing/image}}",
    );
    let has_states = |pods: &Vec<Value>| {
        pods.len() == 2 && pods.iter().all(|pod| !pod["status"]["containerStatuses"].is_null())
    };
    let pods = until("both workers", || lab.list("default/pods"), has_states);
    lab.await_message(&job, "ImagePullBackOff");
    lab.end_pod(&pods[0], 1);
    let status =
        lab.await_field(&job, "/status/lastEnding/reason", "StartTimeout")["status"].take();
    assert_eq!(status["avoidedNodes"], json!([pods[1]["spec"]["nodeName"]]));
}

#[test]
fn replicas_that_cannot_start_give_their_gpus_back_and_those_that_serve_stay() {
    let (lab, _controller, _fleet) = working_lab(2, "");
    lab.set_policy("{startTimeout: 2s, queues: [{name: default, borrow: true}]}");
    let serve = |image: &str| {
        let spec = format!("gpu: {{count: 8}}, containers: {{c: {{image: {image}}}}}");
        lab.apply(&resource("LatticeService", "s", &spec));
    };
    let bound = || {
        let pods = lab.list("default/pods?fieldSelector=spec.nodeName!=");
        pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>()
    };
    let service = "default/latticeservices/s";
    serve("missing/first");
    assert_mentions(lab.await_event("s", "StartTimeout"), &["gave its GPUs back", "missing/first"]);
    let job = submit(&lab, "all", "workers: 2, gpu: {count: 8}");
    lab.await_running("all", 2);
    lab.delete(&job);

    serve("right");
    lab.await_message(service, "1 of 1 replicas ready");
    let serving = until("one replica", bound, |pods| pods.len() == 1);
    serve("missing/second");
    lab.await_message(service, "edited: ImagePullBackOff: Back-off pulling image missing/second");
    until("the new replica to go", bound, |pods| *pods == serving);
}
