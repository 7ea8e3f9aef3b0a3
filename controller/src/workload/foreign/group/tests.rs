use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::*;
use crate::testing::{at, from_json};

impl Owners for Vec<Rc<Owner>> {
    fn owner(&self, kind: &str, _: &str, name: &str) -> Result<Option<Rc<Owner>>, ()> {
        Ok(self.iter().find(|owner| owner.kind == kind && owner.name == name).cloned())
    }
}

fn template(gpus: u32) -> Value {
    json!({"spec": {"containers": [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": gpus.to_string()}}}]}})
}

fn owner(adapter: &kinds::Adapter, spec: &Value, parent: &str) -> Rc<Owner> {
    let reference =
        json!({"apiVersion": "", "kind": parent, "name": "o", "uid": "", "controller": true});
    let object = json!({"metadata": {"name": "o", "uid": adapter.kind, "ownerReferences": [reference]}, "spec": spec});
    Rc::new(Owner::read(adapter, &object).unwrap())
}

/// The one gang of pods with these labels and GPUs: its kind, and what it lacks or asks for.
fn judged(owners: &Vec<Rc<Owner>>, pods: &[(Value, u32)]) -> String {
    let pod = |(labels, gpus): &(Value, u32)| {
        let mut pod = template(*gpus);
        pod["metadata"] = json!({"labels": labels});
        if *gpus > 0 {
            pod["spec"]["schedulingGates"] = json!([{"name": names::ADMISSION_GATE}]);
        }
        PodInfo::from(&from_json::<Pod>(pod))
    };
    let pods: Vec<_> = pods.iter().map(pod).collect();
    let gangs: Vec<_> = group(pods.iter(), owners, None, at(0)).into_values().collect();
    let [gang] = &gangs[..] else { return format!("{} gangs", gangs.len()) };
    let sets: Vec<_> =
        gang.plan().iter().map(|(role, set)| format!("{} {role}", set.count)).collect();
    format!("{}: {}", gang.kind, gang.missing().unwrap_or(sets.join(", ")))
}

#[test]
fn a_pytorch_job_waits_until_every_role_is_whole() {
    let spec = json!({"pytorchReplicaSpecs": {"Master": {}, "Worker": {"replicas": 2}}});
    let owners = vec![owner(&kinds::PYTORCH_JOB, &spec, "")];
    let pod = |role, gpus| {
        (
            json!({"training.kubeflow.org/job-name": "o", "training.kubeflow.org/replica-type": role}),
            gpus,
        )
    };
    let pods = [pod("master", 1), pod("worker", 8), pod("worker", 8)];
    assert!(judged(&owners, &pods[..2]).contains("waits for 1 worker pod more"));
    assert_eq!(judged(&owners, &pods), "PyTorchJob: 2 worker, 1 master");
}

#[test]
fn a_ray_jobs_head_counts_but_needs_no_place() {
    let spec = json!({"workerGroupSpecs": [{"groupName": "gpu", "replicas": 1, "numOfHosts": 2}]});
    let owners =
        vec![owner(&kinds::RAY_CLUSTER, &spec, "RayJob"), owner(&kinds::RAY_JOB, &json!({}), "")];
    let pod = |group, gpus| (json!({"ray.io/cluster": "o", "ray.io/group": group}), gpus);
    let pods = [pod("gpu", 8), pod("gpu", 8), pod("headgroup", 0)];
    assert!(judged(&owners, &pods[..2]).contains("1 headgroup pod"));
    assert_eq!(judged(&owners, &pods), "RayJob: 2 gpu");
}

#[test]
fn pods_that_appear_in_stages_are_planned_from_their_templates() {
    let spec = json!({"leaderWorkerTemplate": {"size": 3, "workerTemplate": template(8)}});
    let owners = vec![owner(&kinds::LEADER_WORKER_SET, &spec, "")];
    let leader = |group| {
        (
            json!({"leaderworkerset.sigs.k8s.io/name": "o", "leaderworkerset.sigs.k8s.io/group-index": group, "leaderworkerset.sigs.k8s.io/worker-index": "0"}),
            4,
        )
    };
    assert_eq!(judged(&owners, &[leader("0")]), "LeaderWorkerSet: 2 worker, 1 leader");
    assert_eq!(judged(&owners, &[leader("0"), leader("1")]), "2 gangs");

    let later = json!({"name": "later", "replicas": 2, "dependsOn": [{"name": "first"}], "template": {"spec": {"parallelism": 2, "template": template(8)}}});
    let spec = json!({"replicatedJobs": [{"name": "first"}, later]});
    let owners =
        vec![owner(&kinds::JOB_SET, &spec, "TrainJob"), owner(&kinds::TRAIN_JOB, &json!({}), "")];
    let first = json!({"jobset.sigs.k8s.io/jobset-name": "o", "jobset.sigs.k8s.io/replicatedjob-name": "first", "batch.kubernetes.io/job-name": "o-first-0"});
    assert_eq!(judged(&owners, &[(first, 1)]), "TrainJob: 4 later, 1 first");
}

#[test]
fn a_ray_job_is_suspended_only_if_kuberay_allows_it() {
    let can_suspend = |spec| !owner(&kinds::RAY_JOB, &spec, "").suspend.is_empty();
    assert!(can_suspend(json!({"shutdownAfterJobFinishes": true})));
    assert!(!can_suspend(json!({})));
}

#[test]
fn neighbouring_ranks_get_nodes_of_one_rack() {
    use crate::workload::foreign::slots;
    let owners = vec![owner(&kinds::JOB, &json!({"parallelism": 4}), "")];
    let pod = |rank: u32| {
        let mut pod = template(8);
        pod["metadata"] = json!({"name": format!("o-{rank}-xyz"), "labels": {"batch.kubernetes.io/job-name": "o"}});
        pod["spec"]["schedulingGates"] = json!([{"name": names::ADMISSION_GATE}]);
        PodInfo::from(&from_json::<Pod>(pod))
    };
    let pods = [10, 11, 8, 9].map(pod);
    let gang = group(pods.iter(), &owners, None, at(0)).into_values().next().unwrap();
    let nodes = ["n-10", "n-3", "n-2", "n-1"].map(|name| (name.to_owned(), 1));
    let mut taken = slots::of(&slots::unplaced(&gang.plan()), nodes.into());
    let rack =
        |node: &str| vec![if ["n-2", "n-10"].contains(&node) { "a" } else { "b" }.to_owned()];
    slots::order_by_topology(&mut taken, rack);
    let placed = slots::fill(&gang, &taken, "attempt").placed;
    let pairs: Vec<_> =
        placed.iter().map(|(pod, slot)| format!("{} {}", pod.name, taken[*slot].node)).collect();
    assert_eq!(pairs, ["o-8-xyz n-2", "o-9-xyz n-10", "o-10-xyz n-1", "o-11-xyz n-3"]);
}
