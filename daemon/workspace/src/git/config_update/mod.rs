//! Merges the changes that a session made to its copy of a repository's config into the real file, key by key.

mod file;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use bstr::{BString, ByteSlice};

pub use self::file::read_file;
use self::file::update_file;
use super::config::{self, Document, Entry, ItemKind};
use super::redact::redact_entry;
use super::remotes::{self, RemoteRules};
use super::{keys, references};
use paddock_sys::paths;

/// Each change takes a pass over the config, while it is locked.
const MAX_CHANGED_VALUES: usize = 1000;
const MAX_MESSAGES: usize = 10;

const CONFLICT: &str = "another process changed it meanwhile";

/// A key whose values differ between two versions of a config.
struct Change {
    /// With an empty value.
    name: Entry,
    old: Vec<BString>,
    new: Vec<BString>,
}

/// Applies the allowed changes between the copies `from` and `to` to the file `name` in `directory`. Returns a message
/// for each refused key and each saved URL.
pub fn save_changes(
    directory: BorrowedFd<'_>,
    name: &str,
    from: &[u8],
    to: &[u8],
    rules: &RemoteRules<'_>,
) -> io::Result<Vec<String>> {
    let (mut changes, mut messages) = (list_changes(from, to)?, Vec::new());
    if changes.is_empty() {
        return Ok(messages);
    }
    // A branch can only track a remote that exists, and a tracked remote cannot be removed.
    changes.sort_by_key(|change| match &change.name {
        name if remotes::is_remote_url(name) => 2 * u8::from(change.new.is_empty()),
        name if remotes::selects_remote(name) => 1,
        _ => 3,
    });
    update_file(directory, name, |config| {
        // The other keys of a remote or a branch belong to the URL or the remote that was refused.
        let mut refused_sections: Vec<&Entry> = Vec::new();
        for change @ Change { name, new, .. } in &changes {
            if refused_sections.iter().any(|section| section.is_in_section_of(name)) {
                continue;
            }
            let is_url = remotes::is_remote_url(name);
            match change
                .check_key()
                .and_then(|()| rules.check_change(config, name, new))
                .and_then(|()| change.apply(config))
            {
                Ok(()) => messages.extend(new.iter().filter(|_| is_url).filter_map(|url| {
                    let entry = redact_entry(&Entry { value: url.clone(), ..name.clone() })?;
                    let url = format!("{:.200}", entry.value.to_str_lossy());
                    Some(format!(
                        "{} is now {}, an allowed change that also applies outside the sandbox",
                        name.format_name(),
                        url.escape_debug()
                    ))
                })),
                Err(reason) => {
                    messages.push(format!("{} was not saved, because {reason}", name.format_name()));
                    refused_sections.extend((is_url || remotes::selects_remote(name)).then_some(name));
                }
            }
        }
    })?;
    if let Some(omitted_count @ 1..) = messages.len().checked_sub(MAX_MESSAGES) {
        messages.truncate(MAX_MESSAGES);
        messages.push(format!("{omitted_count} more messages are omitted"));
    }
    Ok(messages)
}

/// The entries of `file` that a session can save, without credentials. Empty if `file` is missing or invalid.
pub fn read_snapshot(file: &Path) -> Vec<u8> {
    let content =
        paths::open_parent(file).and_then(|(parent, name)| read_file(parent.as_fd(), &name.to_string_lossy()));
    let entries = config::parse(&content.unwrap_or_default()).unwrap_or_default();
    config::write(&entries.iter().filter(|entry| keys::is_savable(entry)).filter_map(redact_entry).collect::<Vec<_>>())
}

/// Applies the changes between two results of `read_snapshot` to `file`. Returns the keys that have changed since
/// `from`, which are left alone.
pub fn restore_snapshot(file: &Path, from: &[u8], to: &[u8], dry_run: bool) -> io::Result<Vec<String>> {
    let ((directory, name), changes) = (paths::open_parent(file)?, list_changes(from, to)?);
    let (name, mut conflicts) = (name.to_string_lossy(), Vec::new());
    let mut apply_changes = |config: &mut Document| {
        let failed = changes.iter().filter(|change| !keys::is_savable(&change.name) || change.apply(config).is_err());
        conflicts.extend(failed.map(|change| change.name.format_name()));
    };
    if dry_run {
        apply_changes(&mut config::parse_document(&read_file(directory.as_fd(), &name)?).map_err(io::Error::other)?);
    } else {
        update_file(directory.as_fd(), &name, apply_changes)?;
    }
    Ok(conflicts)
}

/// In the order of `to`, followed by the removed keys.
fn list_changes(from: &[u8], to: &[u8]) -> io::Result<Vec<Change>> {
    let (from, to) = (config::parse(from).map_err(io::Error::other)?, config::parse(to).map_err(io::Error::other)?);
    let get_name = |entry: &Entry| Entry { value: BString::default(), ..entry.clone() };
    let [mut old, mut new] = [&from, &to].map(|entries| {
        let mut values = BTreeMap::<Entry, Vec<BString>>::new();
        entries.iter().for_each(|entry| values.entry(get_name(entry)).or_default().push(entry.value.clone()));
        values
    });
    let mut seen = BTreeSet::new();
    let names = to.iter().chain(&from).map(get_name).filter(|name| seen.insert(name.clone()));
    let changes = names.map(|name| Change {
        old: old.remove(&name).unwrap_or_default(),
        new: new.remove(&name).unwrap_or_default(),
        name,
    });
    let changes: Vec<_> = changes.filter(|change| change.old != change.new).collect();
    if changes.iter().map(|change| change.new.len().max(1)).sum::<usize>() > MAX_CHANGED_VALUES {
        return Err(io::Error::other(format!("more than {MAX_CHANGED_VALUES} values changed")));
    }
    Ok(changes)
}

impl Change {
    fn check_key(&self) -> Result<(), &'static str> {
        let Self { name, old, new } = self;
        let names_program = |value: &BString| references::is_relevant(&Entry { value: value.clone(), ..name.clone() });
        let is_harmless = |value: &BString| match (&*name.section, &*name.key) {
            ("core", "repositoryformatversion") => value == "1",
            ("push", "default") => value != "matching",
            // Any other refspec would let the remote overwrite local branches.
            ("remote", "fetch") => value.rsplit_once_str(":").is_none_or(|it| it.1.starts_with(b"refs/remotes/")),
            _ => true,
        };
        if new.iter().any(names_program) || !keys::is_savable(name) && old.iter().any(names_program) {
            Err("it names a program or a file that git would use outside the sandbox")
        } else if !keys::is_savable(name) || !new.iter().filter(|value| !old.contains(value)).all(is_harmless) {
            Err("it is not among the settings that a session may change")
        } else {
            Ok(())
        }
    }

    /// Leaves `config` unchanged if the key has neither the old values nor the new ones.
    fn apply(&self, config: &mut Document) -> Result<(), &'static str> {
        let current: Vec<_> = config.iter_items(ItemKind::Entry).filter(|it| it.has_name_of(&self.name)).collect();
        let has_values = |values: &[BString]| {
            current.iter().map(|entry| &entry.value).eq(values)
                || current
                    .iter()
                    .filter_map(|entry| redact_entry(entry))
                    .map(|entry| entry.value)
                    .eq(values.iter().cloned())
        };
        if !has_values(&self.new) {
            has_values(&self.old).then_some(()).ok_or(CONFLICT)?;
            config.set_values(&self.name, &self.new);
        }
        Ok(())
    }
}
