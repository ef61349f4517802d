//! Size limits and JSON parsing for a call's `Start` message.

use paddock_audit::redact_unparsed_arguments;
use paddock_proto::v1::Start;
use serde_json::Value;

use crate::error::{BrokerError, Result};
use crate::runtime::run_blocking_unless;

const MAX_NAME_BYTES: usize = 1024;

/// A parsed JSON value takes many times its encoded size in memory.
const MAX_VALUES: usize = 100_000;
const SMALL_BYTES: usize = 64 << 10;

pub fn check_bounds(Start { tool, client_call_id, output_files: files, .. }: &Start) -> Result<()> {
    if tool.len().max(client_call_id.len()) > MAX_NAME_BYTES {
        return Err(BrokerError::InvalidArgument("the tool's name or the call's id is over 1 KiB".into()));
    }
    if files.len() > 2 || files.iter().map(String::len).sum::<usize>() > 8 << 10 {
        return Err(BrokerError::InvalidArgument("a call names at most two output files, of 8 KiB together".into()));
    }
    Ok(())
}

/// Returns the parsed arguments or the parse error, and the value for the audit record.
pub async fn parse_arguments(mut text: String) -> Result<(Result<Value, String>, Value)> {
    run_blocking_unless(text.len() <= SMALL_BYTES, move || {
        let mut parsed = parse_json(&text);
        // Models sometimes encode the object twice. Unwrapping it here gives every later reader the same value.
        if let Ok(Value::String(inner)) = &mut parsed
            && inner.trim_start().starts_with('{')
        {
            text = std::mem::take(inner);
            parsed = parse_json(&text);
        }
        let for_record = parsed.clone().unwrap_or_else(|_| redact_unparsed_arguments(text));
        (parsed, for_record)
    })
    .await
}

fn parse_json(text: &str) -> Result<Value, String> {
    match text.trim() {
        "" => Ok(Value::Null),
        text if count_values(text) > MAX_VALUES => Err(format!("the arguments hold over {MAX_VALUES} values")),
        // serde_json refuses nesting deeper than 128.
        text => serde_json::from_str(text).map_err(|error| format!("the arguments are not valid JSON: {error}")),
    }
}

fn count_values(json: &str) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}
