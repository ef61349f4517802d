//! Reads and writes the reftable format (Documentation/technical/reftable.adoc in git). The input is untrusted.

use std::collections::BTreeMap;

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

use super::read_varint;

/// The limit on a stack's files, and on its decoded records.
pub const MAX_STACK_BYTES: usize = 256 << 20;

const BLOCK_SIZE: usize = 4096;
const REF_BLOCK: u8 = b'r';
const LOG_BLOCK: u8 = b'g';
/// The footer without its copy of the header: five positions and a CRC-32.
const FOOTER_BYTES: usize = 44;
/// A NUL byte and the inverted update index.
const LOG_KEY_SUFFIX_BYTES: usize = 9;
/// What a decoded record costs beyond its content.
const RECORD_OVERHEAD_BYTES: usize = 128;

/// The default value is a deletion.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub value_type: u8,
    /// Encoded, without a ref's update index or a log's message.
    pub value: Vec<u8>,
    /// Empty for a ref.
    pub message: Vec<u8>,
}

pub type Records = BTreeMap<Vec<u8>, Record>;

/// The records of one table, or of a merged stack.
#[derive(Clone, Default)]
pub struct Table {
    pub uses_sha256: bool,
    pub max_update_index: u64,
    pub refs: Records,
    pub logs: Records,
}

/// The ref name and the update index in a key of `Table::logs`.
pub fn split_log_key(key: &[u8]) -> Option<(&[u8], u64)> {
    let (name, [0, index @ ..]) = key.split_last_chunk::<LOG_KEY_SUFFIX_BYTES>()? else { return None };
    Some((name, !u64::from_be_bytes(*index)))
}

pub fn build_log_key(name: &[u8], update_index: u64) -> Vec<u8> {
    [name, &[0], &(!update_index).to_be_bytes()].concat()
}

impl Table {
    /// Merges `files`, oldest first. `None` if one is invalid or they exceed `MAX_STACK_BYTES`.
    pub fn parse_stack(files: &[Vec<u8>]) -> Option<Self> {
        let (mut table, mut remaining_bytes) = (Self::default(), MAX_STACK_BYTES);
        files.iter().try_for_each(|file| table.merge_file(file, &mut remaining_bytes)).map(|()| table)
    }

    fn merge_file(&mut self, file: &[u8], remaining_bytes: &mut usize) -> Option<()> {
        let header_size = match file.strip_prefix(b"REFT")?.first()? {
            1 => 24,
            2 => 28,
            _ => return None,
        };
        let (body, footer) = file.split_at_checked(file.len().checked_sub(header_size + FOOTER_BYTES)?)?;
        let (checked, checksum) = footer.split_last_chunk()?;
        (crc32fast::hash(checked) == u32::from_be_bytes(*checksum)).then_some(())?;
        self.uses_sha256 = body.get(24..header_size)? == b"s256";
        self.max_update_index = self.max_update_index.max(read_integer(body, 16, 8)? as u64);
        let log_position = read_integer(footer, header_size + 24, 8)?;

        // The first block starts at 0 and includes the file header.
        let (mut start, mut type_position) = (0, header_size);
        while let Some(&block_type) = body.get(type_position) {
            let length = read_integer(body, type_position + 1, 3)?;
            let content_length = length.checked_sub(type_position + 4 - start)?;
            let content = body.get(type_position + 4..)?;
            start = match block_type {
                REF_BLOCK => {
                    self.merge_block(block_type, content.get(..content_length)?, remaining_bytes)?;
                    start + length + body[start + length..].iter().take_while(|byte| **byte == 0).count()
                }
                LOG_BLOCK => {
                    *remaining_bytes = remaining_bytes.checked_sub(content_length)?;
                    let (inflated, consumed) = inflate_block(content, content_length)?;
                    self.merge_block(block_type, &inflated, remaining_bytes)?;
                    type_position + 4 + consumed
                }
                // Index and object blocks repeat what the others hold.
                _ if log_position > type_position => log_position,
                _ => break,
            };
            type_position = start;
        }
        Some(())
    }

    fn merge_block(&mut self, block_type: u8, content: &[u8], remaining_bytes: &mut usize) -> Option<()> {
        let restart_count = read_integer(content, content.len().checked_sub(2)?, 2)?;
        let mut input = content.get(..content.len().checked_sub(2 + 3 * restart_count)?)?;
        let (hash_size, mut key) = (if self.uses_sha256 { 32 } else { 20 }, Vec::new());
        while !input.is_empty() {
            let (prefix_length, suffix) = (read_varint(&mut input)?, read_varint(&mut input)?);
            key = [key.get(..prefix_length)?, input.split_off(..suffix >> 3)?].concat();
            if block_type == REF_BLOCK {
                read_varint(&mut input)?;
            }
            let (value_type, value_start) = (suffix as u8 & 7, input);
            match (block_type, value_type) {
                (_, 0) => {}
                (REF_BLOCK, 1 | 2) => _ = input.split_off(..usize::from(value_type) * hash_size)?,
                (REF_BLOCK, 3) => _ = read_string(&mut input)?,
                // Old and new id, name, email, time, time zone.
                (LOG_BLOCK, 1) => {
                    input.split_off(..2 * hash_size)?;
                    read_string(&mut input).and(read_string(&mut input)).and(read_varint(&mut input))?;
                    input.split_off(..2)?;
                }
                _ => return None,
            }
            let value = value_start[..value_start.len() - input.len()].to_vec();
            let message = if (block_type, value_type) == (LOG_BLOCK, 1) { read_string(&mut input)? } else { b"" };
            *remaining_bytes = remaining_bytes.checked_sub(RECORD_OVERHEAD_BYTES + key.len() + value.len())?;
            let records = if block_type == REF_BLOCK { &mut self.refs } else { &mut self.logs };
            match value_type {
                0 => records.remove(&key),
                _ => records.insert(key.clone(), Record { value_type, value, message: message.to_vec() }),
            };
        }
        Some(())
    }

    /// Encodes one table whose refs have the update index `min_update_index`. `None` if a record is too large.
    pub fn encode(&self, min_update_index: u64) -> Option<Vec<u8>> {
        let mut header = [&b"REFT"[..], &[1 + u8::from(self.uses_sha256)], &encode_u24(BLOCK_SIZE)?].concat();
        header.extend([min_update_index, self.max_update_index.max(min_update_index)].map(u64::to_be_bytes).concat());
        header.extend(if self.uses_sha256 { &b"s256"[..] } else { b"" });

        let mut file = header.clone();
        write_blocks(&mut file, header.len(), REF_BLOCK, &self.refs)?;
        let log_position = if self.refs.is_empty() || self.logs.is_empty() { 0 } else { file.len() as u64 };
        write_blocks(&mut file, header.len(), LOG_BLOCK, &self.logs)?;
        let footer = [header, [0, 0, 0, log_position, 0].map(u64::to_be_bytes).concat()].concat();
        file.extend(footer.iter().chain(&crc32fast::hash(&footer).to_be_bytes()));
        Some(file)
    }
}

/// Uses no prefix compression, so one restart point in each block is enough.
fn write_blocks(file: &mut Vec<u8>, header_size: usize, block_type: u8, records: &Records) -> Option<()> {
    let mut encoded = records.iter().map(|(key, record)| encode_record(block_type, key, record)).peekable();
    while let Some(mut content) = encoded.next() {
        let content_offset = 4 + if file.len() == header_size { header_size } else { 0 };
        let capacity = BLOCK_SIZE - content_offset - 5;
        while let Some(record) = encoded.next_if(|record| content.len() + record.len() <= capacity) {
            content.extend(record);
        }
        (block_type == LOG_BLOCK || content.len() <= capacity).then_some(())?;
        content.extend(encode_u24(content_offset)?.iter().chain(&1u16.to_be_bytes()));
        file.push(block_type);
        file.extend(encode_u24(content_offset + content.len())?);
        if block_type == LOG_BLOCK {
            file.extend(miniz_oxide::deflate::compress_to_vec_zlib(&content, 1));
        } else {
            file.extend(content);
            if encoded.peek().is_some() {
                file.resize(file.len().next_multiple_of(BLOCK_SIZE), 0);
            }
        }
    }
    Some(())
}

fn encode_record(block_type: u8, key: &[u8], record: &Record) -> Vec<u8> {
    let mut encoded = [&[0], &encode_varint(key.len() << 3 | usize::from(record.value_type))[..], key].concat();
    encoded.extend((block_type == REF_BLOCK).then_some(0));
    encoded.extend(&record.value);
    if block_type == LOG_BLOCK && record.value_type != 0 {
        encoded.extend(encode_varint(record.message.len()).iter().chain(&record.message));
    }
    encoded
}

pub(crate) fn encode_varint(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![value as u8 & 0x7f];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, value as u8 | 0x80);
    }
    bytes
}

fn encode_u24(value: usize) -> Option<[u8; 3]> {
    let [0, bytes @ ..] = u32::try_from(value).ok()?.to_be_bytes() else { return None };
    Some(bytes)
}

fn read_integer(bytes: &[u8], offset: usize, size: usize) -> Option<usize> {
    Some(bytes.get(offset..)?.get(..size)?.iter().fold(0, |value, byte| value << 8 | usize::from(*byte)))
}

pub(crate) fn read_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read_varint(input)?;
    input.split_off(..length)
}

/// Returns the `length` inflated bytes, and how many bytes of `input` held them.
fn inflate_block(input: &[u8], length: usize) -> Option<(Vec<u8>, usize)> {
    let flags = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
    let mut output = vec![0; length];
    let (status, consumed, written) = decompress(&mut DecompressorOxide::new(), input, &mut output, 0, flags);
    (status == TINFLStatus::Done && written == length).then_some((output, consumed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_table() -> Table {
        let names = (0..300).map(|number| format!("refs/heads/branch-{number}").into_bytes());
        let target = Record { value_type: 1, value: vec![7; 20], message: Vec::new() };
        let log = Record { value_type: 1, value: vec![0; 45], message: vec![b'm'; 200] };
        Table {
            uses_sha256: false,
            max_update_index: 9,
            refs: names.clone().map(|name| (name, target.clone())).collect(),
            logs: names.map(|name| (build_log_key(&name, 9), log.clone())).collect(),
        }
    }

    #[test]
    fn a_table_of_many_blocks_round_trips() {
        let table = build_table();
        let parsed = Table::parse_stack(&[table.encode(1).unwrap()]).unwrap();
        assert!(parsed.refs == table.refs && parsed.logs == table.logs && parsed.max_update_index == 9);
    }

    #[test]
    fn corrupt_input_never_panics() {
        let (file, mut random) = (build_table().encode(1).unwrap(), fastrand::Rng::with_seed(8));
        let parse_corrupted = |_: &usize| {
            let mut file = file.clone();
            for end in [40, file.len(), file.len()] {
                file[random.usize(..end)] = random.u8(..);
            }
            Table::parse_stack(&[file]).is_none()
        };
        assert!((0..200).filter(parse_corrupted).count() > 0);
        assert!((0..100).all(|length| Table::parse_stack(&[file[..length].to_vec()]).is_none()));
    }
}
