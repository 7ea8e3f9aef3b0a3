//! Project storage on a real control plane, with plain claims. The root suite has the driver.

use lattice_lab::{Cluster, Lab, until};
use serde_json::{Value, json};

use crate::support::{assert_mentions, await_controller_passes, nodes_of, resource, submit, text};

pub(crate) fn attachment(storage: &str, job: &str) -> String {
    format!("default/storageattachments/{storage}.job.{job}")
}

/// With the backends `single`, which declares nothing, and `shared`, and a volume of each.
pub(crate) fn lab_with_storage() -> Lab {
    let lab = Lab::start();
    lab.open_for_jobs();
    let shared = "supportsMultiAttach: true, supportsSharedRw: true, supportsConcurrentMounts: true, maxRecommendedActiveAttachments: 1";
    let backends = format!(
        "[{{name: single, storageClass: single}}, {{name: shared, storageClass: shared, {shared}}}]"
    );
    lab.apply(&resource(
        "LatticeCluster",
        "lab",
        &format!(
            "compliance: {{allowUnencryptedTraffic: true}}, storage: {{backends: {backends}}}"
        ),
    ));
    for (class, mode) in [("single", "Once"), ("shared", "Many")] {
        lab.apply(&format!(
            "{{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: {class}}}, provisioner: example.com/none, allowVolumeExpansion: true}}\n---\n\
             {{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {class}}}, spec: {{storageClassName: {class}, capacity: {{storage: 1Gi}}, \
             accessModes: [ReadWrite{mode}], csi: {{driver: example.com, volumeHandle: {class}}}}}}}"
        ));
    }
    lab
}

fn create(lab: &Lab, name: &str, backend: &str) -> String {
    lab.lattice(&format!("storage create {name} --backend {backend} --size 1Gi")).success();
    let path = format!("default/projectstorages/{name}");
    lab.await_field(&path, "/status/capacity", "1Gi");
    path
}

#[test]
fn capabilities_are_enforced_also_in_a_race_and_only_its_own_deletion_deletes_storage() {
    let lab = lab_with_storage();
    let controller = lab.start_controller("");
    let _fleet = lab.add_fleet(2);
    let (scarce, _) = (create(&lab, "scarce", "single"), create(&lab, "common", "shared"));
    assert_mentions(
        lab.lattice("storage create odd --backend nope --size 1Gi").success(),
        &["declares no storage backend nope"],
    );
    lab.await_message(
        &submit(&lab, "gang", "workers: 2, gpu: {}, attachments: [{storage: scarce}]"),
        "supportsConcurrentMounts",
    );

    controller.terminate();
    let racers =
        ["a", "b"].map(|name| submit(&lab, name, "gpu: {}, attachments: [{storage: scarce}]"));
    let controller = lab.start_controller("");
    let pod = lab.await_running("a", 1).remove(0);
    assert_mentions(&pod["spec"], &["/mnt/gpuaas/scarce", r#""claimName":"scarce""#, "fsGroup"]);
    lab.await_message(&racers[1], "attached to LatticeJob/a");
    lab.await_field(&attachment("scarce", "a"), "/status/phase", "Attached");
    lab.await_field(&attachment("scarce", "b"), "/status/phase", "Refused");

    lab.lattice("storage attach common a --read-only").success();
    lab.await_message(&attachment("common", "a"), "takes effect at the next start");
    lab.end_pod(&pod, 1);
    lab.await_field(&attachment("common", "a"), "/status/phase", "Attached");
    lab.lattice("storage detach scarce gang").success();
    lab.await_running("gang", 2);
    assert_mentions(lab.lattice("storage attach scarce gang").stderr, &["only one node"]);
    lab.lattice("storage attach common gang").success();
    lab.await_message(&attachment("common", "gang"), "more than the 1 recommended");
    assert_mentions(
        lab.lattice("get storage").success(),
        &["one workload, one writer", "LatticeJob/a, LatticeJob/gang"],
    );

    lab.delete(&racers[0]);
    let pod = lab.await_running("b", 1).remove(0);
    assert_eq!(lab.get(&attachment("scarce", "a")), Value::Null);
    lab.lattice("storage grow scarce --size 2Gi").success();
    let claim = "default/persistentvolumeclaims/scarce";
    lab.await_field(claim, "/spec/resources/requests/storage", "2Gi");
    assert_mentions(lab.lattice("storage grow scarce --size 1Gi").stderr, &["not shrink"]);

    assert_mentions(lab.lattice("storage delete scarce").stderr, &["deleted for good", "--yes"]);
    lab.lattice("storage delete scarce --yes").success();
    lab.await_message(&scarce, "waits until it is detached from LatticeJob/b");
    await_controller_passes(&controller, 2);
    assert_eq!(lab.get(claim)["metadata"]["deletionTimestamp"], Value::Null);
    lab.end_pod(&pod, 0);
    lab.await_field(&scarce, "", Value::Null);
    lab.await_object(claim, "its deletion", |found| {
        found.is_null() || found["metadata"]["deletionTimestamp"].is_string()
    });

    lab.delete("default/latticejobs/gang");
    lab.delete(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/projectstorages.lattice.dev",
    );
    lab.await_field("default/projectstorages/common", "", Value::Null);
    let kept = &lab.get("default/persistentvolumeclaims/common")["metadata"];
    assert_eq!((text(&kept["name"]), &kept["deletionTimestamp"]), ("common", &Value::Null));
}

#[test]
fn only_the_owner_or_a_project_admin_attaches_and_an_existing_claim_keeps_its_owners() {
    let lab = lab_with_storage();
    let _controller = lab.start_controller("");
    let _fleet = lab.add_fleet(1);
    lab.apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: mine}, spec: {storageClassName: shared, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}");
    lab.lattice("storage create data --claim mine").success();
    lab.await_field("default/projectstorages/data", "/status/backend", "shared");
    lab.kubectl("create role attach --verb get,list,watch,create --resource storageattachments,projectstorages,latticejobs", "").success();
    let [alice, bob, admin, guest] = [
        ("alice", "clusterrole edit"),
        ("bob", "clusterrole edit"),
        ("admin2", "clusterrole admin"),
        ("guest", "role attach"),
    ]
    .map(|(user, role)| {
        lab.kubectl(&format!("create rolebinding {user} --{role} --user {user}"), "").success();
        let user = Cluster::connect(&lab.kubeconfig_as(user, None));
        until("the role", || user.lattice("get storage"), |result| result.code == 0);
        user
    });
    assert_mentions(
        alice.lattice("train j --image i --gpu 1").stderr,
        &["nowhere durable to write"],
    );
    assert_eq!(lab.get("default/latticejobs/j")["spec"]["owner"], "alice");

    assert_mentions(
        guest.lattice("storage attach data j").stderr,
        &["need the right to update the target"],
    );
    assert_mentions(bob.lattice("storage attach data j").stderr, &["only its owner, alice"]);
    for (patch, refusal) in [
        (json!({"attachments": [{"storage": "data"}]}), "only alice or a project admin"),
        (json!({"owner": "bob"}), "cannot change"),
    ] {
        assert_mentions(
            bob.request("PATCH", "default/latticejobs/j", Some(&json!({"spec": patch})))
                .unwrap_err(),
            &[refusal],
        );
    }
    bob.apply(&resource(
        "StorageAttachment",
        "sly",
        "storage: data, target: {kind: LatticeJob, name: j}, owner: bob",
    ));
    lab.await_message("default/storageattachments/sly", "belongs to alice");
    alice.lattice("storage attach data j").success();
    assert_mentions(bob.lattice("storage detach data j").stderr, &["only its owner"]);
    admin.lattice("storage detach data j").success();
    lab.await_field(&attachment("data", "j"), "", Value::Null);

    submit(
        &lab,
        "group",
        "gpu: {}, attachments: [{storage: data}], containers: {c: {image: i, securityContext: {runAsGroup: 7}}}",
    );
    assert_eq!(lab.await_running("group", 1)[0]["spec"]["securityContext"]["fsGroup"], Value::Null);
    lab.delete("default/latticejobs/group");
    lab.lattice("storage delete data --yes").success();
    lab.await_field("default/projectstorages/data", "", Value::Null);
    assert_eq!(
        lab.get("default/persistentvolumeclaims/mine")["metadata"]["deletionTimestamp"],
        Value::Null
    );
}

#[test]
fn a_service_changes_its_mode_and_a_claim_that_two_storages_name_is_not_deleted() {
    let lab = lab_with_storage();
    let (_controller, _fleet) = (lab.start_controller(""), lab.add_fleet(1));
    let data = create(&lab, "data", "single");
    for read_only in [false, true] {
        lab.apply(&resource("LatticeService", "s", &format!("gpu: {{}}, containers: {{c: {{image: i}}}}, attachments: [{{storage: data, readOnly: {read_only}}}]")));
        lab.await_object("default/storageattachments/data.service.s", "its mode", |found| {
            found["spec"]["readOnly"] == read_only && found["status"]["phase"] == "Attached"
        });
    }
    assert_eq!(lab.get("default/deployments/s")["spec"]["strategy"]["type"], "Recreate");
    lab.delete("default/latticeservices/s");
    lab.lattice("storage create alias --claim data").success();
    lab.lattice("storage delete data --yes").success();
    lab.await_message(&data, "also that of storage alias");
}

/// Pods then get their storage through holders, though no driver runs here to mount it.
fn declare_the_driver(lab: &Lab) {
    lab.apply("{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: csi.lattice.dev}, spec: {attachRequired: false, volumeLifecycleModes: [Ephemeral]}}");
    lab.await_field("latticeclusters/lab", "/status/backends/mounts", "csi");
}

#[test]
fn a_job_and_its_single_node_storage_leave_a_lost_node_together() {
    let lab = lab_with_storage();
    let (_controller, _fleet) = (lab.start_controller(""), lab.add_fleet(2));
    declare_the_driver(&lab);
    create(&lab, "data", "single");
    let job = submit(
        &lab,
        "j",
        "gpu: {}, attachments: [{storage: data}], terminationGracePeriodSeconds: 1",
    );
    let worker = lab.await_running("j", 1).remove(0);
    let holders = || {
        lab.list(
            "default/pods?labelSelector=lattice.dev%2Fstorage&fieldSelector=status.phase=Running",
        )
    };
    let holder = until("a holder", holders, |found| found.len() == 1).remove(0);
    assert_eq!(nodes_of(&[worker.clone(), holder.clone()]), ["gpu-1"; 2]);
    lab.linger(&worker, true);
    lab.linger(&holder, true);
    lab.lose_node("gpu-1");
    lab.await_field(&job, "/status/attempts", 2);
    assert_eq!(nodes_of(&lab.await_running("j", 1)), ["gpu-2"]);
    until("the holder to follow", holders, |found| nodes_of(found) == ["gpu-2"]);
}

#[test]
fn a_job_waits_for_an_earlier_attachment_and_with_no_admission_still_goes_where_its_volume_is() {
    let lab = lab_with_storage();
    let (_controller, _fleet) = (lab.start_controller("--admission off"), lab.add_fleet(3));
    declare_the_driver(&lab);
    // Too small for the claim, which stays unbound until the volume is grown.
    let volume = "/api/v1/persistentvolumes/single";
    lab.patch(volume, &json!({"spec": {"capacity": {"storage": "1Mi"}}}));
    lab.apply(&resource(
        "StorageAttachment",
        "early",
        "storage: data, target: {kind: LatticeJob, name: j}",
    ));
    lab.await_field("default/storageattachments/early", "/status/phase", "Pending");
    // The missing image keeps the pod pending, as a mount that fails would.
    let job = submit(&lab, "j", "gpu: {}, containers: {main: {image: missing/image}}");
    lab.await_message(&job, "cannot attach data: there is no ProjectStorage data");

    lab.lattice("storage create data --backend single --size 1Gi").success();
    let workers =
        || lab.list("default/pods?labelSelector=lattice.dev%2Fjob=j&fieldSelector=spec.nodeName!=");
    let first = until("a worker", workers, |found| found.len() == 1);
    let elsewhere = if nodes_of(&first) == ["gpu-2"] { "gpu-3" } else { "gpu-2" };
    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [elsewhere]}]});
    lab.patch(
        volume,
        &json!({"spec": {"capacity": {"storage": "1Gi"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}}}}),
    );
    lab.await_field(&job, "/status/attempts", 2);
    until("the worker to follow", workers, |found| nodes_of(found) == [elsewhere]);
}
