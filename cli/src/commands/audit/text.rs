//! `audit text`.

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
};

use paddock_audit::event::{Event, EventType, Text};
use paddock_proto::v1::AuditQuery;
use serde_json::json;

use super::source::{LogSource, convert_types, parse_records};
use paddock_client::escape;

use crate::{
    args::Options,
    error::{Error, Result},
    terminal,
};

#[derive(clap::Args)]
pub struct TextArgs {
    /// A hash or its prefix, as `audit show` prints it
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    hash: String,
    #[command(flatten)]
    log: LogSource,
}

pub async fn print_text(args: TextArgs, options: &Options) -> Result<u8> {
    let (types, text_hash) = (convert_types(&[EventType::Text]), args.hash.to_lowercase());
    let mut found: Option<Text> = None;
    let search_batch = |batch: &[u8], _| {
        for record in parse_records(batch) {
            let Event::Text(text) = record.event else { continue };
            if found.as_ref().is_some_and(|previous| previous.blake3 != text.blake3) {
                return Err(Error::Failed(format!("more than one text's hash starts with {}", args.hash)));
            }
            found = Some(text);
        }
        Ok(())
    };
    args.log.read_batches(options, AuditQuery { types, text_hash, ..AuditQuery::default() }, search_batch).await?;
    let found = found.ok_or_else(|| Error::Failed(format!("your records hold no text {}", args.hash)))?;
    let (hash, content) = (found.blake3.clone(), found.into_content());
    if options.json {
        terminal::print_json(&json!({"hash": hash, "text": String::from_utf8_lossy(&content)}))?;
    } else if io::stdout().is_terminal() {
        terminal::print(&escape::text(&String::from_utf8_lossy(&content)))?;
    } else {
        terminal::write_all(io::stdout().as_fd(), &content).map_err(Error::Output)?;
    }
    Ok(0)
}
