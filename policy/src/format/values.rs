//! Typed access to TOML values, and errors that point at them.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::keys::Key;
use super::read::{Name, Reader, Result, TOP_KEYS, Value};
use super::{Origin, Sourced};
use crate::error::{PolicyError, suggest_name, truncate_escaped};

impl Reader<'_> {
    pub(super) fn read_fields<'v, 'i, const N: usize>(
        &self,
        value: &'v Value<'i>,
        names: [&str; N],
    ) -> Result<[Option<&'v Value<'i>>; N]> {
        let mut fields = [None; N];
        for (name, value) in self.read_table(value)?.iter().take_while(|_| !self.has_max_errors()) {
            let index = names.iter().position(|known| known == name.get_ref());
            if let Some(index) = self.record_error(index.ok_or_else(|| self.reject_key(name, &names))) {
                fields[index] = Some(value);
            }
        }
        Ok(fields)
    }

    pub(super) fn read_table<'v, 'i>(&self, value: &'v Value<'i>) -> Result<&'v DeTable<'i>> {
        value.get_ref().as_table().ok_or_else(|| self.reject_type("a table", value))
    }

    /// A single value is read as a list of one element.
    pub(super) fn read_list<'v, 'i>(&self, value: &'v Value<'i>) -> &'v [Value<'i>] {
        value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array)
    }

    /// Reads a trimmed string. Rejects invisible characters, with which a name or a path would silently match nothing.
    pub(super) fn read_string<'v>(&self, value: &'v Value) -> Result<&'v str> {
        let text = value.get_ref().as_str().ok_or_else(|| self.reject_type("text in quotes", value))?.trim();
        match text.chars().find(|c| {
            c.is_control() && *c != '\t'
                || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
        }) {
            Some(invisible) => {
                Err(self.reject_value("text", value, format!("remove the character {}", invisible.escape_unicode())))
            }
            None => Ok(text),
        }
    }

    /// Converts a string, number or boolean to text, so that `30` and `"30"` are equivalent.
    pub(super) fn read_as_text(&self, value: &Value) -> Option<String> {
        match value.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
            }
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            DeValue::Boolean(flag) => Some(flag.to_string()),
            _ => None,
        }
    }

    pub(super) fn get_origin(&self, node: &Value) -> Origin {
        let line = self.line_ends.partition_point(|end| *end < node.span().start) + 1;
        Origin { label: format!("{}:{line}", self.file), line, is_preset: self.is_preset }
    }

    pub(super) fn with_origin<T>(&self, value: T, node: &Value) -> Sourced<T> {
        Sourced { value, origin: self.get_origin(node) }
    }

    pub(super) fn create_error(&self, span: Range<usize>, message: impl AsRef<str>) -> PolicyError {
        PolicyError::new(&self.file, message).with_span(self.text, span)
    }

    pub(super) fn reject_value(&self, kind: &str, value: &Value, hint: impl AsRef<str>) -> PolicyError {
        self.create_error(value.span(), format!("invalid {kind}")).with_hint(hint)
    }

    pub(super) fn reject_type(&self, kind: &str, value: &Value) -> PolicyError {
        self.create_error(value.span(), format!("expected {kind}, found {}", value.get_ref().type_str()))
    }

    pub(super) fn reject_key(&self, name: &Name, known: &[&str]) -> PolicyError {
        let word = name.get_ref().as_ref();
        let tables: Vec<_> = Key::list_tables().into_iter().filter(|table| Key::find(table, word).is_some()).collect();
        let hint = if !tables.is_empty() {
            format!("`{word}` belongs in [{}]", tables.join("] or ["))
        } else if TOP_KEYS.contains(&word) {
            format!("`{word}` belongs at the top level, before the first table")
        } else {
            suggest_name(word, known)
        };
        self.create_error(name.span(), format!("unknown key `{}`", truncate_escaped(word, 60))).with_hint(hint)
    }

    pub(super) fn convert_syntax_error(&self, error: &toml::de::Error) -> PolicyError {
        let span = error.span().unwrap_or_default();
        let start = self.text.floor_char_boundary(span.start);
        let (before, after) = self.text.split_at(start);
        let line = [before.rsplit('\n').next(), after.lines().next()].map(Option::unwrap_or_default).concat();
        let value = line.split_once('=').map_or("", |(_, value)| value.trim());
        let error = self.create_error(span, truncate_escaped(error.message(), 200));
        if line.contains(['“', '”', '‘', '’']) {
            error.with_hint("use straight quotes (\"), not curly ones")
        } else if line.contains('\u{a0}') {
            error.with_hint("replace the no-break space with an ordinary one")
        } else if line.trim_end_matches('\r').contains('\r') {
            error.with_hint("the lines end in a carriage return alone; save the file with LF or CRLF")
        } else if line.starts_with("```") {
            error.with_hint("remove the lines of backticks (a Markdown code fence)")
        } else if value.starts_with(char::is_alphanumeric) {
            error.with_hint("text, times and sizes go in quotes, such as \"30s\"; true and false are in lower case")
        } else {
            error
        }
    }
}
