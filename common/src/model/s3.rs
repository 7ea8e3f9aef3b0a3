//! A prefix in an S3-compatible store. Files are fetched through signed addresses, like any other.

use std::time::Duration;

use futures::TryStreamExt;
use object_store::{
    ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
    signer::Signer,
};
use reqwest::{Method, Url};

use super::{Access, Checksum, ErrorKind, ModelError, ModelFile, http};

/// Without it the cloud's metadata address is never asked.
const USE_INSTANCE_ROLE: &str = "LATTICE_S3_INSTANCE_CREDENTIALS";

pub(super) struct Bucket {
    store: AmazonS3,
    prefix: Path,
}

fn invalid(why: impl std::fmt::Display) -> ModelError {
    ModelError::new(ErrorKind::Invalid, why.to_string())
}

impl From<object_store::Error> for ModelError {
    fn from(error: object_store::Error) -> Self {
        // The body of a refusal repeats the request's key id and signature, so only its code is kept.
        let text = crate::text::with_causes(&error);
        match text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')) {
            Some((code @ ("NoSuchBucket" | "NoSuchKey"), _)) => {
                Self::new(ErrorKind::NotFound, format!("it was not found ({code})"))
            }
            Some((code @ ("InternalError" | "SlowDown" | "ServiceUnavailable"), _)) => {
                Self::new(ErrorKind::Unreachable, format!("the store cannot answer now ({code})"))
            }
            Some(("PermanentRedirect", _)) => invalid(http::WRONG_REGION),
            Some((code, _)) => Self::new(
                ErrorKind::Denied,
                format!("access was denied; check the keys and the region ({code})"),
            ),
            // object_store keeps this error's type to itself.
            None if text.contains("redirect without LOCATION") => invalid(http::WRONG_REGION),
            None => Self::new(ErrorKind::Unreachable, crate::text::shortened(&text, 400)),
        }
    }
}

impl Bucket {
    pub(super) fn new(
        uri: &str,
        access: &Access,
        patience: http::RetryConfig,
    ) -> Result<Self, ModelError> {
        let rest = uri
            .strip_prefix("s3://")
            .ok_or_else(|| invalid(format_args!("`{uri}` is not s3://BUCKET/PREFIX/")))?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let endpoint = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
            .iter()
            .find_map(|name| access.get(name));
        let options = ClientOptions::new()
            .with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://")))
            .with_connect_timeout(patience.stall);
        let mut builder = match (
            access.get("AWS_ACCESS_KEY_ID"),
            access.get("AWS_SECRET_ACCESS_KEY"),
        ) {
            (Some(id), Some(key)) => {
                AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(key)
            }
            _ if access.get(USE_INSTANCE_ROLE) == Some("true") => AmazonS3Builder::from_env(),
            _ => {
                let message = format!(
                    "no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {USE_INSTANCE_ROLE}=true to use this machine's role"
                );
                return Err(ModelError::new(ErrorKind::NoToken, message));
            }
        };
        if let Some(token) = access.get("AWS_SESSION_TOKEN") {
            builder = builder.with_token(token);
        }
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        let region =
            access.get("AWS_REGION").or(access.get("AWS_DEFAULT_REGION")).unwrap_or("us-east-1");
        let retry =
            RetryConfig { max_retries: patience.tries as usize - 1, ..RetryConfig::default() };
        let store = builder
            .with_bucket_name(bucket)
            .with_region(region)
            .with_client_options(options)
            .with_retry(retry)
            .build();
        Ok(Self { store: store.map_err(invalid)?, prefix: Path::parse(prefix).map_err(invalid)? })
    }

    pub(super) async fn list(&self) -> Result<Vec<ModelFile>, ModelError> {
        let objects: Vec<_> = self.store.list(Some(&self.prefix)).try_collect().await?;
        let relative = |location: &Path| {
            location.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/').to_owned()
        };
        let paths: Vec<_> = objects.iter().map(|object| relative(&object.location)).collect();
        let folders: std::collections::HashSet<_> = paths
            .iter()
            .flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]))
            .collect();
        // Consoles mark a folder with an empty object.
        let is_file = |(object, path): &(&object_store::ObjectMeta, &String)| {
            !path.is_empty() && (object.size > 0 || !folders.contains(path.as_str()))
        };
        let file = |(object, path): (&object_store::ObjectMeta, &String)| {
            let etag = object
                .e_tag
                .as_deref()
                .ok_or_else(|| invalid(format_args!("{path} has no ETag")))?;
            Ok(ModelFile {
                path: path.clone(),
                size: object.size,
                checksum: Checksum::Etag(etag.trim_matches('"').to_owned()),
            })
        };
        objects.iter().zip(&paths).filter(is_file).map(file).collect()
    }

    pub(super) async fn file(&self, path: &str) -> Result<Url, ModelError> {
        let location = Path::parse(format!("{}/{path}", self.prefix)).map_err(invalid)?;
        Ok(self.store.signed_url(Method::GET, &location, Duration::from_hours(1)).await?)
    }
}
