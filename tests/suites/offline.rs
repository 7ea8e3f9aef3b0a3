//! The CLI with no cluster.

use std::fs;

use lattice_lab::{OLD_DRIVER, SimulatedHost, run};
use serde_json::json;

use crate::support::{assert_committed, assert_mentions, check, offline, resource, serve};

#[track_caller]
fn assert_pinned(arguments: &str, path: &str) {
    assert_committed(&offline(arguments, "").success(), path);
}

#[test]
fn the_committed_crds_and_compiled_examples_are_current() {
    assert_pinned("crds", "manifests/chart/crds/crds.yaml");
    let examples = "render -f manifests/examples/training.yaml -f manifests/examples/serving.yaml";
    assert_pinned(examples, "tests/suites/golden/with-add-ons.yaml");
    assert_pinned(
        &format!("{examples} --cluster manifests/examples/plain-cluster.yaml"),
        "tests/suites/golden/plain.yaml",
    );
}

#[test]
fn render_names_the_file_line_and_field() {
    let job = |name: &str, line: &str| {
        format!(
            "apiVersion: lattice.dev/v1alpha1\nkind: LatticeJob\nmetadata: {{name: {name}}}\nspec:\n  containers: {{c: {{image: i}}}}\n  {line}\n"
        )
    };
    for (input, expected) in [
        (job("j", "wokers: 2"), "<stdin>:6: spec.wokers: unknown field; did you mean `workers`?"),
        (job("j", "gpu: {memory: 20GB}"), "<stdin>:6: spec.gpu.memory: `20GB` is not a quantity"),
        (job("j", "timeout: 2 days"), "<stdin>:6: spec.timeout: `2 days` is not a duration"),
        (job("j", "completions: 2"), "<stdin>:6: spec.completions: must be from 1 to workers"),
        (job("j", "mesh: false"), "<stdin>:6: spec.mesh: mesh: false leaves traffic unencrypted"),
        (job(&"j".repeat(54), "workers: 11"), "<stdin>:3: metadata.name: is too long"),
        (resource("LaticeJob", "j", ""), "<stdin>:1: kind: expected LatticeJob or LatticeService"),
    ] {
        let refused = offline("render -f -", &input);
        assert_eq!((refused.code, refused.stdout.as_str()), (2, ""));
        assert_mentions(refused.stderr, &[expected]);
    }
}

#[test]
fn dry_runs_print_what_render_accepts() {
    let job = offline(
        "train t --image i --gpu 8 --gpu-model H100 --workers 4 --timeout 48h --output-size 100Gi -n ml --dry-run -- torchrun a.py",
        "",
    );
    assert_mentions(
        offline("render -f -", &job.success()).success(),
        &["minAvailable: 4", "t-output", "namespace: ml", "torchrun"],
    );

    let serve = "serve s --image vllm/vllm-openai --gpu 1 --gpu-memory 8Gi --min-replicas 1 --max-replicas 8 --scale-on vllm_num_requests_waiting=5 --dry-run";
    assert_mentions(offline(serve, "").stderr, &["Who can call it: nobody"]);
    let service =
        offline(&format!("{serve} --allow-from edge/app=envoy --allow-from 10.0.0.0/8"), "");
    assert_mentions(&service.stderr, &["pods in namespace edge with app=envoy; 10.0.0.0/8"]);
    assert_mentions(
        offline("render -f -", &service.success()).success(),
        &["maxReplicas: 8", "vgpu-memory: \"128\"", "path: /health"],
    );

    assert_mentions(
        offline("train t --image i --timeout soon --dry-run", "").stderr,
        &["`soon` is not a duration"],
    );
    assert_mentions(offline("get jobs", "").stderr, &["no cluster found"]);
    assert_mentions(offline("completions bash", "").success(), &["--gpu-model"]);
}

#[test]
fn diff_compares_a_recipe_with_a_snapshot_and_two_snapshots() {
    let host = SimulatedHost::new("n", 8);
    let capture = |name: &str| {
        fs::write(host.beside(name), run(&mut host.agent("snapshot")).success()).unwrap();
        host.beside(name).display().to_string()
    };
    let before = capture("before.yaml");
    host.reboot();
    let rebooted = capture("rebooted.yaml");
    host.install_driver("550.54.15");
    let after = capture("after.yaml");

    let exit = |arguments: String| offline(&format!("diff {arguments} --fail-on-drift"), "").code;
    assert_eq!(exit(format!("--baseline {before} --target {rebooted}")), 0);
    assert_eq!(exit(format!("--baseline {before} --target {rebooted} --include-volatile")), 1);
    let changes = offline(&format!("diff --baseline {before} --target {after} -o json"), "").json();
    let expected = json!({"kind": "modified", "path": "GPU.smi.driver", "baseline": "580.82.07", "target": "550.54.15"});
    assert!(changes["changes"].as_array().unwrap().contains(&expected), "{changes}");

    let recipe = "--recipe manifests/examples/recipe.yaml";
    assert_eq!(
        [&before, &after, "README.md"]
            .map(|snapshot| exit(format!("{recipe} --snapshot {snapshot}"))),
        [0, 1, 2]
    );
    assert_mentions(
        offline(&format!("diff {recipe} --snapshot {after} -o yaml"), "").success(),
        &["verdict: non-compliant", "Upgrade the driver."],
    );

    let recipe = format!("constraints: [{{name: GPU.smi.driver, value: {OLD_DRIVER}}}]");
    let url = format!("http://{}/recipe.yaml", serve(move |_| recipe.clone().into()));
    let fetched = offline(
        &format!("diff --recipe {url} --snapshot - -o json"),
        &fs::read_to_string(&before).unwrap(),
    )
    .json();
    assert_eq!(check(&fetched, "GPU.smi.driver")["expected"], OLD_DRIVER);
}
