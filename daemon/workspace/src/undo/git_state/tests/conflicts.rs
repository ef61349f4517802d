use super::*;

#[test]
fn a_moved_ref_is_a_conflict_and_the_others_are_restored() {
    for format in &FORMATS[..2] {
        let fixture = Fixture::with_history(format);
        let mut journal = fixture.open_journal();
        journal.run_call("git commit -qm agent; git branch -qD topic");
        fixture.run_script("git commit -qm user --allow-empty");
        assert_eq!(list_paths(&journal.undo_all().conflicts), [".git/refs/heads/main"]);
        assert_eq!(fixture.run_script("git log --no-walk=unsorted --format=%s main topic"), "user\ntopic\n");
    }
}

#[test]
fn the_index_stays_if_head_has_moved() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("echo agent > a; git commit -qam agent");
    fixture.run_script("git commit -qm user --allow-empty");
    assert_eq!(list_paths(&journal.undo_all().conflicts), [".git/refs/heads/main", ".git/index"]);
    assert_eq!(fixture.run_script("git diff --cached --name-only"), "");
}

#[test]
fn the_users_housekeeping_is_no_conflict() {
    let fixture = Fixture::with_history("");
    let (mut journal, before) = (fixture.open_journal(), fixture.read_state());
    journal.run_call("echo agent > a; git commit -qam agent; git branch new");
    fixture.run_script("touch a b c; git status; git gc -q");
    assert_complete(&journal.undo_all(), "");
    assert_eq!(fixture.read_state(), before);
}

#[test]
fn the_index_is_judged_path_by_path() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("echo agent | tee a b; git add a b");
    fixture.run_script("echo user | tee b d; git add b d");
    let outcome = journal.undo_all();
    assert_eq!(outcome.conflicts, [(".git/index".into(), "staged since: b".into())]);
    assert_eq!(fixture.run_script("git show :a :b :d"), "2\nuser\nuser\n");
}

#[test]
fn a_new_branch_that_the_user_checked_out_is_kept() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("git branch new");
    fixture.run_script("git switch -q new");
    assert_eq!(journal.undo_all().conflicts, [(".git/refs/heads/new".into(), "checked out since".into())]);
}

#[test]
fn the_config_is_judged_key_by_key() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("git config user.name Agent; git config user.email agent@example.org");
    fixture.run_script("git config user.name User; git config pull.rebase true");
    assert_eq!(journal.undo_all().conflicts, [(".git/config".into(), "changed since: user.name".into())]);
    assert_eq!(fixture.run_script("git config --get-regexp '^(user|pull)'"), "user.name User\npull.rebase true\n");
}

#[test]
fn a_new_stash_is_a_conflict() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("git stash clear");
    let stashes = fixture.run_script("git stash -q; git stash list");
    assert_eq!(list_paths(&journal.undo_all().conflicts), [".git/refs/stash", ".git/logs/refs/stash"]);
    assert_eq!(fixture.run_script("git stash list"), stashes);
}

#[test]
fn a_lock_of_the_users_git_is_respected() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("git rm -q --cached c");
    fixture.run_script("touch .git/index.lock");
    let outcome = journal.undo_all();
    assert!(outcome.conflicts[0].1.contains(".git/index.lock exists"), "{outcome:?}");
    assert!(outcome.changes.is_empty(), "{outcome:?}");
}

#[test]
fn a_ref_whose_commit_the_user_pruned_is_lost() {
    let fixture = Fixture::with_history("");
    let mut journal = fixture.open_journal();
    journal.run_call("git branch -qD topic");
    fixture.run_script("git reflog expire --expire=now --all; git gc -q --prune=now");
    assert_eq!(list_paths(&journal.undo_all().lost), [".git/refs/heads/topic"]);
    fixture.run_script("git fsck");
}

#[test]
fn a_new_repository_is_named() {
    let fixture = Fixture::from_script("true");
    let mut journal = fixture.open_journal();
    assert_eq!(journal.run_call("git init -q"), [".git"]);
    assert_eq!(list_paths(&journal.undo_all().lost), [".git"]);
    fixture.run_script("rm -rf .git");
    assert_complete(&journal.undo_all(), "");
}

#[test]
fn credentials_are_not_stored() {
    let fixture = Fixture::with_history("");
    let url = "https://bob:CANARY@example.org/r.git";
    fixture.run_script(&format!("git remote add origin {url}; git update-ref -m 'pull {url}' HEAD topic"));
    let mut journal = fixture.open_journal();
    journal.run_call("true");
    let mut content = Vec::new();
    journal.tracker.list_objects().for_each(|(hash, _)| journal.store.objects.copy_to(&hash, &mut content).unwrap());
    let content = String::from_utf8_lossy(&content);
    assert!(content.contains("pull https://example.org/r.git") && !content.contains("CANARY"));
}
