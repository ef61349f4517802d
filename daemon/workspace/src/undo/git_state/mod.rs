//! Journals and restores git's state: refs, reflogs, the index, the state of a merge or rebase, and deleted objects.
//!
//! A git directory is compared by meaning, not file by file, so packing refs or objects and refreshing the index are no
//! changes. git is never run, because a repository's config can make it execute any program.

mod change;
mod directory;
mod discovery;
mod index;
mod object_files;
mod object_lookup;
mod refs;
mod reftable_refs;
mod restore;
mod snapshot;
#[cfg(test)]
mod tests;
mod tracker;

pub use change::{GitChange, describe_changes};
pub use restore::restore_changes;
pub use tracker::GitTracker;
