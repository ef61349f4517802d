//! The last known state of a workspace, or of a few paths in it.

mod changes;
mod contents;
mod directories;
mod marks;
mod node;
mod persistence;
mod priority;
mod scan;
mod stamp;
mod update;

pub use changes::find_link_peers;
pub use directories::Tree;
pub use marks::{Mark, Marks};
pub use node::{Content, NodeReader};
pub use persistence::{TreeFile, TreeVersion};
pub use priority::Priority;
pub use stamp::{EntryRef, NANOSECONDS_PER_SECOND, Stamp, read_file_clock};
pub use update::{ContentPolicy, Progress, ProgressCallback, TreeScanner};
