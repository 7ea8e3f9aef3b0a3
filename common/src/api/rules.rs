//! CRD rules that jobs and services share.

use kube::core::Rule;
use schemars::Schema;
use serde_json::{Value, json};

pub(super) fn service_name() -> Rule {
    Rule::new("self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')")
        .message("metadata.name must be a Service's name: at most 63 lower-case letters, digits and dashes, starting with a letter")
}

/// It leaves room for a prefix in a volume's name.
pub(super) fn storage_name() -> Rule {
    Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?$')")
        .message("metadata.name must be at most 50 lower-case letters, digits and dashes")
}

/// Comparing optionals would be shorter, but the API server takes its cost to be unbounded.
pub(super) fn unchanged(field: &str) -> String {
    format!(
        "(has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field}))"
    )
}

fn add(schema: &mut Schema, rules: impl IntoIterator<Item = Value>) {
    let earlier =
        schema.remove("x-kubernetes-validations").and_then(|found| found.as_array().cloned());
    schema.insert(
        "x-kubernetes-validations".into(),
        earlier.into_iter().flatten().chain(rules).collect(),
    );
}

pub(super) fn pod_rules(schema: &mut Schema) {
    add(
        schema,
        [
            json!({"rule": format!("self.containers.all(name, name.matches('{}'))", super::DNS_LABEL), "fieldPath": ".containers",
               "message": "a container's name is at most 63 lower-case letters, digits and dashes"}),
            json!({"rule": "!has(self.gpu) || (has(self.gpu.container) ? self.gpu.container in self.containers : size(self.containers) == 1)",
               "fieldPath": ".gpu.container", "message": "name the container that gets the GPUs"}),
            json!({"rule": unchanged("owner"), "fieldPath": ".owner", "message": "the owner cannot change"}),
        ],
    );
}

pub(super) fn duration(schema: &mut Schema) {
    schema.insert("pattern".into(), crate::duration::PATTERN.into());
    schema.insert("maxLength".into(), 64.into());
    add(
        schema,
        [json!({"rule": "self.matches('[1-9]')", "message": "a duration must be above zero"})],
    );
}

pub(super) fn count_or_percentage(schema: &mut Schema) {
    schema.insert("maxLength".into(), 4.into());
    add(
        schema,
        [json!({"rule": "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')",
                "message": "must be a count, or a percentage such as 10%"})],
    );
}

pub(super) fn immutable(schema: &mut Schema) {
    add(schema, [json!({"rule": "self == oldSelf", "message": "it cannot change; make another"})]);
}

/// Kubernetes' own text for every nested field would make the CRD too large for `kubectl apply`.
pub(super) fn brief(schema: &mut Schema) {
    fn strip(value: &mut Value) {
        let Value::Object(fields) = value else { return };
        fields.retain(|key, field| key != "description" || !field.is_string());
        fields.values_mut().for_each(strip);
    }
    schema.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()).for_each(strip);
}
