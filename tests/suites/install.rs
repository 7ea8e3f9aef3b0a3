//! The chart and `lattice install`, with real Helm. No pod runs here; the root suite runs them.

use std::{fs, path::Path};

use lattice_lab::Lab;
use serde_json::{Value, json};

use crate::support::{assert_mentions, resource, text};

const POLICY: &str = "lattice-system/configmaps/lattice-queues";

#[test]
fn plain_helm_installs_it_and_an_upgrade_keeps_an_edited_policy() {
    let lab = Lab::without_lattice();
    let release = "lattice manifests/chart -n lattice-system";
    assert_mentions(
        lab.helm(&format!("install {release} --set agent.intervall=1s")).stderr,
        &["intervall"],
    );
    assert_mentions(
        lab.helm(&format!("install {release} --create-namespace")).success(),
        &["allowUnencryptedTraffic=true"],
    );
    assert_eq!(lab.helm("get hooks lattice -n lattice-system").success(), "");
    let (_controller, _fleet) = (lab.start_controller(""), lab.add_fleet(1));
    lab.helm(&format!(
        "upgrade {release} --set cluster.spec.compliance.allowUnencryptedTraffic=true"
    ))
    .success();
    lab.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}");
    lab.lattice("train first --image i --gpu 8").success();
    lab.await_running("first", 1);
    let add_ons = &lab.get("latticeclusters/gpu-cluster")["status"]["addOns"];
    assert_mentions(add_ons, &["\"installed\":false", "volcano", "Indexed Jobs"]);

    lab.set_policy("queues: [{name: mine}]");
    lab.helm(&format!("upgrade {release} --reuse-values --set observeOnly=true")).success();
    assert_eq!(lab.get(POLICY)["data"]["policy.yaml"], "queues: [{name: mine}]");
    let agent = &lab.get("lattice-system/daemonsets/lattice-agent")["spec"]["template"]["spec"];
    assert_mentions(&agent["containers"][0]["command"], &["--observe-only"]);
    let as_agent = "auth can-i patch nodes --as system:serviceaccount:lattice-system:lattice-agent";
    lattice_lab::until(
        "the right to go",
        || lab.kubectl(as_agent, "").stdout,
        |answer| answer == "no\n",
    );
}

/// Stands in for an add-on's chart, and shows the values that it was given.
fn add_chart(folder: &Path, name: &str, more: &str) {
    fs::create_dir_all(folder.join(name).join("templates")).unwrap();
    fs::write(
        folder.join(name).join("Chart.yaml"),
        format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
    )
    .unwrap();
    let template = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{values: {{{{ toJson .Values | quote }}}}}}\n{more}"
    );
    fs::write(folder.join(name).join("templates/all.yaml"), template).unwrap();
}

const READY: &str = "--image registry.example:5000/lattice:v1 --allow-unencrypted-traffic";

/// For a cluster that has someone else's Prometheus Adapter: the folder of charts, and `lattice install` with further flags.
fn installer(lab: &Lab) -> (std::path::PathBuf, impl Fn(&str) -> lattice_lab::Finished) {
    let file = lab.file(
        "cluster.yaml",
        &resource(
            "LatticeCluster",
            "c",
            "gpu: {sharing: {mode: hami, memoryFactor: 32}, modelCache: {path: /nvme/models}}",
        ),
    );
    let charts = file.with_file_name("charts");
    let command = format!("install -f {} --charts {} --no-wait", file.display(), charts.display());
    let theirs = json!({"metadata": {"name": "prometheus-adapter"}, "spec": {"replicas": 0, "selector": {"matchLabels": {"a": "b"}},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}}});
    lab.request("POST", "default/deployments", Some(&theirs)).unwrap();
    (charts, move |more: &str| lab.lattice(&format!("{command} {more}")))
}

/// Volcano's has `more` in its template.
fn add_charts(charts: &std::path::Path, more: &str) {
    add_chart(charts, "gpu-operator", "");
    add_chart(charts, "volcano-vgpu-device-plugin", "");
    add_chart(charts, "volcano", more);
}

#[test]
fn install_checks_everything_before_it_changes_anything() {
    let lab = Lab::without_lattice();
    let (charts, install) = installer(&lab);
    let refused = install("--set agent.intervall=1s --manage typo");
    assert_eq!(refused.code, 2);
    assert_mentions(
        refused.stderr,
        &[
            "nothing was changed",
            "helm pull volcano ",
            "you must choose",
            "--image",
            "intervall",
            "no namespace typo",
            "prometheus-adapter is left alone",
            "Prometheus cannot scrape services",
        ],
    );
    add_charts(&charts, "");
    lab.add_namespace("team");
    lab.apply("{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: team}, spec: {containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: 1}}}]}}");
    let planned = install(&format!("{READY} --dry-run"));
    assert_mentions(&planned.stderr, &["GPU pods in team pass the queues"]);
    assert_mentions(
        planned.success(),
        &["# 1. lattice", "# 4. volcano in namespace volcano-system", "deviceshare"],
    );
    assert_eq!(
        (lab.get("/api/v1/namespaces/lattice-system"), lab.get("latticeclusters")),
        (Value::Null, Value::Null)
    );
}

#[test]
fn install_resumes_after_a_failure_and_gives_the_add_ons_their_values() {
    let lab = Lab::without_lattice();
    let (charts, install) = installer(&lab);
    add_charts(&charts, "immutable: maybe");
    assert_mentions(install(READY).stderr, &["cannot install volcano;", "run this again"]);
    add_chart(&charts, "volcano", "");
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/latticejobs.lattice.dev";
    lab.patch(crd, &json!({"spec": {"names": {"shortNames": ["older"]}}}));
    install("").success();
    assert_eq!(lab.get(crd)["spec"]["names"]["shortNames"], json!(["lj"]));
    assert_mentions(
        lab.get("lattice-system/daemonsets/lattice-agent"),
        &["registry.example:5000/lattice:v1", "/nvme/models"],
    );
    assert_eq!(lab.get("latticeclusters/c")["spec"]["compliance"]["allowUnencryptedTraffic"], true);
    let values = |chart: &str| text(&lab.get(chart)["data"]["values"]).to_owned();
    assert_mentions(
        values("gpu-operator/configmaps/gpu-operator"),
        &[
            r#""devicePlugin":{"enabled":false}"#,
            "NVIDIA_RUNTIME_SET_AS_DEFAULT",
            r#""deleteEmptyDir":true"#,
        ],
    );
    assert_mentions(
        values("volcano-system/configmaps/volcano"),
        &[r#"actions: \"allocate, backfill\""#],
    );
    assert_mentions(
        values("kube-system/configmaps/volcano-vgpu-device-plugin"),
        &[r#""gpuMemoryFactor":32"#],
    );
    assert_eq!(
        lab.get("/api/v1/namespaces/volcano-system")["metadata"]["labels"]["istio.io/dataplane-mode"],
        "none"
    );
}

#[test]
fn uninstall_takes_off_our_marks_strands_no_pod_and_spares_other_peoples_add_ons() {
    let lab = Lab::without_lattice();
    let (charts, install) = installer(&lab);
    add_charts(&charts, "");
    install(&format!("{READY} --manage default --set repair.mode=fence")).success();
    lab.patch("latticeclusters/c", &json!({"spec": {"repair": {"mode": "fence"}}}));
    assert_eq!(
        lab.get("/api/v1/namespaces/default")["metadata"]["labels"]["lattice.dev/managed"],
        "true"
    );
    let running = (lab.start_controller(""), lab.add_fleet(1));
    lab.await_event("gpu-1", "Compliant");
    running.1.0[0].log_xid(0, 79);
    lab.await_fence("gpu-1", true);
    lab.apply(&resource("ProjectStorage", "data", "claimName: mine"));
    lab.await_field(
        "default/projectstorages/data",
        "/metadata/finalizers/0",
        "lattice.dev/unmount",
    );
    drop(running);
    lab.apply("{apiVersion: v1, kind: Pod, metadata: {name: waiting}, spec: {schedulingGates: [{name: lattice.dev/admission}], containers: [{name: c, image: i}]}}");
    lab.lattice("uninstall --add-ons").success();
    assert_eq!(lab.get("default/pods/waiting")["spec"]["schedulingGates"], Value::Null);
    assert!(!lab.is_fenced("gpu-1"));
    let node = lab.get("nodes/gpu-1");
    assert!(
        !node.to_string().contains("ompliant") && node["metadata"]["labels"]["pool"] == "h100",
        "{node}"
    );
    assert_eq!(lab.get("default/projectstorages/data")["metadata"]["finalizers"], Value::Null);
    assert_eq!(lab.helm("list -A -q").success(), "");
    for kept in [POLICY, "latticeclusters/c", "default/deployments/prometheus-adapter"] {
        assert!(lab.get(kept).is_object(), "{kept}");
    }
}

#[test]
fn a_second_install_keeps_the_prometheus_and_the_skips_that_the_first_was_given() {
    let lab = Lab::without_lattice();
    let file = lab.file("cluster.yaml", &resource("LatticeCluster", "c", ""));
    let charts = file.with_file_name("charts");
    add_chart(&charts, "prometheus-adapter", "");
    let install = format!("install -f {} --charts {} --no-wait", file.display(), charts.display());
    let first = "--skip gpu-operator --skip volcano --image i:1 --allow-unencrypted-traffic --prometheus http://metrics.example:9091";
    lab.lattice(&format!("{install} {first}")).success();
    assert_mentions(lab.lattice(&install).stderr, &["volcano is skipped, as before"]);
    add_chart(&charts, "volcano", "");
    for flags in ["--include volcano", ""] {
        let installed = lab.lattice(&format!("{install} {flags}")).success();
        assert!(installed.contains("volcano is installed") && !installed.contains("gpu-operator"));
    }
    let given = lab
        .kubectl("get configmaps -A --field-selector metadata.name=prometheus-adapter -o yaml", "");
    assert_mentions(given.success(), &["metrics.example", "9091"]);
}

#[test]
fn an_upgrade_to_an_image_that_cannot_be_pulled_says_so_and_is_undone() {
    let lab = Lab::without_lattice();
    lab.add_node("gpu-1");
    lab.patch("nodes/gpu-1", &json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}, "spec": {"taints": null}}));
    let file = lab.file("cluster.yaml", &resource("LatticeCluster", "c", "gpu: {enabled: false}"));
    let install = format!("install -f {} --allow-unencrypted-traffic --image", file.display());
    lab.lattice(&format!("{install} good:1")).success();
    let failed = lab.lattice(&format!("{install} missing/lattice:2"));
    assert_eq!(failed.code, 2);
    assert_mentions(failed.stderr, &["revision 1 is restored", "pulling image missing/lattice:2"]);
    let images = || {
        let pods = lab.list("lattice-system/pods");
        pods.iter().map(|pod| pod["spec"]["containers"][0]["image"].clone()).collect::<Vec<_>>()
    };
    lattice_lab::until("the old pods", images, |images| *images == ["good:1"; 3]);
    lab.lattice(&format!("{install} good:2")).success();
}
