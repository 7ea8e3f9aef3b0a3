//! Real PyTorch on two workers under real Volcano. It trains on the CPU.

use std::{fs, path::Path};

use lattice_lab::{
    Cluster,
    real::{BUSYBOX, RealCluster},
    until,
};
use serde_json::json;

use super::{add_ons::install_volcano, await_attempt, counts, on_the_stack, peer};
use crate::{
    real::install,
    support::{assert_mentions, nodes_of, submit, text},
};

/// A claim for a folder of the machine, which every node has.
pub(super) fn share(cluster: &Cluster, name: &str, folder: &Path) {
    let (modes, size) = (["ReadWriteMany"], json!({"storage": "1Gi"}));
    let volume = json!({"metadata": {"name": name}, "spec": {"accessModes": modes, "capacity": size, "hostPath": {"path": folder}}});
    cluster.request("POST", "/api/v1/persistentvolumes", Some(&volume)).unwrap();
    let claim = json!({"metadata": {"name": name}, "spec": {"accessModes": modes, "volumeName": name, "resources": {"requests": size}}});
    cluster.request("POST", "default/persistentvolumeclaims", Some(&claim)).unwrap();
}

/// Each worker takes five GPUs, and so a node of its own.
fn train(cluster: &Cluster, name: &str, command: &str) -> String {
    let torch = peer("torch");
    let env = json!([{"name": "PATH", "value": format!("{}/bin:/bin", torch.display())}]);
    let spec = json!({
        "workers": 2,
        "gpu": {"count": 5},
        "backoffLimit": 0,
        "containers": {"main": {"image": BUSYBOX, "command": command.split_whitespace().collect::<Vec<_>>(), "env": env}},
        "storage": {"dataset": {"claimName": "torch", "mountPath": torch}, "output": {"claimName": "work", "mountPath": "/shared"}},
    });
    let job = json!({"apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob", "metadata": {"name": name}, "spec": spec});
    cluster.apply(&job.to_string());
    format!("default/latticejobs/{name}")
}

#[track_caller]
fn await_log(cluster: &Cluster, name: &str, worker: u32, line: &str) -> String {
    let log = || cluster.lattice(&format!("logs {name} --worker {worker}")).stdout;
    until(line, log, |log| log.contains(line))
}

#[test]
#[ignore = "needs what the root suite does, and LATTICE_STACK_BIN"]
fn torchrun_loses_a_gpu_and_resumes_on_the_third_node_and_other_launchers_meet() {
    on_the_stack(|cluster| {
        install_volcano(cluster);
        install(cluster, "", "");
        let work = cluster.nodes[0].host.beside("work");
        fs::create_dir(&work).unwrap();
        fs::write(work.join("resume.py"), include_str!("resume.py")).unwrap();
        fs::write(work.join("meet.py"), include_str!("meet.py")).unwrap();
        share(cluster, "work", &work);
        share(cluster, "torch", &peer("torch"));

        let accelerate = "accelerate launch --multi_gpu --num_processes 2 --num_machines $WORLD_SIZE \
                          --machine_rank $NODE_RANK --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT";
        for (name, launcher) in [("lightning", "python"), ("accelerate", accelerate)] {
            let job = train(cluster, name, &format!("{launcher} /shared/meet.py {name}"));
            for rank in [0, 1] {
                await_log(cluster, name, rank, &format!("rank {rank} of 2 sums to 3"));
            }
            cluster.await_field(&job, "/status/phase", "Succeeded");
        }
        let alone = submit(
            cluster,
            "alone",
            "workers: 2, containers: {c: {image: i, command: [torchrun, --standalone, t.py]}}",
        );
        cluster.await_message(&alone, "--standalone keeps each of the 2 workers to itself");
        resumes_after_a_fatal_xid(cluster, &work);
    });
}

fn resumes_after_a_fatal_xid(cluster: &RealCluster, work: &Path) {
    let job = train(cluster, "train", "torchrun --nproc-per-node 1 /shared/resume.py");
    let first = await_attempt(cluster, "train", 1, 2);
    assert_eq!(first[0]["spec"]["schedulerName"], "volcano");
    await_log(cluster, "train", 0, "saved step 20");

    let faulty = text(&first[1]["spec"]["nodeName"]);
    let node = cluster.node(faulty);
    node.host.log_xid(node.gpus_of(&first[1])[0], 79);
    let second = await_attempt(cluster, "train", 2, 2);
    let others: Vec<_> =
        ["node1", "node2", "node3"].into_iter().filter(|name| *name != faulty).collect();
    assert_eq!(nodes_of(&second), others);

    fs::write(work.join("finish"), "").unwrap();
    assert_mentions(await_log(cluster, "train", 0, "learned 3.00"), &["starting at step 20"]);
    let ended = cluster.await_field(&job, "/status/phase", "Succeeded");
    assert_eq!(counts(&ended), [2, 0]);
    assert_mentions(&ended["status"]["lastEnding"]["message"], &[faulty, "Xid 79"]);
}
