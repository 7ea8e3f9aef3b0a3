//! A device plugin that advertises simulated GPUs as `nvidia.com/gpu`, so that the kubelet hands
//! them out and records who holds which. Like NVIDIA's after some faults, it calls them all healthy.

use std::{future::ready, path::Path};

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    routing::{MethodRouter, post},
};
use futures::{StreamExt, stream};
use prost::Message;
use tokio::net::UnixListener;
use tonic::{Response, Status, server::Grpc};
use tonic_prost::ProstCodec;

use crate::RUNTIME;

/// The kubelet finds it here, also after a restart. The `@` is needed as in the CSI driver's.
const SOCKET: &str = "plugins_registry/gpu@plugin.sock";

#[derive(Clone, Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    resource: String,
    #[prost(string, repeated, tag = "4")]
    versions: Vec<String>,
}

#[derive(Clone, Message)]
struct Device {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    health: String,
}

#[derive(Clone, Message)]
struct Devices {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Device>,
}

/// The kubelet asks for one container at a time, and it needs no mount or variable.
#[derive(Clone, Message)]
struct Allocation {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<()>,
}

/// Answers every call alike. A stream `stays_open` after its one message.
fn answering<M: Message + Clone + 'static>(message: M, stays_open: bool) -> MethodRouter {
    post(async move |request: Request| {
        let service = tower::service_fn(move |_: tonic::Request<()>| {
            let rest = stream::pending().take(stays_open.into());
            let messages = stream::iter([Ok(message.clone())]).chain(rest);
            ready(Ok::<_, Status>(Response::new(messages)))
        });
        Grpc::new(ProstCodec::<M, ()>::default()).server_streaming(service, request).await
    })
}

/// While this file is in the kubelet's folder, every allocation fails.
pub(super) const BROKEN: &str = "device-plugin-is-broken";

pub(super) fn serve(kubelet_dir: &Path, uuids: Vec<String>) {
    let info = PluginInfo {
        kind: "DevicePlugin".into(),
        resource: "nvidia.com/gpu".into(),
        versions: vec!["v1beta1".into()],
    };
    let devices = uuids.into_iter().map(|id| Device { id, health: "Healthy".into() }).collect();
    let allocation = Allocation { containers: vec![()] };
    let broken = kubelet_dir.join(BROKEN);
    let unless_broken = move |request: Request, next: Next| {
        let is_broken = broken.exists();
        async move {
            if is_broken {
                Status::internal("the GPU is not there").into_http()
            } else {
                next.run(request).await
            }
        }
    };
    let routes = Router::new()
        .route("/pluginregistration.Registration/GetInfo", answering(info, false))
        .route("/pluginregistration.Registration/NotifyRegistrationStatus", answering((), false))
        .route("/v1beta1.DevicePlugin/GetDevicePluginOptions", answering((), false))
        .route("/v1beta1.DevicePlugin/ListAndWatch", answering(Devices { devices }, true))
        .route(
            "/v1beta1.DevicePlugin/Allocate",
            answering(allocation, false).layer(from_fn(unless_broken)),
        );
    let _inside = RUNTIME.enter();
    let listener = UnixListener::bind(kubelet_dir.join(SOCKET)).unwrap();
    RUNTIME.spawn(axum::serve(listener, routes).into_future());
}
