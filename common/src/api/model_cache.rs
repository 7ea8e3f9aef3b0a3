//! The models that every GPU node keeps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::quantity::Quantity;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelCache {
    /// The most that the cache may hold on each node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Quantity>,
    /// The cache's folder on each node. Pods see it at /models.
    #[schemars(regex(pattern = "^/."))]
    pub path: String,
    /// How many nodes may fetch from the models' sources at once.
    #[schemars(range(min = 1))]
    pub max_concurrent_nodes: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub models: Vec<ModelSpec>,
    /// Hugging Face models that a workload may name though they are not listed, such as `meta-llama/*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        inner(length(max = 200), regex(pattern = "^[-A-Za-z0-9_.*]+(/[-A-Za-z0-9_.*]+)?$"))
    )]
    pub allow: Vec<String>,
    /// For those: a Secret in the controller's namespace that holds the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_secret_ref: Option<String>,
    /// How long one of those keeps its commit and its place on the disks once no workload names it. Absent: 168h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = super::rules::duration)]
    pub keep_unused: Option<String>,
}

impl ModelCache {
    /// Whether a workload may name this model without its being listed.
    pub fn allows(&self, name: &str) -> bool {
        self.allow.iter().any(|pattern| matches_pattern(pattern, name))
            && is_model_name(name)
            && self.models.iter().all(|listed| listed.name != name)
    }
}

pub fn is_model_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.len() <= 96
            && part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    name.split_once('/').is_some_and(|(organisation, name)| is_part(organisation) && is_part(name))
}

/// `*` is the only special character. Compiling a glob would cost more, for every job in every pass.
fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|left| left.strip_suffix(last));
    let after = |left: &'_ str, part| left.find(part).map(|at: usize| at + str::len(part));
    between.is_some_and(|between| {
        middle.split('*').try_fold(0, |at, part| Some(at + after(&between[at..], part)?)).is_some()
    })
}

impl Default for ModelCache {
    fn default() -> Self {
        Self {
            storage: None,
            path: super::names::DEFAULT_MODELS_DIR.to_owned(),
            max_concurrent_nodes: 4,
            models: Vec::new(),
            allow: Vec::new(),
            allow_secret_ref: None,
            keep_unused: None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "(self.source == 's3') == has(self.uri)", "message": "an s3 model needs a uri, and no other takes one"},
    {"rule": "self.source != 'imported' || (has(self.revision) && self.revision.matches('^[0-9a-f]{40}$'))", "message": "an imported model's revision is the commit that the import printed"}
]))]
pub struct ModelSpec {
    #[serde(default)]
    pub source: ModelSource,
    /// ORG/NAME: its folder under /models, and its repository on Hugging Face.
    #[schemars(
        length(max = 200),
        regex(pattern = "^[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$")
    )]
    pub name: String,
    /// A branch, tag or commit, which is pinned once. Absent: main. For s3, change it to take up new files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub revision: Option<String>,
    /// For s3: s3://BUCKET/PREFIX/.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// A Secret in the controller's namespace that holds the token or keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<String>,
    /// Patterns of the files to fetch. Absent: all but known copies of the weights.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<String>,
    /// Patterns of files to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// The namespaces that may use it. Absent: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelSource {
    #[default]
    HuggingFace,
    S3,
    /// Put on each node with `lattice-agent cache import`. Its revision is the commit that this prints.
    Imported,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ModelState {
    /// For its turn at the source.
    Waiting,
    Fetching,
    Ready,
    /// It is tried again by itself.
    Failed,
}

/// One version of a model on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelReport {
    pub name: String,
    pub version: String,
    pub commit: String,
    pub state: ModelState,
    pub bytes_done: u64,
    /// Zero until it has been listed.
    pub bytes_total: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_progress: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<ErrorKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The first few of its source's files that this node's copy is without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// No peer gives it what it lacks, so it waits for a turn at the source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_source: bool,
    /// The epoch of piece hashes that added up to a wrong file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refuted_epoch: Option<u32>,
    /// Present while this node is the version's seed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seeding: Option<Seeding>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Seeding {
    /// Changes every few seconds, for as long as the seed runs.
    pub heartbeat: u32,
    pub pieces: PieceHashes,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PieceHashes {
    /// Grows when hashes prove wrong and are taken anew.
    pub epoch: u32,
    /// Of each piece in order. Empty where it is not known yet.
    pub sha256: Vec<String>,
}

impl PieceHashes {
    pub fn get(&self, piece: usize) -> Option<&str> {
        self.sha256.get(piece).map(String::as_str).filter(|hash| !hash.is_empty())
    }

    pub fn set(&mut self, piece: usize, hash: String) {
        self.sha256.resize(self.sha256.len().max(piece + 1), String::new());
        self.sha256[piece] = hash;
    }

    pub fn known(&self) -> usize {
        self.sha256.iter().filter(|hash| !hash.is_empty()).count()
    }
}

/// A node's model cache, apart from its models.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CacheReport {
    /// Where it serves its peers, as IP:PORT.
    pub peer_address: Option<String>,
    pub disk: Option<CacheDisk>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CacheDisk {
    pub device: String,
    pub file_system: String,
    pub total_bytes: u64,
    /// Rounded down to a hundredth of the disk.
    pub available_bytes: u64,
    /// What the cache leaves free.
    pub min_free_bytes: u64,
}

/// What a workload's Hugging Face cache calls a version.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelCommit {
    pub commit: String,
    pub revision: String,
}

/// A listed model over the whole fleet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetModel {
    pub name: String,
    /// Absent until its revision has been pinned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    pub ready_nodes: usize,
    /// Those that run the cache, and are to have it.
    pub nodes: usize,
    /// Why it could not be pinned, or why a node cannot fetch it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Absent until it has been listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The first few of its source's files that are not fetched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

/// As many paths as a status shows, and then how many more there are.
pub fn first_paths(paths: &[String]) -> Vec<String> {
    const SHOWN: usize = 12;
    let more = (paths.len() > SHOWN).then(|| format!("and {} more", paths.len() - SHOWN));
    paths.iter().take(SHOWN).map(|path| crate::text::shortened(path, 200)).chain(more).collect()
}

impl ModelReport {
    /// Its state, in a clause.
    pub fn progress(&self) -> String {
        let percent =
            self.bytes_done.saturating_mul(100).checked_div(self.bytes_total).unwrap_or(0);
        match self.state {
            ModelState::Ready => "ready".to_owned(),
            ModelState::Waiting => "waiting for its turn to fetch".to_owned(),
            ModelState::Fetching => {
                format!("fetching, {percent}% of {} MiB", self.bytes_total.div_ceil(1 << 20))
            }
            ModelState::Failed => {
                format!("failed: {}", self.message.as_deref().unwrap_or_default())
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ErrorKind {
    NoToken,
    BadToken,
    LicenceNotAccepted,
    Denied,
    NotFound,
    /// The source no longer has the files that were pinned.
    Changed,
    Invalid,
    /// A file's hash was wrong, again and again.
    Corrupt,
    DiskFull,
    Disk,
    Unreachable,
}

crate::display_as_serialized!(ErrorKind);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name, expected) in [
            ("meta-llama/*", "meta-llama/Llama-3", true),
            ("meta-llama/*", "meta-llama-fans/Llama-3", false),
            ("*/Qwen*-Instruct", "Qwen/Qwen3-8B-Instruct", true),
            ("*/Qwen*-Instruct", "Qwen/Other-Instruct", false),
            ("org/a*a", "org/a", false),
            ("org/a", "org/ab", false),
            ("*", "not a name", false),
        ] {
            let cache = ModelCache { allow: vec![pattern.to_owned()], ..ModelCache::default() };
            assert_eq!(cache.allows(name), expected, "{pattern} {name}");
        }
    }
}
