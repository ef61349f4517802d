//! Serializes a record's fields as JSON of bounded size that is safe to display in a terminal.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// The default limit for one string. A whole shell line fits.
pub const LONG_TEXT_BYTES: usize = 128 << 10;
/// The limit for an excerpt, or for a string that another record holds in full.
pub const SHORT_TEXT_BYTES: usize = 1 << 10;
/// A field's JSON may take this multiple of its string limit. Escaping expands a string at most sixfold.
const FIELD_LIMIT_FACTOR: usize = 8;
/// Deeper values become strings, since JSON parsers refuse deep nesting and the record must stay readable.
const MAX_DEPTH: usize = 32;
/// The entry of an oversized object that is kept first.
const PRIORITY_KEY: &str = "command";
/// Holds the entries of an oversized object that did not fit, as one truncated string.
const OVERFLOW_KEY: &str = "[cut]";

#[derive(Clone)]
pub struct Fields {
    /// `,"NAME":VALUE` for each field.
    json: Vec<u8>,
    has_cut_marker: bool,
}

impl Fields {
    /// Starts with all the fields of the struct `value`, without truncation.
    pub fn from_struct(value: &impl Serialize) -> Self {
        let mut fields = Self { json: Vec::with_capacity(1 << 10), has_cut_marker: false };
        fields.add_struct(value);
        fields
    }

    /// Adds all the fields of the struct `value`, without truncation.
    pub fn add_struct(&mut self, value: &impl Serialize) {
        let start = self.json.len();
        write_json(&mut self.json, value);
        match self.json[start..] {
            [b'{', _, .., b'}'] => {
                self.json[start] = b',';
                self.json.pop();
            }
            _ => self.json.truncate(start),
        }
    }

    /// Adds a field unless `value` is null or an empty list. Truncates each string in it to `limit` bytes, and
    /// shrinks a list or object that is still too large.
    pub fn add_field(&mut self, name: &str, value: &Value, limit: usize) {
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
            return;
        }
        let start = self.json.len();
        self.add_unchecked(name, value, limit);
        if self.json.len() - start <= FIELD_LIMIT_FACTOR * limit {
            return;
        }
        self.json.truncate(start);
        // The value keeps its JSON type, so that readers still find its first items.
        match value {
            Value::Array(items) => self.add_field(name, &items[..items.len() / 2].into(), limit),
            Value::Object(entries) => self.add_unchecked(name, &shrink_object(entries, limit), limit),
            scalar => self.add_unchecked(name, scalar, limit),
        }
        if !std::mem::replace(&mut self.has_cut_marker, true) {
            self.add_unchecked("cut", &true.into(), limit);
        }
    }

    fn add_unchecked(&mut self, name: &str, value: &Value, limit: usize) {
        for part in [",\"", name, "\":"] {
            self.json.extend_from_slice(part.as_bytes());
        }
        write_json(&mut self.json, &TruncatedValue { value, limit, depth: 0 });
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.json
    }
}

/// Keeps `PRIORITY_KEY` and then the smallest entries, so that a large entry cannot displace another.
fn shrink_object(entries: &Map<String, Value>, limit: usize) -> Value {
    let measure_entry = |(key, value): (&String, &Value)| {
        let mut json = Vec::new();
        write_json(&mut json, &(key, TruncatedValue { value, limit, depth: 1 }));
        json.len()
    };
    let mut sized_entries: Vec<_> = entries.iter().map(|entry| (measure_entry(entry), entry)).collect();
    sized_entries.sort_by_key(|(size, (key, _))| (*key != PRIORITY_KEY, *size));
    let (mut kept, mut overflow, mut capacity) = (Map::new(), Map::new(), FIELD_LIMIT_FACTOR * limit);
    for (size, (key, value)) in sized_entries {
        if size <= capacity && key != OVERFLOW_KEY {
            capacity -= size;
            kept.insert(key.clone(), value.clone());
        } else {
            overflow.insert(key.clone(), value.clone());
        }
    }
    kept.insert(OVERFLOW_KEY.into(), Value::Object(overflow).to_string().into());
    kept.into()
}

/// Returns the first `limit` bytes of `text` and a marker with its length and hash. `None` if `text` fits.
pub fn truncate_text(text: &str, limit: usize) -> Option<String> {
    (text.len() > limit).then(|| {
        let (prefix, hash) = (&text[..text.floor_char_boundary(limit)], blake3::hash(text.as_bytes()));
        format!("{prefix}[cut from {} bytes, BLAKE3 {hash}]", text.len())
    })
}

fn write_json(buffer: &mut Vec<u8>, value: &impl Serialize) {
    // Writing to a `Vec` cannot fail, and every map key is a string.
    let _ = value.serialize(&mut serde_json::Serializer::with_formatter(buffer, EscapingFormatter));
}

struct TruncatedValue<'a> {
    value: &'a Value,
    limit: usize,
    depth: usize,
}

impl Serialize for TruncatedValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let nest = |value| TruncatedValue { value, depth: self.depth + 1, ..*self };
        let serialize_text = |serializer: S, text: &str| {
            serializer.serialize_str(truncate_text(text, self.limit).as_deref().unwrap_or(text))
        };
        match self.value {
            Value::String(text) => serialize_text(serializer, text),
            value if self.depth == MAX_DEPTH => serialize_text(serializer, &value.to_string()),
            Value::Array(items) => serializer.collect_seq(items.iter().map(nest)),
            Value::Object(entries) => serializer.collect_map(entries.iter().map(|(key, value)| (key, nest(value)))),
            scalar => scalar.serialize(serializer),
        }
    }
}

/// Escapes every non-printable character. JSON itself escapes only the ASCII control characters.
struct EscapingFormatter;

impl serde_json::ser::Formatter for EscapingFormatter {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        if text.is_ascii() && !text.as_bytes().contains(&0x7f) {
            return writer.write_all(text.as_bytes());
        }
        let mut written_bytes = 0;
        for (index, c) in text.char_indices().filter(|(_, c)| *c > '~' && c.escape_debug().len() > 1) {
            writer.write_all(&text.as_bytes()[written_bytes..index])?;
            c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(writer, "\\u{unit:04x}"))?;
            written_bytes = index + c.len_utf8();
        }
        writer.write_all(&text.as_bytes()[written_bytes..])
    }
}
