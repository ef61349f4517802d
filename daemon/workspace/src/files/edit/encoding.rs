//! Decodes a UTF-16 file for editing, encodes the result the same way, and refuses an edit that would mix encodings.

use std::borrow::Cow;
use std::path::Path;

use crate::files::text::SNIFF_BYTES;
use crate::files::{FileToolError, Result};

/// Switches ISO-2022-JP, whose bytes are all ASCII, to two-byte characters.
const ISO_2022_SHIFT: &[u8] = b"\x1b$B";

#[derive(Clone, Copy)]
pub enum Encoding {
    /// Edited byte for byte.
    Other,
    Utf16Little,
    Utf16Big,
}

impl Encoding {
    /// Converts `content` to UTF-8 if it is valid UTF-16 with a byte order mark. The result keeps the mark.
    pub fn decode(content: Vec<u8>) -> (Self, Vec<u8>) {
        match content[..] {
            [0xff, 0xfe, ..] if let Ok(text) = String::from_utf16le(&content) => (Self::Utf16Little, text.into()),
            [0xfe, 0xff, ..] if let Ok(text) = String::from_utf16be(&content) => (Self::Utf16Big, text.into()),
            _ => (Self::Other, content),
        }
    }

    pub fn encode(self, text: &[u8]) -> Cow<'_, [u8]> {
        let to_bytes = match self {
            Self::Other => return text.into(),
            Self::Utf16Little => u16::to_le_bytes,
            Self::Utf16Big => u16::to_be_bytes,
        };
        String::from_utf8_lossy(text).encode_utf16().flat_map(to_bytes).collect()
    }
}

/// Fails unless the UTF-8 text `inserted` can be written at each of `offsets` in the decoded `content`.
///
/// An unknown encoding is assumed to be a superset of ASCII, as Latin-1 and Shift JIS are.
pub fn check_insertion(path: &Path, content: &[u8], inserted: &[u8], offsets: &[usize]) -> Result<()> {
    let prefix = &content[..content.len().min(SNIFF_BYTES)];
    let is_wide = matches!(content, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
        || memchr::memchr_iter(0, prefix).count() * 4 > prefix.len();
    // In Shift JIS, GBK and Big5 the second byte of a character can be in ASCII's range.
    let may_split_character =
        |offset: &usize| matches!(content[offset.saturating_sub(1)..], [0x81..=0xff, 0x40..=0x7e, ..]);
    let cause = if is_wide {
        "it is binary, or UTF-16 or UTF-32 that cannot be decoded"
    } else if str::from_utf8(content).is_ok() && memchr::memmem::find(content, ISO_2022_SHIFT).is_none() {
        return Ok(());
    } else if !inserted.is_ascii() {
        "adding characters outside ASCII would mix two encodings"
    } else if offsets.iter().filter(|offset| **offset > 0).any(may_split_character) {
        "the match may start inside one of its multi-byte characters"
    } else {
        return Ok(());
    };
    let predicate =
        format!("is not UTF-8 text: {cause}; nothing was changed. Convert it with iconv, edit it, and convert it back");
    Err(FileToolError::for_path(path, &predicate))
}
