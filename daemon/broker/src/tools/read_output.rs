//! `read_output`: pages through output that was too long for its result.

use async_trait::async_trait;
use paddock_policy::Access;
use paddock_proto::v1::{CallResult, ErrorCode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::process::capture::{Capture, list_character_sizes};
use crate::tools::context::{CallContext, READ_OUTPUT_TOOL, format_continuation};
use crate::tools::tool::{BuiltInTool, CallPlan, Tool, ToolMetadata};

/// Space reserved for the notes around a page.
const NOTE_CHARACTERS: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub struct ReadOutputArguments {
    /// From the note in the cut result.
    id: u64,
    /// The byte to start at. Default: 0.
    #[serde(default)]
    offset: u64,
}

pub struct ReadOutput;

impl BuiltInTool for ReadOutput {
    fn get_metadata(&self) -> ToolMetadata {
        ToolMetadata {
            name: READ_OUTPUT_TOOL,
            description: "Read more of a result that was cut, without running the call again.",
            access: Some(Access::Read),
        }
    }
}

#[async_trait]
impl Tool for ReadOutput {
    type Arguments = ReadOutputArguments;

    fn describe_action(&self, _: &Self::Arguments, _: &mut CallContext) -> Result<CallPlan> {
        Ok(CallPlan::for_access(Access::Read))
    }

    async fn execute(&self, arguments: Self::Arguments, _: Permit, call: &mut CallContext) -> Result<CallResult> {
        let ReadOutputArguments { id, offset } = arguments;
        let output = call.session.outputs.get(id);
        let gone =
            || BrokerError::CallFailed(ErrorCode::NotFound, format!("No output {id} is kept. Make the call again."));
        let output = output.ok_or_else(gone)?;
        if offset >= output.get_total_bytes() {
            return Err(BrokerError::invalid_tool_arguments(format!(
                "{READ_OUTPUT_TOOL}: bad argument `offset`: the output has {} bytes.",
                output.get_total_bytes()
            )));
        }
        Ok(CallResult { text: format_page(&output, id, offset, call.policy.limits().output), ..CallResult::default() })
    }
}

/// Ends at a line break if possible, and returns at least one character.
fn format_page(output: &Capture, id: u64, offset: u64, limit: usize) -> String {
    let capacity = limit.saturating_sub(NOTE_CHARACTERS).max(1);
    let (start, bytes) = output.read(offset, capacity.saturating_add(1).saturating_mul(4));
    let mut shown = &bytes[..list_character_sizes(&bytes).take(capacity).sum()];
    if start + (shown.len() as u64) < output.get_total_bytes()
        && let Some(newline) = shown.iter().rposition(|byte| *byte == b'\n').filter(|at| *at >= shown.len() / 2)
    {
        shown = &shown[..=newline];
    }
    let mut text = String::from_utf8_lossy(shown).into_owned();
    if start > offset {
        text.insert_str(0, &format!("[bytes {offset} to {start} were too many to keep]\n"));
    }
    let next = start + shown.len() as u64;
    if next < output.get_total_bytes() {
        let newline = if text.ends_with('\n') { "" } else { "\n" };
        text += &format!(
            "{newline}[{} bytes follow; {} continues]",
            output.get_total_bytes() - next,
            format_continuation(id, next)
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concatenate_pages(text: &str, limit: usize) -> String {
        let mut output = Capture::new(limit);
        text.as_bytes().chunks(5000).for_each(|chunk| output.push(chunk));
        let (mut all, mut offset) = (String::new(), 0);
        loop {
            let page = format_page(&output, 1, offset, limit);
            assert!(page.chars().count() <= limit);
            let Some((body, note)) = page.strip_suffix("} continues]").and_then(|page| page.rsplit_once("\n[")) else {
                return all + &page;
            };
            all += body;
            offset = note.rsplit_once(':').unwrap().1.parse().unwrap();
        }
    }

    #[test]
    fn pages_concatenate_to_the_output() {
        for padding in ["", "a", "aa"] {
            let text = format!("{padding}{}", "語".repeat(9000));
            assert!(concatenate_pages(&text, 500) == text);
        }
    }

    #[test]
    fn discarded_range_is_reported_and_tail_is_retained() {
        let all = concatenate_pages(&format!("START{}END", "x".repeat(3 << 20)), 100_000);
        assert!(all.starts_with("START") && all.contains("too many to keep") && all.ends_with("END"));
    }
}
