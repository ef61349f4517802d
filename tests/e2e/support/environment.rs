//! The temporary directories and the daemon of one test, and helpers that run `paddock` in them.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::{AUTONOMOUS, CommandOutput, Daemon, RunCommand, accounts::Login};

pub struct TestEnvironment {
    /// The parent of the other directories. A file here is outside the workspace.
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub socket: PathBuf,
    /// The daemon's state directory, at a private daemon's default path.
    pub state_dir: PathBuf,
    /// If set, programs get `socket` as `PADDOCK_SOCKET`.
    pub daemon: Option<Daemon>,
    /// The account that programs run as. Set only under a system daemon.
    pub login: Option<Login>,
    _directory: TempDir,
}

impl TestEnvironment {
    /// Starts a private daemon with the default preset.
    pub fn new() -> Self {
        let mut env = Self::without_daemon();
        env.restart_private_daemon();
        env
    }

    pub fn without_daemon() -> Self {
        let directory = tempfile::Builder::new().prefix("paddock-test-").tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        for name in ["workspace", "home", "run", "tmp"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        Self {
            workspace: root.join("workspace"),
            home: root.join("home"),
            socket: root.join("run/paddock.sock"),
            state_dir: root.join("home/.local/state/paddock/daemon"),
            daemon: None,
            login: None,
            root,
            _directory: directory,
        }
    }

    /// Starts a private daemon with a policy that allows every command.
    pub fn autonomous() -> Self {
        let env = Self::new();
        env.write_policy(AUTONOMOUS);
        env
    }

    /// Starts a daemon with an admin policy, which clients can only narrow. The file is `admin/admin.toml` under
    /// `root`, in a directory of mode 0700.
    pub fn with_admin_policy(policy: &str) -> Self {
        let mut env = Self::without_daemon();
        let file = env.root.join("admin/admin.toml");
        env.write_file(&file, policy);
        fs::set_permissions(file.parent().unwrap(), Permissions::from_mode(0o700)).unwrap();
        env.daemon = Some(Daemon::start(&env.socket, &env.state_dir, &["--policy", file.to_str().unwrap()]));
        env
    }

    /// Stops the daemon, if one is running, and starts a private one.
    pub fn restart_private_daemon(&mut self) {
        self.daemon = None;
        self.daemon = Some(Daemon::start(&self.socket, &self.state_dir, &["--private"]));
    }

    pub fn get_daemon_pid(&self) -> Pid {
        self.daemon.as_ref().unwrap().pid
    }

    pub fn get_login(&self) -> &Login {
        self.login.as_ref().unwrap()
    }

    /// Writes the user's policy file, which a private daemon uses as the session's policy.
    pub fn write_policy(&self, toml: &str) {
        self.write_file(self.home.join(".config/paddock/policy.toml"), toml);
    }

    /// Builds `paddock ARGS` in the workspace, with a clean environment, null stdin and piped output. Stderr is not a
    /// terminal, so it never prompts on the terminal that runs the tests.
    pub fn build_paddock(&self, args: &[&str]) -> Command {
        self.build_command(self.login.as_ref().map_or(env!("CARGO_BIN_EXE_paddock"), |login| &login.paddock), args)
    }

    /// Builds a command for `program` with the same account, environment and streams as for `paddock`.
    pub fn build_command(&self, program: &str, args: &[&str]) -> Command {
        let mut command =
            self.login.as_ref().map_or_else(|| Command::new(program), |login| login.build_command(program));
        command.args(args).current_dir(&self.workspace).env_clear();
        command.env("PATH", env::var_os("PATH").unwrap()).env("LANG", "C.UTF-8").env("HOME", &self.home);
        command.env("XDG_CONFIG_HOME", self.home.join(".config")).env("XDG_STATE_HOME", self.home.join(".local/state"));
        command.env("XDG_RUNTIME_DIR", self.root.join("run")).env("TMPDIR", self.root.join("tmp"));
        if self.daemon.is_some() || self.login.is_some() {
            command.env("PADDOCK_SOCKET", &self.socket);
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    #[track_caller]
    pub fn run_paddock(&self, args: &[&str]) -> CommandOutput {
        self.build_paddock(args).run()
    }

    #[track_caller]
    pub fn exec_shell(&self, line: &str) -> CommandOutput {
        self.run_paddock(&["exec", "-c", line])
    }

    /// Runs `line` with bash on the host, as the same account and in the workspace.
    #[track_caller]
    pub fn run_on_host(&self, line: &str) -> CommandOutput {
        self.build_command("bash", &["-c", line]).run()
    }

    /// Runs `paddock tool --json`. Passes `arguments` on stdin, so their size is unlimited.
    #[track_caller]
    pub fn call_tool(&self, name: &str, arguments: Value) -> ToolResult {
        let file = tempfile::NamedTempFile::new_in(&self.root).unwrap();
        fs::write(&file, arguments.to_string()).unwrap();
        let output = self.build_paddock(&["tool", "--json", name, "-"]).stdin(file.reopen().unwrap()).run();
        let json = output.parse_json();
        assert!(json["session"].is_string(), "the call had no result: {output:?}");
        output.assert_exit((json["is_error"] == true).into());
        ToolResult { text: json["text"].as_str().unwrap().into(), json }
    }

    /// Resolves `path` against the workspace, as the methods below do. An absolute path is unchanged.
    pub fn resolve_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.workspace.join(path)
    }

    /// Writes a file from the host and creates its parent directories.
    pub fn write_file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.resolve_path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        if let Some(login) = &self.login {
            path.ancestors().take_while(|path| path.starts_with(&self.root)).for_each(|path| login.set_owner(path));
        }
    }

    #[track_caller]
    pub fn read_file(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.resolve_path(path)).unwrap()
    }

    pub fn path_exists(&self, path: impl AsRef<Path>) -> bool {
        self.resolve_path(path).symlink_metadata().is_ok()
    }

    /// Returns the records of the daemon's audit log, oldest first.
    pub fn read_audit_log(&self) -> Vec<Value> {
        let files = list_files(&self.state_dir.join("audit"), "jsonl");
        files.iter().flat_map(|file| parse_json_lines(&self.read_file(file))).collect()
    }

    pub fn read_audit_records(&self, record_type: &str) -> Vec<Value> {
        self.read_audit_log().into_iter().filter(|record| record["type"] == record_type).collect()
    }
}

/// The output of `paddock tool --json`.
#[derive(Debug)]
pub struct ToolResult {
    pub text: String,
    pub json: Value,
}

impl ToolResult {
    /// Asserts that the call succeeded, and returns its text.
    #[track_caller]
    pub fn assert_ok(self) -> String {
        assert_eq!(self.json["is_error"], false, "{self:?}");
        self.text
    }

    /// Asserts that the call failed with `code`, such as `outside_workspace`, and returns its text.
    #[track_caller]
    pub fn assert_error(self, code: &str) -> String {
        assert_eq!(self.json["error"], code, "{self:?}");
        self.text
    }
}

/// Returns the files in `directory` that have `extension`, sorted by name. Empty if `directory` does not exist.
pub fn list_files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension().is_some_and(|actual| actual == extension)).collect();
    files.sort();
    files
}

pub fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}
