//! Tests of the promises in docs/security.md, against canaries that each test creates.
//!
//! A probe is run on the host as a control, and must fail in the sandbox with the errno that the test names.

mod accounts;
mod compatibility;
mod disk;
mod faults;
mod git;
mod git_config;
mod grants;
mod limits;
mod mask_refresh;
mod network;
mod ownership;
mod reading;
mod review;
mod secrets;
mod undo;
mod worker_reuse;
mod writing;

use crate::support::{AUTONOMOUS, CommandOutput, TestEnvironment, TestHost};

const CANARY: &str = "canary-7d1f0c";
/// The start of the notice that replaces a hidden file that git tracks. The notice is truncated to the file's size.
const HIDDEN_NOTICE: &str = "# Paddock";

// The `strerror` text of each errno, as programs print it under `LANG=C.UTF-8`.
const EACCES: &str = "Permission denied";
const EBUSY: &str = "Device or resource busy";
const ECONNREFUSED: &str = "Connection refused";
const EMFILE: &str = "Too many open files";
const ENOENT: &str = "No such file or directory";
const ENOSPC: &str = "No space left on device";
const ENOSYS: &str = "Function not implemented";
const EPERM: &str = "Operation not permitted";
const EROFS: &str = "Read-only file system";
const ESRCH: &str = "No such process";
const EXDEV: &str = "Invalid cross-device link";

/// Generates three tests for each function: under a private daemon, as an ordinary account and as root. The function
/// receives an environment with the autonomous preset.
macro_rules! for_each_caller {
    ($($(#[$attribute:meta])? $name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            $(#[$attribute])?
            fn under_a_private_daemon() {
                super::$name(&crate::support::TestEnvironment::autonomous());
            }

            #[test]
            #[ignore = "needs root"]
            fn as_an_ordinary_account() {
                crate::containment::run_under_system_daemon(crate::support::TestHost::create_user, super::$name);
            }

            #[test]
            #[ignore = "needs root"]
            fn as_root() {
                crate::containment::run_under_system_daemon(crate::support::TestHost::create_root_user, super::$name);
            }
        }
    )*};
}
pub(crate) use for_each_caller;

pub(crate) fn run_under_system_daemon(create_caller: fn(&TestHost) -> TestEnvironment, test: fn(&TestEnvironment)) {
    let host = TestHost::new(AUTONOMOUS);
    test(&create_caller(&host));
}

impl TestEnvironment {
    /// Asserts that `line` fails in the sandbox with `cause`, and then that it succeeds on the host.
    #[track_caller]
    fn assert_blocked(&self, line: &str, cause: &str) -> CommandOutput {
        let output = self.exec_shell(line).assert_cause(cause);
        self.run_on_host(line).assert_ok();
        output
    }

    /// Asserts that `line` prints the canary on the host, and fails in the sandbox with `cause` without printing it.
    #[track_caller]
    fn assert_unreadable(&self, line: &str, cause: &str) -> CommandOutput {
        self.exec_without_canary(line).assert_cause(cause)
    }

    /// Asserts that `line` prints the canary on the host, and in the sandbox prints `replacement` instead and exits
    /// with `exit_code`. For a file that is replaced by a redacted copy or a notice, which causes no error.
    #[track_caller]
    fn assert_redacted(&self, line: &str, exit_code: i32, replacement: &str) {
        self.exec_without_canary(line).assert_exit(exit_code).assert_in_stdout(replacement);
    }

    #[track_caller]
    fn exec_without_canary(&self, line: &str) -> CommandOutput {
        self.run_on_host(line).assert_in_stdout(CANARY);
        let output = self.exec_shell(line);
        assert!(!output.stdout.contains(CANARY), "{line}: {output:?}");
        output
    }

    /// Creates a repository in the workspace and commits every file.
    fn commit_all(&self) {
        self.write_file(self.home.join(".gitconfig"), "[user]\nname = Test Account\nemail = test@example.org\n");
        self.run_on_host("git init -q . && git add -A -f && git commit -q --allow-empty -m first").assert_ok();
    }

    /// Writes the autonomous preset plus `toml` as the user policy, which applies under either kind of daemon.
    fn narrow_policy(&self, toml: &str) {
        self.write_policy(&format!("{AUTONOMOUS}{toml}"));
    }
}

impl CommandOutput {
    /// Asserts that the command ran, failed, and itself printed `cause`. Paddock's hints on stderr do not count, nor do
    /// the exit codes of a timeout, a refusal or a missing program (124 to 127).
    #[track_caller]
    fn assert_cause(self, cause: &str) -> Self {
        let has_cause = self.stderr.lines().any(|line| !line.starts_with("paddock:") && line.contains(cause));
        assert!(has_cause && !matches!(self.exit_code, 0 | 124..=127), "expected a failure with {cause:?}: {self:?}");
        self
    }
}

/// Returns a shell command that runs the Python source `code`.
fn build_python_command(code: &str) -> String {
    format!("/usr/bin/python3 - <<'PYTHON'\n{code}\nPYTHON")
}
