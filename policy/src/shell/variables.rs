//! Tracking of the possible values of a line's variables, and of the variables that affect execution.

use std::collections::{HashMap, HashSet};

use super::programs::get_catalog;
use super::value::ValueClass;

/// The name under which all positional parameters of all functions and shells are tracked.
pub(super) const ARGUMENTS: &str = "@";

/// The widest class that each variable is assigned anywhere in the line. Order is ignored, which also covers loops.
#[derive(Default)]
pub(super) struct Variables {
    assigned: HashMap<String, ValueClass>,
    queried: HashSet<String>,
    /// A variable was widened after it was queried, so another pass is needed.
    pub is_stale: bool,
    /// The pass limit was reached, so every variable is `ValueClass::Arbitrary`.
    pub assumes_unknown: bool,
}

impl Variables {
    pub fn assign(&mut self, name: &str, class: ValueClass) {
        if self.assigned.get(name).is_none_or(|known| *known < class) {
            self.assigned.insert(name.to_owned(), class);
            self.is_stale |= self.queried.contains(name);
        }
    }

    pub fn is_assigned(&mut self, name: &str) -> bool {
        self.queried.insert(name.to_owned());
        self.assumes_unknown || self.assigned.contains_key(name)
    }

    /// Whether neither the line nor bash sets the variable.
    pub fn is_external(&self, name: &str) -> bool {
        let lists = &get_catalog().variables;
        let is_set_by_bash = lists.number_valued.matches(name) || lists.path_valued.matches(name);
        super::is_name(name) && !self.assigned.contains_key(name) && !is_set_by_bash
    }

    pub fn get_class(&mut self, name: &str) -> ValueClass {
        let name = if super::is_name(name) || name == "-" { name } else { ARGUMENTS };
        self.queried.insert(name.to_owned());
        let lists = &get_catalog().variables;
        if self.assumes_unknown || lists.arbitrary_valued.matches(name) {
            return ValueClass::Arbitrary;
        }
        let assigned = self.assigned.get(name).copied();
        // An unassigned variable comes from the sandbox's environment, whose names are upper case.
        let inherited = lists.path_valued.matches(name)
            || assigned.is_none() && name.contains(char::is_uppercase) && !lists.number_valued.matches(name);
        assigned.unwrap_or(ValueClass::Number).max(if inherited { ValueClass::Names } else { ValueClass::Number })
    }
}

/// Whether the variable is known not to affect which code a command runs.
pub(crate) fn is_inert_variable(name: &str) -> bool {
    get_catalog().variables.inert.matches(name)
}

/// Whether setting the variable may make a command run other code.
pub(super) fn affects_execution(name: &str, value: Option<&str>, exported: bool) -> bool {
    let lists = &get_catalog().variables;
    let is_safe = match (name, value) {
        // An alphanumeric separator could split an option off the end of a file name.
        ("IFS", Some(value)) => !value.contains(char::is_alphanumeric),
        ("PAGER" | "GIT_PAGER" | "EDITOR" | "GIT_EDITOR", Some("" | "cat" | "true")) => true,
        _ => lists.inert.matches(name),
    };
    !is_safe && (lists.affect_execution.matches(name) || exported && lists.affect_execution_if_exported.matches(name))
}
