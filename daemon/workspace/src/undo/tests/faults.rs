//! Random histories with ignored files, git operations, kills and full disks. Each undo must restore the previous
//! turn's state exactly, or name every path that differs from it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use paddock_proto::v1::ChangeKind;

use super::mutator::{RandomMutator, list_seeds};
use super::*;

const NAMES: &[&[u8]] = &[b"a", b"b", b"c", b"d", b"x.log", b"ignored"];
const NAMES_WITH_REGENERABLE: &[&[u8]] = &[b"a", b"b", b"c", b"d", b"x.log", b"ignored", b"node_modules"];
const GIT_COMMANDS: &[&str] = &[
    "git add -A; git commit -qm Next",
    "git add a b",
    "git stash -qu",
    "git stash pop -q",
    "git stash clear",
    "git branch -D topic",
    "git checkout -qf topic",
    "git checkout -qB other",
    "git reset -q --hard HEAD~",
    "git clean -fdXq",
    "git tag -f v1; git gc -q --prune=now",
];
const PRINT_GIT_STATE: &str = "git symbolic-ref HEAD; git show-ref --head; git ls-files -s; git stash list";
/// Set to a small file system when the test runs itself in a mount namespace.
const SMALL_DISK_VARIABLE: &str = "PADDOCK_TEST_SMALL_DISK";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Nothing may be lost.
    Kills,
    /// Kills, regenerable directories, and a store that holds neither every file nor the whole history.
    Limits,
    /// Kills, and a disk that is full under both the store and the workspace.
    FullDisk,
}

/// Fills the file system of `fixture` until it is dropped.
struct DiskFiller(PathBuf);

impl DiskFiller {
    fn new(fixture: &Fixture) -> Self {
        let path = fixture.root.with_file_name("filler");
        let mut file = fs::File::options().append(true).create(true).open(&path).unwrap();
        assert_eq!(
            std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err().kind(),
            std::io::ErrorKind::StorageFull
        );
        Self(path)
    }
}

impl Drop for DiskFiller {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn run_history(seed: u64, fault: Fault) {
    let mut fixture = Fixture::with_files(&[(".gitignore", "*.log\nignored\nnode_modules\n")]);
    if fault == Fault::Limits {
        (fixture.settings.max_file_size, fixture.settings.max_size) = (60_000, 64 << 10);
    }
    let (fixture, mut random) = (&fixture, Rng::with_seed(!seed));
    let names = if fault == Fault::Limits { NAMES_WITH_REGENERABLE } else { NAMES };
    let mut mutator = RandomMutator { random: Rng::with_seed(seed), root: &fixture.root, mmap_writer: None, names };
    (0..10).for_each(|_| mutator.simulate_command(false));
    let format = ["files", "reftable"][seed as usize % 2];
    fixture.run_shell(&format!(
        "git init -qb main --ref-format={format}; git add -A; git commit -qm First --allow-empty; git branch topic; git commit -qm Second --allow-empty"
    ));
    let read_state = || (take_snapshot(&fixture.root), run_bash(&fixture.root, PRINT_GIT_STATE));
    let (mut states, mut session) = (vec![read_state()], fixture.start_session("s"));
    for turn in 1..=8 {
        session.turn = turn;
        let tool_call = (random.u8(..4) == 0).then(|| mutator.generate_tool_call());
        let request = tool_call.map(|(name, arguments)| crate::files::tests::parse_request(name, arguments));
        let fill_disk = |is_due: bool| (fault == Fault::FullDisk && is_due).then(|| DiskFiller::new(fixture));
        let filler = fill_disk(turn > 1 && random.u8(..6) == 0);
        session.begin_call(&request.as_ref().map_or(Scope::Workspace, Scope::from));
        drop(filler);
        match request {
            Some(request) => drop(fixture.workspace.run_tool(request)),
            None if random.u8(..3) == 0 => {
                fixture.run_shell(&format!("({}) || true", random.choice(GIT_COMMANDS).unwrap()))
            }
            None => mutator.simulate_command(false),
        }
        session.recorder.write_heartbeat();
        let _filler = fill_disk(random.u8(..3) == 0);
        match random.u8(..6) {
            0 => session.kill_recorder(),
            1 => drop((session.kill_recorder(), session.end_call())),
            _ => drop(session.end_call()),
        }
        states.push(read_state());
    }

    while let (Some(current), Some(expected)) = (states.pop(), states.last()) {
        let context = format!("seed {seed}, undo of turn {}", states.len());
        // A turn without a visible change may have no entry, and then the last turn is an earlier one.
        let previous_turn = states.len() as u32 - 1;
        let all_later =
            Selection { turn: previous_turn.max(1), ..build_selection(Span::AfterStep, previous_turn.into()) };
        let selection = if current == *expected { all_later } else { build_selection(Span::Turn, 0) };
        let filler = (fault == Fault::FullDisk && random.u8(..3) == 0).then(|| DiskFiller::new(fixture));
        let mut report = run_interrupted_undo(fixture, &selection, &mut random);
        if filler.is_some()
            && (!report.conflicts.is_empty() || report.notes.concat().contains("could not be journalled"))
        {
            drop(filler);
            let renames = report.files;
            report = fixture.undo_with(&selection, UndoOptions::default());
            report.files.splice(..0, renames);
        }
        let actual = read_state();
        if report.conflicts.is_empty() && report.lost.is_empty() {
            assert_snapshots_equal(&actual.0, &expected.0, &format!("{context}: {report:?}"));
            assert_eq!(actual.1, expected.1, "{context}: {report:?}");
        } else {
            assert!(fault != Fault::Kills, "{context}: {report:?}");
            return assert_differences_are_named(&actual, expected, &report, &context);
        }
    }
}

/// Cancels or kills the undo at a random point, and then runs it again.
fn run_interrupted_undo(fixture: &Fixture, selection: &Selection, random: &mut Rng) -> ChangeReport {
    let (remaining_checks, is_killed) = (Cell::new(random.i32(0..12)), random.bool());
    let is_cancelled = || match remaining_checks.replace(remaining_checks.get() - 1) {
        ..=0 if is_killed => resume_unwind(Box::new(())),
        count => count <= 0,
    };
    let first_run = catch_unwind(AssertUnwindSafe(|| {
        let mut history = History::open(fixture.get_context()).unwrap();
        history.is_cancelled = &is_cancelled;
        history.undo(selection, UndoOptions::default()).unwrap()
    }));
    match first_run {
        Ok(report) if !report.interrupted => report,
        Err(panic) if !panic.is::<()>() => resume_unwind(panic),
        first_run => {
            let mut report = fixture.undo_with(selection, UndoOptions::default());
            report.files.splice(..0, first_run.map_or_default(|first| first.files));
            report
        }
    }
}

fn assert_differences_are_named(
    actual: &(Snapshot, String),
    expected: &(Snapshot, String),
    report: &ChangeReport,
    context: &str,
) {
    let mut named: Vec<_> = report.lost.iter().chain(&report.conflicts).map(|it| PathBuf::from(&it.path)).collect();
    if named.contains(&".".into()) {
        return;
    }
    for rename in report.files.iter().filter(|file| file.kind() == ChangeKind::Renamed) {
        let moved = named
            .iter()
            .filter_map(|path| Some(Path::new(&rename.path).join(path.strip_prefix(&rename.old_path).ok()?)));
        named.extend(moved.collect::<Vec<_>>());
    }
    let is_named = |path: &Path| named.iter().any(|named| path.starts_with(named) || named.starts_with(path));
    // The path of a directory that could not be renamed back is in the reason.
    let is_in_reason = |path: &Path| {
        let is_rename_target =
            |path: &Path| report.conflicts.iter().any(|it| it.reason.contains(&format!("back to {}:", path.display())));
        path.ancestors().any(is_rename_target)
    };
    for path in actual.0.keys().chain(expected.0.keys()).filter(|path| actual.0.get(*path) != expected.0.get(*path)) {
        assert!(is_named(path) || is_in_reason(path), "{context}: {path:?} differs and is not named in {report:?}");
    }
    assert!(actual.1 == expected.1 || is_named(Path::new(".git")), "{context}: git's state differs after {report:?}");
}

#[test]
fn histories_with_kills_are_restored_exactly() {
    list_seeds(10).for_each(|seed| run_history(seed, Fault::Kills));
}

#[test]
fn histories_past_the_limits_are_restored_or_named() {
    list_seeds(10).for_each(|seed| run_history(seed, Fault::Limits));
}

#[test]
fn histories_on_a_full_disk_are_restored_or_named() {
    if std::env::var_os(SMALL_DISK_VARIABLE).is_some() {
        return list_seeds(10).for_each(|seed| run_history(seed, Fault::FullDisk));
    }
    let (disk, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
    let output = Command::new("unshare")
        .args(["-Urm", "sh", "-ec", r#"mount -t tmpfs -o size=8m none "$TMPDIR"; exec "$@""#, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--include-ignored", "--exact", thread.name().unwrap()])
        .envs([(SMALL_DISK_VARIABLE, disk.path()), ("TMPDIR", disk.path())])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}
