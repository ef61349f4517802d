use super::*;

const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

#[test]
fn each_operation_is_undone_and_redone_in_each_format() {
    let scripts = [
        "git commit -qm third",
        "git branch -qD topic; git tag -d v1; git stash clear",
        "git checkout -qf topic; git stash drop -q",
        "git branch -qm topic topic/nested; git pack-refs --all",
        "git reset -q --hard; git merge topic || true",
        "git reset -q --hard; git rebase topic || true",
        "git checkout -q --detach; git update-index --skip-worktree b; git rm -q --cached a",
    ];
    for format in FORMATS {
        let fixture = Fixture::with_history(format);
        let (mut journal, before) = (fixture.open_journal(), fixture.read_state());
        for script in scripts {
            journal.entries.clear();
            journal.run_call(script);
            let (after, description) = (fixture.read_state(), format!("{format} {script}"));
            assert_complete(&journal.revert_entries(&journal.entries, true), &description);
            let undo = journal.undo_all();
            assert_complete(&undo, &description);
            assert_eq!(fixture.read_state(), before, "{description}");
            assert_complete(&journal.revert_entries(&[undo.changes], false), &description);
            assert_eq!(fixture.read_state(), after, "{description}");
            // The second run is what follows an interruption.
            (0..2).for_each(|_| assert_complete(&journal.undo_all(), &description));
            fixture.run_script("git checkout-index -af");
        }
    }
}

#[test]
fn deleted_and_corrupted_files_are_restored() {
    let scripts = [
        "find .git/refs -delete",
        "rm -rf .git/objects/*",
        "find .git -mindepth 1 -maxdepth 1 ! -name config ! -name hooks -exec rm -rf {} +",
        "echo junk | tee .git/index .git/HEAD .git/packed-refs; touch .git/index.lock; rm -f .git/reftable/*.ref",
        "chmod -R u+w .git/objects; truncate -s 9 .git/objects/pack/*.pack .git/objects/??/*",
    ];
    for format in &FORMATS[..2] {
        let fixture = Fixture::with_history(format);
        fixture.run_script("git gc -q; git commit -qm third");
        let (mut journal, before) = (fixture.open_journal(), fixture.read_state());
        for script in scripts {
            journal.entries.clear();
            journal.run_call(script);
            assert_complete(&journal.undo_all(), script);
            assert_eq!(fixture.read_state(), before, "{format} {script}");
        }
        assert!(!fixture.root.join(".git/index.lock").exists());
    }
}

#[test]
fn housekeeping_is_no_change() {
    for format in &FORMATS[..2] {
        let fixture = Fixture::with_history(format);
        fixture.run_script("GIT_COMMITTER_DATE=2001-01-01T00:00 git branch old; echo x | git hash-object -w --stdin");
        fixture.run_script("git update-ref refs/heads/old topic");
        let mut journal = fixture.open_journal();
        let scripts = [
            "true",
            "touch a; git status",
            "git pack-refs --all",
            "git gc -q --prune=now",
            "git update-index --index-version 4",
            "git update-index --split-index",
        ];
        for script in scripts {
            assert_eq!(journal.run_call(script), [""; 0], "{format} {script}");
        }
    }
}

#[test]
fn a_call_that_does_not_touch_git_causes_no_scan() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("true");
    assert!(journal.tracker.encode_if_modified().is_some());
    journal.run_call("echo 3 > a; git log");
    assert!(journal.tracker.encode_if_modified().is_none());
}

#[test]
fn objects_survive_pruning_in_a_later_call() {
    // The store's size decides whether a pack is saved before the call or only held open.
    for (setup, max_size) in [("true", 1 << 30), ("git gc -q", 1 << 30), ("git gc -q", 0)] {
        let mut fixture = Fixture::with_history("");
        fixture.run_script(setup);
        let store = fixture.get_context().open_store().unwrap();
        fixture.settings.max_size = max_size;
        let mut journal = Journal { fixture: &fixture, store, tracker: GitTracker::default(), entries: Vec::new() };
        let before = fixture.read_state();
        journal.run_call("git branch -qD topic; git stash clear; git rm -q --cached c");
        journal.run_call(PRUNE);
        assert_complete(&journal.undo_all(), setup);
        assert_eq!(fixture.read_state(), before, "{setup}");
    }
}

#[test]
fn a_decoded_tracker_reports_the_interrupted_call() {
    let fixture = Fixture::with_history("");
    fixture.run_script("git gc -q");
    let (mut journal, before) = (fixture.open_journal(), fixture.read_state());
    journal.run_call("true");
    journal.tracker = GitTracker::decode(&journal.tracker.encode_if_modified().unwrap());
    fixture.run_script(&format!("git branch -qD topic; {PRUNE}"));
    journal.record_changes();
    assert_complete(&journal.undo_all(), "");
    assert_eq!(fixture.read_state(), before);
}

#[test]
fn a_split_index_is_restored() {
    let fixture = Fixture::with_history("");
    fixture.run_script("git config splitIndex.maxPercentChange 100; touch f{1..200}; git add .");
    fixture
        .run_script("git update-index --split-index; echo 1 > f70; git add f70; git rm -qf f150; touch g; git add g");
    let (mut journal, before) = (fixture.open_journal(), fixture.read_state());
    journal.run_call("git reset -q; git update-index --no-split-index; rm .git/sharedindex.*");
    assert_complete(&journal.undo_all(), "");
    assert_eq!(fixture.read_state(), before);
}

#[test]
fn nested_repositories_and_submodules_are_restored() {
    let mut fixture = Fixture::with_history("");
    fixture.run_script("git clone -q . nested; git -c protocol.file.allow=always submodule -q add ./nested lib/sub");
    fixture.dot_gits = vec![".git", "lib/sub/.git", "nested/.git"];
    let read_states = || ["nested", "lib/sub"].map(|path| run_script(&fixture.root.join(path), PRINT_STATE));
    let (mut journal, before) = (fixture.open_journal(), read_states());
    let paths = journal.run_call("for d in nested lib/sub; do git -C $d commit -qm x --allow-empty; done");
    assert!(paths.contains(&".git/modules/lib/sub/refs/heads/main".into()), "{paths:?}");
    assert_complete(&journal.undo_all(), "");
    assert_eq!(read_states(), before);
}

#[test]
fn a_linked_worktree_is_restored_without_other_checkouts_commits() {
    for format in &FORMATS[..2] {
        let setup =
            format!("git init -qb main {format} ../main; cd ../main; {HISTORY}; git worktree add -qb own ../app");
        let fixture = Fixture::from_script(&setup);
        let (mut journal, head) = (fixture.open_journal(), fixture.run_script("git rev-parse HEAD topic"));
        journal.run_call("git commit -qm own --allow-empty; git branch -qD topic; git -C ../main commit -qm parallel");
        assert_complete(&journal.undo_all(), format);
        assert_eq!(fixture.run_script("git rev-parse HEAD topic"), head);
        assert_eq!(fixture.run_script("cd ../main; git log -1 --format=%s; git status -s"), "parallel\n");
    }
}

#[test]
fn random_histories_are_restored() {
    let operations = [
        "echo $RANDOM > a; git commit -qam change",
        "git commit -q --amend -m amended",
        "echo $RANDOM > b; git add b",
        "echo $RANDOM > b; git stash -q",
        "git stash pop -q",
        "git checkout -qB other",
        "git checkout -qf topic",
        "git branch -qD topic",
        "git reset -q --hard HEAD~",
        "git cherry-pick topic",
        "git tag -f v1",
        "git pack-refs --all",
        PRUNE,
    ];
    for seed in 0..4 {
        let (fixture, mut random) = (Fixture::with_history(FORMATS[seed % 2]), fastrand::Rng::with_seed(seed as u64));
        let (mut journal, before) = (fixture.open_journal(), fixture.read_state());
        for _ in 0..12 {
            journal.run_call(&format!("({}) || true", random.choice(operations).unwrap()));
        }
        assert_complete(&journal.undo_all(), &format!("seed {seed}"));
        assert_eq!(fixture.read_state(), before, "seed {seed}");
    }
}
