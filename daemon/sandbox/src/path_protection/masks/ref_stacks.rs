//! Gives a worker a private copy of a reftable stack, and publishes the updates that the session may make.
//!
//! One stack holds the shared branches, the main checkout's `HEAD` and all their reflogs, so no mount can protect or
//! redact a part of it.

use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use paddock_policy::Access;

use crate::path_protection::restrictions::PathRestrictions;
use crate::rootfs::mounts;
use paddock_ipc::{Result, ResultExt};
use paddock_workspace::git::ref_stack::{self, StackDirectory};
use paddock_workspace::git::reftable::{self, Record, Records, Table};

/// From git-worktree(1). Names outside `refs/` belong to one checkout too.
const PER_WORKTREE_PREFIXES: &[&str] = &["refs/bisect/", "refs/rewritten/", "refs/worktree/"];
/// Far above what git reaches. It keeps a forged update index from overflowing the real stack's.
const MAX_UPDATES: u64 = 1 << 32;
const MAX_REPORTED_REFS: usize = 5;

pub(super) struct PrivateStack {
    pub path: PathBuf,
    real: StackDirectory,
    private: StackDirectory,
    has_foreign_head: bool,
    /// The private stack's `tables.list` when it was last published.
    base_table_list: Vec<u8>,
    /// Its records at that time.
    base: Table,
    index_offsets: Vec<IndexOffset>,
}

/// The last update index of each stack before one publication.
#[derive(Clone, Copy)]
struct IndexOffset {
    private: u64,
    real: u64,
}

impl PathRestrictions {
    /// Returns the stacks that the worker can write.
    pub(super) fn mount_private_ref_stacks(&self, access: Access) -> Result<Vec<PrivateStack>> {
        let mut stacks = Vec::new();
        for (path, stack) in &self.ref_stacks {
            if stack.has_credential || stack.has_foreign_head && access == Access::Write {
                let mounted = PrivateStack::mount(path, stack.has_foreign_head, access);
                stacks.extend(mounted.context(format_args!("copy the refs in {}", path.display()))?);
            }
        }
        Ok(stacks)
    }
}

impl PrivateStack {
    fn mount(path: &Path, has_foreign_head: bool, access: Access) -> io::Result<Option<Self>> {
        let real = StackDirectory::open(path)?;
        let (_, mut table) = real.read_stack()?;
        ref_stack::redact_logs(&mut table);
        let size = reftable::MAX_STACK_BYTES.to_string();
        let private = StackDirectory(mounts::create_file_system("tmpfs", &[("mode", "0755"), ("size", &size)])?);
        private.create_stack(&table)?;
        let is_writable = access == Access::Write
            && rustix::fs::accessat(&real.0, ".", rustix::fs::Access::WRITE_OK, rustix::fs::AtFlags::EACCESS).is_ok();
        if !is_writable {
            mounts::make_read_only(&private.0, false)?;
        }
        mounts::attach(&private.0, &real.0)?;
        let base_table_list = private.read_table_list()?;
        Ok(is_writable.then(|| Self {
            path: path.into(),
            real,
            private,
            has_foreign_head,
            base_table_list,
            base: table,
            index_offsets: Vec::new(),
        }))
    }

    fn is_writable_ref(&self, name: &[u8]) -> bool {
        let is_shared = name.starts_with(b"refs/") && !PER_WORKTREE_PREFIXES.iter().any(|it| name.starts_with_str(it));
        // git would read a name with a NUL byte as a different one.
        (is_shared || !self.has_foreign_head) && !name.contains(&0)
    }

    /// Appends the changes since the last call to the real stack. Returns a message for each refused ref.
    pub fn publish(&mut self) -> io::Result<Vec<String>> {
        if self.private.read_table_list()? == self.base_table_list {
            return Ok(Vec::new());
        }
        let (table_list, current) = self.private.read_stack()?;
        let base = &self.base;
        let update_count = current.max_update_index.checked_sub(base.max_update_index).filter(|it| *it < MAX_UPDATES);
        let update_count = update_count.filter(|_| current.uses_sha256 == base.uses_sha256);
        let update_count =
            update_count.ok_or_else(|| io::Error::other("the stack was replaced with an unrelated one"))?;

        let (mut refusals, mut index_offsets) = (Vec::new(), self.index_offsets.clone());
        self.real.append_table(|real| {
            index_offsets.push(IndexOffset { private: base.max_update_index, real: real.max_update_index });
            let mut refs = diff_records(&base.refs, &current.refs);
            refs.retain(|name, _| {
                let reason = match self.is_writable_ref(name) {
                    false => "it belongs to another checkout of this repository",
                    true if real.refs.get(name) != base.refs.get(name) => "another process changed it during the call",
                    true => return true,
                };
                refusals.push((name.clone(), reason));
                false
            });
            let logs = diff_records(&base.logs, &current.logs).into_iter().filter_map(|(key, record)| {
                let (name, index) =
                    reftable::split_log_key(&key).filter(|(_, index)| *index <= current.max_update_index)?;
                let is_allowed = self.is_writable_ref(name) && refusals.iter().all(|(refused, _)| refused != name);
                let offsets = index_offsets.iter().rfind(|offset| offset.private < index);
                let index = offsets.map_or(index, |offset| offset.real.saturating_add(index - offset.private));
                is_allowed.then(|| (reftable::build_log_key(name, index), record))
            });
            let max_update_index = real.max_update_index.saturating_add(update_count.max(1));
            let update = Table { uses_sha256: base.uses_sha256, max_update_index, refs, logs: logs.collect() };
            (!update.refs.is_empty() || !update.logs.is_empty()).then_some(update)
        })?;
        (self.base_table_list, self.base, self.index_offsets) = (table_list, current, index_offsets);
        let describe = |(name, reason): &(Vec<u8>, &str)| {
            format!("the update of {} in {} was refused: {reason}", name.escape_ascii(), self.path.display())
        };
        Ok(refusals.iter().take(MAX_REPORTED_REFS).map(describe).collect())
    }
}

/// The records that turn `old` into `new`.
fn diff_records(old: &Records, new: &Records) -> Records {
    let deleted = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Record::default()));
    let changed = new.iter().filter(|(key, record)| old.get(*key) != Some(record));
    deleted.chain(changed.map(|(key, record)| (key.clone(), record.clone()))).collect()
}
