//! Formats a `ChangeReport` as text and as JSON.

use jiff::{Timestamp, tz::TimeZone};
use paddock_client::escape;
use paddock_proto::v1::{ChangeKind, ChangeReport, Conflict, FileChange, JournalledCall};
use serde_json::{Value, json};

use crate::terminal::view::format_count;

const BAR_WIDTH: u64 = 40;
const NAME_WIDTH: usize = 60;

/// For example, "turn 2 of session 3f9a".
pub fn format_selection(report: &ChangeReport) -> String {
    let span = if report.span.is_empty() { String::new() } else { format!("{} of ", report.span) };
    format!("{span}session {}", report.session_id)
}

/// Whether an undo has restored everything that it selected.
pub fn is_complete(report: &ChangeReport) -> bool {
    report.conflicts.is_empty() && report.lost.is_empty() && !report.interrupted
}

pub fn format_path(file: &FileChange) -> String {
    if file.old_path.is_empty() { file.path.clone() } else { format!("{} => {}", file.old_path, file.path) }
}

pub fn get_kind_name(file: &FileChange) -> &'static str {
    match file.kind() {
        ChangeKind::Created => "created",
        ChangeKind::Deleted => "deleted",
        ChangeKind::Renamed => "renamed",
        ChangeKind::Modified | ChangeKind::Unspecified => "modified",
    }
}

/// Uses the format of `git diff --stat`.
pub fn format_stat(report: &ChangeReport) -> Vec<String> {
    let files = &report.files;
    let Some(max_changed_lines) = files.iter().map(|file| file.added + file.removed).max() else { return Vec::new() };
    let width = files.iter().map(|file| format_path(file).chars().count()).max().unwrap_or(0).min(NAME_WIDTH);
    let format_bar =
        |sign: &str, lines: u64| sign.repeat((lines * BAR_WIDTH).div_ceil(max_changed_lines.max(BAR_WIDTH)) as usize);
    let line = |file: &FileChange| {
        let size = if file.binary { "Bin".into() } else { (file.added + file.removed).to_string() };
        let (plus, minus) = (format_bar("+", file.added), format_bar("-", file.removed));
        format!(" {:width$} | {size:>3} {plus}{minus}", format_path(file)).trim_end().to_owned()
    };
    let total = format!(
        " {} changed, {}(+), {}(-)",
        format_count(files.len(), "file"),
        format_count(files.iter().map(|file| file.added).sum::<u64>(), "insertion"),
        format_count(files.iter().map(|file| file.removed).sum::<u64>(), "deletion"),
    );
    files.iter().map(line).chain([total]).collect()
}

pub fn format_log(report: &ChangeReport) -> Vec<String> {
    let heading = |call: &JournalledCall| {
        let mut fields = Vec::new();
        fields.extend((call.number > 0).then(|| format!("call {}", call.number)));
        fields.extend((call.turn > 0).then(|| format!("turn {}", call.turn)));
        fields.push(format!("{}step {}", if call.number == 0 { "between calls, after " } else { "" }, call.step));
        fields.extend((!call.agent.is_empty()).then(|| format!("agent {}", escape::line(&call.agent))));
        fields.extend(call.unattributed.then(|| "unattributed".into()));
        fields.extend(call.undone.then(|| "undone".into()));
        format!("{}: {} {}", fields.join(", "), call.tool, escape::line(&call.summary)).trim_end().to_owned()
    };
    let (mut lines, mut previous) = (Vec::new(), None::<&JournalledCall>);
    for call in &report.calls {
        let is_new_session = previous.is_none_or(|it| it.session_id != call.session_id);
        let is_new_goal = is_new_session || previous.is_some_and(|it| (it.turn, &it.goal) != (call.turn, &call.goal));
        lines.extend(is_new_session.then(|| format!("session {}", call.session_id)));
        lines.extend((is_new_goal && !call.goal.is_empty()).then(|| format!("goal: {}", escape::line(&call.goal))));
        let time = get_time(call).to_zoned_datetime(TimeZone::system());
        lines.push(format!("{}  {}", time.strftime("%Y-%m-%d %H:%M:%S"), heading(call)));
        lines.extend(call.paths.iter().map(|path| format!("    {path}")));
        previous = Some(call);
    }
    lines
}

fn get_time(call: &JournalledCall) -> Timestamp {
    Timestamp::from_millisecond(call.time_unix_ms as i64).unwrap_or_default()
}

pub fn to_json(report: &ChangeReport) -> Value {
    let non_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let files = report.files.iter().map(|file| {
        let FileChange { path, old_path, added, removed, binary, .. } = file;
        json!({
            "path": path, "change": get_kind_name(file), "old_path": non_empty(old_path),
            "added": added, "removed": removed, "binary": binary,
        })
    });
    let calls = report.calls.iter().map(|call| {
        let JournalledCall { number, turn, step, agent, tool, summary, paths, unattributed, undone, .. } = call;
        json!({
            "call": number, "turn": turn, "step": step, "agent": non_empty(agent), "tool": tool, "summary": summary,
            "paths": paths, "unattributed": unattributed, "undone": undone,
            "session": call.session_id, "goal": non_empty(&call.goal), "time": get_time(call).to_string(),
        })
    });
    let to_item = |Conflict { path, reason }: &Conflict| json!({"path": path, "reason": reason});
    json!({
        "session": non_empty(&report.session_id),
        "files": files.collect::<Value>(),
        "calls": calls.collect::<Value>(),
        "conflicts": report.conflicts.iter().map(to_item).collect::<Value>(),
        "lost": report.lost.iter().map(to_item).collect::<Value>(),
        "notes": report.notes,
    })
}
