//! The audit log: JSON Lines in numbered files, each record chained by hash to the previous one.
//!
//! Writing: an [`Event`] is redacted and truncated into an [`Entry`], which [`Log`] appends.
//! Reading: [`Reader`] yields lines, [`Filter`] selects among them, and [`Record::parse`] restores the [`Event`].

#![forbid(unsafe_code)]

mod chain;
mod directory;
mod entry;
pub mod event;
mod filter;
mod quota;
mod reader;
mod record;
mod recovery;
mod space;
mod usage;
mod verify;
mod writer;

pub use chain::Head;
pub use directory::Directory;
pub use entry::{CallContext, CallEncoder, Entry, redact_excerpt, redact_unparsed_arguments};
pub use event::{Event, EventType, Identity};
pub use filter::Filter;
pub use quota::ShareExceeded;
pub use reader::{Batch, Reader, split_lines};
pub use record::Record;
pub use usage::Owner;
pub use verify::verify_chain;
pub use writer::{Log, ignore_full_disk};
