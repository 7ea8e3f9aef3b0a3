use super::*;
use crate::{
    snapshot::Snapshot,
    verdict::{Check, Severity, Status, Verdict},
};

const SNAPSHOT: &str = r"
kind: Snapshot
measurements:
- type: GPU
  subtypes:
  - subtype: smi
    data: {driver: 570.133.20, gpu-count: 2, gpu.pcie-width: 16}
    items:
    - {context: {address: '0000:18:00.0'}, data: {gpu.pcie-width: 16, gpu.nvlink-count: 18}}
    - {context: {address: '0000:28:00.0'}, data: {gpu.pcie-width: 8}}
- type: OS
  subtypes:
  - {subtype: kmod, data: {nvidia_peermem: true}}
  - {subtype: release, data: {VERSION_ID: 24.10, ID: null}}
- type: SystemD
  subtypes: [{subtype: containerd.service, data: {ActiveState: active}}]
- type: K8s
  subtypes:
  - {subtype: image, data: {gpu-operator: v25.10.1, cert-manager-controller: 'v1.15.1,v1.17.2', aws-ebs-csi-driver: v1.31.0}}
- type: NodeTopology
  subtypes:
  - subtype: label
    data: {nvidia.com/gpu.present: 'true|a,b', pool.x: 'x|a,cpu', pool.y: 'y|b', rdma: 'on|a,b'}
";

fn snapshot() -> Snapshot {
    Snapshot::parse("snapshot", SNAPSHOT.as_bytes()).unwrap()
}

fn load(text: &str) -> Result<Recipe, String> {
    RecipeFile::parse("r.yaml", text.as_bytes()).map(|file| file.recipe).map_err(|e| e.to_string())
}

fn check(name: &str, value: &str) -> Check {
    let recipe = load(&format!("constraints: [{{name: '{name}', value: '{value}'}}]")).unwrap();
    recipe.judge(Evidence::of_snapshot(&snapshot().readings)).remove(0)
}

#[test]
fn readings_are_found_or_unknown() {
    for (name, value, status, message) in [
        ("OS.release.VERSION_ID", "24.10", Status::Pass, ""),
        ("OS.release.ID", "!= rhel", Status::Unknown, "no such reading"),
        ("OS.grub.iommu", "pt", Status::Unknown, "no such reading"),
        ("OS.sysctl.vm.swappiness", "0", Status::Unknown, "`/proc/sys/vm/swappiness`"),
        ("GPU.smi.drivre", ">= 1", Status::Unknown, "did you mean `driver`"),
        ("OS.kmod.nouveau", "false", Status::Pass, ""),
        ("OS.kmod.nvidia-peermem", "true", Status::Pass, ""),
        ("SystemD.containerd.service.ActiveState", "active", Status::Pass, ""),
        ("GPU.smi.gpu.pcie-width", ">= 16", Status::Fail, "on GPU 0000:28:00.0"),
        ("GPU.smi.gpu.nvlink-count", "18", Status::Unknown, "on GPU 0000:28:00.0"),
        ("GPU.smi[0].gpu.pcie-width", "16", Status::Pass, ""),
        ("GPU.smi[address=0000:28:00.0].gpu.pcie-width", "8", Status::Pass, ""),
        ("GPU.smi[2].gpu.pcie-width", "16", Status::Unknown, "no item 2"),
        ("NodeTopology.gpu-nodes.label", "rdma=on", Status::Pass, ""),
        ("NodeTopology.gpu-nodes.label", "pool=x", Status::Fail, ""),
        ("NodeTopology.gpu-nodes.label", "!pool", Status::Fail, ""),
        ("NodeTopology.gpu-nodes.label", "!spot", Status::Pass, ""),
    ] {
        let check = check(name, value);
        assert_eq!(check.status, status, "{check:?}");
        assert!(check.message.contains(message), "{check:?}");
        assert_eq!(check.remediation.is_empty(), status == Status::Pass, "{check:?}");
    }
}

#[test]
fn a_node_skips_cluster_facts_and_benchmarks_and_judges_readiness() {
    let recipe = load(
        "
apiVersion: aicr.run/v1
kind: RecipeResult
fromTheFuture: true
constraints:
- {name: K8s.image.gpu-operator, value: '>= 99'}
- {name: GPU.smi.driver, value: '>= 580', severity: warning, remediation: Upgrade., unit: x}
validation:
  performance: {constraints: [{name: nccl-all-reduce-bw, value: '>= 300'}]}
  deployment: {constraints: [{name: Deployment.gpu-driver.version, value: '>= 570'}]}
  readiness: {constraints: [{name: GPU.smi.gpu-count, value: 2}]}",
    );
    let checks = recipe.unwrap().judge(Evidence::of_node(&snapshot().readings));
    let statuses: Vec<_> = checks.iter().map(|check| check.status).collect();
    assert_eq!(
        statuses,
        [Status::Skipped, Status::Fail, Status::Pass, Status::Pass, Status::Skipped]
    );
    assert_eq!(
        (checks[1].severity, checks[1].remediation.as_str()),
        (Severity::Warning, "Upgrade.")
    );
    assert_eq!(Verdict::of(&checks), Verdict::Compliant);
}

#[test]
fn components_are_compared_only_where_that_is_sound() {
    let recipe = load(
        "
constraints: [{name: K8s.server.version, value: '>= 1.25'}]
componentRefs:
- {name: gpu-operator, version: 25.10.1}
- {name: cert-manager, version: v1.17.2}
- {name: nvidia-dra-driver-gpu, version: 25.12.0}
- {name: aws-ebs-csi-driver, version: 2.55.0}
- {name: nvsentinel, version: v1, overrides: {enabled: false}}",
    )
    .unwrap();
    let statuses: Vec<_> =
        recipe.judge_components(&snapshot().readings).iter().map(|c| c.status).collect();
    assert_eq!(statuses, [Status::Pass, Status::Fail, Status::Unknown, Status::Skipped]);
    assert!(recipe.weakness().unwrap().contains("checks nothing on the node"));
}

#[test]
fn bad_recipes_are_refused_with_their_line() {
    let one = "constraints: [{name: OS.release.ID, value: x}]";
    for (text, expected) in [
        ("a: 1\nkind: RecipeMetadata", "r.yaml:2: kind: a RecipeMetadata is only an overlay"),
        (
            "kind: Snapshot",
            "r.yaml:1: kind: expected a RecipeResult or a NodeRecipe, found a Snapshot",
        ),
        ("kind: RecipeResult", "r.yaml:1: constraints: the recipe has no constraints"),
        ("kind: RecipeResult\nconstraints: []", "r.yaml:2: constraints: the recipe has no"),
        (
            "constraints:\n- name: OS.release.ID\n  value: ~1.33",
            "r.yaml:3: constraints[0].value: `~1.33` uses",
        ),
        (
            "constraints:\n- value: x\n  name: Disk.a.b",
            "r.yaml:3: constraints[0].name: `Disk` is not a type",
        ),
        ("constraints:\n- name: OS.release.ID", "r.yaml:2: constraints[0]: missing field `value`"),
        (
            "constraints:\n- {name: OS.a.b, value: x, severity: fatal}",
            "r.yaml:2: constraints[0].severity",
        ),
        (
            "kind: NodeRecipe\nspec:\n  constrains: []",
            "r.yaml:3: spec.constrains: unknown field; did you",
        ),
        ("kind: NodeRecipe\nconstraints: []", "r.yaml:2: constraints: unknown field"),
        (&format!("{one}\n---\n{one}"), "r.yaml:3: the file holds more than one"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.starts_with(expected), "{text:?} gave {error}");
    }
}

#[test]
fn a_saved_config_map_is_unwrapped() {
    let manifest = "kind: ConfigMap\ndata:\n  snapshot.yaml: |\n    constraints: [{name: OS.release.ID, value: x}]";
    assert_eq!(load(manifest).unwrap().readings().count(), 1);
}

#[test]
fn a_node_recipe_of_phase_constraints_alone_would_check_nothing_and_is_refused() {
    let floor = serde_json::json!({"name": "nccl-bw", "value": ">= 300", "phase": "performance"});
    let spec: crate::api::NodeRecipeSpec =
        serde_json::from_value(serde_json::json!({"constraints": [floor]})).unwrap();
    let refusal = spec.version(RecipeContent::default()).unwrap_err();
    assert!(refusal.to_string().contains(NO_CONSTRAINTS), "{refusal}");
}

#[test]
fn a_distributions_tag_or_a_flavour_ends_the_numbers_of_a_release() {
    use std::cmp::Ordering::{Equal, Greater, Less};
    for (reading, operand, expected) in [
        ("3.10.0-693.el7.x86_64", "3.10.0-693.1.1.el7", Less),
        ("4.18.0-553.el8_10", "4.18.0-553.5.1", Less),
        ("4.18.0-553.5.1.el8_10.x86_64", "4.18.0-553.el8_10", Greater),
        ("5.14.0-427.el9.x86_64", "5.14.0-427.el9_4", Less),
        ("5.14.0-427.el9_4.x86_64", "5.14.0-427.el9_4", Equal),
        ("6.8.0-1028-nvidia-64k", "6.8.0-1028.5", Less),
        ("6.8.0-1028-aws", "6.8.0-1028-gcp", Equal),
    ] {
        let [reading, operand] =
            [reading, operand].map(|text| version::Version::parse(text).unwrap());
        assert_eq!(reading.order_against(&operand), expected, "{reading:?}");
    }
}
