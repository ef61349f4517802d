//! Abstract values: what is known about a word or a stream before the line runs.

use serde::Deserialize;

/// Marks an unknown part in a word's text. A line cannot contain NUL.
pub(super) const UNKNOWN_PART: char = '\0';

/// An upper bound on a value. A greater class includes the lesser ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ValueClass {
    /// Digits, or the empty string.
    Number,
    /// File names and similar text, which is assumed not to be an option.
    Names,
    Arbitrary,
}

impl ValueClass {
    pub(super) fn classify(text: &str) -> Self {
        let mut previous = UNKNOWN_PART;
        let mut has_option = false;
        for character in text.chars() {
            has_option |= character == '-' && !previous.is_alphanumeric();
            previous = character;
        }
        if text.chars().all(|c| c.is_ascii_digit() || matches!(c, UNKNOWN_PART | ' ' | '\n' | ',')) {
            Self::Number
        } else if has_option || text.contains(['$', '`']) {
            Self::Arbitrary
        } else {
            Self::Names
        }
    }
}

/// A word after expansion.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arg {
    /// Contains one `UNKNOWN_PART` for each unknown part.
    pub(super) text: String,
    /// The class of the unknown parts. `None` if the word is a literal.
    pub(super) unknown_class: Option<ValueClass>,
    /// The word may expand to any number of words.
    pub splits: bool,
    /// The word has an unquoted expansion. Unlike a glob's results, its fields need not start with the known prefix.
    pub(super) splits_fields: bool,
    /// The word has a variable that the line does not set, but the environment or a sourced file may.
    pub(super) has_external_variable: bool,
}

impl Arg {
    pub fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(super) fn unknown(class: ValueClass, splits: bool) -> Self {
        Self {
            text: UNKNOWN_PART.into(),
            unknown_class: Some(class),
            splits,
            splits_fields: splits,
            has_external_variable: false,
        }
    }

    pub(super) fn push_unknown(&mut self, class: ValueClass, splits: bool) {
        self.text.push(UNKNOWN_PART);
        self.unknown_class = self.unknown_class.max(Some(class));
        self.splits |= splits;
        self.splits_fields |= splits;
    }

    pub fn as_literal(&self) -> Option<&str> {
        self.unknown_class.is_none().then_some(&self.text)
    }

    /// Returns the text before the first unknown part.
    pub fn get_known_prefix(&self) -> &str {
        self.text.split(UNKNOWN_PART).next().unwrap_or_default()
    }

    /// Returns the word from `offset` on, which must lie within the known prefix.
    pub(super) fn slice_from(&self, offset: usize) -> Self {
        Self { text: self.text[offset..].to_owned(), ..*self }
    }

    /// Returns the text as source code, if every unknown part is a number. Those become `1`.
    pub(super) fn to_code(&self) -> Option<String> {
        let is_code =
            self.unknown_class.is_none() || self.unknown_class == Some(ValueClass::Number) && self.text.len() > 1;
        is_code.then(|| self.text.replace(UNKNOWN_PART, "1"))
    }

    pub(super) fn get_class(&self) -> ValueClass {
        ValueClass::classify(&self.text).max(self.unknown_class.unwrap_or(ValueClass::Number))
    }

    /// Whether the word may expand to an option that is not visible in the line.
    pub(super) fn may_hide_option(&self) -> bool {
        let start = self.get_known_prefix();
        match self.unknown_class {
            None => false,
            Some(ValueClass::Arbitrary) if self.splits => true,
            Some(_) if self.splits && self.text.contains(" -") => true,
            Some(_) if start.is_empty() => self.get_class() == ValueClass::Arbitrary,
            Some(ValueClass::Number) if self.text.ends_with(UNKNOWN_PART) && self.text.len() == start.len() + 1 => {
                false
            }
            Some(_) => start.starts_with('-') && !start.contains('='),
        }
    }

    pub(super) fn may_be_any_text(&self) -> bool {
        self.unknown_class == Some(ValueClass::Arbitrary)
    }

    /// Like `may_hide_option`, but also true for a word that consists only of external variables.
    pub(super) fn may_be_unknown_option(&self) -> bool {
        self.may_hide_option()
            || self.has_external_variable && self.text.chars().all(|character| character == UNKNOWN_PART)
    }

    fn may_hold_names(&self) -> bool {
        self.unknown_class > Some(ValueClass::Number) || self.has_external_variable
    }

    /// Whether, as an option or its value, it may also expand to operands other than numbers.
    pub(super) fn may_add_operands(&self) -> bool {
        self.splits && self.may_hold_names() && (self.splits_fields || !self.get_known_prefix().starts_with('-'))
    }

    /// Whether any of the words that it expands to may start with `prefix`.
    pub(super) fn may_start_with(&self, prefix: &str) -> bool {
        let is_open = self.may_hold_names() && (self.splits_fields || prefix.starts_with(self.get_known_prefix()));
        is_open || self.text.trim_start_matches(UNKNOWN_PART).starts_with(prefix)
    }

    /// Whether any of the words that it expands to may be `word`.
    pub(super) fn may_expand_to(&self, word: &str) -> bool {
        if !self.may_hold_names() {
            let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit() || c == UNKNOWN_PART, "");
            let mut parts = self.text.split(UNKNOWN_PART).filter(|_| self.splits_fields).chain([&*self.text]);
            return parts.any(|part| without_digits(part) == without_digits(word))
                || self.splits_fields && without_digits(word).is_empty();
        }
        let suffix =
            self.text.rsplit([UNKNOWN_PART, '*', '?', ']', '}', ')']).next().filter(|_| !self.text.contains('~'));
        self.splits_fields || word.starts_with(self.get_known_prefix()) && word.ends_with(suffix.unwrap_or_default())
    }

    /// Whether it, or the first word that it becomes, may be `word`.
    pub fn may_equal(&self, word: &str) -> bool {
        match self.unknown_class {
            None => self.text == word,
            Some(_) if !word.starts_with(self.get_known_prefix()) => false,
            Some(_) => {
                !word.starts_with('-')
                    || !self.get_known_prefix().is_empty()
                    || self.get_class() == ValueClass::Arbitrary
            }
        }
    }
}

/// The standard input or output of a command.
#[derive(Clone, Debug)]
pub(super) enum Stream {
    Text(std::rc::Rc<str>),
    /// The whole content of the named file.
    File(String, super::Directories),
    /// Lines that each start with a number and this character.
    Numbered(char),
    Unknown(ValueClass),
}

impl Stream {
    pub const UNKNOWN: Self = Self::Unknown(ValueClass::Arbitrary);

    pub fn classify(text: &Arg) -> Self {
        match text.to_code().filter(|_| text.unknown_class.is_none() || text.get_class() != ValueClass::Number) {
            Some(code) => Self::Text(code.into()),
            None => Self::Unknown(text.get_class()),
        }
    }

    pub fn get_class(&self) -> ValueClass {
        match self {
            // Classifying a long text once for each reader would take quadratic time.
            Self::Text(text) if text.len() < 1024 => ValueClass::classify(text),
            Self::Unknown(class) => *class,
            _ => ValueClass::Arbitrary,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Text(text) if text.is_empty())
    }

    /// The stream as one of several readers sees it: an unknown part of the whole.
    pub fn to_partial(&self) -> Self {
        if self.is_empty() { self.clone() } else { Self::Unknown(self.get_class()) }
    }
}
