//! Errors and warnings about a policy file, rendered as compiler-style diagnostics.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// How many characters of a line are shown on each side of a span.
const CONTEXT_CHARACTERS: usize = 60;

/// One or more diagnostics about a policy. Its `Display` is safe to print on a terminal, and starts with the first
/// location, without a level.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    file: String,
    message: String,
    location: Option<SourceLocation>,
    hint: Option<String>,
    /// Additional errors, added by `combine`.
    following: Vec<PolicyError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct SourceLocation {
    line: usize,
    column: usize,
    /// The source line around the span, escaped and with any password masked.
    excerpt: String,
    /// In bytes of `excerpt`.
    span: Range<usize>,
}

impl PolicyError {
    pub(crate) fn new(file: &str, message: impl AsRef<str>) -> Self {
        let (file, message) = (escape_text(file), escape_text(message.as_ref()));
        Self(Box::new(Details { file, message, location: None, hint: None, following: Vec::new() }))
    }

    /// Returns `Ok` if `errors` is empty, and otherwise one error that contains them all.
    pub fn combine(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let mut errors = errors.into_iter().flat_map(Self::into_vec);
        let Some(mut first) = errors.next() else { return Ok(()) };
        first.0.following = errors.collect();
        Err(first)
    }

    /// The inverse of `combine`.
    pub fn into_vec(mut self) -> Vec<Self> {
        let following = std::mem::take(&mut self.0.following);
        [self].into_iter().chain(following).collect()
    }

    pub(crate) fn with_span(mut self, text: &str, span: Range<usize>) -> Self {
        let (head, tail) = text.split_at(text.floor_char_boundary(span.start));
        let prefix = head.rsplit('\n').next().unwrap_or_default();
        let line = mask_password(&[prefix, tail.lines().next().unwrap_or_default()].concat());
        let (before, rest) = line.split_at(prefix.len());
        let (marked, after) = rest.split_at(rest.floor_char_boundary(span.len()));
        let context_start = before.char_indices().rev().nth(CONTEXT_CHARACTERS - 1).map_or(0, |(offset, _)| offset);
        let [before, marked, after] = [&before[context_start..], marked, after]
            .map(|part| truncate_escaped(&part.replace('\t', " "), CONTEXT_CHARACTERS));
        self.0.location = Some(SourceLocation {
            line: head.matches('\n').count() + 1,
            column: prefix.chars().count() + 1,
            span: before.len()..before.len() + marked.len(),
            excerpt: [before, marked, after].concat(),
        });
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl AsRef<str>) -> Self {
        self.0.hint = Some(escape_text(hint.as_ref()));
        self
    }

    pub fn file(&self) -> &str {
        &self.0.file
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The 1-based line and column.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.0.location.as_ref().map(|location| (location.line, location.column))
    }

    fn render(&self, level: Level) -> String {
        let Details { file, message, location, hint, .. } = &*self.0;
        let group = match location {
            None => Group::with_title(level.primary_title(format!("{file}: {message}"))),
            Some(SourceLocation { line, column, excerpt, span }) => {
                // The excerpt is clipped and escaped, so the renderer cannot derive the column from it.
                let title = level.primary_title(format!("{file}:{line}:{column}: {message}"));
                let annotation = AnnotationKind::Primary.span(span.clone());
                title.element(Snippet::source(excerpt).line_start(*line).annotation(annotation))
            }
        };
        Renderer::plain().render(&[group.elements(hint.iter().map(|hint| Level::HELP.message(hint)))])
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.render(Level::ERROR.no_name()))?;
        self.0.following.iter().try_for_each(|error| write!(out, "\n{}", error.render(Level::ERROR)))
    }
}

impl std::error::Error for PolicyError {}

/// Replaces each byte of what may be a URL's credentials with `*`. The line need not be valid TOML, nor the URL valid.
fn mask_password(line: &str) -> String {
    let after_scheme = line.find("://").map(|offset| offset + "://".len());
    let after_key = line.to_ascii_lowercase().find("proxy").and_then(|key| Some(key + line[key..].find('=')? + 1));
    let after_colon = |end: usize| {
        let word_start = line[..end].rfind([' ', '\t']).map_or(0, |offset| offset + 1);
        Some(word_start + line[word_start..end].find(':')? + 1)
    };
    let range = match line.rfind('@') {
        Some(end) => {
            let value_start = after_key.and_then(|key| Some(key + line[key..].find(['"', '\''])? + 1)).or(after_key);
            let after_scheme = after_scheme.filter(|start| *start <= end);
            after_scheme.or(value_start.filter(|start| *start <= end)).or_else(|| after_colon(end)).map(|it| it..end)
        }
        // A truncated line can end inside the password.
        None => after_key.and_then(|key| {
            let authority = after_scheme.unwrap_or(key);
            let start = authority + line[authority..].find(':')? + 1;
            let is_port = line[start..].split(['"', '\'', '/']).next()?.parse::<u16>().is_ok();
            (!is_port).then_some(start..line.len())
        }),
    };
    let mut masked = line.to_owned();
    if let Some(range) = range {
        masked.replace_range(range.clone(), &"*".repeat(range.len()));
    }
    masked
}

/// Escapes control and invisible characters, so that `text` is safe to print on a terminal.
pub(crate) fn escape_text(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => out.push(character),
            _ => out.extend(character.escape_debug()),
        }
    }
    out
}

/// Truncates `text` to `limit` characters and escapes it.
pub(crate) fn truncate_escaped(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => escape_text(&text[..end]) + "...",
        None => escape_text(text),
    }
}

/// Truncates and escapes a command, a name or a pattern for use in a message.
pub(crate) fn to_excerpt(text: &str) -> String {
    truncate_escaped(text, 100)
}

/// Returns a hint with the entry of `known` that is most similar to `word`, or else with all of them.
pub(crate) fn suggest_name(word: &str, known: &[&str]) -> String {
    let word = truncate_escaped(word, CONTEXT_CHARACTERS).to_lowercase();
    let nearest = known
        .iter()
        .map(|name| (strsim::jaro_winkler(&word, name), name))
        .filter(|(similarity, _)| *similarity > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    }
}
