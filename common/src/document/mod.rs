//! Reading YAML and JSON so that every error names its file, line and field.
//!
//! `tree` parses text into nodes that remember their line and their source text (`24.10` stays
//! `24.10`); `decode` turns a node into any `Deserialize` type.

mod decode;
mod encoding;
mod tree;

use std::{fmt, rc::Rc};

pub use decode::Strictness;
pub use encoding::to_text;
use serde::de::DeserializeOwned;
pub(crate) use tree::Node;

/// No real recipe, snapshot or manifest comes near this size.
pub(crate) const MAX_BYTES: usize = 16 << 20;

/// What is wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct DocumentError {
    origin: String,
    line: usize,
    problem: FieldError,
}

impl fmt::Display for DocumentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.origin, self.line, self.problem)
    }
}

impl DocumentError {
    fn new(origin: &str, line: usize, problem: FieldError) -> Self {
        let origin = origin.to_owned();
        Self { origin, line, problem }
    }
}

/// What is wrong with one field of an object, such as `spec.constraints[2].value`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct FieldError {
    pub path: String,
    pub message: String,
}

impl FieldError {
    pub fn new(path: impl Into<String>, message: impl fmt::Display) -> Self {
        let (path, message) = (path.into(), message.to_string());
        Self { path, message }
    }

    /// The same error, seen from the object that holds `parent`.
    #[must_use]
    pub fn under(mut self, parent: &str) -> Self {
        let joined = parent.is_empty() || self.path.is_empty() || self.path.starts_with('[');
        self.path = format!("{parent}{}{}", if joined { "" } else { "." }, self.path);
        self
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "{path}: {}", self.message),
        }
    }
}

/// One document of a file.
#[derive(Debug, Clone)]
pub struct Document {
    origin: Rc<str>,
    root: Rc<Node>,
}

impl Document {
    /// Every document in `bytes`, with Kubernetes lists unpacked. There is at least one.
    pub fn parse_all(origin: &str, bytes: &[u8]) -> Result<Vec<Self>, DocumentError> {
        let fail = |(line, message)| DocumentError::new(origin, line, FieldError::new("", message));
        let text = encoding::to_text(bytes).map_err(fail)?;
        let shared: Rc<str> = origin.into();
        let documents: Vec<_> = (tree::parse(&text).map_err(fail)?.into_iter())
            .filter(|root| !root.is_null())
            .flat_map(unpack_list)
            .map(|root| Self { origin: shared.clone(), root })
            .collect();
        if let Some(odd) = documents.iter().find(|doc| doc.root.entries().is_none()) {
            let found = odd.root.describe();
            return Err(odd.error("", format!("expected a YAML or JSON object, found {found}")));
        }
        if documents.is_empty() {
            return Err(fail((1, "the file holds no document".to_owned())));
        }
        Ok(documents)
    }

    /// As [`Self::parse_all`], but a file of nothing but ConfigMaps stands for the files that they hold.
    pub fn parse_unwrapped(origin: &str, bytes: &[u8]) -> Result<Vec<Self>, DocumentError> {
        let documents = Self::parse_all(origin, bytes)?;
        let entries =
            documents.iter().filter_map(|document| document.node("data")?.entries()).flatten();
        let held: Vec<_> =
            entries.filter_map(|entry| Some((&entry.key, entry.value.text()?))).collect();
        if held.is_empty() || documents.iter().any(|document| document.kind() != Some("ConfigMap"))
        {
            return Ok(documents);
        }
        let inner = held
            .iter()
            .map(|(key, text)| Self::parse_all(&format!("{origin}[{key}]"), text.as_bytes()));
        Ok(inner.collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn kind(&self) -> Option<&str> {
        self.text("kind")
    }

    /// The scalar at `path`, as it was written.
    pub fn text(&self, path: &str) -> Option<&str> {
        self.node(path)?.text()
    }

    pub fn has(&self, path: &str) -> bool {
        self.node(path).is_some()
    }

    /// Decodes the field at `path`; a missing field reads as null.
    pub fn decode<T: DeserializeOwned>(
        &self,
        path: &str,
        strictness: Strictness,
    ) -> Result<T, DocumentError> {
        let absent = Node::null(self.root.locate(path).0);
        decode::decode(self.node(path).unwrap_or(&absent), strictness)
            .map_err(|(line, problem)| DocumentError::new(&self.origin, line, problem.under(path)))
    }

    /// An error at the line of `path`, or of its nearest ancestor that exists.
    pub fn error(&self, path: &str, message: impl fmt::Display) -> DocumentError {
        self.place(FieldError::new(path, message))
    }

    pub fn place(&self, problem: FieldError) -> DocumentError {
        DocumentError::new(&self.origin, self.root.locate(&problem.path).0, problem)
    }

    /// Refuses top-level fields that no Kubernetes resource has.
    pub fn require_resource_fields(&self) -> Result<(), DocumentError> {
        const FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
        let mut entries = self.root.entries().into_iter().flatten();
        match entries.find(|entry| !FIELDS.contains(&entry.key.as_str())) {
            Some(entry) => Err(self.error(&entry.key, decode::unknown_field(&entry.key, &FIELDS))),
            None => Ok(()),
        }
    }

    /// For a ConfigMap manifest, the documents under the first of `keys` that it has.
    pub(crate) fn unwrap_config_map(self, keys: &[&str]) -> Result<Vec<Self>, DocumentError> {
        let wrapped = (keys.iter())
            .filter(|_| self.kind() == Some("ConfigMap"))
            .find_map(|key| Some((key, self.text(&format!("data.{key}"))?)));
        match wrapped {
            Some((key, text)) => {
                Self::parse_all(&format!("{}[{key}]", self.origin), text.as_bytes())
            }
            None => Ok(vec![self]),
        }
    }

    fn node(&self, path: &str) -> Option<&Node> {
        self.root.locate(path).1.filter(|node| !node.is_null())
    }
}

fn unpack_list(root: Rc<Node>) -> Vec<Rc<Node>> {
    let is_list = (root.get("kind").and_then(Node::text)).is_some_and(|k| k.ends_with("List"));
    match root.get("items").and_then(Node::items) {
        Some(items) if is_list => items.to_vec(),
        _ => vec![root],
    }
}

#[cfg(test)]
mod tests;
