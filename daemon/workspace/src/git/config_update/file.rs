//! Edits a config file, and keeps its comments, its layout and its inode.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use bstr::{BString, ByteSlice};
use rustix::fs::{AtFlags, OFlags};

use crate::git::config::{self, Document, Entry, Item, ItemKind};
use crate::git::remotes::{SESSION_MARKER, is_remote_url, is_session_marker};
use crate::git::{MAX_FILE_BYTES, lock_file};

/// Reads the entry `name` of `directory`, if that is a regular file.
pub fn read_file(directory: BorrowedFd<'_>, name: &str) -> io::Result<Vec<u8>> {
    read_content(&lock_file::open_file(directory, name.as_bytes(), OFlags::RDONLY)?)
}

fn read_content(file: &File) -> io::Result<Vec<u8>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut content = Vec::with_capacity(MAX_FILE_BYTES.min(metadata.len() as usize) + 1);
    let length = file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content)?;
    if length > MAX_FILE_BYTES { Err(ErrorKind::FileTooLarge.into()) } else { Ok(content) }
}

/// Calls `edit` under git's lock for the file `name`, and writes the result.
pub(super) fn update_file(directory: BorrowedFd<'_>, name: &str, edit: impl FnOnce(&mut Document)) -> io::Result<()> {
    let lock_name = format!("{name}.lock");
    lock_file::acquire_lock(directory, &lock_name)?;
    let result = lock_file::open_file(directory, name.as_bytes(), OFlags::RDWR).and_then(|file| {
        let old = read_content(&file)?;
        let mut document = config::parse_document(&old).map_err(io::Error::other)?;
        let unchanged = document.serialize();
        edit(&mut document);
        let new = document.serialize();
        if new == unchanged {
            return Ok(());
        }
        if new.len() > MAX_FILE_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        if !config::parse(&new).is_ok_and(|entries| entries.iter().eq(document.iter_items(ItemKind::Entry))) {
            return Err(io::Error::other("its layout cannot be edited"));
        }
        overwrite_file(&file, old.len(), new)
    });
    result.and(rustix::fs::unlinkat(directory, lock_name, AtFlags::empty()).map_err(Into::into))
}

/// Not a rename, which would detach the mounts that protect and redact the file for running commands. The file is
/// valid after each step, and a full disk fails the first.
fn overwrite_file(file: &File, old_length: usize, mut content: Vec<u8>) -> io::Result<()> {
    let new_length = content.len();
    file.write_all_at(&vec![b'\n'; new_length.saturating_sub(old_length)], old_length as u64)?;
    content.resize(new_length.max(old_length), b'\n');
    file.write_all_at(&content, 0)?;
    file.set_len(new_length as u64)
}

impl Document {
    fn serialize(&self) -> Vec<u8> {
        let text: Vec<_> = self.items.iter().flat_map(|item| &item.text).chain(&self.tail).copied().collect();
        // An added item starts with a newline, even at the start of the file.
        let mut text = text.trim_ascii_start().to_vec();
        text.extend((!text.is_empty() && !text.ends_with(b"\n")).then_some(b'\n'));
        text
    }

    /// Replaces the values of the key `name`. A remote gets the session marker with its first URL.
    pub(super) fn set_values(&mut self, name: &Entry, values: &[BString]) {
        let has_url =
            |items: &[Item]| items.iter().any(|it| is_remote_url(&it.entry) && it.entry.is_in_section_of(name));
        let create_item = |kind, text: &[u8], entry| Item { kind, entry, text: [b"\n", text].concat() };
        let section = Entry { key: String::new(), ..name.clone() };
        let (mut items, old_index) = (Vec::new(), self.items.iter().position(|item| item.entry.has_name_of(name)));
        let is_new_remote = is_remote_url(name) && !has_url(&self.items);
        self.items.retain(|item| !item.entry.has_name_of(name));

        let index = old_index.or_else(|| self.find_section_end(name));
        for value in values {
            let entry = Entry { value: value.clone(), ..name.clone() };
            let text = config::write([&entry]);
            let (header, line) = text.trim_ascii_end().split_once_str("\n").unwrap_or_default();
            if items.is_empty() && index.is_none() {
                items.push(create_item(ItemKind::Header, header, section.clone()));
            }
            items.push(create_item(ItemKind::Entry, line, entry));
        }
        if is_new_remote && !values.is_empty() {
            let marker = Entry { value: SESSION_MARKER.into(), ..section };
            items.push(create_item(ItemKind::Comment, format!("\t#{SESSION_MARKER}").as_bytes(), marker));
        }
        let index = index.unwrap_or(self.items.len());
        self.items.splice(index..index, items);

        if !has_url(&self.items) {
            self.items.retain(|item| !(item.entry.is_in_section_of(name) && is_session_marker(&item.entry)));
        }
        if self.items.iter().all(|item| item.kind == ItemKind::Header || !item.entry.is_in_section_of(name)) {
            self.items.retain(|item| !item.entry.is_in_section_of(name));
        }
    }

    /// The index after the last entry in the section of `name`, and after any comment on that entry's line.
    fn find_section_end(&self, name: &Entry) -> Option<usize> {
        let last = self.items.iter().rposition(|it| it.kind != ItemKind::Comment && it.entry.is_in_section_of(name))?;
        let has_comment =
            self.items.get(last + 1).is_some_and(|it| it.kind == ItemKind::Comment && !it.text.contains(&b'\n'));
        Some(last + 1 + usize::from(has_comment))
    }
}
