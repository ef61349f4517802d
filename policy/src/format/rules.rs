//! Command rules.

use std::path::Path;

use super::Origin;
use super::keys::RuleList;
use crate::paths::program::{normalize_program_path, strip_system_directory};

/// The maximum length of a rule. Prefix matching ignores a command's later words.
pub(crate) const MAX_RULE_WORDS: usize = 16;

#[derive(Debug)]
pub(crate) struct Rule {
    pub list: RuleList,
    pub reason: Option<String>,
    pub approver: Option<String>,
    pub origin: Origin,
}

impl Rule {
    pub fn get_strictness(&self) -> (RuleList, bool) {
        (self.list, self.approver.is_some())
    }

    /// Whether the caller's own approval cannot satisfy the rule.
    pub fn is_mandatory(&self) -> bool {
        self.list == RuleList::Deny || self.approver.is_some()
    }
}

/// Splits a rule's `text` into words and normalizes the program name. The error is a hint.
pub(super) fn parse_words(text: &str) -> Result<Vec<String>, &'static str> {
    if text.contains(['*', ';', '|', '&', '<', '>', '$', '`', '(', '\n']) {
        return Err("a rule is one command's leading words, without wildcards or shell syntax: \
                    \"git push\" already matches whatever follows");
    }
    let text = text.replace(char::is_whitespace, " ");
    if text.contains(['“', '”', '‘', '’']) || text.split(' ').any(|word| word.starts_with(['‐', '‑', '–', '—', '−']))
    {
        return Err("replace the typographic dash or quote with its ASCII form: -, --, ' or \"");
    }
    let mut words = shlex::split(&text).ok_or("a quote is not closed")?;
    if words.len() > MAX_RULE_WORDS {
        return Err("a rule has at most 16 words");
    }
    match words.first_mut() {
        None => return Err("name a program, such as \"git\""),
        Some(program) if program.contains(['=', ',']) || program.starts_with('~') => {
            return Err("start with one program's name, or its path from / or from the workspace");
        }
        Some(program) if program.contains('/') => {
            *program = strip_system_directory(&normalize_program_path(Path::new(program))).to_owned()
        }
        Some(_) => {}
    }
    Ok(words)
}

/// Whether `text` has the form `group:NAME` or `user:NAME`.
pub(super) fn is_approver(text: &str) -> bool {
    matches!(text.split_once(':'), Some(("group" | "user", name)) if !name.is_empty() && name.trim() == name)
}

/// Joins a rule's words into a shell line, quoting where needed.
pub(crate) fn join_words(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
