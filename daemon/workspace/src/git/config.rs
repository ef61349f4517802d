//! git's config format.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use gix_config::parse::{EventRef, Events};
use serde::Serialize;

use super::MAX_FILE_BYTES;
use paddock_sys::paths;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Entry {
    /// In lower case, as is `key`.
    pub section: String,
    pub subsection: Option<BString>,
    pub key: String,
    /// Need not be UTF-8. A key without `=` has the value `true`.
    pub value: BString,
}

impl Entry {
    /// `name` is `section.key` or `section.subsection.key`.
    pub fn from_name(name: &str, value: &[u8]) -> Option<Self> {
        let (prefix, key) = name.rsplit_once('.')?;
        Some(Self { key: key.to_ascii_lowercase(), value: value.into(), ..Self::from_header(prefix.as_bytes(), None) })
    }

    /// `[a.b "c"]` is the same to git as `[a "b.c"]`.
    fn from_header(name: &[u8], subsection: Option<&[u8]>) -> Self {
        let (section, dotted) = name.split_once_str(".").map_or((name, None), |(section, rest)| (section, Some(rest)));
        let parts: Vec<_> = dotted.into_iter().chain(subsection).collect();
        let subsection = (!parts.is_empty()).then(|| parts.join(&b'.').into());
        Self { section: section.to_str_lossy().to_ascii_lowercase(), subsection, ..Self::default() }
    }

    pub fn has_name(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    pub fn is_include(&self) -> bool {
        self.has_name("include", "path") || self.has_name("includeif", "path")
    }

    /// The value as a path, with `~/` expanded to `home` and a relative path joined to `base`.
    pub fn resolve_path(&self, base: &Path, home: &Path) -> PathBuf {
        let value = strip_optional(&self.value);
        value.strip_prefix(b"~/").map_or_else(|| base.join(to_path(value)), |rest| home.join(to_path(rest)))
    }

    pub fn is_in_section_of(&self, other: &Self) -> bool {
        self.section == other.section && self.subsection == other.subsection
    }

    pub fn has_name_of(&self, other: &Self) -> bool {
        self.key == other.key && self.is_in_section_of(other)
    }

    /// `section.key` or `section.subsection.key`, escaped for a message.
    pub fn format_name(&self) -> String {
        let subsection = self.subsection.as_ref().map_or_default(|name| format!("{:.100}.", name.to_str_lossy()));
        format!("{:.100}.{}{:.100}", self.section, subsection.escape_debug(), self.key)
    }
}

pub fn to_path(value: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(value))
}

/// Removes the prefix with which git 2.52 and later mark a path that may be missing.
pub fn strip_optional(value: &[u8]) -> &[u8] {
    value.strip_prefix(b":(optional)").unwrap_or(value)
}

/// Never quotes the file, which may hold a credential.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("syntax error on line {0}")]
    Syntax(usize),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The entries of `file`. A missing file, a directory and `/dev/null` have none.
pub fn try_read(file: &Path) -> Result<Vec<Entry>, ConfigError> {
    match paths::read_small_file(file, MAX_FILE_BYTES) {
        Ok(bytes) => parse(&bytes),
        Err(error) if paths::is_not_found(&error) || file.is_dir() || file == Path::new("/dev/null") => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

/// Like `try_read`, with no entries on an error. Not for finding paths to protect, where an error must fail closed.
pub fn read(file: &Path) -> Vec<Entry> {
    try_read(file).unwrap_or_default()
}

/// Matches the pattern of an `includeIf` condition.
pub fn matches_pattern(pattern: &str, ignores_case: bool, subject: &Path) -> bool {
    let glob = globset::GlobBuilder::new(pattern).literal_separator(true).case_insensitive(ignores_case).build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(subject))
}

/// A config with its layout, so that it can be edited.
#[derive(Default)]
pub struct Document {
    pub items: Vec<Item>,
    /// The white space after the last item.
    pub tail: Vec<u8>,
}

pub struct Item {
    pub kind: ItemKind,
    /// A header and a comment have an empty `key`. A comment's text is the `value`.
    pub entry: Entry,
    /// As in the file, with the white space before it.
    pub text: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ItemKind {
    Header,
    Entry,
    Comment,
}

impl Document {
    pub fn iter_items(&self, kind: ItemKind) -> impl Iterator<Item = &Entry> {
        self.items.iter().filter(move |item| item.kind == kind).map(|item| &item.entry)
    }
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, ConfigError> {
    let items = parse_document(bytes)?.items.into_iter();
    Ok(items.filter(|item| item.kind == ItemKind::Entry).map(|item| item.entry).collect())
}

pub fn parse_document(bytes: &[u8]) -> Result<Document, ConfigError> {
    // git truncates a name or a value at a NUL byte, and gix-config does not.
    if let Some(index) = bytes.find_byte(0) {
        return Err(ConfigError::Syntax(bytes[..=index].lines().count()));
    }
    let events = Events::from_bytes(bytes, None).map_err(|error| ConfigError::Syntax(error.line_number()))?;
    let (mut document, mut header) = (Document::default(), Entry::default());
    let (mut key, mut raw_value) = (String::new(), None::<Vec<u8>>);
    for event in events.iter() {
        event.write_to(&mut document.tail)?;
        let mut add_item =
            |kind, entry| document.items.push(Item { kind, entry, text: std::mem::take(&mut document.tail) });
        match event {
            EventRef::SectionHeader { name, separator, subsection_name } => {
                let is_quoted = separator.is_some_and(|separator| separator != ".");
                let subsection =
                    subsection_name.map(|it| if is_quoted { it.to_vec() } else { it.to_ascii_lowercase() });
                header = Entry::from_header(&name.to_ascii_lowercase(), subsection.as_deref());
                add_item(ItemKind::Header, header.clone());
            }
            EventRef::SectionValueName(name) => key = name.to_str_lossy().to_ascii_lowercase(),
            EventRef::KeyValueSeparator => raw_value = Some(Vec::new()),
            EventRef::ValueNotDone(part) => raw_value.get_or_insert_default().extend(part.as_bytes()),
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                let raw_value = raw_value.take().map(|start| [&start, part.as_bytes()].concat());
                let value =
                    raw_value.map_or("true".into(), |raw| gix_config::value::normalize(raw.as_bstr()).into_owned());
                add_item(ItemKind::Entry, Entry { key: std::mem::take(&mut key), value, ..header.clone() });
            }
            EventRef::Comment { text, .. } => {
                add_item(ItemKind::Comment, Entry { value: text.into(), ..header.clone() })
            }
            EventRef::Newline(_) | EventRef::Whitespace(_) => {}
        }
    }
    Ok(document)
}

/// Serializes `entries` in the layout that git uses.
pub fn write<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<u8> {
    write_with_layout(entries, "\t", " = ")
}

/// Serializes `entries` without optional white space.
pub fn write_compact<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<u8> {
    write_with_layout(entries, "", "=")
}

fn write_with_layout<'a>(entries: impl IntoIterator<Item = &'a Entry>, indent: &str, separator: &str) -> Vec<u8> {
    let escape = |text: &[u8]| text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
    let (mut text, mut current) = (Vec::new(), ("", &None));
    for Entry { section, subsection, key, value } in entries {
        if std::mem::replace(&mut current, (section, subsection)) != (section, subsection) {
            let subsection = subsection.as_ref().map(|name| [b" \"", &escape(name)[..], b"\""].concat());
            text.extend([b"[", section.as_bytes(), &subsection.unwrap_or_default(), b"]\n"].concat());
        }
        let needs_quotes = value.trim_ascii().len() != value.len() || value.find_byteset(b"#;\t\r").is_some();
        let quote: &[u8] = if needs_quotes { b"\"" } else { b"" };
        text.extend([format!("{indent}{key}{separator}").as_bytes(), quote, &escape(value), quote, b"\n"].concat());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_entries(text: &str) -> Option<Vec<String>> {
        let format_entry = |Entry { section, subsection, key, value }| {
            format!("{section}.{}{key}={value}", subsection.map_or_default(|name| format!("{name}.")))
        };
        Some(parse(text.as_bytes()).ok()?.into_iter().map(format_entry).collect())
    }

    fn list_with_git(file: &Path) -> Option<Vec<String>> {
        let output = std::process::Command::new("git").args(["config", "--list", "-z", "-f"]).arg(file).output();
        let output = output.unwrap();
        let format_entry = |entry: &str| match entry.split_once('\n') {
            Some((name, value)) => format!("{name}={value}"),
            None => format!("{entry}=true"),
        };
        output.status.success().then(|| output.stdout.to_str_lossy().split_terminator('\0').map(format_entry).collect())
    }

    #[test]
    fn agrees_with_git_config_list_on_random_input() {
        // No unquoted tab inside a value: git before 2.45 turns that into a space.
        let starts = ["[a]", "[A.b]", "[a \"B\\\"\"]", "[a.b \"C\"]", "[a ]", "\tk", "K-1 = ", "k=", "k =", "k= ", "#"];
        let pieces = ["x", "/é", " ", "\"", "\"\"", "\" y \"", "\\\n", "\\\r\n", "\\n", "\\\\", "\\\"", "#", ";", "\\"];
        let (file, mut random) = (tempfile::NamedTempFile::new().unwrap(), fastrand::Rng::with_seed(13));
        let mut accepted_count = 0;
        for _ in 0..400 {
            let mut text = random.choice(["[s]\n", "\u{feff}[s]"]).unwrap().to_owned();
            for _ in 0..random.usize(1..4) {
                let start = random.choice(starts).unwrap();
                let piece_count = if start.contains(['=', '#']) { random.usize(..6) } else { 0 };
                text += start;
                text.extend((0..piece_count).map(|_| random.choice(pieces).unwrap()));
                text += random.choice(["\n", "\r\n", "\n", ""]).unwrap();
            }
            let text = text.replace('\t', " ");
            std::fs::write(&file, &text).unwrap();
            let expected = list_with_git(file.path());
            assert_eq!(list_entries(&text), expected, "{text:?}");
            if let Ok(entries) = parse(text.as_bytes()) {
                accepted_count += 1;
                assert_eq!(parse(&write(&entries)).unwrap(), entries, "{text:?}");
                assert_eq!(parse(&write_compact(&entries)).unwrap(), entries, "{text:?}");
            }
        }
        assert!(accepted_count > 100, "{accepted_count}");
    }

    #[test]
    fn parses_every_syntax_that_git_accepts() {
        let text =
            "\u{feff}# note\r\n[Core] FsMonitor = a \\\n b ; note\r\n\tbare\n[remote \"a\\\"b\"]url=\" x#\"\n[a.B]c=";
        let expected = ["core.fsmonitor=a  b", "core.bare=true", "remote.a\"b.url= x#", "a.b.c="];
        assert_eq!(list_entries(text).unwrap(), expected);
        assert_eq!(list_entries(&write(&parse(text.as_bytes()).unwrap()).to_str_lossy()).unwrap(), expected);
    }

    #[test]
    fn section_name_may_contain_dots() {
        let entries = list_entries("[branch.V1.2]\na=1\n[a.b \"C\"]\nd=2\n[e.]\nf=3\n[core]\nhooksPath=h").unwrap();
        assert_eq!(entries, ["branch.v1.2.a=1", "a.b.C.d=2", "e..f=3", "core.hookspath=h"]);
    }

    #[test]
    fn a_backslash_in_a_comment_hides_no_key() {
        let entries = list_entries("[user]\nname = a # \\\n[core]\npager = x").unwrap();
        assert_eq!(entries, ["user.name=a", "core.pager=x"]);
    }

    #[test]
    fn rejects_what_git_rejects() {
        for text in ["[a", "[a \"b]", "[a]\nb = \"c", "[a]\nb = \\x", "[a]\n1 = 2", "[a]\nb = \0"] {
            assert_eq!(list_entries(text), None, "{text:?}");
        }
    }
}
