//! `/jobs`: the session's background jobs.

use paddock_client::Cancellation;
use serde_json::json;

use super::arguments::parse_positive_integer;
use crate::{
    chat::state::Chat,
    error::{Error, Result},
};

pub async fn manage_jobs(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let (tool, arguments) = match argument.split_whitespace().collect::<Vec<_>>()[..] {
        [] => ("job_output", json!({})),
        ["stop", job] => ("job_stop", json!({"job": parse_positive_integer(job)?})),
        _ => return Err(Error::Usage("write /jobs, or /jobs stop and a job's number".into())),
    };
    let result = chat.conversation.session.call_internal_tool(tool, arguments, cancellation).await?;
    chat.print_line(result.text)
}
