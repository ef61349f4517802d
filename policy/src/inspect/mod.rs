//! Tools for policy authors: validation, warnings, tests, the effective policy and the JSON Schema.

mod briefing;
mod errors;
mod network;
mod schema;
mod show;
mod test_runner;
mod warnings;

pub use errors::{check_files, check_patterns};
pub use schema::build_schema;
pub use show::convert_toml_to_json;
pub use test_runner::{TestOutcome, run_tests};
pub use warnings::{Reference, collect_warnings};

/// The commented template of `policy init`. Unmodified, it is equivalent to the default preset.
pub const STARTER: &str = include_str!("../../data/starter.toml");
