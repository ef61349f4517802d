//! Looks files up in git's index.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::Path;

use sha1::Sha1;
use sha2::Sha256;

use super::hash_blob;
use super::index_entries::{Entry, parse_index};
use paddock_sys::paths;

pub const MAX_INDEX_BYTES: usize = 1 << 30;

/// The index entry of one tracked file.
#[derive(PartialEq)]
pub struct IndexEntry {
    pub size: u32,
    pub is_executable: bool,
    pub hash: Vec<u8>,
}

impl IndexEntry {
    pub fn without_size(self) -> Self {
        Self { size: 0, ..self }
    }

    pub fn matches_content(&self, content: &[u8]) -> bool {
        self.hash == hash_blob::<Sha1>(content) || self.hash == hash_blob::<Sha256>(content)
    }
}

/// Returns the entries whose path satisfies `is_selected`, or `None` if the index in `git_dir` is missing, is corrupt
/// or has an unsupported version.
pub fn find_entries(
    git_dir: &Path,
    uses_sha256: bool,
    is_selected: impl Fn(&[u8]) -> bool,
) -> Option<BTreeMap<Vec<u8>, IndexEntry>> {
    let read_file = |name: &str| paths::read_small_file(&git_dir.join(name), MAX_INDEX_BYTES).ok();
    let (index, shared_index) = (read_file("index")?, OnceCell::new());
    let read_shared = |name: &str| shared_index.get_or_init(|| read_file(name)).as_deref();
    let entries = parse_index(&index, if uses_sha256 { 32 } else { 20 }, read_shared)?;
    let convert =
        |it: &Entry<'_>| IndexEntry { size: it.get_size(), is_executable: it.mode & 0o100 != 0, hash: it.id.into() };
    Some(entries.iter().filter(|it| is_selected(&it.path)).map(|it| (it.path.to_vec(), convert(it))).collect())
}
