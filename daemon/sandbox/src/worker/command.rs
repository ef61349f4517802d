//! The confined process that waits for one command and then executes it.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use paddock_policy::MAX_SCRIPT_BYTES;

use crate::plan::Plan;
use paddock_ipc::Channel;
use paddock_ipc::{Result, ResultExt, SetupError};
use paddock_messages::{Request, RunCommand, SandboxError};
use paddock_sys::{CStringArray, ExecRequest, Program, paths};

/// Blocks until the supervisor sends a command, connects its standard I/O, and returns the arguments for `execve`.
pub(super) fn receive_command(plan: &Plan, channel: &Channel) -> Result<ExecRequest, SandboxError> {
    SigSet::empty().thread_set_mask().context("unblock signals")?;
    let mut variables = plan.variables.clone();
    variables.insert("PWD".into(), plan.workspace.to_string_lossy().into());

    create_home_entries(plan);

    // With an empty pipe as stdin, ripgrep and others would search that instead of the directory.
    let dev_null = File::open("/dev/null").context("open /dev/null")?;

    let (Request::RunCommand(RunCommand { command, .. }), fds) = channel.receive().context("receive the command")?
    else {
        return Err(SandboxError::Failed("expected a RunCommand request".into()));
    };
    let [stdout, stderr, input @ ..] = fds.as_slice() else {
        return Err(SandboxError::Failed("cannot receive the command's pipes".into()));
    };
    let stdin = input.first().map_or(dev_null.as_fd(), AsFd::as_fd);
    dup2_stdin(stdin).and(dup2_stdout(stdout)).and(dup2_stderr(stderr)).context("connect the command's pipes")?;
    if rustix::termios::isatty(stdin) {
        rustix::process::ioctl_tiocsctty(stdin).context("set the controlling terminal")?;
    }

    command.scripts.iter().try_for_each(|(path, hash)| check_script(path, hash))?;
    variables.extend(command.variables);
    // bash itself never comes from the workspace.
    let system_path = variables.remove("PATH").unwrap_or_default();
    let search_path = &command.path_extension.extend_path(&system_path);
    variables.insert("PATH".into(), search_path.clone());
    let bash_arguments = vec!["bash".into(), "--norc".into(), "-c".into(), "--".into(), command.line];
    // A simple command is executed directly. If that fails, bash runs it and prints its usual error message.
    // Only bash searches a relative or empty entry of `PATH`.
    let direct_arguments = command.direct_arguments.filter(|_| search_path.split(':').all(|it| it.starts_with('/')));
    let direct = direct_arguments.and_then(|arguments| find_program(arguments, search_path).ok());
    let bash = match find_program(bash_arguments, &system_path) {
        Err(error) if direct.is_none() => return Err(error.into()),
        bash => bash.ok(),
    };
    let environment = to_c_strings(variables.iter().map(|(name, value)| [name, "=", value].concat()))?;
    Ok(ExecRequest { programs: direct.into_iter().chain(bash).collect(), environment })
}

/// Runs confined, because commands control the home's content. An entry that exists stays, and a read-only command
/// creates none.
fn create_home_entries(plan: &Plan) {
    for (path, target) in &plan.host_tools.home_entries {
        let _ = match target {
            Some(target) => path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(target, path)),
            None => fs::create_dir_all(path),
        };
    }
}

/// A job or another session may have replaced the script at `path` since the policy audited the content with `hash`.
fn check_script(path: &Path, hash: &str) -> Result<(), SandboxError> {
    match paths::read_small_file(path, MAX_SCRIPT_BYTES) {
        Ok(text) if *blake3::hash(&text).to_hex() == *hash => Ok(()),
        _ => Err(SandboxError::ScriptChanged(path.into())),
    }
}

fn find_program(arguments: Vec<String>, search_path: &str) -> Result<Program> {
    let name = arguments.first().map_or("", String::as_str);
    let is_program =
        |path: &String| Path::new(path).is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    let mut candidates = search_path.split(':').filter(|it| it.starts_with('/')).map(|it| format!("{it}/{name}"));
    let path = if name.contains('/') { Some(name.to_owned()) } else { candidates.find(is_program) };
    let path = path.ok_or_else(|| SetupError::Unavailable(format!("cannot find {name} on the sandbox's PATH")))?;
    Ok(Program { path: CString::new(path).context("encode the program's path")?, arguments: to_c_strings(arguments)? })
}

fn to_c_strings(strings: impl IntoIterator<Item = String>) -> Result<CStringArray> {
    let strings: Result<Vec<_>, _> = strings.into_iter().map(CString::new).collect();
    strings.map(Into::into).context("encode the command's arguments and environment")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_script_accepts_only_the_audited_content() {
        let (script, hash) = (tempfile::NamedTempFile::new().unwrap(), blake3::hash(b"echo one").to_string());
        std::fs::write(&script, "echo one").unwrap();
        assert!(check_script(script.path(), &hash).is_ok());
        std::fs::write(&script, "echo two").unwrap();
        assert!(matches!(check_script(script.path(), &hash), Err(SandboxError::ScriptChanged(_))));
        assert!(check_script(&script.path().with_extension("gone"), &hash).is_err());
    }
}
