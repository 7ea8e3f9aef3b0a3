//! Work of other kinds, as the controller's records show it.

use kube::{Api, Client, api::ListParams};
use lattice_common::{
    api::LatticeGang,
    cluster::{ClusterError, for_each_match},
};

/// With no namespace, of all. A user who may not read them, or a cluster of an earlier release, has none.
pub(crate) async fn list(
    client: &Client,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Vec<LatticeGang>, ClusterError> {
    let api = namespace.map_or_else(
        || Api::all(client.clone()),
        |namespace| Api::namespaced(client.clone(), namespace),
    );
    let mut all: Vec<LatticeGang> = Vec::new();
    match for_each_match(&api, ListParams::default(), |gang| all.push(gang)).await {
        Err(error) if !matches!(error.code(), Some(403 | 404)) => return Err(error),
        _ => all.retain(|gang| name.is_none_or(|name| gang.spec.name == name)),
    }
    all.sort_by(|one, other| {
        (&one.metadata.namespace, &one.spec.name)
            .cmp(&(&other.metadata.namespace, &other.spec.name))
    });
    Ok(all)
}

/// Such as `pytorchjob/bert`.
pub(crate) fn title(gang: &LatticeGang) -> String {
    format!("{}/{}", gang.spec.kind.to_lowercase(), gang.spec.name)
}
