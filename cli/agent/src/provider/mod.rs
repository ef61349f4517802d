//! Model providers over HTTP. Each wire format has its own module.

mod anthropic;
mod api;
mod chat;
mod config;
mod endpoint;
mod events;
mod failure;
mod http;
mod replay;
mod reply_builder;
mod responses;
pub mod settings;

use std::time::Duration;

use serde_json::Value;

use self::{
    http::HttpClient,
    reply_builder::{ReplyBuilder, get_items, read_reply},
};
use crate::{
    error::Result,
    event::Observer,
    history::History,
    model::{Model, Reply, Request},
};

pub use self::{
    api::Api,
    config::{ModelConfig, ModelOptions},
    endpoint::Endpoint,
};

pub struct Provider {
    pub config: ModelConfig,
    http: HttpClient,
}

impl Provider {
    /// Does not connect.
    pub fn new(config: ModelConfig, key: Option<&str>, stall_timeout: Duration) -> Result<Self> {
        let endpoint = Endpoint::new(config.provider, &config.base_url, key)?;
        Ok(Self { http: HttpClient::new(endpoint, stall_timeout)?, config })
    }

    pub fn set_stall_timeout(&mut self, stall_timeout: Duration) {
        self.http.stall_timeout = stall_timeout;
    }

    /// Returns the URL without its password and query.
    pub fn format_url(&self) -> String {
        self.http.endpoint.format_url()
    }

    /// Lists the server's models, with their token limits if it reports them.
    pub async fn list_models(&self) -> Result<Vec<ModelConfig>> {
        let listing = self.http.fetch_models().await?;
        let config = |model: &Value| {
            let limits = ["/max_input_tokens", "/context_length", "/max_model_len", "/context_window", "/meta/n_ctx"];
            Some(ModelConfig {
                model: model["id"].as_str()?.into(),
                context_window: limits
                    .iter()
                    .find_map(|field| model.pointer(field)?.as_u64())
                    .filter(|tokens| *tokens > 0),
                max_output_tokens: model["max_tokens"]
                    .as_u64()
                    .filter(|max_tokens| (1..anthropic::MAX_TOKENS).contains(max_tokens)),
                ..self.config.clone()
            })
        };
        Ok(get_items(listing.get("data").unwrap_or(&listing)).iter().filter_map(config).collect())
    }

    async fn stream_reply<A: ReplyBuilder + Default>(
        &self,
        (body, binding): (Value, String),
        history: &History,
        observer: &dyn Observer,
    ) -> Result<Reply> {
        let read = async |events| {
            let builder = read_reply::<A>(events, observer).await?;
            Ok(builder.and_then(|builder| builder.finish(history, &binding)))
        };
        self.http.post_with_retries(&body, observer, read).await
    }
}

impl Model for Provider {
    async fn request_reply(&self, request: Request<'_>, observer: &dyn Observer) -> Result<Reply> {
        let (config, history) = (&self.config, request.history);
        match config.provider {
            Api::Chat => {
                self.stream_reply::<chat::CompletionBuilder>(chat::build_body(config, request)?, history, observer)
                    .await
            }
            Api::Responses => {
                self.stream_reply::<responses::ResponseBuilder>(
                    responses::build_body(config, request)?,
                    history,
                    observer,
                )
                .await
            }
            Api::Anthropic => {
                self.stream_reply::<anthropic::MessageBuilder>(
                    anthropic::build_body(config, request)?,
                    history,
                    observer,
                )
                .await
            }
        }
    }
}
