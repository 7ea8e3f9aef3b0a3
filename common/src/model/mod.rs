//! Models at their source: pinning a revision, and listing its files.
//!
//! An [`Origin`] is the Hugging Face `hub`, `s3` or a `folder`. `select` picks one weight format
//! from a listing, and `list` is what the controller tells agents to keep. It keeps a `record` of
//! each version, by whose `pieces` the `peers` pass it on.

mod error;
mod folder;
pub mod http;
mod hub;
pub mod hub_cache;
mod list;
pub mod peers;
pub mod pieces;
mod record;
mod s3;
mod select;

use std::{collections::BTreeMap, fmt, path::PathBuf};

pub use error::{ErrorKind, ModelError};
pub use list::{CacheOrders, ListedModel, ModelList};
pub use record::{Listing, VersionRecord};
use reqwest::Url;
pub use select::Selection;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use crate::api::is_model_name;
use crate::text::digest;

/// Tokens, keys and endpoints, by the names of their usual environment variables. Never printed.
#[derive(Clone, Default)]
pub struct Access(BTreeMap<String, String>);

impl Access {
    pub fn from_environment() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Self(
            std::env::vars_os()
                .filter_map(text)
                .filter(|(name, _)| {
                    name.starts_with("HF_")
                        || name.starts_with("AWS_")
                        || name.starts_with("LATTICE_")
                })
                .collect(),
        )
    }

    /// A Secret's keys go before the environment's.
    #[must_use]
    pub fn with_secret(mut self, secret: &k8s_openapi::api::core::v1::Secret) -> Self {
        let has = |start: &str| secret.data.iter().flatten().any(|(key, _)| key.starts_with(start));
        // These would outrank or spoil what the Secret gives.
        if has("accessKeyId") || has("AWS_ACCESS_KEY_ID") {
            self.0.remove("AWS_SESSION_TOKEN");
        }
        if has("AWS_ENDPOINT") {
            self.0.retain(|name, _| !name.starts_with("AWS_ENDPOINT"));
        }
        for (key, value) in secret.data.iter().flatten() {
            let name = match key.as_str() {
                "token" => "HF_TOKEN",
                "accessKeyId" => "AWS_ACCESS_KEY_ID",
                "secretAccessKey" => "AWS_SECRET_ACCESS_KEY",
                other => other,
            };
            self.0.insert(name.to_owned(), String::from_utf8_lossy(&value.0).into_owned());
        }
        self
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

/// What a file's content must hash to.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Checksum {
    Sha256(String),
    /// The SHA-1 of `blob SIZE\0` and the content.
    GitBlob(String),
    /// An S3 object's. It is the content's MD5 unless the object was uploaded in parts, or encrypted with a key.
    Etag(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelFile {
    /// Relative, and known to stay inside its folder.
    pub path: String,
    pub size: u64,
    pub checksum: Checksum,
}

impl ModelFile {
    /// Names its content, and is safe as a file's name whatever the source sent.
    pub fn blob_id(&self) -> String {
        match &self.checksum {
            Checksum::Sha256(digest) => format!("sha256-{digest}"),
            Checksum::GitBlob(digest) => format!("git-{digest}"),
            Checksum::Etag(tag) if is_hex(tag, 32) => format!("md5-{tag}"),
            // An ETag that is no MD5 need not be unique beyond its own object.
            Checksum::Etag(tag) => {
                format!("etag-{}", digest(&format!("{tag} {} {}", self.size, self.path), 32))
            }
        }
    }
}

/// Where a model comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Address {
    Hub(String),
    S3(String),
    Folder(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub(repository) => write!(f, "hf://{repository}"),
            Self::S3(uri) => f.write_str(uri),
            Self::Folder(path) => path.display().fmt(f),
        }
    }
}

/// One exact set of files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    /// ORG/NAME.
    pub name: String,
    pub address: Address,
    /// What was asked for.
    pub revision: String,
    /// A source with no commits is pinned by a hash of its listing.
    pub commit: String,
    #[serde(default)]
    pub selection: Selection,
}

impl Pin {
    /// Whether this is what was `wanted`, at whatever commit.
    pub fn answers(&self, wanted: &Self) -> bool {
        *self == Self { commit: self.commit.clone(), ..wanted.clone() }
    }
    /// Names this commit and selection of this model, and no other.
    pub fn version(&self) -> String {
        // Spelt out, since caches on disk are named by it.
        let (name, commit, include, exclude) = (
            json!(self.name),
            json!(self.commit),
            json!(self.selection.include),
            json!(self.selection.exclude),
        );
        let whole = format!(r#"[{name},{commit},{{"exclude":{exclude},"include":{include}}}]"#);
        format!("{}-{}", self.commit.get(..12).unwrap_or(&self.commit), digest(&whole, 4))
    }
}

/// Where a version's files are, below the cache's folder.
pub fn snapshot_path(version: &str) -> String {
    format!(".lattice/snapshots/{version}")
}

/// The label of the nodes that have a version ready.
pub fn node_label(version: &str) -> String {
    format!("{}{version}", crate::api::names::MODEL_LABEL_PREFIX)
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits
        && text.bytes().all(|byte| byte.is_ascii_digit() || (b'a'..=b'f').contains(&byte))
}

/// Where to get one file's bytes.
pub enum Location {
    Web(Url),
    Local(PathBuf),
}

/// A connection to a model's source.
pub struct Origin {
    pub http: http::Http,
    kind: Kind,
}

enum Kind {
    Hub(hub::Hub),
    S3(s3::Bucket),
    Folder(PathBuf),
}

impl Origin {
    pub fn open(
        address: &Address,
        access: &Access,
        patience: http::RetryConfig,
    ) -> Result<Self, ModelError> {
        let (kind, token) = match address {
            Address::Hub(repository) => {
                let hub = hub::Hub::new(repository, access)?;
                let token = access.get("HF_TOKEN").map(|token| (hub.endpoint.origin(), token));
                (Kind::Hub(hub), token)
            }
            Address::S3(uri) => (Kind::S3(s3::Bucket::new(uri, access, patience)?), None),
            Address::Folder(path) => (Kind::Folder(path.clone()), None),
        };
        Ok(Self { http: http::Http::new(token, patience)?, kind })
    }

    /// The commit that `revision` names now.
    pub async fn resolve(&self, revision: &str) -> Result<String, ModelError> {
        match &self.kind {
            Kind::Hub(hub) => hub.resolve(&self.http, revision).await,
            _ => Ok(listing_hash(&self.all_files("").await?)),
        }
    }

    /// The files to fetch, and the paths of those left out.
    pub async fn list(&self, pin: &Pin) -> Result<(Vec<ModelFile>, Vec<String>), ModelError> {
        let all = self.all_files(&pin.commit).await?;
        if !matches!(self.kind, Kind::Hub(_)) && listing_hash(&all) != pin.commit {
            return Err(ModelError::new(
                ErrorKind::Changed,
                format!("{} has changed since it was pinned; give it a new revision", pin.address),
            ));
        }
        let (kept, left_out) = pin.selection.split(all)?;
        if kept.is_empty() {
            return Err(ModelError::new(
                ErrorKind::NotFound,
                format!("{} has no file that is selected", pin.address),
            ));
        }
        Ok((kept, left_out))
    }

    async fn all_files(&self, commit: &str) -> Result<Vec<ModelFile>, ModelError> {
        let mut files = match &self.kind {
            Kind::Hub(hub) => hub.list(&self.http, commit).await?,
            Kind::S3(bucket) => bucket.list().await?,
            Kind::Folder(path) => folder::list(path).await?,
        };
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup();
        let paths: std::collections::HashSet<_> =
            files.iter().map(|file| file.path.as_str()).collect();
        let is_unsafe = |path: &str| {
            path.split('/')
                .any(|part| matches!(part, "" | "." | "..") || part.contains(['\0', '\\']))
                || path.match_indices('/').any(|(at, _)| paths.contains(&path[..at]))
        };
        let repeated =
            files.windows(2).find(|pair| pair[0].path == pair[1].path).map(|pair| &pair[0]);
        match files.iter().find(|file| is_unsafe(&file.path)).or(repeated) {
            Some(file) => Err(ModelError::new(
                ErrorKind::Invalid,
                format!("the listing has an unsafe or repeated path, {:?}", file.path),
            )),
            None => Ok(files),
        }
    }

    /// An address that is signed expires, so ask again when it is refused.
    pub async fn locate(&self, commit: &str, file: &ModelFile) -> Result<Location, ModelError> {
        Ok(match &self.kind {
            Kind::Hub(hub) => Location::Web(hub.file(commit, &file.path)),
            Kind::S3(bucket) => Location::Web(bucket.file(&file.path).await?),
            Kind::Folder(path) => Location::Local(path.join(&file.path)),
        })
    }
}

fn listing_hash(files: &[ModelFile]) -> String {
    digest(&json!(files).to_string(), 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secrets_keys_and_endpoint_are_not_mixed_with_the_environments() {
        let environment = [
            ("AWS_SESSION_TOKEN", "of other keys"),
            ("AWS_ENDPOINT_URL_S3", "http://other"),
            ("AWS_REGION", "kept"),
        ];
        let access = Access(environment.map(|(name, value)| (name.into(), value.into())).into());
        let data = json!({"data": {"accessKeyId": "aWQ=", "AWS_ENDPOINT_URL": "b3du"}});
        let access = access.with_secret(&serde_json::from_value(data).unwrap());
        assert_eq!(environment.map(|(name, _)| access.get(name)), [None, None, Some("kept")]);
        let own = ["AWS_ACCESS_KEY_ID", "AWS_ENDPOINT_URL"].map(|name| access.get(name));
        assert_eq!(own, [Some("id"), Some("own")]);
    }
}
