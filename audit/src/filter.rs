//! Selects the records that match a query and that the reader may see.

use std::path::Path;

use jiff::Timestamp;
use memchr::memmem::Finder;
use paddock_policy::Decision;
use paddock_proto::v1::AuditQuery;

use crate::chain::Envelope;
use crate::event::{Event, Identity};
use crate::reader::split_lines;
use crate::record::Record;
use crate::usage::Owner;

pub struct Filter {
    query: AuditQuery,
    /// The one account whose records may be read.
    owner: Option<Owner>,
    /// In the log's time format, so that times compare as strings.
    since: Option<String>,
    until: Option<String>,
    /// A line that lacks one of these need not be parsed.
    needles: Vec<Finder<'static>>,
    needs_parsing: bool,
}

impl Filter {
    pub fn new(query: AuditQuery, owner: Option<Owner>) -> Self {
        let format_time = |micros| Timestamp::from_microsecond(micros).map_or_default(|time| format!("{time:.6}"));
        let AuditQuery { user, session, decision, path, host, text_hash, .. } = &query;
        let is_alphanumeric =
            |word: &&String| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let needles = [user, session, text_hash].into_iter().filter(is_alphanumeric).cloned();
        let needles = needles.chain(owner.as_ref().map(|owner| format!(r#""uid":{}"#, owner.uid)));
        let needles = needles.chain((!host.is_empty()).then(|| r#""host":"#.into()));
        Self {
            since: query.since_micros.map(format_time),
            until: query.until_micros.map(format_time),
            needles: needles.map(|needle| Finder::new(&needle).into_owned()).collect(),
            needs_parsing: owner.is_some()
                || [user, session, decision, path, host, text_hash].iter().any(|value| !value.is_empty()),
            owner,
            query,
        }
    }

    pub fn since(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.query.since_micros?).ok()
    }

    pub fn select_lines(&self, lines: &[u8]) -> Vec<u8> {
        let mut selected = Vec::new();
        for line in split_lines(lines).filter(|line| self.matches_line(line)) {
            selected.extend_from_slice(line);
            selected.push(b'\n');
        }
        selected
    }

    fn matches_line(&self, line: &[u8]) -> bool {
        if !self.needles.iter().all(|needle| needle.find(line).is_some()) {
            return false;
        }
        // A corrupt line has no known owner or fields, so it matches only a query that needs neither.
        let Some(Envelope { time, type_name, .. }) = Envelope::parse(line) else { return !self.needs_parsing };
        self.since.as_deref().is_none_or(|since| time >= since)
            && self.until.as_deref().is_none_or(|until| time < until)
            && (self.query.types.is_empty() || self.query.types.iter().any(|name| name == type_name))
            && (!self.needs_parsing || Record::parse(line).is_some_and(|record| self.matches_record(&record)))
    }

    fn matches_record(&self, Record { identity, event, .. }: &Record) -> bool {
        let AuditQuery { user, session, decision, path, host, text_hash, .. } = &self.query;
        let Identity { uid, user: record_user, .. } = identity;
        let sub_agent = event.as_call().and_then(|call| call.sub_agent.as_ref());
        self.owner.as_ref().is_none_or(|owner| *uid == Some(owner.uid) && *record_user == owner.user)
            && (user.is_empty() || record_user == user || uid.is_some_and(|uid| user.parse() == Ok(uid)))
            && (identity.session.starts_with(session) || sub_agent.is_some_and(|agent| agent.id == *session))
            && (decision.is_empty() || matches_decision(event, decision))
            && (path.is_empty() || matches_path(event, path))
            && (host.is_empty() || event.as_connection().is_some_and(|connection| matches_host(&connection.host, host)))
            && (text_hash.is_empty() || matches!(event, Event::Text(text) if text.blake3.starts_with(text_hash)))
    }
}

/// `deny` also matches a refused session and a path that the sandbox refused.
fn matches_decision(event: &Event, expected: &str) -> bool {
    let is_refusal = event.is_sandbox_refusal() || matches!(event, Event::SessionRefused(_));
    let mut decisions = event.get_decision().into_iter().chain(is_refusal.then_some(Decision::Deny));
    decisions.any(|decision| decision.to_string() == expected)
}

/// Matches `expected` or a path below it. The files that a command reads are not recorded, so its line is searched.
fn matches_path(event: &Event, expected: &str) -> bool {
    let Some(call) = event.as_call() else { return false };
    let workspace = Path::new(&call.workspace);
    let absolute = workspace.join(expected);
    let changed_files = if let Event::Result(result) = event { &*result.outcome.changed_files } else { &[] };
    let scripts = call.scripts.iter().filter_map(|script| script.path.as_ref());
    let mut paths = call.paths.iter().chain(changed_files).chain(scripts);
    let relative = absolute.strip_prefix(workspace).ok().and_then(Path::to_str).filter(|path| !path.is_empty());
    paths.any(|path| workspace.join(path).starts_with(&absolute))
        || call.get_command().is_some_and(|line| line.contains(relative.unwrap_or(expected)))
}

fn matches_host(host: &str, pattern: &str) -> bool {
    let [host, pattern] = [host, pattern].map(|name| name.trim_end_matches('.').to_ascii_lowercase());
    pattern.strip_prefix('*').map_or(host == pattern, |domain| host.ends_with(domain))
}
