//! Sends HTTP requests to a provider, with retries.

use std::{
    cell::Cell,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use paddock_client::{escape, root_cause};
use reqwest::{Client, RequestBuilder, Response, redirect::Policy};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{
    Api, Endpoint,
    events::{EventStream, build_stall_failure, read_body},
    failure::{RequestFailure, Retry},
};
use crate::{
    error::{Error, Result},
    event::{Event, Observer},
};

const MAX_ATTEMPTS: u32 = 6;
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
/// A longer Retry-After delay is reported as an error.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_LISTING_BYTES: usize = 16 << 20;
const MAX_ERROR_CHARS: usize = 800;

pub struct HttpClient {
    client: Client,
    pub endpoint: Endpoint,
    pub(super) stall_timeout: Duration,
    /// Before the first response, a connection failure most likely means a wrong URL and is not retried.
    has_responded: Cell<bool>,
}

impl HttpClient {
    pub fn new(endpoint: Endpoint, stall_timeout: Duration) -> Result<Self> {
        // Fails only if a crypto provider is already installed.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("paddock/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            // The conversation must be sent only to the configured URL.
            .redirect(Policy::none());
        if endpoint.is_loopback() {
            builder = builder.no_proxy();
        }
        if endpoint.url.scheme() == "http" {
            // Skip loading the system's certificates, which fails on a host that has none.
            builder = builder.tls_certs_only([]);
        }
        let client =
            builder.build().map_err(|error| Error::Provider(format!("cannot set up HTTPS: {}", root_cause(&error))))?;
        Ok(Self { client, endpoint, stall_timeout, has_responded: Cell::new(false) })
    }

    /// Fetches the model list. This is interactive, so it has a short timeout and no retry.
    pub async fn fetch_models(&self) -> Result<Value> {
        let body = async {
            let mut response =
                self.send_request(self.client.get(self.endpoint.build_models_url()).timeout(CONNECT_TIMEOUT)).await?;
            read_body(&mut response, MAX_LISTING_BYTES, CONNECT_TIMEOUT).await
        };
        let body = body.await.map_err(|failure| Error::Provider(self.format_failure(&failure)))?;
        serde_json::from_slice(&body)
            .map_err(|error| Error::Provider(format!("the server's list of models is not JSON: {error}")))
    }

    /// `read` converts one response into a value. Its inner error may be retried; its outer error is not.
    pub async fn post_with_retries<T>(
        &self,
        body: &Value,
        observer: &dyn Observer,
        read: impl AsyncFn(EventStream) -> Result<Result<T, RequestFailure>>,
    ) -> Result<T> {
        let mut attempt = 1;
        loop {
            let events = async {
                let response = self.send_request(self.client.post(self.endpoint.url.clone()).json(body)).await?;
                EventStream::new(response, &self.endpoint, self.stall_timeout).await
            };
            let failure = match events.await {
                Ok(events) => match read(events).await? {
                    Ok(value) => return Ok(value),
                    Err(failure) => failure,
                },
                Err(failure) => failure,
            };
            let reason = self.format_failure(&failure);
            let delay = match failure.retry {
                Retry::Never => return Err(Error::Provider(reason)),
                Retry::AfterCompaction => return Err(Error::ContextOverflow(reason)),
                Retry::After(delay) if delay > MAX_RETRY_DELAY => {
                    return Err(Error::Provider(format!("{reason}; it asks for a wait of {} s", delay.as_secs())));
                }
                retry if attempt >= if retry == Retry::Once { 2 } else { MAX_ATTEMPTS } => {
                    return Err(Error::Provider(format!("{reason}; gave up after {attempt} tries")));
                }
                Retry::After(delay) => delay,
                Retry::Once | Retry::WithBackoff => compute_backoff(attempt),
            };
            observer.on_event(&Event::Retry { reason: &reason, wait_seconds: delay.as_secs_f64() })?;
            sleep(delay).await;
            attempt += 1;
        }
    }

    fn format_failure(&self, failure: &RequestFailure) -> String {
        escape::truncate(&self.endpoint.redact_secrets(&failure.message), MAX_ERROR_CHARS)
    }

    async fn send_request(&self, mut request: RequestBuilder) -> Result<Response, RequestFailure> {
        if self.endpoint.api == Api::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        request = match (&self.endpoint.key, self.endpoint.api) {
            (Some(key), Api::Anthropic) => request.header("x-api-key", key),
            (Some(key), _) => request.bearer_auth(key),
            (None, _) => request,
        };
        let response =
            timeout(self.stall_timeout, request.send()).await.map_err(|_| build_stall_failure(self.stall_timeout))?;
        let mut response = response.map_err(|error| {
            let is_wrong_url = error.is_connect() && !self.has_responded.get();
            let message = format!("cannot reach {}: {}", self.endpoint.format_url(), root_cause(&error.without_url()));
            match is_wrong_url {
                true => {
                    RequestFailure::new(Retry::Never, message + "; check --base-url, and that the server is running")
                }
                false => RequestFailure::new(Retry::WithBackoff, message),
            }
        })?;
        self.has_responded.set(true);
        if response.status().is_success() {
            return Ok(response);
        }
        // The status is sufficient if the body cannot be read.
        let body = read_body(&mut response, MAX_ERROR_BYTES, self.stall_timeout).await.unwrap_or_default();
        Err(RequestFailure::from_response(&self.endpoint, &response, &body))
    }
}

/// Exponential backoff with up to 25% jitter.
fn compute_backoff(attempt: u32) -> Duration {
    let random = RandomState::new().hash_one(attempt) % 250;
    INITIAL_BACKOFF * 2_u32.pow(attempt - 1) / 1000 * (1000 - random as u32)
}
