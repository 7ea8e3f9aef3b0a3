//! Many reporting nodes with no agents: what one real agent wrote, with every reading made different
//! on each node, and Leases that are renewed.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use lattice_lab::{Cluster, Lab, RUNTIME};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

const RENEWAL: Duration = Duration::from_secs(30);

pub(super) struct ReportingNodes {
    cluster: Cluster,
    count: u32,
    renewals: Option<JoinHandle<()>>,
}

pub(super) fn for_each_at_once<F: Future<Output = ()>>(count: u32, work: impl Fn(u32) -> F) {
    RUNTIME.block_on(stream::iter(0..count).for_each_concurrent(16, work));
}

pub(super) fn job(name: &str, mut spec: Value) -> Value {
    spec["containers"] = json!({"main": {"image": "example"}});
    json!({"apiVersion": "lattice.dev/v1alpha1", "kind": "LatticeJob", "metadata": {"name": name}, "spec": spec})
}

fn make_unique(readings: &mut Value, node: u32) {
    match readings {
        Value::String(text) => *text = format!("{text}{node}"),
        Value::Array(items) => items.iter_mut().for_each(|item| make_unique(item, node)),
        Value::Object(fields) => fields.values_mut().for_each(|field| make_unique(field, node)),
        _ => {}
    }
}

impl ReportingNodes {
    pub(super) fn add(lab: &Lab, count: u32) -> Self {
        let real = lab.add_fleet(1);
        let objects = ["nodes/gpu-1", "nodereports/gpu-1", "lattice-system/leases/gpu-1"];
        let originals = objects.map(|path| lab.get(path));
        drop(real);
        objects.iter().rev().for_each(|path| lab.delete(path));
        for_each_at_once(count, async |index| {
            let [node, mut report, mut lease] = originals.clone().map(|mut object| {
                let metadata = &object["metadata"];
                object["metadata"] = json!({"name": metadata["name"], "labels": metadata["labels"], "annotations": metadata["annotations"]});
                serde_json::from_str::<Value>(&object.to_string().replace("gpu-1", &format!("node-{index}"))).unwrap()
            });
            make_unique(&mut report["status"]["readings"], index);
            lab.send("POST", "nodes", Some(&node)).await.unwrap();
            // This takes off the not-ready taint.
            lab.send("PATCH", &format!("nodes/node-{index}"), Some(&json!({"spec": node["spec"]})))
                .await
                .unwrap();
            report["metadata"] =
                lab.send("POST", "nodereports", Some(&report)).await.unwrap()["metadata"].take();
            lab.send("PUT", &format!("nodereports/node-{index}/status"), Some(&report))
                .await
                .unwrap();
            // Long, so that a lab that is short of CPU does not look like a mass failure.
            lease["spec"]["leaseDurationSeconds"] = 3600.into();
            lab.send("POST", "lattice-system/leases", Some(&lease)).await.unwrap();
        });
        Self { cluster: Cluster::clone(lab), count, renewals: None }
    }

    pub(super) fn start_renewing(&mut self) {
        let (cluster, count) = (self.cluster.clone(), self.count);
        self.renewals = Some(RUNTIME.spawn(async move {
            let mut tick = tokio::time::interval(RENEWAL / count);
            for index in (0..count).cycle() {
                tick.tick().await;
                let cluster = cluster.clone();
                tokio::spawn(async move {
                    let renewal = json!({"spec": {"renewTime": MicroTime(Timestamp::now())}});
                    drop(
                        cluster
                            .send(
                                "PATCH",
                                &format!("lattice-system/leases/node-{index}"),
                                Some(&renewal),
                            )
                            .await,
                    );
                });
            }
        }));
    }
}

impl Drop for ReportingNodes {
    fn drop(&mut self) {
        self.renewals.iter().for_each(JoinHandle::abort);
    }
}
