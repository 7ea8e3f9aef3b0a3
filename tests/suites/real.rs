//! What the suites on real nodes share.

use std::{fs, path::Path};

use lattice_lab::{
    programs_folder,
    real::{BUSYBOX, HOST_ROOT, RealCluster},
    run,
};
use serde_json::json;

use crate::support::resource;

pub(crate) const IMAGE: &str = "localhost/lattice:test";

/// `lattice install` of a LatticeCluster with this spec, with no add-on.
pub(crate) fn install(cluster: &RealCluster, spec: &str, flags: &str) {
    if cluster.get("lattice-system/daemonsets/lattice-agent").is_null() {
        cluster.load_image(programs_folder(), IMAGE);
    }
    install_from(cluster, programs_folder(), spec, &format!("--image {IMAGE} {flags}"));
}

/// With the `lattice` of the build in `programs`.
pub(crate) fn install_from(cluster: &RealCluster, programs: &Path, spec: &str, flags: &str) {
    let file = cluster.nodes[0].host.beside("cluster.yaml");
    fs::write(&file, resource("LatticeCluster", "c", spec)).unwrap();
    let arguments = format!(
        "install -f {} --allow-unencrypted-traffic --timeout 3m --skip gpu-operator --skip volcano --skip prometheus-adapter \
         --set agent.hostRoot={HOST_ROOT},agent.interval=2s,modelCache.path=/var/lib/models,modelCache.minFree=1Mi {flags}",
        file.display(),
    );
    let installed =
        run(cluster.program_from(programs, "lattice").args(arguments.split_whitespace()));
    let state = || {
        ["describe pods", "logs --all-containers --ignore-errors -l app.kubernetes.io/name"]
            .map(|ask| cluster.kubectl(&format!("-n lattice-system {ask}"), "").stdout)
            .concat()
    };
    assert!(installed.code == 0, "{}{}", installed.stderr, state());
}

/// The spec of one container that runs a script.
pub(crate) fn shell(script: &str) -> String {
    format!(
        "containers: {{main: {{image: '{BUSYBOX}', command: [sh, -c, {}]}}}}, terminationGracePeriodSeconds: 1",
        json!(script)
    )
}

/// A local volume on a node, kept for the claim of its name in namespace `default`.
pub(crate) fn add_volume(cluster: &RealCluster, node: &str, name: &str, source: &str) {
    let path = format!("/var/lib/volumes/{name}");
    fs::create_dir_all(cluster.node(node).path(&path)).unwrap();
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let spec = json!({
        "storageClassName": "local", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "default", "name": name},
        source: {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    });
    let volume = json!({"metadata": {"name": name}, "spec": spec});
    cluster.request("POST", "/api/v1/persistentvolumes", Some(&volume)).unwrap();
}
