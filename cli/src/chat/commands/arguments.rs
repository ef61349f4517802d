//! Argument parsing that several slash commands share.

use crate::error::{Error, Result};

pub fn parse_positive_integer(argument: &str) -> Result<usize> {
    let number = argument.parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| Error::Usage(format!("expected a whole number above 0, not {argument}")))
}

pub fn to_usage_error(error: clap::Error) -> Error {
    Error::Usage(error.to_string().trim_start_matches("error: ").into())
}
