//! Bringing a child in line by server-side apply. One that is not ours is never touched.

use kube::api::Patch;
use lattice_common::text::escaped;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{Object, WriteError, api::MANAGER};
use crate::cache::Kind;

/// What a child holds besides its metadata.
const CONTENT: [&str; 2] = ["f:spec", "f:automountServiceAccountToken"];

/// Kinds whose specs cannot change.
pub(crate) fn is_immutable(kind: Kind) -> bool {
    ["Job", "ResourceClaimTemplate", "Workload"].contains(&kind.name)
}

pub(super) fn require_ownership(
    object: &Object,
    stored: &Value,
    compiled: &Value,
) -> Result<(), WriteError> {
    let ours = &compiled["metadata"]["ownerReferences"][0];
    let mut owners = stored["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let owner = owners.find(|owner| owner["controller"] == true).unwrap_or(&Value::Null);
    let is_ours = owner["uid"] == ours["uid"];
    let is_namesakes = owner["kind"] == ours["kind"] && owner["name"] == ours["name"];
    if !stored["metadata"]["deletionTimestamp"].is_null() || (is_namesakes && !is_ours) {
        return Err(WriteError::Leaving(object.to_string()));
    }
    if is_ours { Ok(()) } else { Err(WriteError::Clash(object.to_string())) }
}

/// The API server reads an apply as YAML, which refuses or alters some characters that JSON leaves as they are.
pub(super) fn patch(object: &impl Serialize) -> Patch<Box<RawValue>> {
    let text = escaped(&serde_json::to_string(object).unwrap_or_default(), |letter| {
        letter.is_control()
            || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    });
    Patch::Apply(RawValue::from_string(text).unwrap_or_default())
}

/// A default has no owner, so no apply removes it, and this one is invalid beside `Recreate`.
pub(super) fn dropping_defaults(stored: &Value, compiled: &Value) -> Option<Value> {
    let recreates = |object: &Value| object["spec"]["strategy"]["type"] == "Recreate";
    (recreates(compiled) && !recreates(stored)).then(|| {
        json!({
            "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
            "spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}},
        })
    })
}

/// An apply removes only the fields that it alone owns. So this patch first makes it the owner of
/// those that the child was created with, and of those that someone has added.
pub(super) fn taking_over(stored: &Value) -> Option<Value> {
    let is_our_apply = |entry: &Value| entry["manager"] == MANAGER && entry["operation"] == "Apply";
    let entries = stored["metadata"]["managedFields"].as_array()?.iter().cloned();
    let (mut ours, mut others): (Vec<_>, Vec<_>) = entries.partition(is_our_apply);
    let mut taken = Value::Object(Map::new());
    for entry in others.iter_mut().filter(|entry| entry["subresource"].is_null()) {
        let Some(fields) = entry["fieldsV1"].as_object_mut() else { continue };
        for (key, owned) in CONTENT.iter().filter_map(|key| fields.remove_entry(*key)) {
            unite(&mut taken[key], owned);
        }
    }
    if taken == json!({}) {
        return None;
    }
    let mut ours = ours.pop().unwrap_or_else(|| {
        json!({"manager": MANAGER, "operation": "Apply", "apiVersion": stored["apiVersion"], "fieldsType": "FieldsV1"})
    });
    unite(&mut ours["fieldsV1"], taken);
    others.push(ours);
    Some(
        json!({"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"], "managedFields": others}}),
    )
}

fn unite(into: &mut Value, fields: Value) {
    if into.is_null() {
        *into = fields;
    } else if let Value::Object(fields) = fields {
        for (key, nested) in fields {
            unite(&mut into[key], nested);
        }
    }
}

/// What we want, with what is rightly others' to set as it is now.
pub(super) fn configuration(mut compiled: Value, stored: &Value) -> Value {
    compiled["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
    compiled["metadata"]["uid"] = stored["metadata"]["uid"].clone();
    if compiled["kind"] == "Deployment" {
        const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";
        if compiled["spec"]["replicas"].is_null() {
            // An autoscaler leaves a Deployment alone once it is at zero.
            compiled["spec"]["replicas"] =
                stored["spec"]["replicas"].as_u64().unwrap_or(1).max(1).into();
        }
        if let Some(time) = stored["spec"]["template"]["metadata"]["annotations"].get(RESTARTED) {
            compiled["spec"]["template"]["metadata"]["annotations"][RESTARTED] = time.clone();
        }
    }
    compiled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_are_taken_over_and_metadata_and_subresources_are_left() {
        let stored =
            |entries: Value| json!({"apiVersion": "v1", "metadata": {"managedFields": entries}});
        let scale = json!({"manager": "hpa", "subresource": "scale", "fieldsV1": {"f:spec": {"f:replicas": {}}}});
        let patch = taking_over(&stored(json!([
            {"manager": MANAGER, "operation": "Update", "fieldsV1": {"f:spec": {"f:egress": {}}}},
            {"manager": "kubectl", "fieldsV1": {"f:metadata": {}, "f:spec": {"f:ingress": {}}}},
            scale,
        ])));
        let entries = patch.unwrap()["metadata"]["managedFields"].take();
        assert_eq!(entries[1]["fieldsV1"], json!({"f:metadata": {}}));
        assert_eq!(entries[2], scale);
        assert_eq!(entries[3]["fieldsV1"], json!({"f:spec": {"f:egress": {}, "f:ingress": {}}}));
        assert_eq!(taking_over(&stored(entries)), None);
    }
}
