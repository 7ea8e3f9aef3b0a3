//! Where a recipe or snapshot comes from: a path, `-`, a URL or `cm://NAMESPACE/NAME`.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Read},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use crate::{
    cluster::{ClusterError, Connection},
    document::{Document, DocumentError, MAX_BYTES},
    text::listed,
};

/// AICR stores a recipe under `snapshot.yaml` too, except beside a snapshot.
pub const RECIPE_KEYS: &[&str] = &["recipe.yaml", "recipe.json", "snapshot.yaml", "snapshot.json"];
pub(crate) const SNAPSHOT_KEYS: &[&str] = &["snapshot.yaml", "snapshot.json"];

const DOWNLOAD_LIMIT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Stdin,
    Path(PathBuf),
    Url(reqwest::Url),
    ConfigMap { namespace: String, name: String },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a path, -, an http(s) URL or cm://NAMESPACE/NAME")]
pub struct SourceError(String);

impl FromStr for Source {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Self, SourceError> {
        let invalid = || SourceError(text.to_owned());
        let is_name = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
        };
        match text.split_once("://") {
            None if text == "-" => Ok(Self::Stdin),
            None if !text.is_empty() => Ok(Self::Path(text.into())),
            Some(("http" | "https", _)) => text.parse().map(Self::Url).map_err(|_| invalid()),
            Some(("cm", rest)) => (rest.split_once('/').map(|(a, b)| (a.trim(), b.trim())))
                .filter(|(namespace, name)| is_name(namespace) && is_name(name))
                .map(|(namespace, name)| Self::ConfigMap {
                    namespace: namespace.into(),
                    name: name.into(),
                })
                .ok_or_else(invalid),
            _ => Err(invalid()),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("<stdin>"),
            Self::Path(path) => path.display().fmt(f),
            // Passwords and signed queries stay out of messages.
            Self::Url(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::ConfigMap { namespace, name } => write!(f, "cm://{namespace}/{name}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("cannot read {origin}")]
    Read { origin: String, source: Box<dyn std::error::Error + Send + Sync> },
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("{0} has a `from` of its own; a recipe can build on only one other")]
    NestedFrom(String),
}

/// Reads sources, and finds the cluster only when one of them lives there.
#[derive(Debug, Clone, Default)]
pub struct Sources(pub Connection);

impl Sources {
    /// At most one byte more than a document may hold. `keys` are tried in a ConfigMap.
    pub async fn read(&self, source: &Source, keys: &[&str]) -> Result<Vec<u8>, LoadError> {
        let read = match source {
            Source::Stdin => read_bounded(io::stdin().lock()).map_err(Into::into),
            Source::Path(path) => {
                std::fs::File::open(path).and_then(read_bounded).map_err(Into::into)
            }
            Source::Url(url) => download(url).await.map_err(|error| error.without_url().into()),
            Source::ConfigMap { namespace, name } => match self.config_map(namespace, name).await {
                Ok(found) => document_in(&found, keys).map(<[u8]>::to_vec).map_err(Into::into),
                Err(error) => Err(error.into()),
            },
        };
        read.map_err(|cause| LoadError::Read { origin: source.to_string(), source: cause })
    }

    async fn config_map(&self, namespace: &str, name: &str) -> Result<ConfigMap, ClusterError> {
        crate::cluster::call(Api::namespaced(self.0.client().await?, namespace).get(name)).await
    }
}

/// The document under one of `keys`, preferring the ConfigMap's `format`; else under its only key.
pub fn document_in<'a>(config_map: &'a ConfigMap, keys: &[&str]) -> Result<&'a [u8], String> {
    // kubectl puts a file that is not UTF-8 into binaryData.
    let binary =
        config_map.binary_data.iter().flatten().map(|(key, bytes)| (key.as_str(), &bytes.0[..]));
    let data: BTreeMap<_, _> = config_map
        .data
        .iter()
        .flatten()
        .map(|(key, text)| (key.as_str(), text.as_bytes()))
        .chain(binary)
        .collect();
    let format = data.get("format").copied().unwrap_or(b"yaml");
    let preferred = keys.iter().filter(|key| key.as_bytes().ends_with(format));
    let only = data.iter().next().filter(|(key, _)| data.len() == 1 && **key != "snapshot.txt");
    match preferred.chain(keys).find_map(|key| data.get(*key)).or(only.map(|(_, bytes)| bytes)) {
        Some(bytes) => Ok(bytes),
        None if data.contains_key("snapshot.txt") => {
            Err("it holds a table, which cannot be read back".into())
        }
        None => Err(format!("it has none of the keys {}", listed(keys, keys.len()))),
    }
}

/// The one wanted document of a file. Any other count is an error, so that nothing is ignored.
pub(crate) fn only_document(
    origin: &str,
    bytes: &[u8],
    keys: &[&str],
    wanted: impl Fn(&Document) -> bool,
    wrong_kind: impl Fn(&Document) -> String,
) -> Result<Document, DocumentError> {
    let mut documents = Document::parse_all(origin, bytes)?;
    if !documents.iter().any(&wanted) {
        let unwrapped = documents.into_iter().map(|document| document.unwrap_config_map(keys));
        documents = unwrapped.collect::<Result<Vec<_>, _>>()?.concat();
    }
    let mut matches = documents.iter().filter(|document| wanted(document));
    match (matches.next(), matches.next()) {
        (Some(only), None) => Ok(only.clone()),
        (_, Some(second)) => {
            Err(second.error("", "the file holds more than one such document; give one at a time"))
        }
        (None, None) => Err(documents[0].error("kind", wrong_kind(&documents[0]))),
    }
}

fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

async fn download(url: &reqwest::Url) -> reqwest::Result<Vec<u8>> {
    let client = reqwest::Client::builder().timeout(DOWNLOAD_LIMIT).build()?;
    let mut response = client.get(url.clone()).send().await?.error_for_status()?;
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_parse_and_print_without_secrets() {
        let shown = |text: &str| text.parse::<Source>().map(|source| source.to_string());
        assert_eq!(shown("cm:// ns / name").unwrap(), "cm://ns/name");
        assert_eq!(
            shown("https://u:pw@example.com/r.yaml?sig=1").unwrap(),
            "https://example.com/r.yaml"
        );
        for bad in ["", "cm://name", "cm://a/b/c", "cm:///b", "ftp://x/y"] {
            assert!(shown(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_config_map_gives_the_document_of_its_format() {
        let pick = |pairs: &[(&str, &str)]| {
            let data = pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
            document_in(&ConfigMap { data: Some(data), ..ConfigMap::default() }, RECIPE_KEYS)
                .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        assert_eq!(
            pick(&[("format", "json"), ("snapshot.yaml", "y"), ("snapshot.json", "j")]).unwrap(),
            "j"
        );
        assert_eq!(pick(&[("recipe.yaml", "r"), ("snapshot.yaml", "s")]).unwrap(), "r");
        assert_eq!(pick(&[("h100.yaml", "only")]).unwrap(), "only");
        assert!(pick(&[("snapshot.txt", "t")]).unwrap_err().contains("table"));
        assert!(pick(&[("a", ""), ("b", "")]).unwrap_err().contains("recipe.yaml"));
    }
}
