//! Builds one reply from the events of a streamed response, in any wire format.

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::{
    events::EventStream,
    failure::{RequestFailure, Retry},
};
use crate::{
    error::Result,
    event::{Event, Observer},
    history::History,
    model::Reply,
};

const MAX_CALLS: usize = 128;

/// How long to wait for the usage after the message has finished.
const USAGE_TIMEOUT: Duration = Duration::from_secs(5);

/// Builds one reply from the events of one response.
pub trait ReplyBuilder {
    fn add_event(&mut self, event: &Value) -> Result<ReplyDelta, RequestFailure>;

    fn get_progress(&self) -> Progress;

    /// `binding` is stored with the reply's raw message.
    fn finish(self, history: &History, binding: &str) -> Result<Reply, RequestFailure>;
}

/// The effect of one event.
#[derive(Default)]
pub struct ReplyDelta {
    pub text: String,
    /// False for a keep-alive.
    pub has_progress: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Progress {
    #[default]
    Streaming,
    /// The message is complete, but its usage may follow.
    Finished,
    Closed,
}

/// The outer error comes from `observer` and is not retried.
pub async fn read_reply<A: ReplyBuilder + Default>(
    mut events: EventStream,
    observer: &dyn Observer,
) -> Result<Result<A, RequestFailure>> {
    let mut builder = A::default();
    loop {
        let next = match builder.get_progress() {
            Progress::Streaming => events.next().await,
            // A connection error at this point loses only the usage.
            Progress::Finished => timeout(USAGE_TIMEOUT, events.next()).await.unwrap_or(Ok(None)).or(Ok(None)),
            Progress::Closed => Ok(None),
        };
        let delta = match next.and_then(|event| event.map(|event| builder.add_event(&event)).transpose()) {
            Ok(Some(delta)) => delta,
            Ok(None) if builder.get_progress() != Progress::Streaming || events.is_complete => return Ok(Ok(builder)),
            Ok(None) => return Ok(Err(RequestFailure::new(Retry::WithBackoff, "the provider's reply broke off"))),
            Err(failure) => return Ok(Err(failure)),
        };
        if !delta.text.is_empty() {
            observer.on_event(&Event::Text { text: &delta.text })?;
        }
        if delta.has_progress {
            events.reset_stall_timeout();
        }
    }
}

pub fn check_call_count(count: usize) -> Result<(), RequestFailure> {
    match count > MAX_CALLS {
        true => Err(RequestFailure::new(Retry::Never, format!("the model made over {MAX_CALLS} calls in one reply"))),
        false => Ok(()),
    }
}

/// Returns an empty slice if `value` is not an array.
pub fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
