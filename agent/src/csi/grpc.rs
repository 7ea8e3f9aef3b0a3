//! The few calls of the kubelet's plugin registration and of CSI 1.0 that inline volumes need.
//! Fields that we do not use are left out, which protobuf allows.

use std::{collections::HashMap, convert::Infallible, fs, io, path::Path, sync::Arc};

use axum::{
    Router,
    extract::Request,
    routing::{MethodRouter, post},
};
use lattice_common::mounts::DRIVER;
use prost::Message;
use tokio::net::UnixListener;
use tonic::{Status, server::Grpc};
use tonic_prost::ProstCodec;

use super::driver::Driver;

/// Below the kubelet's folder. The kubelet sends this path, percent-encoded, as HTTP/2's authority,
/// where a percent sign is legal only before an `@`.
pub(crate) const SOCKET: &str = "plugins_registry/lattice@csi.sock";

#[derive(Clone, Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(Clone, Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

#[derive(Clone, Message)]
struct DriverInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Clone, Message)]
struct NodeInfo {
    #[prost(string, tag = "1")]
    node_id: String,
}

#[derive(Clone, Message)]
struct Publish {
    #[prost(string, tag = "4")]
    target_path: String,
    #[prost(bool, tag = "6")]
    read_only: bool,
    #[prost(map = "string, string", tag = "8")]
    context: HashMap<String, String>,
}

#[derive(Clone, Message)]
struct Unpublish {
    #[prost(string, tag = "2")]
    target_path: String,
}

fn unary<In, Out, Answer>(
    handle: impl Fn(In) -> Answer + Clone + Send + Sync + 'static,
) -> MethodRouter<(), Infallible>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Answer: Future<Output = anyhow::Result<Out>> + Send + 'static,
{
    post(async move |request: Request| {
        let service = tower::service_fn(move |call: tonic::Request<In>| {
            let answer = handle(call.into_inner());
            // With this code the kubelet takes the volume to be perhaps mounted, and so unpublishes it in the end.
            async {
                answer
                    .await
                    .map(tonic::Response::new)
                    .map_err(|error| Status::unavailable(format!("{error:#}")))
            }
        });
        Grpc::new(ProstCodec::<Out, In>::default()).unary(service, request).await
    })
}

fn constant<Out: Message + Clone + 'static>(answer: Out) -> MethodRouter {
    unary(move |(): ()| std::future::ready(Ok(answer.clone())))
}

/// One socket serves both: with no endpoint of its own, a plugin is called where it registered.
pub(crate) async fn serve(socket: &Path, node: &str, driver: &Arc<Driver>) -> io::Result<()> {
    let (publisher, unpublisher) = (driver.clone(), driver.clone());
    let routes = Router::new()
        .route("/pluginregistration.Registration/GetInfo", constant(PluginInfo { kind: "CSIPlugin".into(), name: DRIVER.into(), supported_versions: vec!["1.0.0".into()] }))
        .route("/pluginregistration.Registration/NotifyRegistrationStatus", unary(async |RegistrationStatus { registered, error }| {
            tracing::info!(registered, error, "the kubelet has answered");
            Ok(())
        }))
        .route("/csi.v1.Identity/GetPluginInfo", constant(DriverInfo { name: DRIVER.into(), version: env!("CARGO_PKG_VERSION").into() }))
        .route("/csi.v1.Identity/GetPluginCapabilities", constant(()))
        .route("/csi.v1.Identity/Probe", constant(()))
        .route("/csi.v1.Node/NodeGetCapabilities", constant(()))
        .route("/csi.v1.Node/NodeGetInfo", constant(NodeInfo { node_id: node.into() }))
        .route("/csi.v1.Node/NodePublishVolume", unary(move |call: Publish| {
            let driver = publisher.clone();
            async move { driver.publish(&call.target_path, call.read_only, &call.context).await }
        }))
        .route("/csi.v1.Node/NodeUnpublishVolume", unary(move |call: Unpublish| {
            let driver = unpublisher.clone();
            async move { driver.unpublish(&call.target_path).await }
        }));
    // The kubelet registers a socket when it sees it being created.
    drop(fs::remove_file(socket));
    axum::serve(UnixListener::bind(socket)?, routes).await
}
