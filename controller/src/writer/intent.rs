//! What a pass wants written.

use k8s_openapi::api::core::v1::ObjectReference;
use lattice_common::cluster::ClusterError;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache::{Key, Kind, key, split_key};

/// What writes are serialised on: one object, or all the children of one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    pub(crate) kind: &'static str,
    pub(crate) key: Key,
}

impl Target {
    pub(crate) fn new(kind: &'static str, namespace: &str, name: &str) -> Self {
        Self { kind, key: key(namespace, name).into() }
    }

    pub(super) fn namespace(&self) -> &str {
        split_key(&self.key).0
    }

    pub(super) fn span(&self) -> tracing::Span {
        let (namespace, name) = split_key(&self.key);
        tracing::info_span!("object", kind = self.kind, namespace, name)
    }

    pub(crate) fn write(self, purpose: &'static str, priority: Priority) -> Write {
        Write { target: self, purpose, priority, basis: 0, holds_gpus: false }
    }
}

/// The most urgent comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// It keeps work off a node.
    NodeSafety,
    /// It starts or stops work.
    Work,
    /// It only tells.
    Report,
}

/// Which write an intent is. A failure puts off later ones with the same target, purpose and basis.
#[derive(Debug, Clone)]
pub(crate) struct Write {
    pub(crate) target: Target,
    pub(crate) purpose: &'static str,
    pub(crate) priority: Priority,
    /// A digest of what it was worked out from, so that a correction is tried at once.
    pub(crate) basis: u64,
    /// GPUs are kept for it while it waits, so it fails rather than wait behind writes that hang.
    pub(crate) holds_gpus: bool,
}

impl Write {
    pub(crate) fn holding_gpus(self, holds_gpus: bool) -> Self {
        Self { holds_gpus, ..self }
    }

    pub(crate) fn based_on(self, basis: u64) -> Self {
        Self { basis, ..self }
    }
}

#[derive(Debug)]
pub(crate) struct Intent {
    pub(crate) write: Write,
    pub(crate) change: Change,
}

/// Steps that are taken in order until one fails, and what is told afterwards.
#[derive(Debug, Default)]
pub(crate) struct Change {
    pub(crate) steps: Vec<Step>,
    /// Logged at `info`: whatever stops a pod, deletes data or changes a node has one.
    pub(crate) notice: Option<String>,
    pub(crate) event: Option<Event>,
    /// The reason to count in `lattice_job_events_total`.
    pub(crate) job_event: Option<String>,
    /// Whom an Event tells when it begins to fail.
    pub(crate) tells_of_failure: Option<ObjectReference>,
}

#[derive(Debug, Clone)]
pub(crate) struct Event {
    pub(crate) about: ObjectReference,
    pub(crate) is_warning: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
}

/// Judges an object as the API server has it now, or its absence.
pub(crate) type Test = fn(Option<&Value>) -> Result<(), WriteError>;

#[derive(Debug)]
pub(crate) enum Step {
    Send(Object, Verb),
    /// Creates a child, or if its owner has it already, brings it in line.
    Ensure {
        object: Object,
        compiled: Value,
        is_cached: bool,
    },
    Require(Object, Test),
    /// The cache shows that what follows cannot be done.
    Refuse(WriteError),
    Publish(Event),
    Keep(super::LastLines),
    /// Puts the end of a pod's log in the cache, under its UID.
    ReadLog {
        pod: Object,
        uid: String,
    },
    /// Removes this very pod, unless a PodDisruptionBudget forbids it.
    Evict {
        pod: Object,
        uid: String,
        is_dry_run: bool,
    },
}

#[derive(Debug, Clone)]
pub(crate) struct Object {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

#[derive(Debug)]
pub(crate) enum Verb {
    Create {
        body: Vec<u8>,
        is_dry_run: bool,
    },
    Replace(Vec<u8>),
    ReplaceStatus {
        body: Vec<u8>,
        is_dry_run: bool,
    },
    Patch(Value),
    JsonPatch(Vec<Value>),
    PatchStatus(Value),
    /// A strategic merge, which leaves other people's conditions alone.
    PatchConditions(Value),
    Apply(Value),
    /// This very object, and not a later one of its name.
    Delete {
        uid: String,
        grace_seconds: Option<u32>,
    },
}

/// Our own types and JSON values always encode.
pub(crate) fn encoded(object: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(object).unwrap_or_default()
}

impl Object {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn target(&self) -> Target {
        Target::new(self.kind.name, &self.namespace, &self.name)
    }

    pub(crate) fn create(self, body: &impl Serialize) -> Step {
        Step::Send(self, Verb::Create { body: encoded(body), is_dry_run: false })
    }

    pub(crate) fn patch(self, patch: Value) -> Step {
        Step::Send(self, Verb::Patch(patch))
    }

    pub(crate) fn delete(self, uid: &str) -> Step {
        Step::Send(self, Verb::Delete { uid: uid.to_owned(), grace_seconds: None })
    }

    pub(crate) fn delete_by_force(self, uid: &str) -> Step {
        Step::Send(self, Verb::Delete { uid: uid.to_owned(), grace_seconds: Some(0) })
    }

    /// It fails unless the object is still at `version`. The API server takes nothing else from such a write.
    pub(crate) fn replace_status(
        self,
        version: Option<&str>,
        status: &impl Serialize,
        is_dry_run: bool,
    ) -> Step {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Body<'a, S> {
            api_version: &'a str,
            kind: &'a str,
            metadata: Value,
            status: &'a S,
        }
        let metadata =
            json!({"name": self.name, "namespace": self.namespace, "resourceVersion": version});
        let body = encoded(&Body {
            api_version: self.kind.api_version,
            kind: self.kind.name,
            metadata,
            status,
        });
        Step::Send(self, Verb::ReplaceStatus { body, is_dry_run })
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}

impl Change {
    pub(crate) fn of(steps: impl IntoIterator<Item = Step>) -> Self {
        Self { steps: steps.into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn noting(self, notice: impl Into<String>) -> Self {
        Self { notice: Some(notice.into()), ..self }
    }

    pub(crate) fn announcing(self, event: Option<Event>) -> Self {
        Self { event, ..self }
    }

    /// Whether its success may not show in the cache, now or ever.
    pub(crate) fn leaves_no_trace(&self) -> bool {
        use Verb::{Create, Delete, ReplaceStatus};
        matches!(
            self.steps.last(),
            Some(
                Step::Evict { .. }
                    | Step::Send(
                        _,
                        Delete { .. }
                            | Create { is_dry_run: true, .. }
                            | ReplaceStatus { is_dry_run: true, .. }
                    )
            )
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("{0} already exists and belongs to someone else; delete it, or choose another name")]
    Clash(String),
    #[error(
        "cannot create {0}: the cluster does not serve this kind; install its add-on, or change integrations in the LatticeCluster"
    )]
    NotInstalled(String),
    #[error("waiting for the earlier {0} to be deleted")]
    Leaving(String),
    #[error("other writes of its namespace hang; look for a webhook that does not answer")]
    Stalled,
    #[error("{0} does not exist")]
    Missing(String),
    /// An answer that its caller expects, and shows.
    #[error("{0}")]
    Declined(String),
    #[error("cannot write {what}: {cause}")]
    Api {
        what: String,
        cause: ClusterError,
        /// It may have been stored all the same, or may yet be.
        is_in_doubt: bool,
    },
}

impl WriteError {
    /// Without the object's name, where the API server gave the cause.
    pub(crate) fn cause(&self) -> String {
        if let Self::Api { cause, .. } = self { cause.to_string() } else { self.to_string() }
    }

    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Api { cause, .. } = self { cause.code() } else { None }
    }

    /// Whether someone must change something before trying again can help.
    pub(crate) fn is_lasting(&self) -> bool {
        matches!(self, Self::Clash(_) | Self::NotInstalled(_) | Self::Stalled)
            || matches!(self.code(), Some(400 | 403 | 413 | 422))
    }

    /// Losing a race is routine: the winner's change brings another pass.
    pub(crate) fn is_race(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        matches!(self, Self::Api { is_in_doubt: true, .. })
    }
}
