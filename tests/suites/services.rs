//! A service's life on a real control plane.

use lattice_lab::Lab;
use serde_json::{Value, json};

use crate::support::{assert_mentions, await_controller_passes, resource, submit};

#[test]
fn a_service_follows_its_spec_and_its_callers_and_leaves_replicas_to_the_autoscaler() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("");
    let host = lab.add_node("gpu-1");
    let (service, deployment) = ("default/latticeservices/llm", "default/deployments/llm");
    let served = lab.lattice(
        "serve llm --image example --gpu 2 --max-replicas 4 --scale-on waiting=5 --allow-from edge",
    );
    assert_mentions(&served.stderr, &["Who can call it: pods in namespace edge."]);
    lab.await_message(service, "didn't match Pod's node affinity");
    let _agent = lab.start_agent(&host, "");
    assert_eq!(
        lab.await_field(service, "/status/readyReplicas", 1)["status"]["address"],
        "llm.default.svc:8000"
    );

    lab.patch(deployment, &json!({"spec": {"replicas": 3}}));
    lab.patch(service, &json!({"spec": {"containers": {"server": {"args": ["--new"]}}}}));
    let updated =
        lab.await_field(deployment, "/spec/template/spec/containers/0/args", json!(["--new"]));
    assert_eq!(updated["spec"]["replicas"], 3);
    lab.patch(deployment, &json!({"spec": {"template": {"spec": {"hostNetwork": true}}}}));
    lab.await_field(deployment, "/spec/template/spec/hostNetwork", Value::Null);

    lab.patch(
        service,
        &json!({"spec": {"replicas": {"min": 2, "max": null, "autoscaling": null}}}),
    );
    lab.await_field("default/horizontalpodautoscalers/llm", "", Value::Null);
    let listed = lattice_lab::until(
        "both replicas",
        || lab.lattice("get services").stdout,
        |table| table.contains("2/2"),
    );
    assert_mentions(listed, &["2 of 2 replicas ready", "llm.default.svc:8000"]);
    lattice_lab::until(
        "old replicas to go",
        || lab.lattice("get gpus --cluster lab").stdout,
        |table| table.contains("8 GPUs, 4.0 allocated, 4.0 available"),
    );
    lab.await_message(&submit(&lab, "large", "gpu: {count: 8}"), "4 free");

    let caller = submit(&lab, "caller", "gpu: {}, resources: {llm: {type: service}}");
    lab.await_running("caller", 1);
    let await_call = |open: bool| {
        for (policy, other) in [("llm", "caller"), ("job-caller", "llm")] {
            lab.await_object(&format!("default/networkpolicies/{policy}"), "the call", |found| {
                found["spec"].to_string().contains(other) == open
            });
        }
    };
    await_call(false);
    lab.patch(
        service,
        &json!({"spec": {"resources": {"caller": {"type": "job", "direction": "inbound"}}}}),
    );
    await_call(true);
    lab.patch(&caller, &json!({"spec": {"resources": null}}));
    await_call(false);

    lab.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: taken}, spec: {ports: [{port: 1}]}}",
    );
    lab.apply(&resource(
        "LatticeService",
        "taken",
        "containers: {c: {image: i, ports: [{containerPort: 80}]}}",
    ));
    lab.await_message("default/latticeservices/taken", "Service taken already exists");
    lab.lattice("delete service taken").success();
    await_controller_passes(&controller, 2);
    assert_eq!(lab.get("default/services/taken")["spec"]["ports"][0]["port"], 1);
}

#[test]
fn a_service_says_why_its_autoscaler_gets_no_metric() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let (_controller, _fleet) = (lab.start_controller(""), lab.add_fleet(1));
    let spec = "gpu: {}, containers: {c: {image: vllm/vllm-openai}}, \
                replicas: {min: 1, max: 2, autoscaling: [{metric: vllm_num_requests_waiting, target: 5}]}";
    lab.apply(&resource("LatticeService", "llm", spec));
    let path = "default/latticeservices/llm";
    let service = lab.await_field(path, "/status/readyReplicas", 1);
    assert_eq!(service["status"]["address"], "llm.default.svc:8000");
    let status = lab.await_message(path, "it cannot scale: ");
    assert_mentions(
        &status["status"]["message"],
        &["vllm_num_requests_waiting", "Prometheus must be among its callers"],
    );
}
