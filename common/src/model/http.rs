//! Requests to a model's source: redirects, the token's one destination, retries and rate limits.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    time::Duration,
};

use reqwest::{
    Client, Response, StatusCode, Url,
    header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderMap, HeaderValue, LOCATION},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{ErrorKind, ModelError};
use crate::{cluster::Retry, text::shortened};

const MOST_REDIRECTS: usize = 8;
const MOST_RATE_LIMITS: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
/// What S3 means by a redirect that has no target.
pub(super) const WRONG_REGION: &str = "the bucket is in another region; set AWS_REGION";

#[derive(Debug, Clone, Copy)]
pub struct RetryConfig {
    /// A connection that is silent for this long is dropped.
    pub stall: Duration,
    /// Failures in a row before giving up.
    pub tries: u32,
}

pub use RetryConfig as Patience;

impl Default for RetryConfig {
    fn default() -> Self {
        Self { stall: Duration::from_secs(15), tries: 6 }
    }
}

pub struct Http {
    client: Client,
    token: Option<(url::Origin, HeaderValue)>,
    pub patience: RetryConfig,
    /// One rate limit holds back every connection.
    paused_until: Mutex<Instant>,
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Http {
    pub(super) fn new(
        token: Option<(url::Origin, &str)>,
        patience: RetryConfig,
    ) -> Result<Self, ModelError> {
        let bearer = |(origin, token): (url::Origin, &str)| {
            let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
                ModelError::new(ErrorKind::BadToken, "HF_TOKEN holds characters that no token has")
            })?;
            value.set_sensitive(true);
            Ok::<_, ModelError>((origin, value))
        };
        // Ranges gain speed only on connections of their own, which HTTP/2 would merge.
        let client = Client::builder()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("lattice/", env!("CARGO_PKG_VERSION")));
        let client = client.connect_timeout(patience.stall).read_timeout(patience.stall).build()?;
        Ok(Self {
            client,
            token: token.map(bearer).transpose()?,
            patience,
            paused_until: Mutex::new(Instant::now()),
        })
    }

    /// A successful response, after redirects, rate limits and passing failures.
    pub async fn get(&self, url: &Url, headers: &HeaderMap) -> Result<Response, ModelError> {
        self.get_with(url, headers, headers).await
    }

    /// Sends `here` to the address's own origin, and `beyond` to those that it redirects to.
    pub async fn get_with(
        &self,
        url: &Url,
        here: &HeaderMap,
        beyond: &HeaderMap,
    ) -> Result<Response, ModelError> {
        let (mut retry, mut failures, mut limits) = (Retry::default(), 0, 0);
        loop {
            while let Some(until) = self
                .paused_until
                .lock()
                .ok()
                .map(|until| *until)
                .filter(|until| *until > Instant::now())
            {
                sleep_until(until).await;
            }
            let error = match self.follow(url.clone(), here, beyond).await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let status = response.status();
                    let asked = advertised_wait(status, response.headers());
                    if (status == StatusCode::TOO_MANY_REQUESTS
                        || (status.is_server_error() && asked.is_some()))
                        && limits < MOST_RATE_LIMITS
                    {
                        limits += 1;
                        self.pause(asked.unwrap_or_else(|| retry.wait()));
                        continue;
                    }
                    self.refusal(&response)
                }
                Err(error) => error,
            };
            failures += 1;
            if error.kind != ErrorKind::Unreachable || failures >= self.patience.tries {
                return Err(error);
            }
            sleep(retry.wait()).await;
        }
    }

    /// Spread, so that a fleet does not return at one instant.
    fn pause(&self, asked: Duration) {
        let percent = u32::try_from(RandomState::new().hash_one(0) % 20).unwrap_or(0);
        let wait = asked.min(LONGEST_PAUSE) * (102 + percent) / 100;
        tracing::info!(seconds = wait.as_secs(), "the source limits our rate; waiting");
        if let Ok(mut until) = self.paused_until.lock() {
            *until = (Instant::now() + wait).max(*until);
        }
    }

    async fn follow(
        &self,
        mut url: Url,
        here: &HeaderMap,
        beyond: &HeaderMap,
    ) -> Result<Response, ModelError> {
        let first = url.origin();
        for _ in 0..MOST_REDIRECTS {
            let mut request = self
                .client
                .get(url.clone())
                .headers(if url.origin() == first { here } else { beyond }.clone())
                .header(ACCEPT_ENCODING, "identity");
            if let Some((_, token)) =
                self.token.as_ref().filter(|(origin, _)| *origin == url.origin())
            {
                request = request.header(AUTHORIZATION, token);
            }
            let response = request.send().await?;
            match header(response.headers(), LOCATION.as_str())
                .filter(|_| response.status().is_redirection())
                .and_then(|next| url.join(next).ok())
            {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(ModelError::new(ErrorKind::Invalid, "too many redirects"))
    }

    fn refusal(&self, response: &Response) -> ModelError {
        let (status, code) = (response.status(), header(response.headers(), "x-error-code"));
        let has_token = self.token.is_some();
        let (kind, advice) = match (status.as_u16(), code) {
            (401 | 403, Some("GatedRepo")) if !has_token => {
                (ErrorKind::NoToken, "the model is gated, and no token was given; set HF_TOKEN")
            }
            (403, Some("GatedRepo")) => (
                ErrorKind::LicenceNotAccepted,
                "the model is gated, and the token's account has not accepted its licence",
            ),
            (401, _) if !has_token => (
                ErrorKind::NoToken,
                "it was not found, or is private or gated and no token was given; check its name, or set HF_TOKEN",
            ),
            (401, _) => (ErrorKind::BadToken, "the token was refused as invalid; replace it"),
            (301, _) => (ErrorKind::Invalid, WRONG_REGION),
            (403, _) => (ErrorKind::Denied, "access was denied"),
            (404, Some("RevisionNotFound")) => (ErrorKind::NotFound, "the revision was not found"),
            (404 | 410, _) => (ErrorKind::NotFound, "it was not found"),
            (412, _) => (ErrorKind::Changed, "it changed while it was being fetched"),
            (408 | 429 | 500.., _) => (ErrorKind::Unreachable, "the server cannot answer now"),
            _ => (ErrorKind::Invalid, "the request was refused"),
        };
        // The server's own message is left out: it can quote the token.
        let code = code.map(|code| format!(", {}", shortened(code, 24))).unwrap_or_default();
        ModelError::new(
            kind,
            format!(
                "{advice} (HTTP {}{code} from {})",
                status.as_u16(),
                response.url().host_str().unwrap_or_default()
            ),
        )
    }
}

/// From `RateLimit: "api";r=0;t=55` or `Retry-After`, whichever is longer. The hub sends the first
/// with every answer, so it counts only when a 429 says that nothing remains.
fn advertised_wait(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    let until_reset = |policy: &str| {
        let field = |name: &str| policy.split(';').find_map(|part| part.trim().strip_prefix(name));
        field("t=").filter(|_| field("r=") == Some("0")).and_then(seconds)
    };
    let reset = header(headers, "ratelimit")
        .filter(|_| status == StatusCode::TOO_MANY_REQUESTS)
        .and_then(|text| text.split(',').filter_map(until_reset).max());
    let until_date = |text: &str| {
        Some(crate::duration::between(
            jiff::Timestamp::now(),
            jiff::fmt::rfc2822::parse(text).ok()?.timestamp(),
        ))
    };
    reset
        .max(
            header(headers, "retry-after")
                .and_then(|text| seconds(text).or_else(|| until_date(text))),
        )
        .map(|wait| wait.max(Duration::from_millis(250)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_waited_out_only_when_it_is_used_up() {
        for (status, limit, seconds) in [
            (429, r#""api";r=0;t=55"#, Some(55)),
            (429, r#""api";r=3;t=200, "resolvers";r=0;t=7"#, Some(7)),
            (429, r#""api";r=499;t=12"#, None),
            (502, r#""api";r=499;t=12"#, None),
            (502, r#""api";r=0;t=12"#, None),
        ] {
            let headers =
                HeaderMap::from_iter([("ratelimit".parse().unwrap(), limit.parse().unwrap())]);
            let wait = advertised_wait(StatusCode::from_u16(status).unwrap(), &headers);
            assert_eq!(wait, seconds.map(Duration::from_secs), "{status} {limit}");
        }
    }
}
