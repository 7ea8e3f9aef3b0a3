//! Watching this node, the NodeRecipes and our own report.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Node, NodeSpec, NodeStatus};
use kube::{
    Api, Client, Resource, ResourceExt, api::ObjectMeta, core::DeserializeGuard,
    runtime::watcher::Config,
};
use lattice_common::{
    api::{NodeRecipe, NodeReport, names},
    cluster::Retry,
    recipe::ReadingName,
    snapshot::{Values, kubernetes},
};
use tokio::sync::watch;

use super::{Identity, named, reflect};

/// The server's version cannot be watched, and seldom changes.
const VERSION_PERIOD: Duration = Duration::from_mins(5);

/// What the cluster says about how to judge this node. A change calls for a new pass.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct NodeInputs {
    /// Only the fields that a judgement can depend on.
    pub(crate) node: Option<Node>,
    pub(crate) recipes: Option<BTreeMap<String, NodeRecipe>>,
    pub(crate) server: Option<Values>,
    /// Readings that DriftWatches need in our report.
    pub(crate) readings: Vec<ReadingName>,
    /// Why something has not arrived.
    pub(crate) obstacles: BTreeMap<&'static str, String>,
}

impl NodeInputs {
    fn first_missing(&self) -> Option<&'static str> {
        let parts = [
            (NODE, self.node.is_some()),
            (RECIPES, self.recipes.is_some()),
            (SERVER, self.server.is_some()),
        ];
        parts.into_iter().find(|(_, arrived)| !arrived).map(|(what, _)| what)
    }

    pub(crate) fn awaited(&self) -> Option<String> {
        let what = self.first_missing()?;
        Some(
            self.obstacles
                .get(what)
                .map_or_else(|| what.to_owned(), |why| format!("{what}: {why}")),
        )
    }

    /// Whether waiting longer is pointless, because all has arrived or something was refused.
    pub(crate) fn is_settled(&self) -> bool {
        self.first_missing().is_none_or(|what| self.obstacles.contains_key(what))
    }

    fn obstructed(&mut self, what: &'static str, why: String) {
        // Once it has arrived, an outage changes no judgement.
        if self.awaited().is_some() {
            self.obstacles.insert(what, why);
        }
    }
}

const NODE: &str = "this Node";
const RECIPES: &str = "the NodeRecipes";
const SERVER: &str = "the server's version";

/// What the cluster now holds of what we publish. A change may call for a write.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ObservedState {
    pub(crate) node_uid: Option<String>,
    pub(crate) node_boot_id: String,
    pub(crate) label: Option<String>,
    /// The resource version of our report.
    pub(crate) report_version: Option<String>,
}

pub(crate) struct Watches {
    pub(crate) inputs: watch::Receiver<NodeInputs>,
    pub(crate) published: watch::Receiver<ObservedState>,
}

fn update<T: Clone + PartialEq>(channel: &watch::Sender<T>, change: impl FnOnce(&mut T)) {
    channel.send_if_modified(|value| {
        let before = value.clone();
        change(value);
        *value != before
    });
}

impl Watches {
    pub(crate) fn start(client: &Client, identity: &Identity) -> Self {
        let (inputs, published) =
            (watch::Sender::<NodeInputs>::default(), watch::Sender::<ObservedState>::default());
        let watches = Self { inputs: inputs.subscribe(), published: published.subscribe() };

        let (to, seen, key) = (inputs.clone(), published.clone(), identity.label_key.clone());
        reflect(Api::<Node>::all(client.clone()), named(&identity.node), move |nodes| match nodes
            .map(<[_]>::first)
        {
            Ok(Some(node)) => {
                update(&seen, |seen| note_node(seen, node, key.as_deref()));
                update(&to, |inputs| inputs.node = Some(essentials(node, key.as_deref())));
            }
            Ok(None) => update(&to, |inputs| {
                inputs.node = None;
                inputs.obstructed(NODE, "the cluster has no Node of this name".to_owned());
            }),
            Err(error) => update(&to, |inputs| inputs.obstructed(NODE, error.to_string())),
        });

        let to = inputs.clone();
        reflect(
            Api::<DeserializeGuard<NodeRecipe>>::all(client.clone()),
            Config::default(),
            move |recipes| {
                update(&to, |inputs| match recipes {
                    Ok(all) => {
                        inputs.recipes = Some(
                            all.iter()
                                .map(|found| (found.name_any(), recipe_essentials(found)))
                                .collect(),
                        );
                    }
                    Err(error) => inputs.obstructed(RECIPES, error.to_string()),
                });
            },
        );

        let to = inputs.clone();
        let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &identity.namespace);
        reflect(config_maps, named(names::READINGS_CONFIG_MAP), move |found| {
            let Ok(found) = found else { return };
            let lines = found
                .iter()
                .filter_map(|map| map.data.as_ref()?.get(names::READINGS_KEY))
                .flat_map(|text| text.lines());
            update(&to, |inputs| {
                inputs.readings = lines.filter_map(|line| line.parse().ok()).collect();
            });
        });

        reflect(
            Api::<kube::core::PartialObjectMeta<NodeReport>>::all(client.clone()),
            named(&identity.node),
            move |found| {
                let Ok(found) = found else { return };
                update(&published, |seen| {
                    seen.report_version =
                        found.first().and_then(|report| report.resource_version());
                });
            },
        );
        tokio::spawn(follow_version(client.clone(), inputs));
        watches
    }
}

async fn follow_version(client: Client, inputs: watch::Sender<NodeInputs>) {
    let mut retry = Retry::default();
    loop {
        let wait = match kubernetes::server(&client).await {
            Ok(server) => {
                update(&inputs, |inputs| inputs.server = Some(server));
                VERSION_PERIOD
            }
            Err(error) => {
                update(&inputs, |inputs| inputs.obstructed(SERVER, error.to_string()));
                retry.wait()
            }
        };
        tokio::time::sleep(wait).await;
    }
}

fn note_node(seen: &mut ObservedState, node: &Node, label_key: Option<&str>) {
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    seen.node_uid = node.uid();
    seen.node_boot_id = info.map(|info| info.boot_id.clone()).unwrap_or_default();
    seen.label = label_key.and_then(|key| node.labels().get(key)).cloned();
}

fn essentials(node: &Node, label_key: Option<&str>) -> Node {
    let (mut labels, mut annotations) = (node.labels().clone(), node.annotations().clone());
    labels.retain(|key, _| Some(key.as_str()) != label_key);
    annotations.retain(|key, _| key.starts_with("lattice.dev/"));
    Node {
        metadata: ObjectMeta {
            name: node.metadata.name.clone(),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        },
        spec: node
            .spec
            .as_ref()
            .map(|spec| NodeSpec { provider_id: spec.provider_id.clone(), ..NodeSpec::default() }),
        status: node.status.as_ref().map(|status| NodeStatus {
            node_info: status.node_info.clone(),
            ..NodeStatus::default()
        }),
    }
}

/// One that cannot be decoded counts as a recipe with no constraints, which is invalid.
fn recipe_essentials(found: &DeserializeGuard<NodeRecipe>) -> NodeRecipe {
    let ObjectMeta { name, uid, generation, .. } = found.meta().clone();
    let recipe = found
        .0
        .clone()
        .unwrap_or_else(|_| NodeRecipe::new("", lattice_common::api::NodeRecipeSpec::default()));
    NodeRecipe { metadata: ObjectMeta { name, uid, generation, ..ObjectMeta::default() }, ..recipe }
}
