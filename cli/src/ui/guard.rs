//! Keeping out other users of this machine, and other sites in the same browser.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use lattice_common::text::hex;
use subtle::ConstantTimeEq;

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    // With no-referrer, our own forms would send `Origin: null`.
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    pub(super) fn new(port: u16) -> anyhow::Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)
            .map_err(|error| anyhow::anyhow!("cannot make a token: {error}"))?;
        Ok(Self { port, token: hex(&bytes) })
    }

    pub(super) fn link(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// Cookies are shared by all ports of a host.
    fn cookie_name(&self) -> String {
        format!("lattice-{}", self.port)
    }

    fn is_among<'a>(&self, pairs: impl Iterator<Item = &'a str>, name: &str) -> bool {
        pairs
            .filter_map(|pair| pair.trim().split_once('='))
            .any(|(key, value)| key == name && value.as_bytes().ct_eq(self.token.as_bytes()).into())
    }

    /// `Ok(true)` for a request with the link's token.
    fn admit(&self, request: &Request) -> Result<bool, (StatusCode, &'static str)> {
        let given = |name: &str| {
            request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
        };
        let host = given("host").unwrap_or_default();
        // Another name for our address is how a page elsewhere would become our origin.
        if !["127.0.0.1", "localhost"].iter().any(|name| host == format!("{name}:{}", self.port)) {
            return Err((
                StatusCode::FORBIDDEN,
                "The console answers only at the address that `lattice ui` printed.\n",
            ));
        }
        let is_foreign = given("origin").is_some_and(|origin| origin != format!("http://{host}"))
            || given("sec-fetch-site").is_some_and(|site| site != "same-origin");
        if is_foreign && !request.method().is_safe() {
            return Err((StatusCode::FORBIDDEN, "A change from another origin is refused.\n"));
        }
        let by_link = self.is_among(request.uri().query().unwrap_or_default().split('&'), "token");
        if by_link
            || self.is_among(given("cookie").unwrap_or_default().split(';'), &self.cookie_name())
        {
            Ok(by_link)
        } else {
            Err((
                StatusCode::UNAUTHORIZED,
                "Open the link that `lattice ui` printed; each run has a new one.\n",
            ))
        }
    }
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut response, by_link) = match guard.admit(&request) {
        Ok(by_link) => (next.run(request).await, by_link),
        Err(refusal) => (refusal.into_response(), false),
    };
    let cookie =
        format!("{}={}; Path=/; HttpOnly; SameSite=Strict", guard.cookie_name(), guard.token);
    response
        .headers_mut()
        .extend(cookie.parse().ok().filter(|_| by_link).map(|value| (header::SET_COOKIE, value)));
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
