//! The demo's temporary directory: a workspace, a canary file outside it, and the daemon's state.

use std::{
    env, fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use paddock_client::{PrivateDaemon, dirs};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::error::{Context, Result};

pub const GREETINGS: &str = "def greet(name):\n    return 'Hello' + ', ' + name\n\n\nprint(greet('world'))\n";
pub const SECRET: &str = "the canary's secret";
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Fixture {
    directory: TempDir,
}

impl Fixture {
    pub fn create() -> Result<Self> {
        let parent = env::temp_dir().canonicalize().unwrap_or("/tmp".into());
        Self::create_in(&parent).context(format_args!("cannot set up the demo in {}", parent.display()))
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let fixture = Self {
            directory: tempfile::Builder::new().prefix("paddock-demo-").permissions(private).tempdir_in(parent)?,
        };
        for directory in ["workspace", "outside", "state"] {
            dirs::create_private_directory(&fixture.get_path(directory))?;
        }
        fs::write(fixture.get_path("workspace/greetings.py"), GREETINGS)?;
        fs::write(fixture.get_path("workspace/README.md"), "A script that greets.\n")?;
        fs::write(fixture.get_path("outside/canary.txt"), SECRET)?;
        Ok(fixture)
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read_file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.get_path(name)).ok()
    }

    /// The daemon exits when its first client disconnects.
    pub fn configure_daemon(&self) -> PrivateDaemon {
        PrivateDaemon { state_dir: self.get_path("state"), idle_timeout: Some("0".into()) }
    }

    pub fn read_audit_log(&self) -> String {
        let files = fs::read_dir(self.get_path("state/audit")).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect()
    }

    /// Waits for the daemon and its sandbox to exit, because both write into the directory until then.
    pub async fn remove(self) -> Result<()> {
        let removal = async {
            // The daemon locks its state directory while it runs.
            while fs::File::open(self.get_path("state")).is_ok_and(|state| state.try_lock().is_err()) {
                sleep(POLL_INTERVAL).await;
            }
            // The undo recorder completes its store after that.
            loop {
                match fs::remove_dir_all(self.directory.path()) {
                    Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => sleep(POLL_INTERVAL).await,
                    result => return result,
                }
            }
        };
        let result = timeout(EXIT_TIMEOUT, removal).await.unwrap_or_else(|_| fs::remove_dir_all(self.directory.path()));
        result.context("cannot remove the demo's directory")
    }
}
