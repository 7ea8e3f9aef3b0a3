//! Asking a model's source for ranges of one file.

use std::{cell::Cell, ops::Range};

use lattice_common::model::{
    Checksum, ErrorKind, Location, ModelError, ModelFile, Origin, http::header,
};
use reqwest::{
    Response, StatusCode, Url,
    header::{HeaderMap, IF_MATCH, RANGE},
};
use tokio::sync::Mutex;

pub(super) struct RemoteFile<'a> {
    origin: &'a Origin,
    commit: &'a str,
    file: &'a ModelFile,
    /// Where the source's redirects led, which every range then uses.
    target: Mutex<Option<Url>>,
    /// The object is encrypted with a key, so its ETag is not an MD5, though it looks like one.
    pub(super) etag_is_opaque: Cell<bool>,
}

/// Where the answer's body begins in the file. `None` if the server ignored the range.
pub(super) fn start_of(response: &Response, asked: u64) -> Option<u64> {
    let range = header(response.headers(), "content-range")
        .filter(|_| response.status() == StatusCode::PARTIAL_CONTENT)?;
    let start = range.trim_start_matches("bytes ").split('-').next();
    Some(start.and_then(|start| start.parse().ok()).unwrap_or(asked))
}

impl<'a> RemoteFile<'a> {
    pub(super) fn new(origin: &'a Origin, commit: &'a str, file: &'a ModelFile) -> Self {
        Self { origin, commit, file, target: Mutex::new(None), etag_is_opaque: false.into() }
    }

    /// Only the first request of a file goes to the source itself, which counts it against a rate limit.
    pub(super) async fn request(&self, range: &Range<u64>) -> Result<Response, ModelError> {
        let mut headers = HeaderMap::new();
        if *range != (0..self.file.size) {
            headers.extend(
                format!("bytes={}-{}", range.start, range.end - 1)
                    .parse()
                    .ok()
                    .map(|value| (RANGE, value)),
            );
        }
        if let Checksum::Etag(tag) = &self.file.checksum {
            headers.extend(format!("\"{tag}\"").parse().ok().map(|value| (IF_MATCH, value)));
        }
        let (http, mut refused, mut fresh_refusals) = (&self.origin.http, None, 0);
        loop {
            let mut target = self.target.lock().await;
            if let Some(known) = target.clone().filter(|known| Some(known) != refused.as_ref()) {
                drop(target);
                match http.get(&known, &headers).await {
                    // A signed address has expired.
                    Err(error) if error.kind != ErrorKind::Unreachable => refused = Some(known),
                    answer => return answer,
                }
                continue;
            }
            let Location::Web(url) = self.origin.locate(self.commit, self.file).await? else {
                return Err(ModelError::new(ErrorKind::Invalid, "the file has no address"));
            };
            // A hub that is told the range may sign its CDN's address for that range alone.
            let (none, redirects) = (
                HeaderMap::new(),
                refused.as_ref().is_some_and(|cdn| cdn.origin() != url.origin()),
            );
            let response =
                match http.get_with(&url, if redirects { &none } else { &headers }, &headers).await
                {
                    Err(error) if error.kind == ErrorKind::Denied && fresh_refusals < 2 => {
                        fresh_refusals += 1;
                        continue;
                    }
                    answer => answer?,
                };
            *target = Some(response.url().clone());
            let uses_key = header(response.headers(), "x-amz-server-side-encryption")
                .is_some_and(|kind| kind.contains("kms"));
            self.etag_is_opaque.set(uses_key && matches!(self.file.checksum, Checksum::Etag(_)));
            return Ok(response);
        }
    }
}
