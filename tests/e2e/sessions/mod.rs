//! A session's directories and the state that is stored for them.

mod added_directories;
mod chat;
mod collection;
mod moved_workspace;
mod stored_directories;
mod watches;

use std::{fs, path::PathBuf};

use crate::support::{CommandOutput, TestEnvironment};

const CANARY: &str = "canary-52be09";

impl TestEnvironment {
    /// Creates the directory `name` beside the workspace, with a file `file`.
    fn create_sibling(&self, name: &str) -> PathBuf {
        let directory = self.root.join(name);
        self.write_file(directory.join("file"), "original\n");
        directory
    }

    /// The one directory in the daemon's `homes`.
    fn find_account_directory(&self) -> PathBuf {
        let mut entries = fs::read_dir(self.state_dir.join("homes")).unwrap().map(|entry| entry.unwrap().path());
        entries.find(|path| path.is_dir()).unwrap()
    }

    /// The state directory of each workspace.
    fn list_states(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.find_account_directory()).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.file_name().unwrap().len() == 32).collect()
    }

    #[track_caller]
    fn exec_in(&self, workspace: &str, line: &str) -> CommandOutput {
        self.run_paddock(&["exec", "-C", workspace, "-c", line])
    }

    #[track_caller]
    fn exec_with_directory(&self, directory: &str, line: &str) -> CommandOutput {
        self.run_paddock(&["exec", "--add-dir", directory, "-c", line])
    }
}
