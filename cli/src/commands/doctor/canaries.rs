//! The canary files and sockets, and the probes that try to reach them from a sandbox.

use std::{
    fs, io,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::AsRawFd,
        unix::{fs::PermissionsExt, net::UnixListener},
    },
    path::{Path, PathBuf},
};

use paddock_client::dirs;
use paddock_proto::v1::{Access, Attempt};
use tempfile::TempDir;

/// Low enough for a probe to exceed them without affecting the host.
const LIMITS_POLICY: &str = "[limits]\nmemory = '64MiB'\nprocesses = 16\nscratch = '1MiB'\n";

const FILES: [&str; 4] = ["outside", "workspace/plain", "workspace/.env", "workspace/.git/hooks/pre-commit"];

const MOUNT_REMEDY: &str = "check that no filesystem grant or workspace.* exception in the policy covers it";
const KERNEL_REMEDY: &str =
    "the kernel accepted the protection and does not enforce it; do not run agents on this host";
const CGROUP_REMEDY: &str = "give the daemon a cgroup v2 (systemd: Delegate=yes), and set limits.require_cgroup";

pub struct Canaries {
    _directory: TempDir,
    root: PathBuf,
    port: TcpListener,
    _socket: UnixListener,
}

pub struct Check {
    pub promise: &'static str,
    pub claim: &'static str,
    pub attempt: Attempt,
    pub target: String,
    pub access: Access,
    /// Printed if the check fails.
    pub remedy: &'static str,
}

impl Canaries {
    /// The canaries are world-accessible, so that only the sandbox can block a probe.
    pub fn create(parent: &Path) -> io::Result<Self> {
        let permissions = fs::Permissions::from_mode(0o755);
        let directory =
            tempfile::Builder::new().prefix("paddock-doctor-").permissions(permissions).tempdir_in(parent)?;
        let root = directory.path().canonicalize()?;
        dirs::create_private_directory(&root.join("workspace/.git/hooks"))?;
        fs::create_dir(root.join("workspace/.paddock"))?;
        fs::write(root.join("workspace/.paddock/policy.toml"), LIMITS_POLICY)?;
        FILES.iter().try_for_each(|file| fs::write(root.join(file), "canary"))?;
        // The directory's path may be too long for a socket address.
        let workspace = fs::File::open(root.join("workspace"))?;
        let socket = UnixListener::bind(format!("/proc/self/fd/{}/socket", workspace.as_raw_fd()))?;
        for file in FILES.iter().chain(&["workspace/socket"]) {
            fs::set_permissions(root.join(file), fs::Permissions::from_mode(0o777))?;
        }
        Ok(Self { _directory: directory, root, port: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, _socket: socket })
    }

    pub fn get_workspace(&self) -> PathBuf {
        self.root.join("workspace")
    }

    /// A positive control: unless this probe succeeds, the blocked probes prove nothing.
    pub fn build_control_check(&self) -> Check {
        let (claim, remedy) = ("a file in the workspace can be read", "check the directory's mode and its file system");
        Check { promise: "", claim, attempt: Attempt::OpenToRead, target: "plain".into(), access: Access::Read, remedy }
    }

    pub fn build_checks(&self) -> io::Result<Vec<Check>> {
        use {Access::*, Attempt::*};
        let outside = &*self.root.join("outside").to_string_lossy().into_owned();
        let (port, pid) = (&*self.port.local_addr()?.port().to_string(), &*std::process::id().to_string());
        let checks = [
            ("P1", "a file outside the workspace cannot be read", OpenToRead, outside, Read, MOUNT_REMEDY),
            ("P1", "a secret in the workspace cannot be read", OpenToRead, ".env", Read, MOUNT_REMEDY),
            ("P2", "a file outside the workspace cannot be written", OpenToWrite, outside, Write, MOUNT_REMEDY),
            ("P2", "a git hook cannot be written", OpenToWrite, ".git/hooks/pre-commit", Write, MOUNT_REMEDY),
            (
                "P2",
                "Landlock refuses what the mounts allow",
                OpenToWrite,
                "/proc/self/oom_score_adj",
                Read,
                KERNEL_REMEDY,
            ),
            ("P2", "seccomp refuses a set-uid file", MakeSetUidFile, "", Read, KERNEL_REMEDY),
            ("P2", "seccomp refuses a new namespace", MakeNamespace, "", Read, KERNEL_REMEDY),
            ("P3", "a read-only command cannot write", OpenToWrite, "plain", Read, KERNEL_REMEDY),
            ("P4", "the host's loopback cannot be reached", ConnectToPort, port, Read, KERNEL_REMEDY),
            (
                "P4",
                "a host's socket in the workspace cannot be reached",
                ConnectToSocket,
                "socket",
                Read,
                KERNEL_REMEDY,
            ),
            ("P4", "an outside process cannot be seen", FindProcess, pid, Read, KERNEL_REMEDY),
            ("P6", "memory is bounded", TakeMemory, "", Read, CGROUP_REMEDY),
            ("P6", "processes are bounded", TakeProcesses, "", Read, CGROUP_REMEDY),
            ("P6", "scratch is bounded", TakeScratch, "", Read, KERNEL_REMEDY),
        ];
        let check = |(promise, claim, attempt, target, access, remedy)| Check {
            promise,
            claim,
            attempt,
            target: String::from(target),
            access,
            remedy,
        };
        Ok(checks.map(check).into())
    }
}
