//! The prefix and suffix of every line, and how a line's hash follows from the previous one.

use std::io::{self, Write};

use jiff::Timestamp;

use crate::entry::Entry;

const SEQ_PREFIX: &str = r#"{"version":1,"seq":"#;
const TIME_PREFIX: &str = r#","time":""#;
const TYPE_PREFIX: &str = r#"","type":""#;
const HASH_PREFIX: &str = r#","hash":""#;
const LINE_SUFFIX: &str = r#""}"#;
const HASH_HEX_BYTES: usize = 64;

/// The last record of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub seq: u64,
    pub hash: blake3::Hash,
}

impl Head {
    pub(crate) const EMPTY: Self = Self { seq: 0, hash: blake3::Hash::from_bytes([0; 32]) };

    /// Appends the line for `entry` to `buffer`, and advances `self` to that record.
    pub(crate) fn append_line(&mut self, buffer: &mut Vec<u8>, time: Timestamp, entry: &Entry) -> io::Result<()> {
        let (start, seq, type_name) = (buffer.len(), self.seq.saturating_add(1), <&str>::from(entry.event_type));
        write!(buffer, r#"{SEQ_PREFIX}{seq}{TIME_PREFIX}{time:.6}{TYPE_PREFIX}{type_name}""#)?;
        buffer.extend_from_slice(entry.as_bytes());
        *self = Self { seq, hash: compute_hash(&self.hash, &buffer[start..]) };
        writeln!(buffer, "{HASH_PREFIX}{}{LINE_SUFFIX}", self.hash)
    }
}

pub(crate) fn compute_hash(previous: &blake3::Hash, body: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(previous.to_hex().as_bytes()).update(body).finalize()
}

/// The fields of a line that have fixed positions, and so need no JSON parser.
pub(crate) struct Envelope<'a> {
    pub head: Head,
    pub time: &'a str,
    pub type_name: &'a str,
    /// The bytes that the hash covers.
    pub body: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// `line` excludes its newline.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (body, hash) = line.strip_suffix(LINE_SUFFIX.as_bytes())?.split_last_chunk::<HASH_HEX_BYTES>()?;
        let body = body.strip_suffix(HASH_PREFIX.as_bytes())?;
        let (seq, rest) = split_before(body.strip_prefix(SEQ_PREFIX.as_bytes())?, b',')?;
        let (time, rest) = split_before(rest.strip_prefix(TIME_PREFIX.as_bytes())?, b'"')?;
        let (type_name, _) = split_before(rest.strip_prefix(TYPE_PREFIX.as_bytes())?, b'"')?;
        let head = Head { seq: seq.parse().ok()?, hash: blake3::Hash::from_hex(hash).ok()? };
        Some(Self { head, time, type_name, body })
    }
}

fn split_before(bytes: &[u8], delimiter: u8) -> Option<(&str, &[u8])> {
    let (token, rest) = bytes.split_at(memchr::memchr(delimiter, bytes)?);
    Some((str::from_utf8(token).ok()?, rest))
}

/// Whether `line` declares a format version other than 1.
pub(crate) fn has_other_version(line: &[u8]) -> bool {
    line.starts_with(br#"{"version":"#) && !line.starts_with(br#"{"version":1,"#)
}
