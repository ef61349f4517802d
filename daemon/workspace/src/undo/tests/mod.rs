//! Tests the journal on real directories, without a sandbox.

mod conflicts;
mod crashes;
mod exclusions;
mod faults;
mod migration;
mod mutator;
mod random;
mod renames;
mod sessions;
mod storage;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use paddock_messages::undo::{Call, Checkpoint, RecordedChanges, Scope, UndoOptions};
use paddock_policy::{Account, Document, PathRules, Policy, UndoSettings};
use paddock_proto::v1::{ChangeReport, Selection, Span};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::files::Workspace;
use crate::files::tests::TestGuard;
use crate::watcher::{ChangedPaths, WatchFlags, Watcher};

struct Fixture {
    root: PathBuf,
    store: PathBuf,
    workspace: Workspace<'static>,
    rules: PathRules,
    settings: UndoSettings,
    _directory: TempDir,
}

/// A session, in which each call is a step of the current turn.
struct TestSession<'f> {
    recorder: Recorder<'f>,
    session_id: String,
    fixture: &'f Fixture,
    turn: u32,
    call_count: u64,
    warnings: Vec<String>,
    watcher: Watcher,
}

/// Each path's mode, and its content or target.
type Snapshot = BTreeMap<PathBuf, (u32, Vec<u8>)>;

impl Fixture {
    fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap().join("app");
        fs::create_dir(&root).unwrap();
        let fixture = Self {
            store: root.with_file_name("stores").join("first"),
            workspace: Workspace::open(&root, &TestGuard, 1000).unwrap(),
            rules: build_rules(""),
            settings: UndoSettings {
                enabled: true,
                max_file_size: 1 << 20,
                max_size: 1 << 30,
                max_age: Duration::from_secs(3600),
            },
            root,
            _directory: directory,
        };
        files.iter().for_each(|(path, content)| fixture.write(path, content));
        fixture
    }

    fn get_context(&self) -> JournalContext<'_> {
        JournalContext { workspace: &self.workspace, rules: &self.rules, store: &self.store, settings: &self.settings }
    }

    fn start_session(&self, session_id: &str) -> TestSession<'_> {
        let mut recorder = Recorder::new(self.get_context());
        recorder.allows_full_scan = false;
        TestSession {
            recorder,
            session_id: session_id.into(),
            fixture: self,
            turn: 1,
            call_count: 0,
            warnings: Vec::new(),
            watcher: Watcher::new().unwrap(),
        }
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.root.join(path).parent().unwrap()).unwrap();
        fs::write(self.root.join(path), content).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    fn exists(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    fn run_shell(&self, line: &str) {
        run_bash(&self.root, line);
    }

    fn diff(&self, span: Span, number: u64) -> (Vec<u8>, ChangeReport) {
        let mut patch = Vec::new();
        let report =
            History::open(self.get_context()).unwrap().diff(&build_selection(span, number), &mut patch).unwrap();
        (patch, report)
    }

    fn get_patch(&self) -> String {
        String::from_utf8(self.diff(Span::Unspecified, 0).0).unwrap()
    }

    fn undo(&self, span: Span, number: u64) -> ChangeReport {
        self.undo_with(&build_selection(span, number), UndoOptions::default())
    }

    fn undo_with(&self, selection: &Selection, options: UndoOptions) -> ChangeReport {
        History::open(self.get_context()).unwrap().undo(selection, options).unwrap()
    }

    fn undo_all(&self) -> ChangeReport {
        self.undo(Span::Unspecified, 0)
    }

    /// The concatenated content of every file in every store.
    fn read_all_stores(&self) -> Vec<u8> {
        take_snapshot(self.store.parent().unwrap()).into_values().flat_map(|(_, content)| content).collect()
    }
}

impl<'f> TestSession<'f> {
    /// Passes the queued events to the recorder and watches new directories, as a supervisor does before each request.
    fn sync_recorder(&mut self) -> &mut Recorder<'f> {
        let mut changed = ChangedPaths::empty();
        let result =
            self.watcher.read_events(|event| changed.add_event(&event.directory.join(event.name), event.flags));
        changed.is_complete &= result.is_ok();
        self.recorder.note_changes(changed);
        let mask = WatchFlags::ALL_EVENTS - WatchFlags::ACCESS - WatchFlags::OPEN - WatchFlags::CLOSE_NOWRITE;
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            let (directory, entries) = self.fixture.workspace.read_directory(&path).unwrap();
            self.watcher.add_watch(&directory, &path, mask).unwrap();
            let subdirectories = entries.iter().filter(|entry| entry.kind.is_dir() && entry.name != ".git");
            pending.extend(subdirectories.map(|entry| path.join(&entry.name)));
        }
        &mut self.recorder
    }

    fn begin_call(&mut self, scope: &Scope) -> Checkpoint {
        self.call_count += 1;
        let call = Call {
            session: self.session_id.clone(),
            number: self.call_count,
            turn: self.turn,
            step: self.call_count,
            ..Call::default()
        };
        let checkpoint = self.sync_recorder().begin_call(call, scope);
        self.warnings.extend(checkpoint.warning.iter().chain(&checkpoint.failure).cloned());
        checkpoint
    }

    fn end_call(&mut self) -> RecordedChanges {
        self.sync_recorder().end_call()
    }

    /// Replaces the recorder without letting it finish anything.
    fn kill_recorder(&mut self) {
        self.recorder = self.fixture.start_session("").recorder;
    }

    fn run_call(&mut self, scope: &Scope, action: impl FnOnce()) -> Vec<String> {
        self.begin_call(scope);
        action();
        let recorded = self.end_call();
        assert_eq!(recorded.warning, None);
        recorded.paths
    }

    fn run_shell(&mut self, line: &str) -> Vec<String> {
        let fixture = self.fixture;
        self.run_call(&Scope::Workspace, || fixture.run_shell(line))
    }

    fn run_file_tool(&mut self, name: &str, arguments: Value) -> Vec<String> {
        let (fixture, request) = (self.fixture, crate::files::tests::parse_request(name, arguments));
        self.run_call(&Scope::from(&request), || drop(fixture.workspace.run_tool(request)))
    }
}

fn build_rules(policy: &str) -> PathRules {
    let account = Account { name: "ada".into(), uid: 1000, home: "/home/ada".into(), ..Account::anonymous() };
    let policy = Policy::resolve(&[Document::parse("p.toml", policy.as_bytes()).unwrap()], &[], &account).unwrap();
    PathRules::new(policy.path_patterns()).unwrap()
}

fn build_selection(span: Span, number: u64) -> Selection {
    Selection { span: span.into(), number, ..Selection::default() }
}

#[track_caller]
fn run_bash(directory: &Path, line: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-ec", line]).current_dir(directory).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Ada").env(format!("GIT_{role}_EMAIL"), "ada@example.org");
    }
    let output = command.env("GIT_CEILING_DIRECTORIES", directory.parent().unwrap()).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Omits `.git`.
fn take_snapshot(root: &Path) -> Snapshot {
    let (mut snapshot, mut pending) = (Snapshot::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let file = path.symlink_metadata().unwrap();
        let content = match fs::read_link(&path) {
            Ok(target) => target.into_os_string().into_vec(),
            Err(_) if file.is_file() => fs::read(&path).unwrap(),
            Err(_) => Vec::new(),
        };
        if file.is_dir() {
            pending.extend(
                fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()).filter(|it| !it.ends_with(".git")),
            );
        }
        snapshot.insert(path.strip_prefix(root).unwrap().to_owned(), (file.mode(), content));
    }
    snapshot
}

#[track_caller]
fn assert_snapshots_equal(actual: &Snapshot, expected: &Snapshot, context: &str) {
    let differing: Vec<_> =
        actual.keys().chain(expected.keys()).filter(|it| actual.get(*it) != expected.get(*it)).collect();
    assert!(differing.is_empty(), "{context}: {differing:?} differ");
}

#[track_caller]
fn assert_notes(report: &ChangeReport, fragments: &[&str]) {
    let is_found = report.notes.iter().any(|note| fragments.iter().all(|fragment| note.contains(fragment)));
    assert!(is_found, "no note with {fragments:?} in {:?}", report.notes);
}

fn list_conflicts(report: &ChangeReport) -> Vec<&str> {
    report.conflicts.iter().map(|conflict| conflict.path.as_str()).collect()
}

fn list_lost_paths(report: &ChangeReport) -> Vec<&str> {
    report.lost.iter().map(|lost| lost.path.as_str()).collect()
}

/// Fails unless the undo that `report` describes has restored everything.
#[track_caller]
fn assert_complete(report: &ChangeReport) {
    assert!(report.conflicts.is_empty() && report.lost.is_empty() && !report.interrupted, "{report:?}");
}

fn generate_bytes(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
