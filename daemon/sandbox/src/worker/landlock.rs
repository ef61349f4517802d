//! Builds and enforces a sandbox's Landlock rulesets.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use paddock_policy::Access;

use super::WorkerKind;
use crate::plan::Plan;
use crate::rootfs;
use paddock_ipc::{Result, ResultExt, SetupError};

const REMEDY: &str = "Paddock needs Linux 5.19 or later, with \"landlock\" in the kernel's lsm= boot parameter";

/// The kernel's ABI version. Fails before version 2, which first allowed renames between directories.
pub fn get_supported_abi() -> Result<i32> {
    match paddock_sys::get_landlock_abi().context_with_remedy("use Landlock", REMEDY)? {
        abi @ 2.. => Ok(abi),
        abi => Err(SetupError::Unavailable(format!("cannot use Landlock: its ABI {abi} is too old; {REMEDY}"))),
    }
}

/// Whether Landlock can deny connections to the host's Unix sockets that are visible in the rootfs.
pub fn confines_sockets(abi: i32) -> bool {
    AccessFs::from_all(ABI::from(abi)).contains(AccessFs::ResolveUnix)
}

/// Allows reading the rootfs, and writing the scratch directories and what `kind.access` permits. Call it after
/// `pivot_root`.
pub(super) fn build_ruleset(
    abi: i32,
    plan: &Plan,
    kind: WorkerKind,
    undo_stores: Option<BorrowedFd<'_>>,
) -> Result<OwnedFd> {
    let abi = ABI::from(abi);
    // To check these rights the kernel would walk up to the root from each directory that `find` opens. Every directory
    // in the rootfs may be listed anyway, and this command's seccomp filter lets it truncate only what it may write.
    let unchecked = if kind.is_read_only_command() { AccessFs::ReadDir | AccessFs::Truncate } else { BitFlags::EMPTY };
    let read = AccessFs::from_read(abi);
    let sockets = AccessFs::from_all(abi) & AccessFs::ResolveUnix;
    let write = AccessFs::from_write(abi) & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);
    let devices = write & (AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev);

    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi) & !unchecked)
        .context("set up Landlock")?;
    if Scope::from_all(abi).contains(Scope::Signal) {
        ruleset = ruleset.scope(Scope::Signal).context("set up Landlock")?;
    }
    let mut ruleset = ruleset.create().context_with_remedy("set up Landlock", REMEDY)?;

    let mut allow = |path: &Path, rights: BitFlags<AccessFs>| {
        let rights = if path.is_dir() { rights } else { rights & AccessFs::from_file(abi) };
        let action = format_args!("add a Landlock rule for {}", path.display());
        let rule = PathBeneath::new(PathFd::new(path).context(action)?, rights & !unchecked);
        (&mut ruleset).add_rule(rule).map(drop).context(action)
    };
    allow(Path::new("/"), read)?;
    allow(Path::new("/dev"), devices)?;
    for scratch in rootfs::SCRATCH_DIRECTORIES.iter().map(Path::new) {
        // A worker may always connect to a socket that it created. Here it may also connect to a job's socket, unless a
        // host directory is mounted below `scratch`.
        let has_no_host_mount = !plan.binds.keys().any(|path| path.starts_with(scratch));
        allow(scratch, if has_no_host_mount { write | sockets } else { write })?;
    }
    for path in plan.list_writable_roots().filter(|_| kind.access == Access::Write) {
        // The rule for / grants `read` too, but the kernel would walk up to it for each file that is opened.
        allow(path, read | write)?;
    }
    if let Some(undo_stores) = undo_stores {
        (&mut ruleset)
            .add_rule(PathBeneath::new(undo_stores, read | write))
            .context("add a Landlock rule for the undo stores")?;
    }
    Option::from(ruleset).ok_or_else(|| SetupError::Unavailable(format!("cannot set up Landlock; {REMEDY}")))
}

pub fn enforce_ruleset(ruleset: BorrowedFd<'_>) -> Result<()> {
    rustix::thread::set_no_new_privs(true).context("set no_new_privs")?;
    paddock_sys::enforce_landlock(ruleset).context_with_remedy("apply Landlock", REMEDY)
}
