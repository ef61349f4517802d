//! Locates and creates the user's configuration and state directories.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::error::{Error, Result};

pub fn get_config_directory() -> Result<PathBuf> {
    get_xdg_directory("XDG_CONFIG_HOME", ".config")
}

pub fn get_state_directory() -> Result<PathBuf> {
    get_xdg_directory("XDG_STATE_HOME", ".local/state")
}

fn get_xdg_directory(variable: &'static str, home_relative_path: &str) -> Result<PathBuf> {
    let home = || env::home_dir().filter(|home| home.is_absolute());
    let base = read_absolute_path_variable(variable).or_else(|| Some(home()?.join(home_relative_path)));
    let base = base.ok_or(Error::NoHomeDirectory(variable))?;
    Ok(base.join("paddock").components().collect())
}

/// Ignores an empty or relative value, as the XDG specification requires.
fn read_absolute_path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Creates `directory` and its missing parents with mode 0700.
pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// Atomically replaces `path` with a file of mode 0600.
pub fn write_private_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private_directory(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
