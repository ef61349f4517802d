//! `policy suggest`: proposes rules for requests that are repeatedly approved, refused or denied.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use paddock_audit::Record;
use paddock_audit::event::{Answerer, Connection, Event, EventType, Subject};
use paddock_policy::secrets::PLACEHOLDER;
use paddock_policy::{BUILT_IN, Decision};
use paddock_proto::v1::AuditQuery;
use serde::Serialize;
use serde_json::json;

use crate::terminal::view::format_count;
use paddock_client::escape;

use crate::{
    args::Options,
    commands::audit::{LogSource, QueryArgs, convert_types, parse_records},
    error::Result,
    terminal,
};

/// Past this many entries, the least frequent are dropped.
const MAX_ENTRIES: usize = 50_000;

#[derive(Args)]
pub struct SuggestArgs {
    /// How often something must have happened
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u64).range(1..))]
    min: u64,
    #[command(flatten)]
    query: QueryArgs,
    #[command(flatten)]
    log: LogSource,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Table {
    Commands,
    Network,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum RequestOutcome {
    #[serde(rename = "allow")]
    Approved,
    /// By a person.
    #[serde(rename = "deny")]
    Refused,
    /// By the policy, or because nobody could be asked.
    #[serde(rename = "wanted")]
    Denied,
}

#[derive(Default)]
struct RequestCounts {
    approved: u64,
    refused: u64,
    denied: u64,
    uids: BTreeSet<u32>,
    /// The rule that decided the latest request.
    rule: String,
}

#[derive(Serialize)]
struct Suggestion<'a> {
    table: Table,
    #[serde(rename = "list")]
    outcome: RequestOutcome,
    entry: &'a str,
    #[serde(rename = "why")]
    reason: String,
    rule: &'a str,
}

/// By policy table and entry.
#[derive(Default)]
struct RequestStatistics(BTreeMap<(Table, String), RequestCounts>);

pub async fn suggest_rules(args: SuggestArgs, options: &Options) -> Result<u8> {
    let types = convert_types(&[EventType::Approval, EventType::Call, EventType::Network]);
    let mut statistics = RequestStatistics::default();
    let count_batch = |batch: &[u8], _| {
        parse_records(batch).for_each(|record| statistics.add_record(&record));
        Ok(())
    };
    args.log.read_batches(options, AuditQuery { types, ..args.query.build_query() }, count_batch).await?;

    let mut ranked: Vec<_> = statistics.0.iter().collect();
    ranked.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.get_total()));
    let mut suggestions: Vec<_> = ranked
        .into_iter()
        .filter_map(|((table, entry), counts)| counts.suggest_rule(*table, entry, args.min))
        .collect();
    suggestions.sort_by_key(|suggestion| (suggestion.table, suggestion.outcome));
    match options.json {
        true => terminal::print_json(&json!({"suggestions": suggestions}))?,
        false => terminal::print(&format_toml(&suggestions, args.min))?,
    }
    Ok(0)
}

impl RequestStatistics {
    fn add_record(&mut self, Record { identity, event, .. }: &Record) {
        let mut add_request = |table, words: &[String], outcome, rule: &str| {
            let Some(entry) = format_entry(table, words) else { return };
            let counts = self.get_or_insert_counts(table, entry);
            match outcome {
                RequestOutcome::Approved => counts.approved += 1,
                RequestOutcome::Refused => counts.refused += 1,
                RequestOutcome::Denied => counts.denied += 1,
            }
            counts.uids.extend(identity.uid);
            rule.clone_into(&mut counts.rule);
        };
        match event {
            Event::Approval(approval) => {
                let table = match approval.about {
                    Subject::Command => Table::Commands,
                    Subject::Host => Table::Network,
                    _ => return,
                };
                let outcome = match (approval.approved, approval.answerer) {
                    // --yes approves without anybody seeing the request.
                    (true, Answerer::YesFlag) => return,
                    (true, _) => RequestOutcome::Approved,
                    (false, Answerer::Person) => RequestOutcome::Refused,
                    (false, _) => RequestOutcome::Denied,
                };
                let rule = approval.rule.as_deref().unwrap_or_default();
                let grants =
                    approval.covers.iter().filter(|grant| grant.kind != paddock_audit::event::GrantKind::Group);
                grants.for_each(|grant| add_request(table, &grant.words, outcome, rule));
            }
            Event::Call(call) if call.decision == Some(Decision::Deny) => {
                for words in &call.denied {
                    add_request(Table::Commands, words, RequestOutcome::Denied, &call.rule);
                }
            }
            // A connection that needed an approval is counted from its approval record.
            Event::Network(Connection {
                decision: Decision::Deny,
                asked: None | Some(false),
                host,
                port,
                rule,
                ..
            }) if rule != BUILT_IN => {
                add_request(Table::Network, &[format!("{host}:{port}")], RequestOutcome::Denied, rule);
            }
            _ => {}
        }
    }

    fn get_or_insert_counts(&mut self, table: Table, entry: String) -> &mut RequestCounts {
        let mut threshold = 0;
        while self.0.len() >= MAX_ENTRIES || threshold > 0 && self.0.len() > MAX_ENTRIES / 2 {
            threshold = 2 * threshold + 1;
            self.0.retain(|_, counts| counts.get_total() > threshold);
        }
        self.0.entry((table, entry)).or_default()
    }
}

/// An untrusted session chose `words`, so they become a policy entry only if they need no quoting.
fn format_entry(table: Table, words: &[String]) -> Option<String> {
    let is_safe_character = |c: char| c.is_ascii_alphanumeric() || "-_./:+@=".contains(c);
    let is_safe =
        |word: &String| !word.is_empty() && word.chars().all(is_safe_character) && !word.contains(PLACEHOLDER);
    (!words.is_empty() && words.iter().all(is_safe)).then(|| match table {
        Table::Commands => words.join(" "),
        Table::Network => words.concat().trim_suffix(":443").into(),
    })
}

impl RequestCounts {
    fn get_total(&self) -> u64 {
        self.approved + self.refused + self.denied
    }

    fn suggest_rule<'a>(&'a self, table: Table, entry: &'a str, min_count: u64) -> Option<Suggestion<'a>> {
        let (outcome, description, request_count) = match (self.approved, self.refused, self.denied) {
            (0, 0, denied) => (RequestOutcome::Denied, "tried, and denied", denied),
            (0, refused, _) => (RequestOutcome::Refused, "refused by a person, and never approved", refused),
            (approved, 0, _) => (RequestOutcome::Approved, "approved, and never refused", approved),
            _ => return None,
        };
        let reason = format!(
            "{description}: {}, {}",
            format_count(request_count, "time"),
            format_count(self.uids.len(), "account")
        );
        (request_count >= min_count).then_some(Suggestion { table, outcome, entry, reason, rule: &self.rule })
    }
}

fn format_toml(suggestions: &[Suggestion<'_>], min_count: u64) -> String {
    if suggestions.is_empty() {
        return format!("# Nothing was approved or refused {} or more.\n", format_count(min_count, "time"));
    }
    let mut lines =
        vec!["# Read each rule before you adopt it: it covers every command that starts with its words.".to_owned()];
    for table in suggestions.chunk_by(|left, right| left.table == right.table) {
        let header = if table[0].table == Table::Commands { "[commands]" } else { "[network]" };
        lines.extend([String::new(), header.into()]);
        for list in table.chunk_by(|left, right| left.outcome == right.outcome) {
            let (prefix, key) = match (list[0].outcome, list[0].table) {
                (RequestOutcome::Approved, _) => ("", "allow"),
                (RequestOutcome::Refused, _) => ("", "deny"),
                // The policy may deny these on purpose, so they are commented out.
                (RequestOutcome::Denied, Table::Commands) => ("# ", "ask"),
                (RequestOutcome::Denied, Table::Network) => ("# ", "allow"),
            };
            lines.push(format!("{prefix}{key} = ["));
            for Suggestion { entry, reason, rule, .. } in list {
                lines.push(format!("{prefix}    \"{entry}\", # {reason} ({rule})"));
            }
            lines.push(format!("{prefix}]"));
        }
    }
    lines.iter().map(|line| escape::line(line) + "\n").collect()
}
