//! Protects the state of an interrupted rebase or cherry-pick that makes `--continue` run a program.

use std::path::Path;

use bstr::ByteSlice;

use crate::path_protection::collector::Collector;
use crate::path_protection::restrictions::GitRole;
use paddock_sys::paths;
use paddock_workspace::git;
use paddock_workspace::git::config::{self, Entry};

pub const REBASE_TODO: &str = "rebase-merge/git-rebase-todo";

const SEQUENCER_REASON: &str = "git runs what it names outside the sandbox, at `--continue`";

/// git runs any other strategy as the program `git-merge-NAME`.
const BUILT_IN_STRATEGIES: &[&str] = &["octopus", "ort", "ours", "recursive", "resolve", "subtree"];

/// The entry that stands for `line` of a todo list, if that is an `exec` command.
pub fn parse_exec_line(line: &[u8]) -> Option<Entry> {
    let line = line.trim_ascii();
    let is_exec = line.starts_with(b"exec") || line.starts_with(b"x");
    is_exec.then(|| Entry::from_name("rebase.exec", line))?
}

fn is_custom_strategy(name: &[u8]) -> bool {
    !BUILT_IN_STRATEGIES.iter().any(|known| known.as_bytes() == name.trim_ascii_end())
}

impl Collector<'_> {
    /// State that names no program stays writable, so that a session can resolve conflicts over several calls.
    pub(super) fn protect_sequencer_state(&mut self, git_dir: &Path) {
        self.protect_state_file(&git_dir.join(REBASE_TODO), |content| {
            let commands: Vec<_> = content.lines().filter_map(parse_exec_line).collect();
            (!commands.is_empty()).then_some(GitRole::Config(commands))
        });
        self.protect_state_file(&git_dir.join("rebase-merge/strategy"), |content| {
            is_custom_strategy(content).then_some(GitRole::Other)
        });
        self.protect_state_file(&git_dir.join("sequencer/opts"), |content| {
            let is_unsafe =
                |entry: &Entry| entry.is_include() || entry.key == "strategy" && is_custom_strategy(&entry.value);
            config::parse(content).map_or(true, |entries| entries.iter().any(is_unsafe)).then_some(GitRole::Other)
        });
    }

    /// `classify` returns a role if the content names a program.
    fn protect_state_file(&mut self, file: &Path, classify: impl Fn(&[u8]) -> Option<GitRole>) {
        let Some(directory) = file.parent().and_then(|directory| self.stat_dependency(directory)) else { return };
        let is_symlink = self.stat_dependency(file).is_some_and(|metadata| metadata.is_symlink());
        // A symlink could lead to a path that the sandbox and the host resolve differently.
        let role = match paths::read_small_file(file, git::MAX_FILE_BYTES) {
            _ if is_symlink || directory.is_symlink() => Some(GitRole::Other),
            Ok(content) => classify(&content),
            Err(error) => (!paths::is_not_found(&error)).then_some(GitRole::Other),
        };
        if let Some(role) = role {
            self.protect(file, SEQUENCER_REASON, role, false);
        }
    }
}
