//! A job's life on a real control plane, and the CRDs' own refusals.

use lattice_lab::{Lab, eventually, until};
use serde_json::{Value, json};

use crate::support::{
    assert_mentions, await_controller_passes, nodes_of, project_file, resource, submit, text,
    version,
};

#[test]
fn the_api_server_refuses_bad_input() {
    let lab = Lab::start();
    let one = "containers: {c: {image: i}}";
    for (name, spec, expected) in [
        ("j", format!("{one}, wokers: 2"), "wokers"),
        ("j", format!("{one}, gpu: {{memory: 20GB}}"), "spec.gpu.memory"),
        ("j", format!("{one}, timeout: soon"), "spec.timeout"),
        ("j", format!("{one}, timeout: 0s"), "above zero"),
        ("j", format!("{one}, completions: 2"), "completions cannot be above workers"),
        (&"j".repeat(54), format!("{one}, workers: 11"), "too long"),
        ("j.k", one.to_owned(), "a Service's name"),
        ("j", "containers: {}".to_owned(), "spec.containers"),
        (
            "j",
            "containers: {a: {image: i}, b: {image: i}}, gpu: {}".to_owned(),
            "name the container",
        ),
        (
            "j",
            "containers: {c: {image: i, resources: {limits: {nvidia.com/gpu: 1}}}}".to_owned(),
            "under spec.gpu",
        ),
        (
            "j",
            "containers: {c: {image: i, env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}}"
                .to_owned(),
            "cannot be set",
        ),
        (
            "j",
            "containers: {c: {image: i, securityContext: {privileged: true}}}".to_owned(),
            "every GPU",
        ),
    ] {
        let refused = lab.try_apply(&resource("LatticeJob", name, &spec));
        assert_ne!(refused.code, 0, "{spec}");
        assert_mentions(refused.stderr, &[expected]);
    }
    for example in ["recipe", "training", "serving", "queues"] {
        lab.apply(&project_file(&format!("manifests/examples/{example}.yaml")));
    }
    assert_mentions(lab.kubectl("get lj", "").success(), &["PHASE", "WORKERS", "pretrain"]);
    assert_mentions(
        lab.kubectl("explain latticejob.spec.backoffLimit", "").success(),
        &["whole gang"],
    );

    lab.apply(&resource("LatticeCluster", "c", ""));
    let plain_text = || {
        lab.kubectl(
            "create --dry-run=server -f -",
            &resource("LatticeJob", "plain", &format!("{one}, mesh: false")),
        )
    };
    until("the policy to refuse", plain_text, |result| {
        result.stderr.contains("allowUnencryptedTraffic")
    });
    lab.apply(&resource("LatticeCluster", "c", "compliance: {allowUnencryptedTraffic: true}"));
    until("the policy to allow", plain_text, |result| result.code == 0);
}

#[test]
fn a_failure_restarts_the_whole_gang_and_a_finished_job_never_runs_again() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller("");
    let _fleet = lab.add_fleet(2);
    let job = submit(&lab, "j", "workers: 2, gpu: {count: 8}, backoffLimit: 1, storage: {}");
    let first = lab.await_running("j", 2);
    let refused = lab.request("PATCH", &job, Some(&json!({"spec": {"workers": 1}}))).unwrap_err();
    assert_mentions(refused, &["cannot change after the job has started"]);
    lab.patch(&job, &json!({"spec": {"priority": 3}}));

    let policy = "default/networkpolicies/job-j";
    let compiled = lab.get(policy)["spec"].clone();
    lab.patch(policy, &json!({"metadata": {"labels": null}, "spec": {"ingress": [{}]}}));
    lab.await_field(policy, "/spec", compiled);
    lab.delete("default/services/j");
    lab.await_field("default/services/j", "/spec/clusterIP", "None");

    lab.end_pod(&first[0], 3);
    lab.await_field(&job, "/status/attempts", 2);
    let second = lab.await_running("j", 2);
    assert!(second.iter().all(|pod| pod["metadata"]["annotations"]["lattice.dev/attempt"] == "2"));
    // A Job that is deleted before the controller has recorded it is made again, as the same attempt.
    lab.await_field(&job, "/status/phase", "Running");
    lab.delete("default/jobs/j");
    lab.await_field(&job, "/status/attempts", 3);
    lab.end_pod(&lab.await_running("j", 2)[1], 3);
    let status = lab.await_field(&job, "/status/phase", "Failed")["status"].clone();
    assert_mentions(
        &status,
        &["exited with code 3", "\"retries\":1", "startTime", "completionTime"],
    );

    let enough = submit(&lab, "enough", "workers: 2, completions: 1, gpu: {count: 1}");
    lab.end_pod(&lab.await_running("enough", 2)[0], 0);
    lab.await_field(&enough, "/status/phase", "Succeeded");
    lab.await_running("enough", 0);
    lab.await_message(
        &submit(&lab, "slow", "gpu: {count: 1}, timeout: 1s"),
        "ran past its timeout",
    );
    lab.await_running("slow", 0);

    assert!(controller.terminate().success());
    lab.delete("default/jobs/j");
    lab.delete("default/jobs/enough");
    await_controller_passes(&lab.start_controller(""), 3);
    assert_eq!((lab.list("default/jobs"), &lab.get(&job)["status"]), (vec![], &status));
}

#[test]
fn a_job_that_cannot_start_says_the_real_reason() {
    let lab = Lab::start();
    let _controller = lab.start_controller("");
    let _fleet = lab.add_fleet(2);
    let first = submit(&lab, "first", "gpu: {count: 1}");
    lab.await_message(&first, "allowUnencryptedTraffic");
    lab.open_for_jobs();
    lab.await_running("first", 1);

    lab.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: clash}}");
    let theirs = version(&lab, "default/serviceaccounts/clash");
    let clash = submit(&lab, "clash", "gpu: {count: 8}");
    let held = lab
        .await_message(&clash, "ServiceAccount clash already exists and belongs to someone else");
    assert_eq!(
        (&held["status"]["admission"], version(&lab, "default/serviceaccounts/clash")),
        (&Value::Null, theirs)
    );
    lab.delete("default/serviceaccounts/clash");
    lab.await_running("clash", 1);
    lab.lattice("delete job clash").success();
    eventually("its children to go", || lab.get("default/serviceaccounts/clash").is_null());

    for (name, spec, reason) in [
        ("fraction", "gpu: {memory: 8Gi}", "cannot isolate"),
        ("meshed", "mesh: true", "no Istio ztunnel"),
        ("pull", "gpu: {}, containers: {c: {image: missing/image}}", "ImagePullBackOff"),
        (
            "unbound",
            "gpu: {}, storage: {output: {size: 1Gi, mountPath: /out}}",
            "unbound immediate PersistentVolumeClaims",
        ),
        (
            "no-claim",
            "gpu: {}, storage: {dataset: {claimName: corpus, mountPath: /data}}",
            "corpus does not exist",
        ),
    ] {
        lab.await_message(&submit(&lab, name, spec), reason);
    }
    assert_mentions(lab.lattice("delete unbound").success(), &["unbound-output is kept"]);
    lab.await_field("default/jobs/unbound", "", Value::Null);
    assert!(
        lab.get("default/persistentvolumeclaims/unbound-output")["metadata"]["deletionTimestamp"]
            .is_null()
    );

    lab.apply(
        "
apiVersion: v1
kind: PersistentVolume
metadata: {name: corpus}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /corpus}
  claimRef: {namespace: default, name: corpus}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [gpu-2]}]}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: corpus}, spec: {volumeName: corpus, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
    );
    assert_eq!(nodes_of(&lab.await_running("no-claim", 1)), ["gpu-2"]);

    lab.apply(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: '0'}}}",
    );
    lab.await_field("/api/v1/namespaces/default/resourcequotas/q", "/status/hard/pods", "0");
    lab.await_message(&submit(&lab, "quota", "gpu: {}"), "exceeded quota");
    assert_eq!(text(&lab.get(&first)["status"]["phase"]), "Running");
}

#[test]
fn a_running_job_whose_job_loses_our_label_gets_it_back_and_goes_on() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let _running = (lab.start_controller(""), lab.add_fleet(1));
    let job = submit(&lab, "stripped", "gpu: {}");
    lab.await_field(&job, "/status/phase", "Running");
    let (label, us) = lattice_common::api::names::MANAGED_BY_LABEL;
    lab.patch("default/jobs/stripped", &json!({"metadata": {"labels": {label: null}}}));
    lab.await_object("default/jobs/stripped", "its label", |child| {
        child["metadata"]["labels"][label] == us
    });
    assert_eq!(lab.get(&job)["status"]["attempts"], 1);
}
