//! The index, which is stored without its `stat` cache and extensions, so that a refresh is no change.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use bstr::BString;

use super::change::{Value, rewind};
use super::directory::GitDirectory;
use crate::git::index_entries::{Entry, encode_index, parse_index};
use crate::undo::store::Objects;

const INDEX: &str = "index";
const MAX_INDEX_BYTES: usize = 1 << 30;

/// Passes the entries of the index in `directory` to `action`.
fn with_entries<T>(directory: &GitDirectory, action: impl FnOnce(Vec<Entry>) -> T) -> io::Result<T> {
    let (index, shared) = (directory.read_file(INDEX, MAX_INDEX_BYTES)?, OnceCell::new());
    let read_shared = |name: &str| {
        let content = directory.read_file(name, MAX_INDEX_BYTES).ok()?;
        Some(shared.get_or_init(|| content).as_slice())
    };
    parse_index(&index, directory.hash_size, read_shared).map(action).ok_or(io::ErrorKind::InvalidData.into())
}

/// Returns the index in its stored form.
pub fn read_normalized(directory: &GitDirectory) -> io::Result<Vec<u8>> {
    with_entries(directory, |mut entries| {
        entries.iter_mut().for_each(|entry| entry.stat = None);
        encode_index(&entries, directory.hash_size)
    })
}

/// `index` is in the stored form, or empty.
pub fn parse_normalized(index: &[u8], hash_size: usize) -> Vec<Entry<'_>> {
    let entries = parse_index(index, hash_size, |_| None).unwrap_or_default();
    entries.into_iter().map(|entry| entry.without_stat()).collect()
}

/// Writes `target`, keeping the cached `stat` fields of unchanged entries.
pub fn write_index(directory: &GitDirectory, target: &[u8]) -> io::Result<()> {
    if target.is_empty() {
        return directory.remove_file(Path::new(INDEX));
    }
    let modified_time = directory.read_metadata(INDEX).and_then(|metadata| metadata.modified());
    let merged = with_entries(directory, |current| {
        let mut entries = parse_normalized(target, directory.hash_size);
        for entry in &mut entries {
            let position = current.binary_search_by(|other| other.get_sort_key().cmp(&entry.get_sort_key()));
            entry.stat = position.ok().map(|it| &current[it]).filter(|it| *it == entry).and_then(|it| it.stat);
        }
        encode_index(&entries, directory.hash_size)
    });
    directory.write_file(Path::new(INDEX), |file| {
        file.write_all(merged.as_deref().unwrap_or(target))?;
        // git trusts a cached `stat` only if it is older than the index, so the index must not appear newer.
        modified_time.map_or(Ok(()), |time| file.set_modified(time))
    })
}

/// Reverts `steps` path by path. Returns the new index, and the paths that were staged differently since.
pub fn revert_entries(
    current: &[u8],
    steps: &[(&Value, &Value)],
    hash_size: usize,
    objects: &Objects,
) -> io::Result<(Vec<u8>, BTreeSet<BString>)> {
    // Each step is reduced to its changed entries first, so that only two whole versions are in memory at a time.
    let mut differences = Vec::new();
    for (before, after) in steps {
        let contents = [before.read_content(objects)?, after.read_content(objects)?];
        let [before, after] = contents.each_ref().map(|content| group_by_path(content, hash_size));
        differences.push([(&before, &after), (&after, &before)].map(|(own, other)| {
            let changed = own.iter().filter(|(path, stages)| other.get(*path) != Some(stages));
            encode_index(&changed.flat_map(|(_, stages)| stages.clone()).collect::<Vec<_>>(), hash_size)
        }));
    }
    let mut chains = BTreeMap::<BString, Vec<_>>::new();
    for difference in &differences {
        let [mut before, mut after] = difference.each_ref().map(|content| group_by_path(content, hash_size));
        for path in before.keys().chain(after.keys()).cloned().collect::<BTreeSet<_>>() {
            let step = (before.remove(&path).unwrap_or_default(), after.remove(&path).unwrap_or_default());
            chains.entry(path).or_default().push(step);
        }
    }
    let (mut entries, mut conflicts) = (group_by_path(current, hash_size), BTreeSet::new());
    for (path, chain) in chains {
        let (target, remaining_count) = rewind(entries.remove(&path).unwrap_or_default(), &chain);
        conflicts.extend((remaining_count > 0).then(|| path.clone()));
        entries.insert(path, target);
    }
    Ok((encode_index(&entries.into_values().flatten().collect::<Vec<_>>(), hash_size), conflicts))
}

/// An unmerged path has one entry for each stage.
fn group_by_path(index: &[u8], hash_size: usize) -> BTreeMap<BString, Vec<Entry<'_>>> {
    let entries = parse_normalized(index, hash_size);
    let groups = entries.chunk_by(|left, right| left.path == right.path);
    groups.map(|stages| (stages[0].path.to_vec().into(), stages.to_vec())).collect()
}
