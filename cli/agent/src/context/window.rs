//! Tracks a model's context window in estimated tokens.

use crate::{
    history::History,
    model::{Request, Usage},
};

/// The default size. A smaller window is detected when the provider first reports a context overflow.
const DEFAULT_TOKENS: u64 = 128_000;

/// A lower ratio means that the provider probably truncated the prompt or reports unreliable counts.
const MIN_SCALE: f64 = 0.6;
const MIN_CAPACITY: u64 = 500;

#[derive(Clone)]
pub struct ContextWindow {
    pub tokens: u64,
    /// The ratio of the provider's token count to the estimate.
    scale: f64,
    /// The size of the smallest history that the provider rejected as too long.
    overflow_tokens: u64,
}

impl ContextWindow {
    pub fn new(tokens: Option<u64>) -> Self {
        Self { tokens: tokens.unwrap_or(DEFAULT_TOKENS), scale: 1.0, overflow_tokens: u64::MAX }
    }

    pub fn calibrate(&mut self, request: Request, reported_usage: Option<Usage>) {
        if let Some(usage) = reported_usage.filter(|usage| usage.prompt_tokens > 0) {
            self.scale = (usage.prompt_tokens as f64 / request.estimate_tokens().max(1) as f64).max(MIN_SCALE);
        }
        // A history of this size was accepted, so the earlier rejection had another cause.
        if request.history.estimate_tokens() >= self.overflow_tokens {
            self.overflow_tokens = u64::MAX;
        }
    }

    pub fn record_overflow(&mut self, history: &History) {
        self.overflow_tokens = self.overflow_tokens.min(history.estimate_tokens());
    }

    pub fn get_capacity(&self, request: Request) -> u64 {
        let total = (self.tokens as f64 / self.scale) as u64;
        total.saturating_sub(request.estimate_fixed_tokens()).max(MIN_CAPACITY).min(self.overflow_tokens)
    }

    /// Returns the size of `request` in the provider's tokens.
    pub fn estimate_used_tokens(&self, request: Request) -> u64 {
        (request.estimate_tokens() as f64 * self.scale) as u64
    }
}
