//! The events of a run, for observers that display or store them.

use paddock_client::ToolResult;
use serde::Serialize;

use crate::{
    error::Result,
    history::{Message, ToolCall},
    model::Usage,
    outcome::Outcome,
};

/// The format version of `run --json` output, transcripts and logs.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    Start(&'a Start),
    /// A request is being sent to the model.
    ModelRequest,
    /// A chunk of the streamed reply.
    Text {
        text: &'a str,
    },
    /// The request is retried. The text streamed so far in this step must be discarded.
    Retry {
        reason: &'a str,
        wait_seconds: f64,
    },
    /// A reply is complete.
    Step {
        step: u32,
        #[serde(flatten)]
        usage: Usage,
        elapsed_ms: u128,
    },
    /// A message was appended to the history.
    Message(&'a Message),
    /// The whole history, after any change other than an append.
    History {
        messages: &'a [Message],
    },
    ToolCall {
        #[serde(flatten)]
        call: &'a ToolCall,
        /// Whether other calls run concurrently.
        is_concurrent: bool,
    },

    ToolResult {
        #[serde(flatten)]
        call: &'a ToolCall,
        #[serde(flatten)]
        result: &'a ToolResult,
    },
    /// A notice from Paddock itself.
    Note {
        text: &'a str,
    },
    SubAgent {
        agent: &'a str,
        event: &'a Event<'a>,
    },
    Outcome(&'a Outcome),
}

impl Event<'_> {
    /// Returns the name of the originating sub-agent, if any, and the inner event.
    pub fn unwrap_sub_agent(&self) -> (Option<&str>, &Event<'_>) {
        match self {
            Self::SubAgent { agent, event } => (Some(agent), event),
            _ => (None, self),
        }
    }
}

#[derive(Serialize)]
pub struct Start {
    pub version: u32,
    pub time: jiff::Timestamp,
    pub session: String,
    pub workspace: String,
    pub model: String,
    pub conversation: String,
    pub transcript: String,
    pub log: String,
}

pub trait Observer {
    /// An error ends the run, so that an agent never continues undisplayed or unrecorded.
    fn on_event(&self, event: &Event) -> Result<()>;

    /// Receives a chunk of the running command's output.
    fn on_output(&self, _data: &[u8]) -> paddock_client::Result<()> {
        Ok(())
    }

    /// Whether commands should stream their output to `on_output`.
    fn streams_output(&self) -> bool {
        false
    }
}

/// Every observer receives the event, even if an earlier one fails.
impl<const N: usize> Observer for [&dyn Observer; N] {
    fn on_event(&self, event: &Event) -> Result<()> {
        self.map(|observer| observer.on_event(event)).into_iter().collect()
    }

    fn on_output(&self, data: &[u8]) -> paddock_client::Result<()> {
        self.iter().try_for_each(|observer| observer.on_output(data))
    }

    fn streams_output(&self) -> bool {
        self.iter().any(|observer| observer.streams_output())
    }
}
