//! Reads the daemon's policy files, which only root may be able to. Their bytes are passed on unparsed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use paddock_ipc::launcher::PolicyFile;
use paddock_ipc::{Result, ResultExt, SetupError};

/// More than the broker accepts, so that it refuses a truncated file.
const MAX_READ_BYTES: u64 = (1 << 20) + 1;

pub(crate) fn get_drop_in_directory(file: &Path) -> PathBuf {
    file.with_file_name("policy.d")
}

/// `file`, then `policy.d/*.toml` beside it in order of name.
pub(crate) fn read_policy(file: &Path) -> Result<Vec<PolicyFile>> {
    let describe_error =
        |path: &Path, error| SetupError::Invalid(format!("{}: cannot be read: {error}", path.display()));
    let directory = get_drop_in_directory(file);
    let mut paths: Vec<_> =
        match fs::read_dir(&directory).and_then(|entries| entries.map(|it| Ok(it?.path())).collect()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| describe_error(&directory, error))?,
        };
    // Editors keep lock and swap files under names that start with a dot.
    paths.retain(|path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.ends_with(b".toml") && !name.starts_with(b".")
    });
    paths.sort();
    let read_file = |path: PathBuf| {
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes));
        read.map(|_| (path.to_string_lossy().into(), bytes)).map_err(|error| describe_error(&path, error))
    };
    [file.to_owned()].into_iter().chain(paths).map(read_file).collect()
}

/// Opens `path` only if the policy at `policy_file` assigns it to `file` or `ca_file`, so that the broker cannot have
/// any other file opened. Without a policy file, the daemon's only account supplies the policy, and owns the launcher.
pub(crate) fn open_named_file(policy_file: Option<&Path>, path: &Path) -> Result<File> {
    let action = format_args!("open {}", path.display());
    if let Some(policy_file) = policy_file
        && !read_policy(policy_file)?.iter().any(|(_, text)| has_file_assignment(text, path))
    {
        return Err("the policy's files do not name it by that exact path").context(action);
    }
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY).open(path);
    let file = file.context(action)?;
    if file.metadata().context(action)?.is_file() { Ok(file) } else { Err("it is not a regular file").context(action) }
}

/// Searches `text` for `file = "PATH"`, without parsing it.
fn has_file_assignment(text: &[u8], path: &Path) -> bool {
    let literals = [b"\"", b"'"].map(|quote| [quote, path.as_os_str().as_encoded_bytes(), quote].concat());
    let mut offsets = (0..text.len()).filter(|offset| literals.iter().any(|it| text[*offset..].starts_with(it)));
    offsets.any(|offset| {
        text[..offset].trim_ascii_end().strip_suffix(b"=").is_some_and(|key| key.trim_ascii_end().ends_with(b"file"))
    })
}
