//! `audit show`.

use jiff::tz::TimeZone;
use paddock_audit::Record;
use paddock_audit::event::{Event, EventType, Subject};
use paddock_policy::Decision;
use paddock_proto::v1::{AuditQuery, ErrorCode};

use super::source::{LogSource, convert_types, parse_records};
use super::{describe, list};
use paddock_client::escape;

use crate::{
    args::Options,
    error::{Error, Result},
    terminal,
};

#[derive(clap::Args)]
pub struct ShowArgs {
    /// A session id or its prefix [default: the session of the latest call]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    #[command(flatten)]
    log: LogSource,
}

#[derive(Default)]
struct SessionReport {
    goal: String,
    policy: String,
    call_count: u64,
    refused_count: u64,
    is_closed: bool,
}

pub async fn show_session(args: ShowArgs, options: &Options) -> Result<u8> {
    let session = find_session(&args.log, options, args.session.unwrap_or_default()).await?;
    let query = AuditQuery { session, ..AuditQuery::default() };
    if options.json {
        return list::print_json(&args.log, options, query).await.map(|()| 0);
    }
    let (mut report, zone) = (SessionReport::default(), TimeZone::system());
    let print_batch = |batch: &[u8], _| {
        let lines = parse_records(batch).flat_map(|record| report.format_record(&record, &zone));
        terminal::print(&lines.map(|line| escape::line(&line) + "\n").collect::<String>())
    };
    args.log.read_batches(options, query, print_batch).await?;
    let SessionReport { call_count, refused_count, is_closed, .. } = report;
    let suffix = if is_closed { "" } else { " The session has no end on record." };
    terminal::print(&format!("\nCalls: {call_count}, of which {refused_count} refused.{suffix}\n"))?;
    Ok(0)
}

/// Returns the id of the only session that starts with `prefix`, or for an empty `prefix` that of the latest call.
async fn find_session(log: &LogSource, options: &Options, prefix: String) -> Result<String> {
    let types = match prefix.is_empty() {
        true => convert_types(&[EventType::Call]),
        false => convert_types(&[EventType::Call, EventType::SessionOpened, EventType::SessionClosed]),
    };
    let mut found: Option<String> = None;
    let search_batch = |batch: &[u8], _| {
        for id in parse_records(batch).map(|record| record.identity.session) {
            if let Some(previous) = found.as_ref().filter(|previous| **previous != id && !prefix.is_empty()) {
                return Err(Error::Failed(format!("both {previous} and {id} start with {prefix}")));
            }
            found = Some(id);
        }
        Ok(())
    };
    let query = AuditQuery { session: prefix.clone(), types, ..AuditQuery::default() };
    log.read_batches(options, query, search_batch).await?;
    match found {
        // A sub-agent's id extends its session's id.
        Some(id) => Ok(if prefix.len() > id.len() { prefix } else { id }),
        None if prefix.is_empty() => Err(Error::Failed("your records hold no call".into())),
        None => Err(Error::Failed(format!("your records hold no session {prefix}"))),
    }
}

impl SessionReport {
    fn format_record(&mut self, record @ Record { identity, event, .. }: &Record, zone: &TimeZone) -> Vec<String> {
        let time = describe::format_local_time(record, zone);
        let sub_agent = event.as_call().and_then(|call| call.sub_agent.as_ref());
        let sub_agent = sub_agent.map_or_default(|agent| format!(" (sub-agent {})", agent.profile));
        let time_of_day = time.rsplit(' ').next().unwrap_or_default();
        let prefix = format!("{time_of_day} #{}{sub_agent}", identity.call.unwrap_or_default());
        let mut lines = Vec::new();
        match event {
            Event::SessionOpened(session) => {
                lines.push(format!("Session {} of {} in {}", identity.session, identity.user, session.workspace));
                for directory in &session.added_directories {
                    let access = if directory.is_read_only { " (read-only)" } else { "" };
                    lines.push(format!("Added {}{access}", directory.path.display()));
                }
                lines.push(format!("Opened {time}, with {}", session.protections.join(", ")));
                lines.extend(self.update_policy(&session.policy));
                lines.extend(self.update_goal(&session.goal));
            }
            Event::Call(call) => {
                self.call_count += 1;
                if call.sub_agent.is_none() {
                    lines.extend(self.update_policy(&call.policy));
                }
                lines.extend(self.update_goal(&call.goal));
                let decision = call.decision.map_or_default(|decision| decision.to_string());
                lines.extend([String::new(), format!("{prefix} {}: {decision}", call.tool)]);
                lines.extend(quote_lines(&describe::describe_call(call)));
                if !call.rule.is_empty() && call.decision != Some(Decision::Allow) {
                    lines.push(format!("    {} ({})", call.reason, call.rule));
                }
                let files = call.scripts.iter().filter(|script| script.path.is_some());
                lines.extend(files.map(|script| format!("    script {}, hash {:.16}", script.name, script.hash)));
            }
            Event::Approval(approval) => {
                lines.push(format!("{prefix} {} {}", describe::get_label(event), describe::describe_answer(approval)));
                if approval.about != Subject::Command {
                    lines.extend(quote_lines(&approval.subject));
                }
            }
            Event::Result(result) => {
                let outcome = &result.outcome;
                self.refused_count += u64::from(outcome.error.is_refusal());
                lines.push(format!("{prefix} {}", describe::describe_outcome(outcome)));
                if !matches!(outcome.error, ErrorCode::Unspecified | ErrorCode::Denied) {
                    lines.extend(quote_lines(outcome.text.trim_end()));
                }
                lines.extend(outcome.changed_files.iter().map(|path| format!("    changed {path}")));
            }
            Event::SessionClosed(closed) => {
                self.is_closed = true;
                lines.extend([String::new(), format!("Closed {time}: {}", closed.reason)]);
            }
            _ => lines.push(format!("{prefix} {} {}", describe::get_label(event), describe::describe_event(record))),
        }
        lines
    }

    /// Returns a line if `policy` differs from the previous policy hash.
    fn update_policy(&mut self, policy: &str) -> Option<String> {
        (policy != self.policy).then(|| {
            self.policy = policy.into();
            format!("Policy {policy:.12}")
        })
    }

    /// Returns lines if `goal` differs from the previous goal.
    fn update_goal(&mut self, goal: &str) -> Vec<String> {
        // A call repeats only the start of a long goal.
        let [new, old] = [goal, &self.goal].map(|goal| &goal[..goal.floor_char_boundary(1000)]);
        if new.is_empty() || new == old {
            return Vec::new();
        }
        self.goal = goal.into();
        ["Goal:".into()].into_iter().chain(quote_lines(goal)).collect()
    }
}

/// The prefix keeps text from the session from being mistaken for a line of the report.
fn quote_lines(text: &str) -> impl Iterator<Item = String> {
    text.split('\n').map(|line| format!("    │ {line}"))
}
