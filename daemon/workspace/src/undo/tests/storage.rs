//! The store's limits and format.

use std::io::Write;

use super::*;

#[test]
fn content_is_deduplicated_and_not_reread_by_a_later_session() {
    let fixture = Fixture::with_files(&[]);
    (0..200).for_each(|index| fixture.write(&format!("f{index}"), generate_bytes(index % 2, 100_000)));
    std::thread::sleep(Duration::from_millis(25));
    let files_read = |session_id| {
        let total = std::sync::Mutex::new(None);
        fixture
            .start_session(session_id)
            .recorder
            .prepare_baseline(&|progress| *total.lock().unwrap() = progress.total);
        total.into_inner().unwrap()
    };
    assert_eq!([files_read("first"), files_read("later")], [Some(200), Some(0)]);
    assert!(fixture.read_all_stores().len() < 250_000);
}

#[test]
fn pruning_deletes_the_oldest_changes_first() {
    let mut fixture = Fixture::with_files(&[("still", "here")]);
    fixture.settings.max_size = 1 << 20;
    let (mut idle, mut session) = (fixture.start_session("idle"), fixture.start_session("s"));
    idle.run_shell("true");
    for round in 0..40 {
        session.run_call(&Scope::Workspace, || fixture.write("f", generate_bytes(round, 100_000)));
        assert!(fixture.read_all_stores().len() <= 1 << 20);
    }
    assert_eq!(session.warnings, [""; 0]);
    fixture.undo(Span::AfterStep, 38);
    assert_eq!(fs::read(fixture.root.join("f")).unwrap(), generate_bytes(37, 100_000));
    assert!(fixture.undo(Span::Call, 1).lost[0].reason.contains("history was dropped"));

    idle.run_shell("rm still f");
    assert_eq!(fixture.undo(Span::Call, 2).files.len(), 2);
}

#[test]
fn pruning_deletes_another_workspaces_baseline_before_its_history() {
    let mut fixtures = [0, 1].map(|_| Fixture::with_files(&[("f", "old")]));
    fixtures[1].store = fixtures[0].store.with_file_name("second");
    for (seed, fixture) in (0..).zip(&mut fixtures) {
        fixture.settings.max_size = 1 << 20;
        fixture.write("large", generate_bytes(seed, 420_000));
        fixture.start_session("s").run_shell("echo new >f");
    }
    for (seed, fixture) in (0..).zip(&fixtures) {
        fixture.undo_all();
        fixture.start_session("later").run_shell("rm large");
        fixture.undo_all();
        assert!(
            fixture.read("f") == "old"
                && fs::read(fixture.root.join("large")).unwrap() == generate_bytes(seed, 420_000)
        );
    }
}

#[test]
fn pruning_deletes_expired_history_in_every_workspace() {
    let (abandoned, mut fixture) =
        (Fixture::with_files(&[("f", "abandoned")]), Fixture::with_files(&[("f", "expired")]));
    fixture.store = abandoned.store.with_file_name("second");
    abandoned.start_session("s").run_shell("rm f");
    fixture.start_session("s").run_shell("rm f");
    fixture.settings.max_age = Duration::from_millis(20);
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(list_lost_paths(&fixture.undo_all()), ["."]);
    fixture.start_session("later").run_shell("true");
    let stored = fixture.read_all_stores();
    assert!(["abandoned", "expired"].iter().all(|text| memchr::memmem::find(&stored, text.as_bytes()).is_none()));
    assert!(abandoned.undo(Span::Turn, 0).lost[0].reason.contains("history was dropped"));
}

#[test]
fn incomplete_checkpoint_warns_before_the_call() {
    let mut fixture = Fixture::with_files(&[("small", "old")]);
    fixture.write("large", generate_bytes(0, 200_000));
    fixture.settings.max_size = 100_000;
    let mut session = fixture.start_session("s");
    session.begin_call(&Scope::Workspace);
    assert!(session.warnings[0].starts_with("changes to 1 file cannot be undone, because the undo store has no room"));
    fixture.run_shell("echo new | tee small large");
    session.end_call();
    assert_eq!(list_lost_paths(&fixture.undo_all()), ["large"]);
    assert_eq!(fixture.read("small"), "old");
}

#[test]
fn store_of_another_version_is_not_modified() {
    let fixture = Fixture::with_files(&[]);
    fixture.start_session("s").run_shell("touch f");
    fs::write(fixture.store.join("index"), "paddock undo v3\n01234567").unwrap();
    let (before, mut session) = (fixture.read_all_stores(), fixture.start_session("later"));
    assert!(session.begin_call(&Scope::Workspace).failure.unwrap().contains("another version"));
    assert_eq!(fixture.read_all_stores(), before);
}

#[test]
fn torn_write_does_not_corrupt_later_records() {
    let fixture = Fixture::with_files(&[("f", "0")]);
    fixture.start_session("s").run_shell("echo 1 >f");
    for name in ["changes", "index", "pack-0", "tree-0"] {
        fs::File::options().append(true).open(fixture.store.join(name)).unwrap().write_all(b"\x09torn").unwrap();
    }
    fixture.start_session("later").run_shell("echo 2 >f");
    fixture.undo_all();
    assert_eq!(fixture.read("f"), "1\n");
}

#[test]
fn corrupt_content_is_never_restored() {
    let fixture = Fixture::with_files(&[("f", "old")]);
    fixture.start_session("s").run_shell("printf new >f");
    fs::write(fixture.store.join("pack-0"), "OLDnew").unwrap();
    assert_eq!(fixture.undo_all().conflicts[0].reason, "cannot be restored: its saved content is damaged");
    assert_eq!((fixture.read("f"), take_snapshot(&fixture.root).len()), ("new".into(), 2));
}

#[test]
fn appends_to_a_large_file_add_only_their_chunks() {
    let fixture = Fixture::with_files(&[]);
    fixture.write("data", generate_bytes(0, 900_000));
    let mut session = fixture.start_session("s");
    (0..10).for_each(|_| drop(session.run_shell("echo line >>data")));
    assert!(fixture.read_all_stores().len() < 1_600_000);
    assert_complete(&fixture.undo_all());
    assert_eq!(fs::read(fixture.root.join("data")).unwrap(), generate_bytes(0, 900_000));
}

#[test]
fn content_is_compressed() {
    let fixture = Fixture::with_files(&[]);
    fixture.write("text", (0..40_000).map(|number| format!("line number {number}\n")).collect::<String>());
    fixture.start_session("s").run_shell("rm text");
    assert!(fixture.read_all_stores().len() < 200_000);
}

#[test]
fn source_is_saved_before_ignored_files() {
    let mut fixture = Fixture::with_files(&[(".gitignore", "*.db")]);
    fixture.settings.max_size = 1 << 20;
    fixture.write("source", generate_bytes(0, 400_000));
    fixture.write("a.db", generate_bytes(1, 300_000));
    fixture.write("b.db", generate_bytes(2, 100_000));
    fixture.start_session("s").run_shell("rm source *.db");
    assert_eq!(list_lost_paths(&fixture.undo_all()), ["a.db"]);
    assert!(fixture.exists("source") && fixture.exists("b.db"));
}

#[test]
fn command_that_writes_more_than_the_store_holds_is_undone_within_the_limit() {
    let mut fixture = Fixture::with_files(&[("src/f", "old")]);
    fixture.settings.max_size = 1 << 20;
    let before = take_snapshot(&fixture.root);
    fixture.start_session("s").run_call(&Scope::Workspace, || {
        fixture.run_shell("rm -r src");
        (0..1500).for_each(|index| fixture.write(&format!("out/{index}"), generate_bytes(index, 4096)));
    });
    let report = fixture.undo_all();
    assert_complete(&report);
    assert_notes(&report, &["--redo cannot restore"]);
    assert_snapshots_equal(&take_snapshot(&fixture.root), &before, "undo");
    assert!(fixture.read_all_stores().len() <= 1 << 20);
}

#[test]
fn damaged_store_is_rebuilt_before_the_next_write() {
    for damage in [
        "rm -r $PWD",
        "rm -r ../*",
        "rm pack-0",
        "truncate -s 0 *",
        "truncate -s 3 pack-0",
        "truncate -s 30 index",
        "rm tree-0",
        "echo garbage garbage garbage garbage >index",
    ] {
        let fixture = Fixture::with_files(&[("f", "old"), ("g", "old too")]);
        let mut session = fixture.start_session("s");
        session.run_shell("touch first");
        run_bash(&fixture.store, damage);
        let before = take_snapshot(&fixture.root);
        session.begin_call(&Scope::Workspace);
        fixture.run_shell("rm f g");
        session.kill_recorder();
        assert_complete(&fixture.undo(Span::Call, 2));
        assert_snapshots_equal(&take_snapshot(&fixture.root), &before, damage);
    }
}

#[test]
fn damaged_log_entry_is_not_skipped() {
    let fixture = Fixture::with_files(&[]);
    ["a", "b"].iter().for_each(|name| drop(fixture.start_session(name).run_shell(&format!("touch {name}"))));
    run_bash(&fixture.store, "truncate -s -9 changes");
    assert!(fixture.undo(Span::Turn, 0).lost[0].reason.contains("damaged") && fixture.exists("a"));
}

#[test]
fn a_call_does_not_measure_the_other_stores() {
    let (other, mut fixture) = (Fixture::with_files(&[]), Fixture::with_files(&[("f", "old")]));
    (fixture.store, fixture.settings.max_size) = (other.store.with_file_name("second"), 1 << 20);
    other.start_session("s").run_shell("touch f");
    // Only a measurement finds this file, and it would then fill the account's budget.
    fs::write(other.store.join("unreported"), vec![0; 2 << 20]).unwrap();
    fixture.start_session("s").run_shell("rm f");
    assert_complete(&fixture.undo_all());
    assert_complete(&other.undo_all());
}
