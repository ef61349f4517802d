//! A system daemon and real accounts, created for one test. Requires root.

use std::{
    env, fs,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
    process::{self, Command},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
};

use nix::unistd::{User, geteuid};

use super::{Daemon, RunCommand, TestEnvironment};

/// Names a cgroup v2 directory, with the cpu, memory and pids controllers, that the tests may use.
const CGROUP_VARIABLE: &str = "PADDOCK_TEST_CGROUP";

pub struct TestHost {
    /// Contains the daemon, its state and its audit log. Its workspace is unused.
    pub daemon_env: TestEnvironment,
    pub policy_file: PathBuf,
    cgroup: Option<PathBuf>,
}

impl TestHost {
    /// Starts a system daemon with `policy`.
    pub fn new(policy: &str) -> Self {
        assert!(geteuid().is_root(), "this test needs root");
        let env = TestEnvironment::without_daemon();
        let policy_file = env.root.join("etc/policy.toml");
        env.write_file(&policy_file, if policy.is_empty() { "version = 1" } else { policy });
        // The checkout may be in a directory that other accounts cannot enter.
        let (built_binary, shared_binary) = (env!("CARGO_BIN_EXE_paddock"), env.root.join("paddock"));
        if fs::hard_link(built_binary, &shared_binary).is_err() {
            Command::new("install").arg(built_binary).arg(&shared_binary).run().assert_ok();
        }
        let cgroup = env::var_os(CGROUP_VARIABLE).map(|parent| Path::new(&parent).join(create_unique_name()));
        cgroup.iter().for_each(|cgroup| fs::create_dir(cgroup).unwrap());
        let mut host = Self { daemon_env: env, policy_file, cgroup };
        host.restart_daemon();
        host
    }

    /// Starts or restarts the daemon.
    pub fn restart_daemon(&mut self) {
        self.daemon_env.daemon = None;
        let mut args = vec!["--policy", self.policy_file.to_str().unwrap()];
        args.extend(self.cgroup.iter().flat_map(|cgroup| ["--cgroup", cgroup.to_str().unwrap()]));
        self.daemon_env.daemon = Some(Daemon::start(&self.daemon_env.socket, &self.daemon_env.state_dir, &args));
    }

    pub fn has_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    /// Creates an account with its own home and workspace.
    pub fn create_user(&self) -> TestEnvironment {
        self.create_user_in(&[])
    }

    pub fn create_user_in(&self, groups: &[&Group]) -> TestEnvironment {
        let (mut env, name) = (self.create_environment(), create_unique_name());
        let groups: Vec<_> = groups.iter().map(|group| group.name.as_str()).collect();
        let (home, groups) = (env.home.to_str().unwrap(), groups.join(","));
        run_account_tool("useradd", &["--no-log-init", "--user-group", "-M", "-d", home, "-G", &groups, &name]);
        let login = self.look_up_account(&name);
        login.set_owner(&env.root);
        fs::read_dir(&env.root).unwrap().for_each(|entry| login.set_owner(&entry.unwrap().path()));
        env.login = Some(login);
        env
    }

    /// Replaces the account of `env` with a new one that has `uid`.
    pub fn replace_account(&self, env: &mut TestEnvironment, uid: u32) {
        let (name, home) = (create_unique_name(), env.home.to_str().unwrap());
        run_account_tool(
            "useradd",
            &["--no-log-init", "--user-group", "-M", "-d", home, "-o", "-u", &uid.to_string(), &name],
        );
        env.login = Some(self.look_up_account(&name));
        Command::new("chown").args(["-R", &format!("{name}:")]).arg(&env.root).run().assert_ok();
    }

    /// Creates a home and a workspace whose programs run as root.
    pub fn create_root_user(&self) -> TestEnvironment {
        let mut env = self.create_environment();
        env.login = Some(self.look_up_account("root"));
        env
    }

    fn create_environment(&self) -> TestEnvironment {
        let mut env = TestEnvironment::without_daemon();
        (env.socket, env.state_dir) = (self.daemon_env.socket.clone(), self.daemon_env.state_dir.clone());
        env
    }

    fn look_up_account(&self, name: &str) -> Login {
        let user = User::from_name(name).unwrap().unwrap();
        let paddock = self.daemon_env.root.join("paddock").to_str().unwrap().into();
        Login { name: name.into(), uid: user.uid.as_raw(), gid: user.gid.as_raw(), paddock }
    }
}

impl Drop for TestHost {
    fn drop(&mut self) {
        self.daemon_env.daemon = None;
        if let Some(cgroup) = &self.cgroup {
            Command::new("find").arg(cgroup).args(["-type", "d", "-delete"]).output().unwrap();
        }
    }
}

/// An account. Deleted on drop, unless it is root.
pub struct Login {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// A path of the `paddock` binary that every account can execute.
    pub paddock: String,
}

impl Login {
    pub fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new("/usr/bin/setpriv");
        command.args(["--reuid", &self.name, "--regid", &self.gid.to_string(), "--init-groups", program]);
        command
    }

    pub fn set_owner(&self, path: &Path) {
        lchown(path, Some(self.uid), Some(self.gid)).unwrap();
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        if self.uid != 0 {
            run_account_tool("userdel", &["--force", &self.name]);
        }
    }
}

/// Removed on drop.
pub struct Group {
    pub name: String,
}

impl Group {
    pub fn new() -> Self {
        let name = create_unique_name();
        run_account_tool("groupadd", &[&name]);
        Self { name }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        run_account_tool("groupdel", &[&self.name]);
    }
}

fn create_unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("paddocktest{}x{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

fn run_account_tool(program: &str, args: &[&str]) {
    // These programs sleep for a second on lock contention, so serialize them.
    static LOCK: Mutex<()> = Mutex::new(());
    let _guard = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let output = Command::new(Path::new("/usr/sbin").join(program)).args(args).output().unwrap();
    assert!(output.status.success() || std::thread::panicking(), "{program} {args:?}: {output:?}");
}
