//! Parsing of one policy file.

use std::sync::Arc;

use super::contents::{Contents, MAX_POLICY_BYTES, Section, find_preset};
use super::read;
use crate::error::PolicyError;

/// One parsed file or preset. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Document(pub(crate) Arc<Contents>);

impl Document {
    /// `name` is for messages and for `FILE:LINE` references. The error covers every error in the text.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, PolicyError> {
        let (document, errors) = Self::parse_partially(name, bytes);
        PolicyError::combine(errors).map(|()| document)
    }

    /// Returns the valid entries, and errors for the others. For reports only: never enforce such a document.
    pub fn parse_partially(name: &str, bytes: &[u8]) -> (Self, Vec<PolicyError>) {
        let reject = |message, hint| (Contents::default(), vec![PolicyError::new(name, message).with_hint(hint)]);
        let (contents, errors) = match str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) {
            _ if bytes.len() > MAX_POLICY_BYTES => {
                reject("the file is larger than 1 MiB", "shorten it; the system policy can be split into policy.d/")
            }
            None => reject("the file is not UTF-8 text", "save it with the encoding UTF-8"),
            Some(text) => read::read_contents(name, text.trim_start_matches('\u{feff}'), false),
        };
        (Self(Arc::new(contents)), errors)
    }

    /// Equivalent to a file that contains only `extends = NAME`.
    pub fn preset(name: &str) -> Result<Self, PolicyError> {
        let extends = find_preset(name)
            .map_err(|hint| PolicyError::new("preset", format!("unknown preset `{name}`")).with_hint(hint))?;
        let top_level = Arc::new(Section { extends: Some(extends), ..Section::default() });
        Ok(Self(Arc::new(Contents { top_level, ..Contents::default() })))
    }

    /// The name of the preset, if `Self::preset` created this document.
    pub(crate) fn as_preset(&self) -> Option<&'static str> {
        self.0.top_level.extends.filter(|_| self.0.text.is_empty())
    }

    /// Returns a copy without the top-level `extends`. Line numbers are unchanged.
    pub(crate) fn remove_extends(&self) -> Self {
        let mut text = self.0.text.clone();
        let line_breaks = "\n".repeat(text[self.0.extends_span.clone()].matches('\n').count());
        text.replace_range(self.0.extends_span.clone(), &line_breaks);
        Self::parse(&self.0.name, text.as_bytes()).unwrap_or_else(|_| self.clone())
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The source text for the audit log. `network.upstream_proxy` is replaced, because it may contain a password and
    /// has no effect in a narrowing layer.
    pub fn to_redacted_text(&self) -> String {
        let mut text = self.as_preset().map_or_else(|| self.0.text.clone(), |name| format!("extends = \"{name}\""));
        for span in self.0.secret_spans.iter().rev() {
            text.replace_range(span.clone(), "\"left-out.invalid\"");
        }
        text
    }
}
