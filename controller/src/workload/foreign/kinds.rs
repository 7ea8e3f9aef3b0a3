//! One adapter for each kind of owner.

use serde_json::Value;

use super::owner::Role;
use crate::fleet::gang_member::GangMember;

pub(crate) struct Adapter {
    pub(crate) kind: &'static str,
    pub(crate) api_version: &'static str,
    /// The pods' label that names their owner. Empty: its pods are no gang of their own.
    pub(super) name_label: &'static str,
    /// The pods' label that tells an owner's several gangs apart.
    pub(super) group_label: &'static str,
    /// The kind that users make, where that makes this one.
    pub(super) parent: &'static str,
    pub(super) role: fn(&GangMember) -> &str,
    pub(super) roles: fn(&Value) -> Vec<Role>,
    pub(super) suspend: &'static [&'static str],
    /// Whether this one can be suspended without harm.
    pub(super) may_suspend: fn(&Value) -> bool,
    pub(super) has_ended: fn(&Value) -> bool,
    /// It runs until someone deletes it.
    pub(super) is_endless: bool,
}

/// A pod is of the first whose label it has: a JobSet's pods have a Job's label too.
pub(super) const OF_GANGS: [&Adapter; 5] =
    [&LEADER_WORKER_SET, &JOB_SET, &PYTORCH_JOB, &RAY_CLUSTER, &JOB];

/// It gives its labels, and perhaps a way to suspend, to pods that others make.
const fn above(
    kind: &'static str,
    api_version: &'static str,
    suspend: &'static [&'static str],
) -> Adapter {
    Adapter {
        kind,
        api_version,
        name_label: "",
        group_label: "",
        parent: "",
        role: |_| "",
        roles: |_| Vec::new(),
        suspend,
        may_suspend: |_| true,
        has_ended: |object| {
            let ends = ["Complete", "Completed", "Succeeded", "Failed"];
            items(&object["status"]["conditions"])
                .any(|found| found["status"] == "True" && ends.contains(&text(&found["type"])))
        },
        is_endless: false,
    }
}

impl Adapter {
    /// Its pods are those of an owner that it makes.
    pub(super) fn is_parent(&self) -> bool {
        OF_GANGS.iter().any(|child| child.parent == self.kind)
    }
}

const SPEC_SUSPEND: &[&str] = &["spec", "suspend"];

pub(crate) const TRAIN_JOB: Adapter =
    above("TrainJob", "trainer.kubeflow.org/v1alpha1", SPEC_SUSPEND);
pub(crate) const RAY_JOB: Adapter = Adapter {
    // KubeRay fails any other RayJob for good when it is suspended.
    may_suspend: |job| job["spec"]["shutdownAfterJobFinishes"] == true,
    has_ended: |job| {
        ["Complete", "Failed", "ValidationFailed"]
            .contains(&text(&job["status"]["jobDeploymentStatus"]))
    },
    ..above("RayJob", "ray.io/v1", SPEC_SUSPEND)
};
pub(crate) const DEPLOYMENT: Adapter =
    Adapter { is_endless: true, ..above("Deployment", "apps/v1", &[]) };
pub(crate) const STATEFUL_SET: Adapter =
    Adapter { is_endless: true, ..above("StatefulSet", "apps/v1", &[]) };

fn count(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The pods that a batch Job wants at once.
fn job_pods(spec: &Value, succeeded: u32) -> u32 {
    let parallelism = count(&spec["parallelism"]).unwrap_or(1);
    parallelism.min(count(&spec["completions"]).unwrap_or(parallelism).saturating_sub(succeeded))
}

pub(crate) const JOB: Adapter = Adapter {
    name_label: "batch.kubernetes.io/job-name",
    roles: |job| {
        vec![Role::new("", job_pods(&job["spec"], count(&job["status"]["succeeded"]).unwrap_or(0)))]
    },
    ..above("Job", "batch/v1", SPEC_SUSPEND)
};

pub(crate) const JOB_SET: Adapter = Adapter {
    name_label: "jobset.sigs.k8s.io/jobset-name",
    parent: TRAIN_JOB.kind,
    role: |pod| pod.label("jobset.sigs.k8s.io/replicatedjob-name").unwrap_or_default(),
    roles: |set| {
        let is_in_order = set["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder";
        let role = |(index, job): (usize, &Value)| {
            let status = items(&set["status"]["replicatedJobsStatus"])
                .find(|status| status["name"] == job["name"]);
            let done = status.and_then(|status| count(&status["succeeded"])).unwrap_or(0);
            let (jobs, spec) = (
                count(&job["replicas"]).unwrap_or(1).saturating_sub(done),
                &job["template"]["spec"],
            );
            let role = Role::new(text(&job["name"]), jobs.saturating_mul(job_pods(spec, 0)));
            let waits = (is_in_order && index > 0) || items(&job["dependsOn"]).next().is_some();
            if waits { role.appearing_later(&spec["template"]) } else { role }
        };
        items(&set["spec"]["replicatedJobs"]).enumerate().map(role).collect()
    },
    ..above("JobSet", "jobset.x-k8s.io/v1alpha2", SPEC_SUSPEND)
};

pub(crate) const PYTORCH_JOB: Adapter = Adapter {
    name_label: "training.kubeflow.org/job-name",
    role: |pod| pod.label("training.kubeflow.org/replica-type").unwrap_or_default(),
    roles: |job| {
        let role = |(name, spec): (&String, &Value)| {
            let done = count(&job["status"]["replicaStatuses"][name]["succeeded"]).unwrap_or(0);
            Role::new(
                &name.to_lowercase(),
                count(&spec["replicas"]).unwrap_or(1).saturating_sub(done),
            )
        };
        job["spec"]["pytorchReplicaSpecs"].as_object().into_iter().flatten().map(role).collect()
    },
    ..above("PyTorchJob", "kubeflow.org/v1", &["spec", "runPolicy", "suspend"])
};

pub(crate) const RAY_CLUSTER: Adapter = Adapter {
    name_label: "ray.io/cluster",
    parent: RAY_JOB.kind,
    role: |pod| pod.label("ray.io/group").unwrap_or_default(),
    roles: |cluster| {
        let workers = items(&cluster["spec"]["workerGroupSpecs"])
            .filter(|group| group["suspend"] != true)
            .map(|group| {
                let [wanted, least, most] =
                    ["replicas", "minReplicas", "maxReplicas"].map(|field| count(&group[field]));
                let replicas = wanted.max(least).unwrap_or(0).min(most.unwrap_or(u32::MAX));
                Role::new(
                    text(&group["groupName"]),
                    replicas.saturating_mul(count(&group["numOfHosts"]).unwrap_or(1)),
                )
            });
        std::iter::once(Role::new("headgroup", 1)).chain(workers).collect()
    },
    is_endless: true,
    ..above("RayCluster", "ray.io/v1", SPEC_SUSPEND)
};

pub(crate) const LEADER_WORKER_SET: Adapter = Adapter {
    name_label: "leaderworkerset.sigs.k8s.io/name",
    group_label: "leaderworkerset.sigs.k8s.io/group-index",
    role: |pod| {
        if pod.label("leaderworkerset.sigs.k8s.io/worker-index") == Some("0") {
            "leader"
        } else {
            "worker"
        }
    },
    roles: |set| {
        let group = &set["spec"]["leaderWorkerTemplate"];
        let workers = Role::new("worker", count(&group["size"]).unwrap_or(1).saturating_sub(1));
        // They may be made only once the leader is scheduled, or ready.
        vec![Role::new("leader", 1), workers.appearing_later(&group["workerTemplate"])]
    },
    is_endless: true,
    ..above("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", &[])
};
