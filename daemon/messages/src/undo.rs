//! What the broker tells the undo journal, and learns from it.

use serde::{Deserialize, Serialize};

use crate::files::Request;

/// A call, as the journal names it. The journal stores these fields in this order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub session: String,
    pub number: u64,
    /// 0 if the client numbers no turns.
    pub turn: u32,
    pub step: u64,
    pub agent: String,
    pub tool: String,
    pub summary: String,
    /// The start of the turn's goal, without credentials. Empty if the client has none.
    pub goal: String,
    /// The added directories that the call may have changed, as absolute paths. Each has its own journal.
    pub added_directories: Vec<String>,
}

/// What a call may change. Paths are as the model gave them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Scope {
    Workspace,
    Files(Vec<String>),
    /// A path and everything below it.
    Tree(String),
    Move {
        from: String,
        to: String,
    },
}

impl Scope {
    pub fn map_paths(&self, convert: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Workspace => Self::Workspace,
            Self::Files(paths) => Self::Files(paths.iter().map(|path| convert(path)).collect()),
            Self::Tree(path) => Self::Tree(convert(path)),
            Self::Move { from, to } => Self::Move { from: convert(from), to: convert(to) },
        }
    }
}

impl From<&Request> for Scope {
    fn from(request: &Request) -> Self {
        match request {
            Request::MoveFile(it) => Self::Move { from: it.from.clone(), to: it.to.clone() },
            Request::DeleteFile(it) if it.recursive => Self::Tree(it.path.clone()),
            _ => Self::Files(request.list_paths().into_iter().map(String::from).collect()),
        }
    }
}

/// A path whose change undo cannot revert. `.` is the whole workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostPath {
    pub path: String,
    /// A phrase such as "larger than undo.max_file_size".
    pub reason: String,
}

/// What was saved before a call. The call has begun in every case, so `EndCheckpoint` must follow.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// For the person: some files exceed the store's capacity.
    pub warning: Option<String>,
    /// The paths of a file tool whose current content is not saved.
    pub irreversible: Vec<LostPath>,
    /// Why no checkpoint could be made.
    pub failure: Option<String>,
}

/// What a call changed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RecordedChanges {
    /// The first paths, without what git ignores, and without directories that only hold others of them.
    pub paths: Vec<String>,
    pub total: usize,
    /// The first changed paths that undo cannot restore, ignored ones included.
    pub lost: Vec<LostPath>,
    pub lost_total: usize,
    /// Whether anything was journalled, including what `paths` omits.
    pub has_changes: bool,
    /// For the person.
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct UndoOptions {
    pub dry_run: bool,
    /// Also revert what changed between calls while a job ran, which may be a person's work.
    pub unattributed: bool,
    /// Count the selection as undone even if some paths cannot be restored, so that the next undo selects the turn
    /// before it.
    pub skip: bool,
    pub added_directories: AddedDirectoryState,
}

/// The state of the added directories that the selected calls changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AddedDirectoryState {
    /// If there are any, the undo only reports them.
    #[default]
    Pending,
    Restored,
    /// The selection does not count as undone.
    Incomplete,
}
