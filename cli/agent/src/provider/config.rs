//! The model selection: options as the user gave them, and the resolved configuration.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Api;

const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(300);

/// Each field that is set overrides the environment and the stored settings.
#[derive(Default)]
pub struct ModelOptions {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub provider: Option<Api>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub stall_timeout: Option<Duration>,
}

impl ModelOptions {
    pub fn stall_timeout(&self) -> Duration {
        self.stall_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub provider: Api,
    pub base_url: String,
    pub model: String,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
}

impl ModelConfig {
    pub fn with_limits(self, options: &ModelOptions) -> Self {
        Self {
            context_window: options.context_window.or(self.context_window),
            max_output_tokens: options.max_output_tokens.or(self.max_output_tokens),
            ..self
        }
    }
}
