//! The Chat Completions API of OpenAI and compatible servers.

mod calls;
mod reply;
mod request;

pub use self::{reply::CompletionBuilder, request::build_body};
