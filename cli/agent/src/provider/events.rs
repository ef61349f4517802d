//! Reads a response as a stream of JSON values, with a size limit and a stall timeout.

use std::{pin::Pin, time::Duration};

use paddock_client::root_cause;
use reqwest::{Response, header::CONTENT_TYPE};
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, timeout};
use tokio_stream::{Stream, StreamExt};

use super::{
    Endpoint,
    failure::{RequestFailure, Retry},
};

/// Sufficient for a few hundred thousand tokens at one event per token.
const MAX_RESPONSE_BYTES: usize = 60 << 20;
const DONE: &str = "[DONE]";

pub struct EventStream {
    stream: Pin<Box<dyn Stream<Item = Result<Sse, RequestFailure>>>>,
    stall_timeout: Duration,
    last_progress: Instant,
    /// The server sent the end marker, as opposed to dropping the connection.
    pub is_complete: bool,
}

impl EventStream {
    pub async fn new(
        mut response: Response,
        endpoint: &Endpoint,
        stall_timeout: Duration,
    ) -> Result<Self, RequestFailure> {
        let content_type = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|content_type| content_type.to_str().ok())
            .unwrap_or_default();
        let stream: Pin<Box<dyn Stream<Item = _>>> = if content_type.starts_with("text/html") {
            let message =
                format!("{} is a web page (check --base-url, which usually ends in /v1)", endpoint.format_url());
            return Err(RequestFailure::new(Retry::Never, message));
        } else if content_type.starts_with("application/json") {
            // An error with status 200, or a non-streaming response.
            let body = read_body(&mut response, MAX_RESPONSE_BYTES, stall_timeout).await?;
            let events = [Sse::default().data(String::from_utf8_lossy(&body)), Sse::default().data(DONE)];
            Box::pin(tokio_stream::iter(events.map(Ok)))
        } else {
            Box::pin(decode_events(response))
        };
        Ok(Self { stream, stall_timeout, last_progress: Instant::now(), is_complete: false })
    }

    /// Restarts the stall timeout. Only the caller can distinguish a keep-alive from an event with content.
    pub fn reset_stall_timeout(&mut self) {
        self.last_progress = Instant::now();
    }

    pub async fn next(&mut self) -> Result<Option<Value>, RequestFailure> {
        loop {
            let remaining = self.stall_timeout.checked_sub(self.last_progress.elapsed());
            let next =
                timeout(remaining.ok_or_else(|| build_stall_failure(self.stall_timeout))?, self.stream.next()).await;
            let Some(event) = next.map_err(|_| build_stall_failure(self.stall_timeout))?.transpose()? else {
                return Ok(None);
            };
            let data = event.data.as_deref().unwrap_or_default().trim();
            if data == DONE {
                self.is_complete = true;
                return Ok(None);
            }
            return match (event.event.as_deref(), serde_json::from_str::<Value>(data)) {
                (_, Ok(value)) if !value["error"].is_null() => Err(RequestFailure::from_stream(&value["error"])),
                (Some("error"), value) => Err(RequestFailure::from_stream(&value.unwrap_or(data.into()))),
                (_, Ok(value)) => Ok(Some(value)),
                (Some("ping"), _) => continue,
                _ if data.is_empty() => continue,
                (_, Err(error)) => {
                    Err(RequestFailure::new(Retry::Once, format!("the provider sent broken JSON: {error}")))
                }
            };
        }
    }
}

fn decode_events(response: Response) -> impl Stream<Item = Result<Sse, RequestFailure>> {
    let mut size = 0;
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| build_stream_failure(&error.without_url()))?;
        size += chunk.len();
        if size > MAX_RESPONSE_BYTES { Err(build_size_failure(MAX_RESPONSE_BYTES)) } else { Ok(chunk) }
    });
    SseByteStream::new(bytes).map(|event| {
        event.map_err(|error| match error {
            sse_stream::Error::Body(cause) => {
                cause.downcast().map_or_else(|cause| build_stream_failure(&*cause), |failure| *failure)
            }
            error => build_stream_failure(&error),
        })
    })
}

pub async fn read_body(
    response: &mut Response,
    max_bytes: usize,
    read_timeout: Duration,
) -> Result<Vec<u8>, RequestFailure> {
    let read = async {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| build_stream_failure(&error.without_url()))? {
            if body.len() + chunk.len() > max_bytes {
                return Err(build_size_failure(max_bytes));
            }
            body.extend(chunk);
        }
        Ok(body)
    };
    timeout(read_timeout, read).await.map_err(|_| build_stall_failure(read_timeout))?
}

pub fn build_stall_failure(stall_timeout: Duration) -> RequestFailure {
    let seconds = stall_timeout.as_secs_f64();
    RequestFailure::new(Retry::Once, format!("the provider made no progress for {seconds} s (see --stall-timeout)"))
}

fn build_size_failure(max_bytes: usize) -> RequestFailure {
    RequestFailure::new(Retry::Never, format!("the provider's reply is larger than {} MiB", max_bytes >> 20))
}

fn build_stream_failure(error: &(dyn std::error::Error + 'static)) -> RequestFailure {
    RequestFailure::new(Retry::WithBackoff, format!("the provider's reply broke off: {}", root_cause(error)))
}
