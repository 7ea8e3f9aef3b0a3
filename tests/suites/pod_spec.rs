//! A whole pod spec: what teams write fits, and gives a tenant nothing more.

use serde_json::{Value, json};

use crate::support::{
    assert_mentions, nodes_of, offline, project_file, resource, submit, working_lab,
};

#[test]
fn five_recipes_are_admitted_and_their_pods_are_accepted() {
    let (lab, _controller, _fleet) = working_lab(2, "");
    let devices =
        json!({"vpc.amazonaws.com/efa": "32", "rdma/shared": "8", "hugepages-2Mi": "8Gi"});
    for node in ["gpu-1", "gpu-2"] {
        lab.patch(
            &format!("nodes/{node}/status"),
            &json!({"status": {"capacity": devices, "allocatable": devices}}),
        );
    }
    lab.apply("
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: corpus}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], nfs: {server: 127.0.0.1, path: /}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: corpus}, spec: {volumeName: corpus, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}");
    let create = |name: &str| {
        lab.apply(&project_file(&format!("tests/suites/recipes/{name}.yaml")));
        format!("default/latticejobs/{name}")
    };
    let run = |name: &str| {
        let job = create(name);
        let pods = lab.await_running(name, 2);
        assert_eq!(nodes_of(&pods), ["gpu-1", "gpu-2"], "{name}");
        lab.delete(&job);
        pods[0].clone()
    };
    let efa = run("efa");
    assert_eq!(efa["metadata"]["labels"]["app"], "fsdp");
    assert_eq!(efa["spec"]["serviceAccountName"], "reader");
    assert_eq!(efa["spec"]["automountServiceAccountToken"], false);
    assert_eq!(
        lab.get("default/serviceaccounts/reader")["metadata"]["ownerReferences"],
        Value::Null
    );
    assert_eq!(
        run("bucket")["spec"]["volumes"][1]["csi"]["volumeAttributes"]["bucketName"],
        "runs"
    );
    let init = run("finetune")["spec"]["initContainers"].take();
    assert_eq!([&init[0]["name"], &init[1]["restartPolicy"]], ["download", "Always"]);
    assert_mentions(&init[0]["env"], &[r#"{"name":"NVIDIA_VISIBLE_DEVICES","value":"void"}"#]);

    lab.await_message(&create("roce"), "network.allowedPodAnnotations");
    let lists = json!({"network": {"allowedPodAnnotations": ["k8s.v1.cni.cncf.io/networks"]}, "gpu": {"allowedDeviceClasses": ["channel.example.com"]}});
    lab.patch("latticeclusters/lab", &json!({"spec": lists}));
    assert_eq!(
        run("roce")["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"],
        "rail0,rail1"
    );

    let template = |class: &str| {
        lab.kubectl("delete resourceclaimtemplates --all", "").success();
        lab.apply(&format!("{{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {{name: domain}}, spec: {{spec: {{devices: {{requests: [{{name: r, exactly: {{deviceClassName: {class}}}}}]}}}}}}}}"));
    };
    template("gpu.nvidia.com");
    lab.await_message(&create("nvlink"), "domain asks for gpu.nvidia.com");
    template("channel.example.com");
    lab.await_field("default/jobs/nvlink", "/spec/template/spec/resourceClaims/0/name", "channel");
}

#[test]
fn the_planner_honours_affinity_and_counts_init_containers() {
    let (lab, _controller, _fleet) = working_lab(2, "");
    let on = |node: &str| {
        let term =
            format!("{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}");
        format!(
            "gpu: {{}}, affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{term}]}}}}}}"
        )
    };
    submit(&lab, "second", &on("gpu-2"));
    assert_eq!(nodes_of(&lab.await_running("second", 1)), ["gpu-2"]);
    lab.await_message(
        &submit(&lab, "nowhere", &on("gpu-3")),
        "its node affinity does not match on 2 nodes",
    );
    let hungry =
        "gpu: {}, initContainers: [{name: i, image: i, resources: {requests: {cpu: 100}}}]";
    lab.await_message(&submit(&lab, "hungry", hungry), "too little cpu");
    let host_path = resource(
        "LatticeJob",
        "j",
        "containers: {c: {image: i}}, volumes: [{name: v, hostPath: {path: /}}]",
    );
    assert_mentions(lab.try_apply(&host_path).stderr, &["would give the pod its node"]);
}

#[test]
fn a_tenant_gains_no_power() {
    let mounting = |path: &str| {
        (
            format!("volumeMounts: [{{name: v, mountPath: '{path}'}}]"),
            "volumes: [{name: v, emptyDir: {}}]".to_owned(),
        )
    };
    let of_pod = |fields: &str| (String::new(), fields.to_owned());
    let init = |fields: &str| of_pod(&format!("initContainers: [{{name: i, image: i, {fields}}}]"));
    for ((container, pod), expected) in [
        (of_pod("volumes: [{name: v, hostPath: {path: /}}]"), "volumes[0].hostPath"),
        (of_pod("volumes: [{name: v, csi: {driver: csi.lattice.dev}}]"), "Lattice's own"),
        (of_pod("volumes: [{name: gpuaas, emptyDir: {}}]"), "has this name"),
        (of_pod("volumes: [{name: v}]"), "one source"),
        (of_pod("hostNetwork: true"), "unknown field"),
        (of_pod("podLabels: {lattice.dev/job: other}"), "by nobody else"),
        (of_pod("podLabels: {istio.io/dataplane-mode: none}"), "by nobody else"),
        (of_pod("podAnnotations: {cdi.k8s.io/x: nvidia.com/gpu=all}"), "by nobody else"),
        (of_pod("podAnnotations: {ambient.istio.io/redirection: enabled}"), "by nobody else"),
        (
            of_pod("podAnnotations: {traffic.sidecar.istio.io/excludeInboundPorts: '80'}"),
            "allowedPodAnnotations",
        ),
        (mounting("/mnt/gpuaas/data"), "overlaps /mnt/gpuaas"),
        (mounting("//models/"), "overlaps /models"),
        (mounting("/x/../models"), "no .."),
        (mounting("/var/run/nvidia-container-devices/all"), "GPU runtime"),
        (
            ("volumeMounts: [{name: gpuaas, mountPath: /x}]".to_owned(), String::new()),
            "not one of spec.volumes",
        ),
        (
            ("envFrom: [{prefix: NVIDIA_, secretRef: {name: s}}]".to_owned(), String::new()),
            "choose GPUs",
        ),
        (
            ("resources: {claims: [{name: gpu}]}".to_owned(), String::new()),
            "not in spec.resourceClaims",
        ),
        (init("resources: {limits: {nvidia.com/gpu: 1}}"), "under spec.gpu"),
        (init("env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]"), "cannot be set"),
        (init("securityContext: {privileged: true}"), "every GPU"),
    ] {
        for kind in ["LatticeJob", "LatticeService"] {
            let spec = format!("gpu: {{}}, containers: {{c: {{image: i, {container}}}}}, {pod}");
            assert_mentions(
                offline("render -f -", &resource(kind, "w", &spec)).stderr,
                &[expected],
            );
        }
    }
}
