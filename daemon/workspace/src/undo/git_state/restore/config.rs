//! Restores a config in place and key by key, because its file holds credentials and settings that are not journalled.

use std::io;
use std::path::Path;

use super::plan::{Chain, Problem, Step};
use crate::files::error::describe_io_error;
use crate::git::config_update::restore_snapshot;
use crate::undo::git_state::change::{GitChange, Value};
use crate::undo::store::Objects;

/// Reverts `chain` in `file`, and returns the step that it has executed.
pub fn restore_config<'c>(file: &Path, objects: &Objects, chain: Chain<'c>, dry_run: bool) -> Step<'c> {
    // What the user changed between two calls is in neither run of consecutive changes, and so it stays.
    let runs = chain.chunk_by(|(_, earlier), (_, later)| earlier.after == later.before).rev();
    let restore_run = |run: &[(u64, &GitChange)]| {
        let (from, to) = (&run[run.len() - 1].1.after, &run[0].1.before);
        restore_snapshot(file, &from.read_content(objects)?, &to.read_content(objects)?, dry_run)
    };
    let problem = match runs.map(restore_run).collect::<io::Result<Vec<_>>>().map(|keys| keys.concat()) {
        Ok(keys) if keys.is_empty() => None,
        Ok(keys) => Some(format!("changed since: {}", keys.join(", ").escape_debug())),
        Err(error) => Some(format!("cannot be restored: {}", describe_io_error(&error))),
    };
    let current = chain.last().map_or(Value::Absent, |(_, change)| change.after.clone());
    let target = chain.first().map_or(Value::Absent, |(_, change)| change.before.clone());
    let mut step = Step { chain, current, target, merged_index: None, remaining_count: 0, problem: None };
    if let Some(reason) = problem {
        step.cancel(Some(Problem::Conflict(reason)));
    }
    step
}
