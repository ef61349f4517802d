//! The interface between the agent loop and a model.

use paddock_proto::v1::Tool;
use serde::Serialize;

use crate::{
    error::Result,
    event::Observer,
    history::{Assistant, History, convert_bytes_to_tokens},
};

pub trait Model {
    /// Requests the next message. Reports streamed text and retries to `observer`.
    async fn request_reply(&self, request: Request<'_>, observer: &dyn Observer) -> Result<Reply>;
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub history: &'a History,
    pub tools: &'a [Tool],
}

pub struct Reply {
    /// The ids of its calls are unique in the history.
    pub message: Assistant,
    /// The reply reached the output token limit and is incomplete.
    pub is_truncated: bool,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    pub prompt_tokens: u64,
    /// The part of the prompt that came from the provider's cache.
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub estimated: bool,
}

impl Usage {
    /// Returns `None` for zero counts, which servers send when they do not track usage.
    pub fn from_reported(prompt_tokens: u64, cached_tokens: u64, completion_tokens: u64) -> Option<Self> {
        let usage = Self { prompt_tokens, cached_tokens, completion_tokens, estimated: false };
        (prompt_tokens > 0 || completion_tokens > 0).then_some(usage)
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self {
            prompt_tokens: self.prompt_tokens.saturating_add(other.prompt_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            completion_tokens: self.completion_tokens.saturating_add(other.completion_tokens),
            estimated: self.estimated || other.estimated,
        }
    }
}

impl Request<'_> {
    /// Estimates the tokens of the system prompt and the tool definitions.
    pub fn estimate_fixed_tokens(self) -> u64 {
        let tools = self.tools.iter().map(|tool| tool.name.len() + tool.description.len() + tool.parameters_json.len());
        convert_bytes_to_tokens(self.history.system.len() + tools.sum::<usize>())
    }

    pub fn estimate_tokens(self) -> u64 {
        self.estimate_fixed_tokens() + self.history.estimate_tokens()
    }

    /// Used when the provider reports no usage.
    pub fn estimate_usage(self, reply: &Assistant) -> Usage {
        Usage {
            prompt_tokens: self.estimate_tokens(),
            cached_tokens: 0,
            completion_tokens: reply.estimate_tokens(),
            estimated: true,
        }
    }
}
