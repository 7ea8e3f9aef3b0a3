//! DriftWatch, and `lattice diff` against the live fleet.

use std::time::Duration;

use lattice_lab::{GOOD_DRIVER, Lab, OLD_DRIVER, Process, Proxy, SimulatedHost, eventually};
use serde_json::{Value, json};

use crate::support::{assert_mentions, resource, text};

const RECIPE: &str = "
kind: RecipeResult
constraints:
- {name: GPU.smi.driver, value: '>= 580'}
- {name: OS.sysctl./proc/sys/vm/min_free_kbytes, value: '>= 1000'}
- {name: K8s.server.version, value: '>= 1.30'}
- {name: K8s.image.gpu-operator, value: '>= v25'}
- {name: NodeTopology.summary.node-count, value: '>= 2'}
componentRefs: [{name: gpu-operator, namespace: gpu-operator, version: v25.10.1}]
";

fn run_operator(lab: &Lab, tag: &str) {
    lab.apply(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: op}}, spec: {{containers: [{{name: c, image: 'nvidia/gpu-operator:{tag}'}}]}}}}"));
}

/// Three nodes, of which the second has an old driver and the third odd kernel arguments.
fn drifted_fleet(lab: &Lab) -> (Vec<SimulatedHost>, Vec<Process>) {
    let (hosts, agents) = lab.add_fleet(3);
    for host in &hosts {
        host.write("proc/sys/vm/min_free_kbytes", "2000");
    }
    hosts[1].install_driver(OLD_DRIVER);
    hosts[2].write("proc/cmdline", "root=UUID=3 ro iommu=off");
    run_operator(lab, "v25.10.1");
    let metadata = json!({"name": "aicr", "namespace": "lattice-system"});
    lab.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"recipe.yaml": RECIPE}}).to_string());
    lab.await_field(
        "nodereports/gpu-2",
        "/status/readings/sections/GPU.smi/data/driver",
        OLD_DRIVER,
    );
    (hosts, agents)
}

#[test]
fn diff_previews_a_recipe_on_the_live_fleet() {
    let lab = Lab::start();
    let _fleet = drifted_fleet(&lab);
    let preview = lab.lattice("diff --recipe cm://lattice-system/aicr --fail-on-drift -o json");
    let failing: Vec<Value> = preview.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|f| f["status"] == "fail")
        .map(|f| f["nodes"].clone())
        .collect();
    assert_eq!((preview.code, failing), (1, vec![json!(["gpu-2"])]));
    assert_mentions(
        lab.lattice("diff --recipe cm://lattice-system/aicr").success(),
        &["mode: audit", "gpu-operator", "Verdict: non-compliant"],
    );
}

#[test]
fn a_drift_watch_follows_reports_and_its_schedule_and_changes_nothing() {
    let lab = Lab::start();
    let controller = lab.start_controller("");
    let (hosts, mut agents) = drifted_fleet(&lab);
    let watch = |schedule: &str, map: &str| {
        lab.apply(&resource(
            "DriftWatch",
            "w",
            &format!(
                "recipe: 'cm://lattice-system/aicr', schedule: '{schedule}', configMap: {map}"
            ),
        ));
    };
    watch("sometimes", "report");
    lab.await_message("driftwatches/w", "spec.schedule");
    watch("* * * * * *", "aicr");
    lab.await_message("driftwatches/w", "spec.configMap: aicr exists");
    watch("* * * * * *", "report");
    let report = &lab.await_message("driftwatches/w", "2 of 3 nodes compliant, 1 non-compliant")["status"]
        ["report"];
    let odd: Vec<_> = report["oddOnesOut"]
        .as_array()
        .unwrap()
        .iter()
        .map(|odd| format!("{} {}", text(&odd["nodes"][0]), text(&odd["reading"])))
        .collect();
    assert_eq!(odd, ["gpu-2 GPU.smi.driver", "gpu-3 OS.grub.iommu"]);
    assert_mentions(
        &lab.get("lattice-system/configmaps/report")["data"]["report.json"],
        &[OLD_DRIVER],
    );
    lab.await_event("w", "DriftDetected");
    lab.await_label("gpu-2", true);
    assert_mentions(
        controller.get("/metrics").1,
        &[
            "aicr_recipe_constraint_status{name=\"GPU.smi.driver\",severity=\"error\"} 0\n",
            "aicr_component_drift_status{component=\"gpu-operator\",namespace=\"gpu-operator\"} 1\n",
        ],
    );

    hosts[1].install_driver(GOOD_DRIVER);
    lab.await_event("w", "DriftResolved");
    run_operator(&lab, "v25.3.3");
    lab.await_message("driftwatches/w", "gpu-operator is v25.3.3, not v25.10.1");

    drop(agents.pop());
    lab.delete("nodes/gpu-3");
    lab.await_message("driftwatches/w", "2 of 2 nodes");
    lab.delete("driftwatches/w");
    eventually("its series to go", || controller.metric("aicr_recipe_constraint_status").is_none());
    assert!(!controller.get("/metrics").1.contains("gpu-3"));
}

#[test]
fn a_cluster_that_is_slow_to_read_still_gets_its_report() {
    let lab = Lab::start();
    let proxy = Proxy::start(&lab.controller_kubeconfig(), 0);
    let _controller = lab.start_controller(&format!("--kubeconfig {}", proxy.kubeconfig.display()));
    let _fleet = lab.add_fleet(1);
    lab.apply(&resource(
        "NodeRecipe",
        "r",
        "constraints: [{name: K8s.image.gpu-operator, value: '>= v25'}], mode: audit",
    ));
    lab.await_object("noderecipes/r", "a status", |recipe| recipe["status"].is_object());
    proxy.mischief().listing_pods = Duration::from_secs(6);
    lab.apply(&resource("DriftWatch", "w", "recipe: r, schedule: '* * * * * *'"));
    lab.await_message("driftwatches/w", "reading the cluster");
    let reported = lab
        .await_object("driftwatches/w", "a report", |watch| watch["status"]["report"].is_object());
    assert_mentions(&reported["status"]["report"], &["K8s.image.gpu-operator"]);
}
