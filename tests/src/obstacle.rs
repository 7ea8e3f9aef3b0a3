//! What the proxy does to the requests about one object, kind or namespace, as a webhook might.

use std::time::Duration;

use axum::http::{Method, request::Parts};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Delay(Duration),
    /// Neither carried out nor answered.
    Hang,
    /// Carried out, and never answered.
    LoseAnswer,
    /// With a 403.
    Refuse,
    /// With a 500.
    Fail,
}

#[derive(Debug)]
pub struct Obstacle {
    pattern: Vec<String>,
    is_to_reads: bool,
    effect: Effect,
    most: usize,
    met: usize,
}

impl Obstacle {
    /// `pattern` is `NAMESPACE/PLURAL/NAME`. A part that is `*` or left off matches all.
    pub fn to_writes(pattern: &str, effect: Effect) -> Self {
        let pattern = pattern.split('/').map(str::to_owned).collect();
        Self { pattern, is_to_reads: false, effect, most: usize::MAX, met: 0 }
    }

    /// To gets, lists and watches.
    pub fn to_reads(pattern: &str, effect: Effect) -> Self {
        Self { is_to_reads: true, ..Self::to_writes(pattern, effect) }
    }

    #[must_use]
    pub fn once(self) -> Self {
        Self { most: 1, ..self }
    }

    pub(crate) fn met(&self) -> usize {
        self.met
    }

    pub(crate) fn meet(&mut self, subject: &Subject) -> Option<Effect> {
        let mut parts = self.pattern.iter().zip(&subject.parts);
        let matches = parts.all(|(wanted, found)| wanted == "*" || wanted == found);
        if !matches || self.is_to_reads != subject.is_read || self.met == self.most {
            return None;
        }
        self.met += 1;
        Some(self.effect)
    }
}

/// What a request is about.
pub(crate) struct Subject {
    /// The namespace, the plural and the name. Each is empty if there is none.
    parts: [String; 3],
    is_read: bool,
}

impl Subject {
    pub(crate) fn of(head: &Parts, body: &[u8]) -> Self {
        let segments: Vec<_> = head.uri.path().split('/').collect();
        let (namespace, rest) = match &segments[..] {
            ["", "api", _, "namespaces", namespace, rest @ ..]
            | ["", "apis", _, _, "namespaces", namespace, rest @ ..] => (*namespace, rest),
            ["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..] => ("", rest),
            _ => ("", &[][..]),
        };
        let created: Value = serde_json::from_slice(body).unwrap_or_default();
        let name = rest.get(1).copied().or(created["metadata"]["name"].as_str());
        let parts = [Some(namespace), rest.first().copied(), name];
        Self {
            parts: parts.map(|part| part.unwrap_or_default().to_owned()),
            is_read: head.method == Method::GET,
        }
    }
}
