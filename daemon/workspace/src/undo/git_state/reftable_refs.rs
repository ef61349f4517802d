//! Converts between reftable records and the text that refs and reflogs have in the `files` format.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};

use super::change::{Item, Value};
use super::directory::GitDirectory;
use crate::git::hex::{format_hex, parse_hex};
use crate::git::read_varint;
use crate::git::ref_stack::{StackDirectory, redact_logs};
use crate::git::reftable::{Record, Table, build_log_key, encode_varint, read_string, split_log_key};
use crate::undo::store::Objects;

pub const REFTABLE_DIRECTORY: &str = "reftable";
const SYMBOLIC_REF_TYPE: u8 = 3;

fn open_stack(directory: &GitDirectory) -> io::Result<StackDirectory> {
    directory.open_subdirectory(Path::new(REFTABLE_DIRECTORY)).map(StackDirectory)
}

/// Returns each ref and each reflog of the stack.
pub fn read_items(directory: &GitDirectory, objects: &Objects) -> io::Result<Vec<(Item, Value)>> {
    let (_, mut table) = open_stack(directory)?.read_stack()?;
    redact_logs(&mut table);
    let mut reflogs = BTreeMap::<BString, Vec<u8>>::new();
    // A ref's newest record has the smallest key.
    for (key, record) in table.logs.iter().rev() {
        if let Some(((name, _), line)) = split_log_key(key).zip(format_log_record(record, directory.hash_size)) {
            reflogs.entry(name.into()).or_default().extend(line);
        }
    }
    let refs = table.refs.iter().filter_map(|(name, record)| {
        let text = match record.value_type {
            SYMBOLIC_REF_TYPE => [b"ref: ", read_string(&mut &record.value[..])?].concat(),
            _ => record.value.chunks(directory.hash_size).map(format_hex).collect::<Vec<_>>().join(" ").into(),
        };
        Some((Item::Ref(name.as_slice().into()), Value::Inline(text.into())))
    });
    let reflogs = reflogs.into_iter().map(|(name, text)| (Item::Reflog(name), Value::Stored(objects.add(&text))));
    Ok(refs.chain(reflogs).collect())
}

/// Sets each ref and reflog in `targets` to its text, in one transaction. An empty text deletes it.
pub fn write_items(directory: &GitDirectory, targets: &[(&Item, Vec<u8>)]) -> io::Result<()> {
    open_stack(directory)?.append_table(|current| {
        let first_index = current.max_update_index.saturating_add(1);
        let mut update =
            Table { uses_sha256: directory.hash_size == 32, max_update_index: first_index, ..Table::default() };
        for (item, text) in targets {
            match item {
                Item::Ref(name) => drop(update.refs.insert(name.to_vec(), parse_ref(text)?)),
                Item::Reflog(name) => {
                    let old_records = current.logs.range(build_log_key(name, u64::MAX)..=build_log_key(name, 0));
                    update.logs.extend(old_records.map(|(key, _)| (key.clone(), Record::default())));
                    for (line, update_index) in text.lines().zip(first_index..u64::MAX) {
                        update.logs.extend(parse_log_line(line).map(|it| (build_log_key(name, update_index), it)));
                        update.max_update_index = update.max_update_index.max(update_index);
                    }
                }
                _ => {}
            }
        }
        Some(update)
    })
}

fn encode_string(text: &[u8]) -> Vec<u8> {
    [&encode_varint(text.len()), text].concat()
}

fn parse_ref(text: &[u8]) -> Option<Record> {
    let (value_type, value) = match text.strip_prefix(b"ref: ") {
        Some(target) => (SYMBOLIC_REF_TYPE, encode_string(target)),
        // The type is the number of IDs: 0 for a deletion, 2 for a peeled tag.
        None => {
            let ids: Vec<_> = text.fields().map(parse_hex).collect::<Option<_>>()?;
            (ids.len() as u8, ids.concat())
        }
    };
    Some(Record { value_type, value, message: Vec::new() })
}

/// A line is `OLD NEW NAME <EMAIL> TIME ZONE\tMESSAGE`.
fn format_log_record(record: &Record, hash_size: usize) -> Option<Vec<u8>> {
    let input = &mut &record.value[..];
    let (old, new) = (format_hex(input.split_off(..hash_size)?), format_hex(input.split_off(..hash_size)?));
    let (name, email, time) = (read_string(input)?, read_string(input)?, read_varint(input)?);
    let (ids, date) =
        (format!("{old} {new} "), format!("> {time} {:+05}\t", i16::from_be_bytes(*input.first_chunk()?)));
    let mut line = [ids.as_bytes(), name, b" <", email, date.as_bytes(), record.message.trim_ascii_end()].concat();
    line.retain(|byte| *byte != b'\n');
    line.push(b'\n');
    Some(line)
}

fn parse_log_line(line: &[u8]) -> Option<Record> {
    let (old, rest) = line.split_once_str(" ")?;
    let (new, rest) = rest.split_once_str(" ")?;
    let (name, rest) = rest.split_once_str(" <")?;
    let (email, rest) = rest.split_once_str("> ")?;
    let (date, message) = rest.split_once_str("\t")?;
    let (time, zone) = date.to_str().ok()?.split_once(' ')?;
    let (time, zone) = (encode_varint(time.parse().ok()?), zone.parse::<i16>().ok()?.to_be_bytes().to_vec());
    let value = [parse_hex(old)?, parse_hex(new)?, encode_string(name), encode_string(email), time, zone].concat();
    Some(Record { value_type: 1, value, message: [message, b"\n"].concat() })
}
