//! What the parts of the journal share.

use std::io;
use std::path::Path;

use paddock_policy::{PathRules, UndoSettings};

use super::store::Store;
use super::tree::{ContentPolicy, NodeReader, TreeScanner};
use crate::files::Workspace;

/// The workspace, store and policy that a journal operates on.
#[derive(Clone, Copy)]
pub struct JournalContext<'s> {
    pub workspace: &'s Workspace<'s>,
    pub rules: &'s PathRules,
    /// The workspace's store. Its siblings are the account's other stores.
    pub store: &'s Path,
    pub settings: &'s UndoSettings,
}

impl JournalContext<'_> {
    pub(super) fn open_store(&self) -> io::Result<Store> {
        Store::open(self.store, self.settings.clone())
    }

    pub(super) fn create_node_reader<'e>(&'e self, store: &'e Store) -> NodeReader<'e> {
        let (guard, max_file_size) = (self.workspace.guard, self.settings.max_file_size);
        NodeReader { objects: &store.objects, rules: self.rules, guard, max_file_size }
    }

    pub(super) fn create_scanner<'e>(&'e self, store: &'e Store, content_policy: ContentPolicy) -> TreeScanner<'e> {
        let node_reader = self.create_node_reader(store);
        TreeScanner { workspace: self.workspace, node_reader, content_policy, progress: &|_| {} }
    }
}
