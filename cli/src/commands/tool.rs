//! `paddock tool`: one call of any tool.

use std::io::{self, IsTerminal, Read};

use paddock_client::{CancelReason, Cancellation, Session, ToolResult, escape, extensions::is_extension_tool};
use paddock_proto::{MAX_MESSAGE_BYTES, v1::Start};
use serde_json::{Value, json};

use crate::{
    args::{Options, Tool},
    error::{Context, Error, Result},
    exit_code,
    session::{build_open_request, open_session},
    terminal,
};

pub async fn main(args: Tool, options: &Options) -> Result<u8> {
    let arguments_json = if args.arguments == "-" { read_stdin("the arguments")? } else { args.arguments };
    let request = build_open_request(options)?;
    let cancellation = Cancellation::listen(None)?;
    let session = open_session(options, request, &cancellation).await?;
    if is_extension_tool(&args.name) {
        session.load_extensions(Some(&args.name), &cancellation).await?;
    }
    let result = session
        .call_tool(Start { tool: args.name, arguments_json, ..Start::default() }, &mut (), &cancellation)
        .await?;

    let text = &result.text;
    if options.json {
        terminal::print_json(&build_json_report(&result, &session))?;
    } else if !text.is_empty() {
        let output = if io::stdout().is_terminal() { escape::text(text) } else { text.clone() };
        terminal::print(&(output + if text.ends_with('\n') { "" } else { "\n" }))?;
    }
    result.hint.iter().for_each(terminal::print_notice);
    Ok(match cancellation.get_reason() {
        Some(CancelReason::Signal(signal)) => exit_code::from_signal(signal),
        _ => result.is_error.into(),
    })
}

/// Builds the `--json` output for `result`.
pub fn build_json_report(result: &ToolResult, session: &Session) -> Value {
    let mut report = json!(result);
    report["session"] = session.info.session_id.as_str().into();
    report
}

/// Reads stdin to its end, for an argument given as `-`. `description` names that argument in errors.
pub fn read_stdin(description: &str) -> Result<String> {
    let (mut bytes, operation) = (Vec::new(), format!("cannot read {description}"));
    io::stdin().take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut bytes).context(&operation)?;
    if bytes.len() == MAX_MESSAGE_BYTES {
        return Err(Error::Usage(format!("{description} must be smaller than {} MiB", MAX_MESSAGE_BYTES >> 20)));
    }
    Ok(String::from_utf8(bytes).context(&operation)?.trim_start_matches('\u{feff}').into())
}
