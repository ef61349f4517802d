//! The changes that a replay found, by account and rule.

use std::collections::BTreeMap;

use paddock_audit::{Event, Record};
use paddock_policy::Access;
use serde_json::{Value, json};

use super::compare::{Comparison, Permission};
use paddock_client::escape;

use crate::{
    commands::audit::{describe_call, describe_request},
    error::Result,
    terminal,
    terminal::view::format_count,
};

const MAX_EXAMPLES: usize = 10;
const MAX_SUBJECT_CHARACTERS: usize = 200;

#[derive(Default)]
pub struct Report {
    lists_all: bool,
    is_json: bool,
    pending_output: String,
    compared_count: usize,
    changed_count: usize,
    unknown_count: usize,
    groups: BTreeMap<ChangeKey, ChangeGroup>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChangeKey {
    user: String,
    rule: String,
    before: Permission,
    after: Permission,
}

#[derive(Default)]
struct ChangeGroup {
    count: usize,
    /// The first few subjects, each with its count.
    examples: Vec<(String, usize)>,
}

impl Report {
    pub fn new(lists_all: bool, is_json: bool) -> Self {
        Self { lists_all, is_json, ..Self::default() }
    }

    pub fn add_comparison(&mut self, record: &Record, comparison: Comparison) {
        self.unknown_count += usize::from(matches!(comparison, Comparison::Unknown));
        self.compared_count += usize::from(matches!(comparison, Comparison::Same | Comparison::Changed { .. }));
        let Comparison::Changed { before, after, rule, reason } = comparison else { return };
        self.changed_count += 1;
        let subject = match &record.event {
            Event::SessionOpened(session) => format!("a session in {}", session.workspace),
            Event::Request(request) => describe_request(request),
            Event::Network(connection) => format!("{}:{}", connection.host, connection.port),
            event => event.as_call().map_or_default(describe_call),
        };
        let key = ChangeKey { user: record.identity.user.clone(), rule, before, after };
        if self.lists_all && self.is_json {
            let mut change = key.to_json();
            (change["time"], change["session"]) = (json!(record.time), json!(record.identity.session));
            (change["subject"], change["reason"]) = (json!(subject), json!(reason));
            self.pending_output += &(escape::json(&change.to_string()) + "\n");
        } else if self.lists_all {
            let line = format!(
                "{:.19}Z {} {:.8} {}: {subject}",
                record.time,
                key.user,
                record.identity.session,
                key.describe_change()
            );
            self.pending_output += &(escape::line(&line) + "\n");
        } else {
            self.groups.entry(key).or_default().add_subject(escape::truncate(&subject, MAX_SUBJECT_CHARACTERS));
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        terminal::print(&std::mem::take(&mut self.pending_output))
    }

    pub fn print_summary(self) -> Result<()> {
        let Self { compared_count, changed_count, unknown_count, groups, .. } = &self;
        if self.is_json {
            let changes: Vec<_> = groups.iter().map(|(key, group)| group.to_json(key)).collect();
            return terminal::print_json(
                &json!({"judged": compared_count, "changed": changed_count, "unknown": unknown_count, "changes": changes}),
            );
        }
        let (mut lines, mut user) = (Vec::new(), None);
        for (key, ChangeGroup { count, examples }) in groups {
            lines.extend((user.replace(&key.user) != Some(&key.user)).then(|| key.user.clone()));
            lines.push(format!("  {}: {count}", key.describe_change()));
            lines.extend(examples.iter().map(|(subject, count)| format!("    {count:>6}  {subject}")));
            let other_count = count - examples.iter().map(|(_, count)| count).sum::<usize>();
            lines.extend((other_count > 0).then(|| format!("    {other_count:>6}  others, which --all lists")));
        }
        lines.push(match compared_count {
            0 => "No decision on record matches, so nothing was compared.".into(),
            _ => format!("{changed_count} of {} would change.", format_count(*compared_count, "decision")),
        });
        lines.extend((*unknown_count > 0).then(|| {
            format!("{unknown_count} more cannot be replayed: the log lacks their session's start or their command.")
        }));
        terminal::print(&lines.iter().map(|line| escape::line(line) + "\n").collect::<String>())
    }
}

impl ChangeKey {
    fn describe_change(&self) -> String {
        let Self { before, after, rule, .. } = self;
        let describe_permission = |Permission { decision, access, approver }: &Permission| match (approver, access) {
            (Some(approver), _) => format!("{decision} {approver}"),
            (_, Some(Access::Read)) if before.decision == after.decision => format!("{decision} (read-only)"),
            _ => decision.to_string(),
        };
        format!("{} -> {} ({rule})", describe_permission(before), describe_permission(after))
    }

    fn to_json(&self) -> Value {
        let Self { user, rule, before, after } = self;
        json!({
            "user": user, "rule": rule, "before": before.decision, "after": after.decision,
            "access_before": before.access, "access_after": after.access,
            "approver_before": before.approver, "approver_after": after.approver,
        })
    }
}

impl ChangeGroup {
    fn add_subject(&mut self, subject: String) {
        self.count += 1;
        match self.examples.iter().position(|(example, _)| *example == subject) {
            Some(index) => self.examples[index].1 += 1,
            None if self.examples.len() < MAX_EXAMPLES => self.examples.push((subject, 1)),
            None => {}
        }
    }

    fn to_json(&self, key: &ChangeKey) -> Value {
        let mut change = key.to_json();
        change["count"] = self.count.into();
        change["examples"] =
            self.examples.iter().map(|(subject, count)| json!({"subject": subject, "count": count})).collect();
        change
    }
}
