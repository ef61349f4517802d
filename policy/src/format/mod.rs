//! The policy file format: its keys, its parser and the presets.

mod contents;
mod document;
mod entries;
mod files;
pub(crate) mod keys;
mod network;
mod origin;
mod presets;
mod read;
pub(crate) mod rules;
pub(crate) mod units;
mod values;

pub(crate) use contents::{Contents, MAX_ERRORS, NO_APPROVER, ProfileTable, Section, Subject, Test, to_index_key};
pub use contents::{MAX_POLICY_BYTES, PRESETS, SUB_AGENT_TOOL};
pub use document::Document;
pub use files::SourceFile;
pub(crate) use files::reject_blank_file;
pub(crate) use origin::{Origin, Sourced};
pub(crate) use presets::load_preset_sections;
