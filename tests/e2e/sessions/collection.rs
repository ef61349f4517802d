//! The state of deleted workspaces is collected, and no other.

use std::{fs, path::PathBuf, process::Command};

use crate::support::{RunCommand, TestEnvironment, wait_until};

/// Unmounted on drop.
struct Volume(PathBuf);

impl Volume {
    fn mount(mount_point: PathBuf, source: &[&str]) -> Self {
        fs::create_dir_all(&mount_point).unwrap();
        Command::new("mount").args(source).arg(&mount_point).run().assert_ok();
        Self(mount_point)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).output().unwrap();
    }
}

/// Small enough for a complete search.
const TMPFS: &[&str] = &["-t", "tmpfs", "-o", "size=1m", "none"];

fn list_workspace_names(env: &TestEnvironment) -> Vec<String> {
    let paths = env.list_states().into_iter().filter_map(|state| state.join("workspace").read_link().ok());
    let mut names: Vec<_> = paths.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[test]
fn a_sandbox_removes_the_state_of_its_deleted_workspace() {
    let mut env = TestEnvironment::autonomous();
    for index in 0..8 {
        let workspace = env.create_sibling(&format!("short-lived-{index}"));
        env.exec_in(workspace.to_str().unwrap(), "touch new && mkdir -p ~/a/b && chmod a-w ~/a ~").assert_ok();
        fs::remove_dir_all(workspace).unwrap();
    }
    env.exec_shell("touch new").assert_ok();
    env.restart_private_daemon();
    wait_until("only the existing workspace has state", || env.list_states().len() == 1);
    assert_eq!(list_workspace_names(&env), ["workspace"]);
    let stores = fs::read_dir(env.find_account_directory().join("undo")).unwrap();
    assert_eq!(stores.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 1);
}

#[test]
#[ignore = "needs root"]
fn the_collector_keeps_renamed_unmounted_and_covered_workspaces() {
    let mut env = TestEnvironment::autonomous();
    let volume = Volume::mount(env.root.join("volume"), TMPFS);
    let source = env.create_sibling("source/unmounted").parent().unwrap().to_str().unwrap().to_owned();
    let removable = Volume::mount(env.root.join("removable"), &["--bind", &source]);
    for name in ["volume/deleted", "volume/replaced", "volume/a/before", "volume/b/covered", "removable/unmounted"] {
        env.exec_in(env.create_sibling(name).to_str().unwrap(), "touch new ~/cache").assert_ok();
    }
    env.restart_private_daemon();
    let is_unlocked = |state: &PathBuf| fs::File::open(state).unwrap().try_lock().is_ok();
    wait_until("the sandboxes have exited", || env.list_states().iter().all(is_unlocked));

    let changes = "rm -r deleted replaced && mkdir -p replaced c/d && mv a/before c/d/after && rmdir a";
    env.run_on_host(&format!("cd ../volume && {changes}")).assert_ok();
    drop(removable);
    let cover = Volume::mount(volume.0.join("b"), TMPFS);
    let mut process_limit = 100;
    wait_until("the deleted workspaces' state is collected", || {
        // Only a new sandbox starts the collector.
        process_limit += 1;
        env.write_policy(&format!("extends = 'autonomous'\nlimits.processes = {process_limit}"));
        env.exec_shell("true").assert_ok();
        list_workspace_names(&env) == ["after", "covered", "unmounted", "workspace"]
    });
    env.run_paddock(&["storage", "prune"]).assert_ok();

    drop(cover);
    let _removable = Volume::mount(env.root.join("removable"), &["--bind", &source]);
    for workspace in ["../volume/c/d/after", "../volume/b/covered", "../removable/unmounted"] {
        env.exec_in(workspace, "test -e ~/cache").assert_ok();
        env.run_paddock(&["undo", "-C", workspace]).assert_ok();
        assert!(!env.path_exists(format!("{workspace}/new")));
    }
}
