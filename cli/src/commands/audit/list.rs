//! `audit list`.

use std::{collections::HashSet, fmt::Write, path::PathBuf};

use clap::{Args, builder::PossibleValuesParser};
use jiff::tz::TimeZone;
use paddock_audit::{Event, EventType, Record, split_lines};
use paddock_proto::v1::AuditQuery;
use serde::de::IgnoredAny;

use super::describe;
use super::source::{LogSource, QueryArgs, parse_records, warn_about_corrupt_line};
use paddock_client::escape;

use crate::{args::Options, error::Result, terminal};

const MAX_DETAIL_CHARACTERS: usize = 200;

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    query: QueryArgs,
    /// Only this session; a prefix of its id is enough
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only this decision; deny includes the paths that the sandbox refused
    #[arg(long, value_parser = ["allow", "ask", "deny"])]
    decision: Option<String>,
    /// Only calls that name or change this file or directory, absolute or relative to their workspace
    #[arg(long, value_name = "PATH")]
    path: Option<PathBuf>,
    /// Only connections to this host, or to *.DOMAIN
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// Only records of this type; may be repeated
    #[arg(long = "type", value_name = "TYPE", value_parser = PossibleValuesParser::new(EventType::list_names()))]
    types: Vec<String>,
    /// Keep printing records as they are written
    #[arg(short, long)]
    follow: bool,
    /// Print the records as they are stored, one per line
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    log: LogSource,
}

pub async fn list_records(args: ListArgs, options: &Options) -> Result<u8> {
    let path: PathBuf = args.path.unwrap_or_default().components().collect();
    let query = AuditQuery {
        session: args.session.unwrap_or_default(),
        decision: args.decision.unwrap_or_default(),
        path: path.trim_prefix(".").to_string_lossy().into(),
        host: args.host.unwrap_or_default(),
        types: args.types,
        follow: args.follow,
        ..args.query.build_query()
    };
    if args.raw || options.json && args.follow {
        args.log.read_batches(options, query, |batch, _| terminal::print(&format_json(batch, "", "\n"))).await?;
    } else if options.json {
        print_json(&args.log, options, query).await?;
    } else {
        let (zone, shows_all_types) = (TimeZone::system(), !query.types.is_empty());
        let mut has_matches = false;
        let print_batch = |batch: &[u8], _| {
            has_matches |= !batch.is_empty();
            terminal::print(&format_rows(batch, &zone, shows_all_types))
        };
        args.log.read_batches(options, query, print_batch).await?;
        if !has_matches {
            terminal::print_notice("no record matches");
        }
    }
    Ok(0)
}

/// Prints one JSON object, incrementally as its records arrive.
pub async fn print_json(log: &LogSource, options: &Options, query: AuditQuery) -> Result<()> {
    const OBJECT_START: &str = r#"{"records":["#;
    let mut has_started = false;
    let print_batch = |batch: &[u8], _| match format_json(batch, ",", "") {
        text if text.is_empty() || has_started => terminal::print(&text),
        text => {
            has_started = true;
            terminal::print(&format!("{OBJECT_START}{}", &text[1..]))
        }
    };
    log.read_batches(options, query, print_batch).await?;
    terminal::print(&format!("{}]}}\n", if has_started { "" } else { OBJECT_START }))
}

/// Puts each line between `prefix` and `suffix`. The files may have been tampered with, so each line is validated.
fn format_json(batch: &[u8], prefix: &str, suffix: &str) -> String {
    let mut text = String::with_capacity(batch.len());
    for line in split_lines(batch) {
        match str::from_utf8(line).ok().filter(|line| serde_json::from_str::<IgnoredAny>(line).is_ok()) {
            Some(line) if is_printable(line) => text.extend([prefix, line, suffix]),
            Some(line) => text.extend([prefix, &escape::json(line.trim()), suffix]),
            None => warn_about_corrupt_line(),
        }
    }
    text
}

fn is_printable(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte))
}

fn format_rows(batch: &[u8], zone: &TimeZone, shows_all_types: bool) -> String {
    let records: Vec<_> = parse_records(batch).collect();
    // A result repeats its call, so a call whose result is in the same batch needs no row.
    let results = records.iter().filter(|record| matches!(record.event, Event::Result(_)));
    let ended_calls: HashSet<_> = results.map(|record| (&record.identity.session, record.identity.call)).collect();
    let shorten = |detail: String| escape::truncate(&detail, MAX_DETAIL_CHARACTERS);
    let mut text = String::new();
    for record @ Record { identity, event, .. } in &records {
        let detail = match event {
            Event::Call(_) if ended_calls.contains(&(&identity.session, identity.call)) => continue,
            Event::Text(_) | Event::LogStarted(_) if !shows_all_types => continue,
            Event::Result(result) => {
                format!(
                    "[{}] {}",
                    describe::describe_outcome(&result.outcome),
                    shorten(describe::describe_event(record))
                )
            }
            _ => shorten(describe::describe_event(record)),
        };
        let [user, session] = [&identity.user, &identity.session].map(|name| if name.is_empty() { "-" } else { name });
        let mut row = describe::format_local_time(record, zone);
        let _ = write!(row, "  {user:<10} {session:<8.8}  {:<8} {detail}", describe::get_label(event));
        let row = if is_printable(&row) { row } else { escape::line(&row) };
        text.extend([row.trim_end(), "\n"]);
    }
    text
}
