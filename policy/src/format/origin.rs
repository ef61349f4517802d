//! The file and line that set a value.

use std::fmt;
use std::ops::Deref;

/// Dereferences to its `FILE:LINE` label. The label is for display only: decisions read the other fields.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub label: String,
    /// 1-based. 0 if the value does not come from a file.
    pub line: usize,
    pub is_preset: bool,
}

/// A value and its origin.
#[derive(Clone, Debug)]
pub(crate) struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl Deref for Origin {
    type Target = str;

    fn deref(&self) -> &str {
        &self.label
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.label)
    }
}
