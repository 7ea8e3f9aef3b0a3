//! What only real kubelets show: their record of who holds a GPU, and what they do when restarted.

use lattice_lab::{GOOD_DRIVER, OLD_DRIVER, real::RealCluster, until};

use crate::{
    real::{install, shell},
    support::{DRIVER_580, assert_mentions, nodes_of, resource, submit, text},
};

#[test]
#[ignore = "needs root, cgroup v1, containerd and buildah"]
fn on_three_nodes_a_job_outlasts_its_kubelet_and_only_a_faulted_gpus_holder_moves() {
    RealCluster::run(3, |cluster| {
        install(cluster, "", "--set controller.replicas=1");
        cluster.apply(&resource("NodeRecipe", "r", DRIVER_580));
        let meet = "httpd -p 8000 -h /etc; until wget -qO- $MASTER_ADDR:8000/hostname; do sleep 1; done; exec sleep inf";
        let gang =
            submit(cluster, "gang", &format!("workers: 2, gpu: {{count: 6}}, {}", shell(meet)));
        let pods = cluster.await_running("gang", 2);
        let log = || cluster.lattice("logs gang --worker 1").stdout;
        until("rank 1 to reach rank 0 by name", log, |log| log.contains("gang-0"));
        let name = nodes_of(&pods)[1];
        let node = cluster.node(name);
        let on_node = format!("gpu: {{}}, nodeSelector: {{kubernetes.io/hostname: {name}}}");
        let beside = submit(cluster, "beside", &format!("{on_node}, {}", shell("exec sleep inf")));
        let bystander = cluster.await_running("beside", 1);

        node.host.install_driver(OLD_DRIVER);
        cluster.await_label(name, false);
        node.restart_kubelet();
        // The new kubelet admits the pods that it found before one that comes later.
        cluster.kubectl(&format!(r#"run later --image localhost/busybox:test --overrides {{"spec":{{"nodeName":"{name}"}}}}"#), "").success();
        cluster.await_field("default/pods/later", "/status/phase", "Running");
        for (was, is) in pods.iter().zip(cluster.await_running("gang", 2)) {
            assert_eq!(was["metadata"]["uid"], is["metadata"]["uid"]);
            assert_eq!(is["status"]["containerStatuses"][0]["restartCount"], 0);
        }
        node.host.install_driver(GOOD_DRIVER);
        cluster.await_label(name, true);

        let worker = pods.iter().find(|pod| pod["spec"]["nodeName"] == name).unwrap();
        assert_eq!(node.gpus_of(worker).len(), 6);
        node.host.log_xid(node.gpus_of(worker)[0], 79);
        let status = cluster.await_field(&gang, "/status/attempts", 2)["status"].take();
        assert_mentions(text(&status["lastEnding"]["message"]), &[name, "Xid 79"]);
        assert_eq!(status["retries"], 0);
        assert!(!nodes_of(&cluster.await_running("gang", 2)).contains(&name));
        assert_eq!(cluster.get(&beside)["status"]["attempts"], 1);
        let still = cluster.await_running("beside", 1);
        assert_eq!(still[0]["metadata"]["uid"], bystander[0]["metadata"]["uid"]);
    });
}
