//! Tests the tracker and the restore on real repositories, without a sandbox.

mod conflicts;
mod restoring;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use paddock_policy::{Account, PathRules, Policy, UndoSettings};
use tempfile::TempDir;

use super::restore::GitRestoreOutcome;
use super::*;
use crate::files::Workspace;
use crate::files::tests::TestGuard;
use crate::undo::JournalContext;
use crate::undo::store::Store;

const FORMATS: &[&str] = &["", "--ref-format=reftable", "--ref-format=reftable --object-format=sha256"];
/// Two commits on `main`, an unmerged branch, a tag, two stashes and a staged file.
const HISTORY: &str = "
    echo 1 > a; echo 1 > b; git add .; git commit -qm first; git tag -am release v1
    git switch -qc topic; echo topic > a; git commit -qam topic; git switch -q main
    echo 2 > a; git commit -qam second
    for n in 1 2; do echo stash$n > b; git stash -q; done
    echo new > c; git add c";
const PRINT_STATE: &str = "
    git rev-parse --symbolic-full-name HEAD; git show-ref -d --head; git ls-files -sv; git stash list
    git log -g --all --date=raw --format='%gD %H %gn %ge %gs' | sort; git fsck --no-dangling --no-progress
    ls $(git rev-parse --git-dir) | grep -E 'MERGE_(HEAD|MSG)|rebase|sequencer' || true";

struct Fixture {
    root: PathBuf,
    store_path: PathBuf,
    workspace: Workspace<'static>,
    rules: PathRules,
    settings: UndoSettings,
    dot_gits: Vec<&'static str>,
    _directory: TempDir,
}

struct Journal<'f> {
    fixture: &'f Fixture,
    store: Store,
    tracker: GitTracker,
    entries: Vec<Vec<GitChange>>,
}

impl Fixture {
    fn with_history(format: &str) -> Self {
        Self::from_script(&format!("git init -qb main {format}; {HISTORY}"))
    }

    fn from_script(script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap().join("app");
        std::fs::create_dir(&root).unwrap();
        run_script(&root, script);
        let policy = Policy::resolve(&[], &[], &Account::anonymous()).unwrap();
        Self {
            store_path: root.with_file_name("stores").join("first"),
            workspace: Workspace::open(&root, &TestGuard, 1000).unwrap(),
            rules: PathRules::new(policy.path_patterns()).unwrap(),
            settings: UndoSettings { max_size: 1 << 30, max_age: Duration::from_secs(3600), ..policy.undo().clone() },
            dot_gits: vec![".git"],
            root,
            _directory: directory,
        }
    }

    fn get_context(&self) -> JournalContext<'_> {
        let (workspace, rules) = (&self.workspace, &self.rules);
        JournalContext { workspace, rules, store: &self.store_path, settings: &self.settings }
    }

    fn run_script(&self, script: &str) -> String {
        run_script(&self.root, script)
    }

    fn read_state(&self) -> String {
        self.run_script(PRINT_STATE)
    }

    fn list_dot_gits(&self) -> impl Iterator<Item = &Path> {
        self.dot_gits.iter().map(Path::new).filter(|path| self.root.join(path).exists())
    }

    fn open_journal(&self) -> Journal<'_> {
        let store = self.get_context().open_store().unwrap();
        Journal { fixture: self, store, tracker: GitTracker::default(), entries: Vec::new() }
    }
}

impl Journal<'_> {
    /// Runs `script` as a call, and returns the paths of its changes.
    fn run_call(&mut self, script: &str) -> Vec<String> {
        self.tracker.refresh(&self.fixture.get_context(), &self.store.objects, self.fixture.list_dot_gits());
        self.store.objects.flush().unwrap();
        self.fixture.run_script(script);
        self.record_changes()
    }

    fn record_changes(&mut self) -> Vec<String> {
        let changes =
            self.tracker.scan_changes(&self.fixture.get_context(), &self.store.objects, self.fixture.list_dot_gits());
        self.store.objects.flush().unwrap();
        let listed = changes.iter().filter(|change| !change.is_housekeeping());
        let paths = listed.map(|change| change.get_path().display().to_string()).collect();
        self.entries.push(changes);
        paths
    }

    fn revert_entries(&self, entries: &[Vec<GitChange>], dry_run: bool) -> GitRestoreOutcome {
        let numbered = entries.iter().zip(1..).flat_map(|(changes, id)| changes.iter().map(move |change| (id, change)));
        let selected: Vec<_> = numbered.filter(|(_, change)| !change.is_housekeeping()).collect();
        let housekeeping: Vec<_> = self.entries.iter().flatten().filter(|change| change.is_housekeeping()).collect();
        let outcome =
            restore_changes(&self.fixture.get_context(), &self.store.objects, &selected, &housekeeping, dry_run);
        self.store.objects.flush().unwrap();
        outcome
    }

    fn undo_all(&self) -> GitRestoreOutcome {
        self.revert_entries(&self.entries, false)
    }
}

#[track_caller]
fn assert_complete(outcome: &GitRestoreOutcome, description: &str) {
    assert!(
        outcome.conflicts.is_empty() && outcome.lost.is_empty(),
        "{description}: {:?} {:?}",
        outcome.conflicts,
        outcome.lost
    );
}

fn list_paths(items: &[(PathBuf, String)]) -> Vec<&str> {
    items.iter().map(|(path, _)| path.to_str().unwrap()).collect()
}

fn run_script(directory: &Path, script: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-ec", script]).current_dir(directory).env("GIT_CEILING_DIRECTORIES", directory.parent().unwrap());
    command.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_SYSTEM", "/dev/null"), ("GIT_EDITOR", "true")]);
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Ada L").env(format!("GIT_{role}_EMAIL"), "ada@example.org");
    }
    let output = command.env("TZ", "XYZ+3:30").output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
