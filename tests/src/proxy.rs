//! Stands between one of our programs and the API server, and misbehaves: on a seeded schedule, or
//! towards the requests that an [`Obstacle`] picks.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{self, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Notify, task::JoinHandle};

use crate::{
    Cluster, RUNTIME,
    obstacle::{Effect, Obstacle, Subject},
};

/// The same numbers for the same seed.
#[derive(Debug, Default)]
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        usize::try_from(self.0 >> 33).unwrap() % limit
    }
}

#[derive(Debug, Default)]
pub struct Mischief {
    /// Of requests that get a 409, 429 or 500. Half of the 500s come after the request was carried out.
    pub percent: usize,
    pub dice: Dice,
    pub injected: usize,
    /// Leases are renewed with a time that is off by this, as from a node whose clock is wrong.
    pub clock: Option<SignedDuration>,
    /// Listing every pod takes this much longer, as in a large cluster.
    pub listing_pods: Duration,
    pub obstacles: Vec<Obstacle>,
}

struct Shared {
    client: kube::Client,
    mischief: Mutex<Mischief>,
    expiry: Notify,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Proxy {
    /// Its clients have the rights of the user of `kubeconfig`.
    pub fn start(kubeconfig: &std::path::Path, seed: u64) -> Self {
        let mischief = Mutex::new(Mischief { dice: Dice(seed), ..Mischief::default() });
        let shared = Arc::new(Shared {
            client: Cluster::connect(kubeconfig).client,
            mischief,
            expiry: Notify::new(),
        });
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let file = json!({"current-context": "p", "clusters": [{"name": "p", "cluster": {"server": format!("http://{address}")}}], "contexts": [{"name": "p", "context": {"cluster": "p"}}]});
        let kubeconfig = kubeconfig.with_file_name(format!("proxy-{}", address.port()));
        std::fs::write(&kubeconfig, file.to_string()).unwrap();
        let routes = axum::Router::new().fallback(relay).with_state(shared.clone());
        Self {
            kubeconfig,
            shared,
            server: RUNTIME.spawn(axum::serve(listener, routes).into_future()),
        }
    }

    pub fn mischief(&self) -> MutexGuard<'_, Mischief> {
        self.shared.mischief.lock().unwrap()
    }

    pub fn obstruct(&self, obstacle: Obstacle) {
        self.mischief().obstacles.push(obstacle);
    }

    /// How many requests the obstacles have met.
    pub fn obstructed(&self) -> usize {
        self.mischief().obstacles.iter().map(Obstacle::met).sum()
    }

    /// Ends every open watch as the API server does when its history has moved on.
    pub fn expire_watches(&self) {
        self.shared.expiry.notify_waiters();
    }
}

fn failure(code: u16) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": "Injected", "message": format!("injected {code}")})
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let mut body = to_bytes(body, usize::MAX).await.unwrap_or_default().to_vec();
    let (fault, clock, listing_pods) = {
        let mischief = &mut *shared.mischief.lock().unwrap();
        let fault = (mischief.dice.below(100) < mischief.percent).then(|| {
            [(409, false), (429, false), (500, false), (500, true)][mischief.dice.below(4)]
        });
        mischief.injected += usize::from(fault.is_some());
        (fault, mischief.clock, mischief.listing_pods)
    };
    let refuse =
        |code| (StatusCode::from_u16(code).unwrap(), failure(code).to_string()).into_response();
    let subject = Subject::of(&head, &body);
    let effect =
        shared.mischief.lock().unwrap().obstacles.iter_mut().find_map(|found| found.meet(&subject));
    match effect {
        Some(Effect::Delay(time)) => tokio::time::sleep(time).await,
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::Refuse) => return refuse(403),
        Some(Effect::Fail) => return refuse(500),
        Some(Effect::LoseAnswer) | None => {}
    }
    if let Some((code, false)) = fault {
        return refuse(code);
    }
    if let Some((skew, mut lease)) = clock
        .zip(serde_json::from_slice::<Value>(&body).ok().filter(|object| object["kind"] == "Lease"))
    {
        lease["spec"]["renewTime"] = json!(MicroTime(Timestamp::now() + skew));
        body = lease.to_string().into_bytes();
    }
    head.headers.remove("host");
    head.headers.remove("content-length");
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    if head.uri.path() == "/api/v1/pods" && !is_watch {
        tokio::time::sleep(listing_pods).await;
    }
    match (shared.client.send(http::Request::from_parts(head, body.into())).await, fault) {
        _ if effect == Some(Effect::LoseAnswer) => std::future::pending().await,
        (Err(_), _) => refuse(503),
        (_, Some((code, _))) => refuse(code),
        (Ok(answer), None) if is_watch && answer.status().is_success() => {
            let expired =
                Bytes::from(format!("{}\n", json!({"type": "ERROR", "object": failure(410)})));
            let events = Body::new(answer.into_body())
                .into_data_stream()
                .take_until(async move { shared.expiry.notified().await });
            Body::from_stream(events.chain(stream::once(async { Ok(expired) }))).into_response()
        }
        (Ok(answer), None) => answer.map(Body::new),
    }
}
