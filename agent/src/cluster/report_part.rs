//! Keeping a part of this node's report current, for the containers beside `node-validate`.

use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
};
use lattice_common::{
    api::NodeReport,
    cluster::{Retry, call},
    daemon::Readiness,
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use super::{named, reflect};

/// `show` gives the fields of the status that this `part` consists of.
pub(crate) async fn report_part<T>(
    client: &Client,
    node: &str,
    part: &str,
    mut values: watch::Receiver<Option<T>>,
    show: impl Fn(&T) -> Value,
    readiness: &Readiness,
) {
    let (sender, mut identity) = watch::channel(None);
    // A report that was deleted and made again has lost our part.
    reflect(Api::<PartialObjectMeta<NodeReport>>::all(client.clone()), named(node), move |found| {
        let uid = found.ok().and_then(|reports| reports.first()?.metadata.uid.clone());
        sender.send_if_modified(|known| {
            uid.is_some() && std::mem::replace(known, uid.clone()) != uid
        });
    });
    let (api, mut retry) = (Api::<NodeReport>::all(client.clone()), Retry::default());
    let params =
        PatchParams { field_manager: Some(format!("lattice-{part}")), ..PatchParams::default() };
    loop {
        let shown = values.borrow_and_update().as_ref().map(&show);
        if let Some(shown) = shown {
            if let Err(error) =
                call(api.patch_status(node, &params, &Patch::Merge(json!({"status": shown})))).await
            {
                let why = Some(format!("this node's report, which node-validate creates: {error}"));
                if readiness.send_replace(why.clone()) != why {
                    tracing::warn!(%error, "cannot report {part}; retrying");
                }
                drop(timeout(retry.wait(), identity.changed()).await);
                continue;
            }
            retry = Retry::default();
            readiness.send_replace(None);
        }
        tokio::select! {
            _ = values.changed() => {}
            _ = identity.changed() => {}
        }
    }
}
