//! The options that the chat and `run` share.

use std::time::Duration;

use clap::{
    Args,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
    value_parser,
};
use paddock_agent::{
    outcome::Budget,
    provider::{Api, ModelOptions},
};

use super::parse_seconds;

#[derive(Args)]
pub struct AgentOptions {
    #[command(flatten)]
    pub model: ModelArgs,
    /// Stop a goal after this many replies of the model
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u64).range(1..))]
    pub max_steps: u64,
    /// Stop a goal after this many tokens, prompts included
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1..))]
    pub max_tokens: u64,
    /// Stop a goal after this long
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub max_time: Option<Duration>,
    /// A shell line that must pass when the model says that it is done
    #[arg(long, value_name = "LINE", value_parser = NonEmptyStringValueParser::new())]
    pub verify: Option<String>,
    /// Go on with the latest conversation in this workspace
    #[arg(long = "continue", conflicts_with = "resume")]
    pub continue_latest: bool,
    /// Go on with a conversation: by its id, by the name that /save gave it, or from a list
    #[arg(long, value_name = "ID")]
    pub resume: Option<Option<String>>,
}

#[derive(Args)]
pub struct ModelArgs {
    /// The model's name on its server [env: PADDOCK_MODEL]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub model: Option<String>,
    /// The server, such as http://localhost:11434/v1 [env: OPENAI_BASE_URL, ANTHROPIC_BASE_URL]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// Chat Completions, OpenAI Responses or Anthropic Messages [default: chat with a base URL; else that of the key that is set]
    #[arg(long, value_name = "API", value_parser = build_api_parser())]
    pub provider: Option<Api>,
    /// How much the model can take in [default: 128000, or less once the server says so]
    #[arg(long, value_name = "TOKENS", value_parser = value_parser!(u64).range(1000..))]
    pub context_window: Option<u64>,
    /// The most that one reply may have [default: the server's; 32000 for Anthropic]
    #[arg(long, value_name = "TOKENS", value_parser = value_parser!(u64).range(1..))]
    pub max_output_tokens: Option<u64>,
    /// Give up on a reply that makes no progress for this long [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub stall_timeout: Option<Duration>,
}

impl AgentOptions {
    pub fn get_budget(&self) -> Budget {
        Budget { steps: self.max_steps, tokens: self.max_tokens }
    }
}

impl ModelArgs {
    pub fn to_options(&self) -> ModelOptions {
        let &Self { provider, context_window, max_output_tokens, stall_timeout, .. } = self;
        let (model, base_url) = (self.model.clone(), self.base_url.clone());
        ModelOptions { model, base_url, provider, context_window, max_output_tokens, stall_timeout }
    }
}

fn build_api_parser() -> impl TypedValueParser<Value = Api> {
    let find_api = |name: String| Api::ALL.into_iter().find(|api| api.as_str() == name).ok_or("unknown API");
    PossibleValuesParser::new(Api::ALL.map(Api::as_str)).try_map(find_api)
}
