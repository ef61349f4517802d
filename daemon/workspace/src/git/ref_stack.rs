//! A reftable stack on disk: `tables.list` and the tables that it names.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, OFlags};

use super::lock_file;
use super::redact::redact_urls;
use super::reftable::{MAX_STACK_BYTES, Table};
use paddock_sys::paths;

pub const TABLE_LIST: &str = "tables.list";
const LOCK_FILE: &str = "tables.list.lock";
/// A compaction may remove a table between the read of the list and the read of the table.
const MAX_READ_ATTEMPTS: usize = 8;

pub struct StackDirectory(pub OwnedFd);

impl StackDirectory {
    pub fn open(path: &Path) -> io::Result<Self> {
        paths::open_without_symlinks(path, OFlags::PATH | OFlags::DIRECTORY).map(Self)
    }

    fn open_file(&self, name: &[u8], flags: OFlags) -> io::Result<File> {
        lock_file::open_file(self.0.as_fd(), name, flags)
    }

    /// Subtracts the file's size from `remaining_bytes`.
    fn read_file(&self, name: &[u8], remaining_bytes: &mut usize) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.open_file(name, OFlags::RDONLY)?.take(*remaining_bytes as u64 + 1).read_to_end(&mut content)?;
        *remaining_bytes = remaining_bytes.checked_sub(content.len()).ok_or(ErrorKind::FileTooLarge)?;
        Ok(content)
    }

    pub fn read_table_list(&self) -> io::Result<Vec<u8>> {
        self.read_file(TABLE_LIST.as_bytes(), &mut { super::MAX_FILE_BYTES })
    }

    /// The content of `tables.list`, and the merged records of its tables.
    pub fn read_stack(&self) -> io::Result<(Vec<u8>, Table)> {
        for _ in 0..MAX_READ_ATTEMPTS {
            let (table_list, mut remaining_bytes) = (self.read_table_list()?, MAX_STACK_BYTES);
            let names = table_list.lines().filter(|name| !name.is_empty());
            match names.map(|name| self.read_file(name, &mut remaining_bytes)).collect::<io::Result<Vec<_>>>() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                files => {
                    let table = Table::parse_stack(&files?);
                    return Ok((table_list, table.ok_or_else(|| io::Error::other("a table is invalid or too large"))?));
                }
            }
        }
        Err(io::Error::other("tables.list names a missing table"))
    }

    /// Creates the stack in this empty directory, with `table` as its content.
    pub fn create_stack(&self, table: &Table) -> io::Result<()> {
        let mut table_list = self.open_file(TABLE_LIST.as_bytes(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        writeln!(table_list, "{}", self.write_table(table, table.max_update_index.min(1), &table_list)?)
    }

    /// Takes git's lock, and appends the table that `build_update` derives from the current records, if any.
    pub fn append_table(&self, build_update: impl FnOnce(&Table) -> Option<Table>) -> io::Result<()> {
        let mut lock = lock_file::acquire_lock(self.0.as_fd(), LOCK_FILE)?;
        let is_committed = self.read_stack().and_then(|(table_list, current)| {
            let Some(update) = build_update(&current) else { return Ok(false) };
            // Keeps the mode that `core.sharedRepository` gave the stack.
            lock.set_permissions(self.open_file(TABLE_LIST.as_bytes(), OFlags::RDONLY)?.metadata()?.permissions())?;
            let name = self.write_table(&update, current.max_update_index.saturating_add(1), &lock)?;
            lock.write_all(&[&table_list, name.as_bytes(), b"\n"].concat())?;
            lock.sync_data()?;
            Ok(rustix::fs::renameat(&self.0, LOCK_FILE, &self.0, TABLE_LIST).map(|()| true)?)
        });
        if !matches!(is_committed, Ok(true)) {
            rustix::fs::unlinkat(&self.0, LOCK_FILE, AtFlags::empty())?;
        }
        is_committed.map(drop)
    }

    /// Returns the name of the new file, which has the mode of `mode_source`.
    fn write_table(&self, table: &Table, min_update_index: u64, mode_source: &File) -> io::Result<String> {
        let content = table.encode(min_update_index).ok_or_else(|| io::Error::other("a ref name is too long"))?;
        let (max_update_index, random) = (table.max_update_index, RandomState::new().hash_one(content.len()) as u32);
        let name = format!("0x{min_update_index:012x}-0x{max_update_index:012x}-{random:08x}.ref");
        let mut file = self.open_file(name.as_bytes(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        file.set_permissions(mode_source.metadata()?.permissions())?;
        file.write_all(&content).and_then(|()| file.sync_data()).map(|()| name)
    }
}

/// Removes the credentials from the reflog messages of `table`. Returns whether there was one.
pub fn redact_logs(table: &mut Table) -> bool {
    let mut has_credential = false;
    for record in table.logs.values_mut() {
        if let Some(message) = redact_urls(&record.message) {
            (record.message, has_credential) = (message, true);
        }
    }
    has_credential
}
