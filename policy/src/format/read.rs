//! Conversion of TOML to `Contents`, with the line number of each value.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::contents::find_preset;
use super::keys::{Key, Kind, Scalar};
use super::{Contents, MAX_ERRORS, Section, Sourced, units};
use crate::error::{PolicyError, escape_text};
use crate::shell::is_name;

pub(super) type Name<'a> = Spanned<DeString<'a>>;
pub(super) type Value<'a> = Spanned<DeValue<'a>>;
pub(super) type Result<T> = std::result::Result<T, PolicyError>;

pub(super) const VARIABLE_HINT: &str = "a name has letters, digits and underscores, such as RUST_LOG";

pub(super) const TOP_KEYS: [&str; 5] = ["version", "extends", "groups", "users", "test"];

pub(super) struct Reader<'a> {
    pub file: String,
    pub text: &'a str,
    pub is_preset: bool,
    pub line_ends: Vec<usize>,
    pub duplicate_rules: Vec<Sourced<Vec<String>>>,
    secret_spans: Vec<Range<usize>>,
    errors: RefCell<Vec<PolicyError>>,
}

/// Returns the valid entries, and the errors sorted by position.
pub(super) fn read_contents(file: &str, text: &str, is_preset: bool) -> (Contents, Vec<PolicyError>) {
    let mut reader = Reader {
        file: escape_text(file),
        text,
        is_preset,
        line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        duplicate_rules: Vec::new(),
        secret_spans: Vec::new(),
        errors: RefCell::default(),
    };
    let (root, syntax_errors) = DeTable::parse_recoverable(text);
    let mut contents =
        Contents { hash: crate::secrets::hash_for_publication(text.as_bytes()).into(), ..Contents::default() };
    let mut top_level = Section::default();
    reader.read_each(root.get_ref(), |reader, (name, value)| {
        match name.get_ref().as_ref() {
            "version" if reader.read_as_text(value).as_deref() == Some("1") => {}
            "version" => return Err(reader.reject_value("version", value, "this Paddock reads version 1")),
            "extends" => {
                contents.extends_span = name.span().start..value.span().end;
                reader.read_section_entry(&mut top_level, name, value, &TOP_KEYS)?;
            }
            "groups" => contents.groups = reader.read_named_sections(value)?,
            "users" => contents.users = reader.read_named_sections(value)?,
            "test" => contents.tests = reader.read_each(reader.read_list(value), |reader, test| reader.read_test(test)),
            _ => reader.read_section_entry(&mut top_level, name, value, &TOP_KEYS)?,
        }
        Ok(())
    });
    let errors = reader.merge_errors(&syntax_errors);
    let Reader { file: name, duplicate_rules: repeated, secret_spans: mut secrets, .. } = reader;
    secrets.sort_by_key(|span| span.start);
    (
        Contents {
            name,
            text: text.to_owned(),
            top_level: Arc::new(top_level),
            duplicate_rules: repeated,
            secret_spans: secrets,
            ..contents
        },
        errors,
    )
}

impl Reader<'_> {
    /// Records the error of each entry that fails, and continues with the next.
    fn read_each<E, T>(
        &mut self,
        entries: impl IntoIterator<Item = E>,
        mut read_entry: impl FnMut(&mut Self, E) -> Result<T>,
    ) -> Vec<T> {
        let mut values = Vec::new();
        for entry in entries {
            if self.has_max_errors() {
                break;
            }
            let result = read_entry(self, entry);
            values.extend(self.record_error(result));
        }
        values
    }

    pub(super) fn record_error<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.borrow_mut().push(error)).ok()
    }

    pub(super) fn has_max_errors(&self) -> bool {
        self.errors.borrow().len() > MAX_ERRORS
    }

    /// Keeps only the first error of a line that has a syntax error, because the others result from it.
    fn merge_errors(&self, syntax_errors: &[toml::de::Error]) -> Vec<PolicyError> {
        let get_line = |error: &PolicyError| error.position().map(|(line, _)| line);
        let mut lines = BTreeSet::new();
        let located = syntax_errors.iter().take(4 * MAX_ERRORS).map(|error| self.convert_syntax_error(error));
        let mut errors: Vec<_> = located.filter(|error| lines.insert(get_line(error))).collect();
        errors.extend(self.errors.take().into_iter().filter(|error| !lines.contains(&get_line(error))));
        errors.sort_by_key(PolicyError::position);
        if errors.len() > MAX_ERRORS {
            errors.truncate(MAX_ERRORS);
            errors.push(PolicyError::new(&self.file, format!("only the first {MAX_ERRORS} errors are reported")));
        }
        errors
    }

    fn read_named_sections(&mut self, value: &Value) -> Result<BTreeMap<String, Arc<Section>>> {
        let sections = self.read_each(self.read_table(value)?, |reader, (name_key, tables)| {
            let mut section = Section::default();
            reader.read_each(reader.read_table(tables)?, |reader, (name, value)| {
                if name.get_ref() == "audit" {
                    let error = reader.create_error(name.span(), "[audit] cannot be set for a group or a user");
                    return Err(error.with_hint("there is one log for all accounts; move the table to the top level"));
                }
                reader.read_section_entry(&mut section, name, value, &["extends"])
            });
            Ok((name_key.get_ref().to_string(), Arc::new(section)))
        });
        Ok(sections.into_iter().collect())
    }

    fn read_section_entry(
        &mut self,
        section: &mut Section,
        name: &Name,
        value: &Value,
        extra_keys: &[&str],
    ) -> Result<()> {
        let table = name.get_ref().as_ref();
        if let Some(key) = Key::find("", table) {
            return self.read_setting(section, key, value);
        }
        if table == "extends" {
            let preset = find_preset(self.read_string(value)?);
            section.extends = Some(preset.map_err(|hint| self.reject_value("preset", value, hint))?);
            return Ok(());
        }
        if table == "profiles" {
            self.read_each(self.read_table(value)?, |reader, (name, value)| reader.read_profile(section, name, value));
            return Ok(());
        }
        if table == "credentials" {
            self.read_each(self.read_table(value)?, |reader, (name, value)| {
                reader.read_credential(section, name, value)
            });
            return Ok(());
        }
        if !Key::list_tables().contains(&table) {
            return Err(self.reject_key(
                name,
                &[&Key::list_tables(), extra_keys, &["enabled", "profiles", "credentials"]].concat(),
            ));
        }
        self.read_each(self.read_table(value)?, |reader, (name, value)| {
            if table == "network" && name.get_ref() == "http" {
                reader.read_each(reader.read_list(value), |reader, rule| reader.read_http_rule(section, rule));
                return Ok(());
            }
            let key = Key::find(table, name.get_ref()).ok_or_else(|| {
                reader.reject_key(name, &Key::list_in_table(table).map(|key| key.get_spec().name).collect::<Vec<_>>())
            })?;
            reader.read_setting(section, key, value)
        });
        Ok(())
    }

    fn read_setting(&mut self, section: &mut Section, key: Key, value: &Value) -> Result<()> {
        match key.get_spec().kind {
            Kind::Scalar(scalar) => {
                section
                    .scalars
                    .insert(key, self.with_origin(self.read_scalar(&key.to_string(), scalar, value)?, value));
            }
            Kind::Items(item) => {
                let items = self.read_each(self.read_list(value), |reader, value| reader.read_item(item, value));
                section.extend_list(key, self.with_origin(items, value));
            }
            Kind::Text(item) => {
                self.secret_spans.extend((key == Key::UpstreamProxy).then(|| value.span()));
                section.items.insert(key, self.with_origin(vec![self.read_item(item, value)?], value));
            }
            Kind::Rules(list) => {
                self.read_each(self.read_list(value), |reader, value| reader.read_rule(section, list, value));
            }
            Kind::Variables => {
                let variables = self.read_each(self.read_table(value)?, |reader, (name, value)| {
                    if !is_name(name.get_ref()) {
                        return Err(reader.create_error(name.span(), "invalid variable name").with_hint(VARIABLE_HINT));
                    }
                    let text = reader.read_as_text(value).filter(|text| !text.contains('\0'));
                    let text =
                        text.ok_or_else(|| reader.reject_value("value", value, "write text without NUL characters"))?;
                    Ok((name.get_ref().to_string(), reader.with_origin(text, value)))
                });
                section.variables.extend(variables);
            }
        }
        Ok(())
    }

    pub(super) fn read_scalar(&self, name: &str, scalar: Scalar, value: &Value) -> Result<u64> {
        units::parse_scalar(scalar, &self.read_as_text(value).unwrap_or_default())
            .map_err(|hint| self.reject_value(name, value, hint))
    }
}
