//! With the real CRDs of Volcano, Cilium, Istio, Prometheus and Kueue. Their controllers do not
//! run here, so the tests write the status that those would.

use std::fs;

use lattice_lab::Lab;
use serde_json::{Value, json};

use super::files_in;
use crate::support::{assert_mentions, offline, project_file, resource, submit};

pub(super) fn install_add_ons(lab: &Lab, wanted: &str) {
    let is_wanted = |path: &&std::path::PathBuf| {
        path.extension().is_some_and(|extension| extension == "yaml")
            && path.to_string_lossy().contains(wanted)
    };
    let crd = |path| {
        let mut crd: Value = serde_saphyr::from_str_with_options(
            &fs::read_to_string(path).unwrap(),
            serde_saphyr::options! { budget: None },
        )
        .unwrap();
        crd["spec"].as_object_mut().unwrap().remove("conversion");
        crd.to_string()
    };
    lab.install_crds(
        &files_in("reference/crds")
            .iter()
            .filter(is_wanted)
            .map(crd)
            .collect::<Vec<_>>()
            .join("\n---\n"),
    );
}

/// Every job and service that the platform's design shows.
fn design_examples() -> Vec<String> {
    let design = files_in("seeds")
        .into_iter()
        .find(|path| path.file_name().unwrap().to_string_lossy().starts_with("000"))
        .unwrap();
    let design = fs::read_to_string(design).unwrap();
    let blocks = design.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let is_example =
        |block: &&str| block.contains("kind: LatticeJob") || block.contains("\nname: ");
    // Two shorthand jobs share one block, with nothing between them.
    blocks.filter(is_example).map(|block| block.replace("\nname: ", "\n---\nname: ")).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_api_server_accepts_everything_that_we_compile() {
    let lab = Lab::start();
    install_add_ons(&lab, ".");
    lab.kubectl("create namespace ml-team", "").success();
    let accept = |input: &str, cluster: &str| {
        let cluster = lab.file("cluster.yaml", &resource("LatticeCluster", "c", cluster));
        let compiled =
            offline(&format!("render -f - --cluster {}", cluster.display()), input).success();
        lab.kubectl("create --dry-run=server --validate=strict -f -", &compiled).success()
    };
    let open = "compliance: {allowUnencryptedTraffic: true, gate: {image: lattice}}";
    let examples = design_examples();
    assert_eq!(examples.len(), 6);
    for example in &examples {
        assert_mentions(
            accept(example, &format!("{open}, gpu: {{sharing: {{mode: hami}}, modelCache: {{}}}}")),
            &["job.batch.volcano.sh"],
        );
    }
    let ours = ["training", "serving"]
        .map(|name| project_file(&format!("manifests/examples/{name}.yaml")))
        .join("---\n");
    assert_mentions(
        accept(&ours, open),
        &["ciliumnetworkpolicy", "authorizationpolicy", "podmonitor", "horizontalpodautoscaler"],
    );
    assert_mentions(
        accept(
            &ours,
            &format!("{open}, integrations: {{scheduler: kubernetes, networkPolicy: kubernetes}}"),
        ),
        &["job.batch/"],
    );
    for mode in ["mig", "mps", "dra"] {
        let job = resource(
            "LatticeJob",
            "j",
            "containers: {c: {image: i}}, gpu: {model: H100, memory: 8Gi}",
        );
        accept(
            &job,
            &format!("gpu: {{sharing: {{mode: {mode}}}}}, integrations: {{scheduler: kubernetes}}"),
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn add_ons_are_taken_up_by_new_workloads_while_running_ones_keep_their_own() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let _controller = lab.start_controller("");
    let _fleet = lab.add_fleet(1);
    let old = submit(&lab, "old", "gpu: {}");
    let pod = lab.await_running("old", 1).remove(0);
    for add_on in ["batch.volcano", "ciliumnetworkpolicies", "istio"] {
        install_add_ons(&lab, add_on);
    }
    assert_eq!(
        lab.await_field("latticeclusters/lab", "/status/backends/networkPolicy", "cilium")["status"]
            ["backends"]["mesh"],
        "none"
    );
    lab.apply(
        "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: ztunnel, namespace: kube-system}, spec: {selector: {matchLabels: {a: b}}, \
         template: {metadata: {labels: {a: b}}, spec: {tolerations: [{operator: Exists}], containers: [{name: z, image: z}]}}}}",
    );
    lab.await_field("latticeclusters/lab", "/status/backends/mesh", "istio");
    lab.end_pod(&pod, 1);
    lab.await_field(&old, "/status/attempts", 2);
    lab.await_running("old", 1);
    assert_eq!(lab.get("default/ciliumnetworkpolicies/job-old"), Value::Null);

    lab.apply("{apiVersion: v1, kind: Service, metadata: {name: new}, spec: {ports: [{port: 1}]}}");
    let new = submit(&lab, "new", "workers: 2, gpu: {count: 2}, mesh: true, backoffLimit: 1");
    lab.await_message(&new, "Service new already exists");
    lab.delete("default/services/new");
    let volcano = |attempt: &str, status: Value| {
        lab.await_field(
            "default/volcano.jobs/new",
            "/metadata/annotations/lattice.dev~1attempt",
            attempt,
        );
        lab.patch("default/volcano.jobs/new/status", &json!({"status": status}));
    };
    volcano("1", json!({"state": {"phase": "Running"}, "running": 2}));
    lab.await_field(&new, "/status/phase", "Running");
    assert_eq!(
        lab.get("/apis/security.istio.io/v1/namespaces/default/peerauthentications/job-new")["spec"]
            ["mtls"]["mode"],
        "STRICT"
    );
    lab.await_message(&submit(&lab, "no-room", "gpu: {count: 4}"), "3 free");
    lab.delete("default/latticejobs/no-room");
    volcano("1", json!({"state": {"phase": "Failed"}, "running": 0}));
    volcano("2", json!({"state": {"phase": "Completed"}}));
    assert_eq!(lab.await_field(&new, "/status/phase", "Succeeded")["status"]["retries"], 1);
}

#[test]
#[ignore = "needs ../shared"]
fn kueue_grants_and_takes_back_the_quota() {
    let lab = Lab::start();
    lab.open_for_jobs();
    install_add_ons(&lab, "kueue");
    lab.install_crds(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: resourceflavors.kueue.x-k8s.io}, spec: {group: kueue.x-k8s.io, \
         scope: Cluster, names: {kind: ResourceFlavor, plural: resourceflavors}, versions: [{name: v1beta2, served: true, storage: true, \
         schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}",
    );
    lab.apply("{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: h100}, spec: {nodeLabels: {pool: h100}}}");
    let _controller = lab.start_controller("--admission kueue");
    let _fleet = lab.add_fleet(1);
    let (job, workload) = (
        submit(&lab, "j", "queueName: team, workers: 2, gpu: {count: 4}"),
        "default/workloads/latticejob-j",
    );
    lab.await_message(&job, "waits for Kueue");
    assert_eq!(
        (&lab.get(workload)["spec"]["podSets"][0]["count"], lab.get("default/jobs/j")),
        (&json!(2), Value::Null)
    );

    let kueue_says = |workload: &str, kinds: &[&str]| {
        let condition = |kind| json!({"type": kind, "status": "True", "reason": "Preempted", "message": "m", "lastTransitionTime": "2027-01-01T00:00:00Z"});
        let admission = json!({"clusterQueue": "q", "podSetAssignments": [{"name": "main", "flavors": {"nvidia.com/gpu": "h100"}}]});
        lab.patch(&format!("{workload}/status"), &json!({"status": {"admission": admission, "conditions": kinds.iter().map(condition).collect::<Vec<_>>()}}));
    };
    kueue_says(workload, &["QuotaReserved", "Admitted"]);
    assert_mentions(
        &lab.await_running("j", 2)[0]["spec"],
        &["recipe-compliant", r#""nodeSelector":{"pool":"h100"}"#],
    );
    kueue_says(workload, &["QuotaReserved", "Admitted", "Evicted"]);
    assert_mentions(
        &lab.await_field(workload, "/status/admission", Value::Null)["status"],
        &["Requeued"],
    );
    lab.await_running("j", 0);

    kueue_says(workload, &["QuotaReserved", "Admitted"]);
    lab.await_running("j", 2);
    lab.delete(workload);
    lab.await_message(&job, "its Workload was deleted; back in the queue, it waits for Kueue");
    lab.await_running("j", 0);

    kueue_says(workload, &["QuotaReserved", "Admitted"]);
    for pod in lab.await_running("j", 2) {
        lab.end_pod(&pod, 0);
    }
    lab.await_object(workload, "Finished", |found| {
        found["status"]["conditions"].to_string().contains("Finished")
    });

    // Evicted while it is being deleted, and kept by someone's finalizer.
    lab.patch(
        &submit(&lab, "k", "gpu: {}"),
        &json!({"metadata": {"finalizers": ["example.com/keep"]}}),
    );
    let workload = "default/workloads/latticejob-k";
    lab.await_message("default/latticejobs/k", "waits for Kueue");
    lab.delete("default/latticejobs/k");
    kueue_says(workload, &["QuotaReserved", "Admitted", "Evicted"]);
    lab.await_field(workload, "/status/admission", Value::Null);
}
