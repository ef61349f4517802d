//! Readers for the git file formats that path protection needs. git itself is never run, because a repository's config
//! can make it execute any program.

pub mod config;
pub mod config_update;
pub mod hex;
pub mod host;
pub mod index;
pub mod index_entries;
pub mod keys;
pub mod lfs;
mod lock_file;
pub mod redact;
pub mod ref_stack;
pub mod references;
pub mod reftable;
pub mod remotes;
pub mod sandbox_config;
mod shell;
pub mod tracked;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use paddock_sys::paths;
use sha1::Digest;

/// The size limit for a config, pointer or ignore file.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// The object ID that git gives a blob with `content`.
pub(crate) fn hash_blob<D: Digest>(content: &[u8]) -> Vec<u8> {
    D::new().chain_update(format!("blob {}\0", content.len())).chain_update(content).finalize().to_vec()
}

/// Returns the path that a `.git`, `commondir` or `gitdir` file points to.
pub fn read_pointer(file: &Path) -> Option<PathBuf> {
    let content = paths::read_small_file(file, MAX_FILE_BYTES).ok()?;
    let mut path = if file.ends_with(".git") { content.strip_prefix(b"gitdir: ")? } else { &content };
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    // git reads it as a C string.
    Some(file.parent()?.join(OsStr::from_bytes(path.split(|byte| *byte == 0).next()?)))
}

/// Decodes the variable-length integer of the index and reftable formats.
pub(crate) fn read_varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = rest.split_off_first()?;
        value += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
