//! `csi`: the DaemonSet's CSI driver.

use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use lattice_common::{
    api::names,
    cluster::Connection,
    daemon::{Readiness, stop_signal},
    model::ModelList,
    mounts::{MountPlan, plan_name},
    output::Outcome,
};

use super::HostOptions;
use crate::{
    cluster::{follow_config_map, report_part},
    csi::{
        driver::{Driver, Places},
        grpc,
    },
};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[arg(long, value_name = "NAME")]
    node_name: String,
    /// The controller's namespace
    #[arg(long, short, default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    namespace: String,
    /// The kubelet's folder, at the same path as on the host
    #[arg(long, default_value = "/var/lib/kubelet", value_name = "DIR")]
    kubelet_dir: PathBuf,
    /// The model cache's folder
    #[arg(long, default_value = lattice_common::api::names::DEFAULT_MODELS_DIR, value_name = "DIR")]
    models_dir: PathBuf,
    /// That of node-validate, for the gate's verdict
    #[arg(long, default_value = lattice_common::api::names::DEFAULT_STATE_DIR, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<Outcome> {
    let (stop, client, node) =
        (stop_signal()?, options.connection.client().await?, &options.node_name);
    let places = Places {
        pods: options.kubelet_dir.join("pods"),
        models: options.models_dir,
        gate: options.state_dir.join("gate"),
        host: options.host.host()?,
    };
    let driver = Driver::new(client.clone(), places);
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &options.namespace);
    follow_config_map(
        config_maps.clone(),
        &plan_name(node),
        MountPlan::in_config_map,
        driver.plan.clone(),
    );
    follow_config_map(
        config_maps,
        names::MODELS_CONFIG_MAP,
        ModelList::in_config_map,
        driver.models.clone(),
    );

    let (socket, readiness) = (options.kubelet_dir.join(grpc::SOCKET), Readiness::default());
    tokio::select! {
        () = stop => {}
        () = driver.follow_plan() => {}
        () = report_part(&client, node, "mounts", driver.report.subscribe(), |mounts| serde_json::json!({"mounts": mounts}), &readiness) => {}
        served = grpc::serve(&socket, node, &driver) => served.with_context(|| format!("cannot serve {}", socket.display()))?,
    }
    // Mounts stay, so running pods notice nothing.
    drop(std::fs::remove_file(socket));
    Ok(Outcome::Done)
}
