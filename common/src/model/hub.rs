//! The Hugging Face hub, or a mirror of it.

use reqwest::{Url, header::HeaderMap};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Access, Checksum, ErrorKind, ModelError, ModelFile,
    http::{Http, header},
    is_hex,
};

const MOST_PAGES: usize = 1000;

pub(super) struct Hub {
    pub(super) endpoint: Url,
    repository: String,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
    size: u64,
}

impl Hub {
    pub(super) fn new(repository: &str, access: &Access) -> Result<Self, ModelError> {
        let endpoint =
            access.get("HF_ENDPOINT").unwrap_or("https://huggingface.co").parse::<Url>().ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or_else(|| {
            ModelError::new(ErrorKind::Invalid, "HF_ENDPOINT is not an http(s) URL")
        })?;
        Ok(Self { endpoint, repository: repository.to_owned() })
    }

    /// Each part becomes one segment, with any slash in it encoded.
    fn url<'a>(&'a self, before: &[&'a str], after: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(before).extend(self.repository.split('/')).extend(after);
        }
        url
    }

    pub(super) fn file(&self, commit: &str, path: &str) -> Url {
        self.url(&[], ["resolve", commit].into_iter().chain(path.split('/')))
    }

    pub(super) async fn resolve(&self, http: &Http, revision: &str) -> Result<String, ModelError> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let (Revision { sha }, _) =
            json(http, &self.url(&["api", "models"], ["revision", revision])).await?;
        if is_hex(&sha, 40) {
            Ok(sha)
        } else {
            Err(ModelError::new(ErrorKind::Invalid, "the hub's answer names no commit"))
        }
    }

    pub(super) async fn list(
        &self,
        http: &Http,
        commit: &str,
    ) -> Result<Vec<ModelFile>, ModelError> {
        let (mut url, mut files) = (self.url(&["api", "models"], ["tree", commit]), Vec::new());
        url.set_query(Some("recursive=true"));
        for _ in 0..MOST_PAGES {
            let (entries, headers): (Vec<Entry>, _) = json(http, &url).await?;
            for Entry { path, size, oid, lfs, .. } in
                entries.into_iter().filter(|entry| entry.kind == "file")
            {
                files.push(match lfs {
                    Some(large) if is_hex(&large.oid, 64) => {
                        ModelFile { path, size: large.size, checksum: Checksum::Sha256(large.oid) }
                    }
                    None if is_hex(&oid, 40) => {
                        ModelFile { path, size, checksum: Checksum::GitBlob(oid) }
                    }
                    _ => {
                        // A gated model hides its hashes from those who may not have it; asking for the file says why.
                        http.get(&self.file(commit, &path), &HeaderMap::new()).await?;
                        return Err(ModelError::new(
                            ErrorKind::Invalid,
                            format!("the hub gives no usable hash for {path}"),
                        ));
                    }
                });
            }
            let links = header(&headers, "link").unwrap_or_default();
            let next = links
                .split('<')
                .filter_map(|link| link.split_once('>'))
                .find(|(_, relation)| relation.contains("next"));
            let Some((next, _)) = next else { return Ok(files) };
            url = url.join(next).map_err(|_| {
                ModelError::new(ErrorKind::Invalid, "the listing's next page has no valid address")
            })?;
        }
        Err(ModelError::new(ErrorKind::Invalid, "the listing does not end"))
    }
}

async fn json<T: DeserializeOwned>(http: &Http, url: &Url) -> Result<(T, HeaderMap), ModelError> {
    let mut tries = 0;
    loop {
        let response = http.get(url, &HeaderMap::new()).await?;
        let headers = response.headers().clone();
        tries += 1;
        match response.bytes().await {
            Ok(body) => {
                let parsed = serde_json::from_slice(&body).map_err(|_| {
                    ModelError::new(
                        ErrorKind::Invalid,
                        "the answer is not a hub's; check HF_ENDPOINT",
                    )
                });
                return parsed.map(|value| (value, headers));
            }
            Err(error) if tries >= http.patience.tries => return Err(error.into()),
            Err(_) => {}
        }
    }
}
