//! Stores a workspace's conversations: each transcript by its id, and `/save` snapshots by name.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
    time::SystemTime,
};

use jiff::Timestamp;

use super::transcript;
use crate::{
    error::{Error, Result},
    history::Message,
};

const MAX_NAME_BYTES: usize = 100;

pub struct Store {
    directory: PathBuf,
}

pub struct StoredConversation {
    pub name: String,
    pub modified: SystemTime,
    path: PathBuf,
}

pub fn generate_id() -> String {
    format!("{}-{:06x}", Timestamp::now().strftime("%Y%m%d-%H%M%S"), RandomState::new().hash_one(()) & 0xff_ffff)
}

impl Store {
    pub fn for_workspace(state: &Path, workspace: &str) -> Self {
        let key = format!("{:.16}", blake3::hash(workspace.as_bytes()).to_hex().as_str());
        Self { directory: state.join("conversations").join(key) }
    }

    pub fn get_transcript_path(&self, id: &str) -> PathBuf {
        self.directory.join(format!("{id}.jsonl"))
    }

    /// Sorted newest first.
    pub fn list_transcripts(&self) -> Vec<StoredConversation> {
        list_directory(&self.directory)
    }

    /// Sorted newest first.
    pub fn list_saved(&self) -> Vec<StoredConversation> {
        list_directory(&self.directory.join("saved"))
    }

    pub fn save_conversation(&self, name: &str, messages: &[Message]) -> Result<()> {
        let is_allowed = |c: char| c.is_alphanumeric() || "-_. ".contains(c);
        if name.len() > MAX_NAME_BYTES || name.starts_with('.') || !name.chars().all(is_allowed) {
            return Err(Error::Usage(format!("a name has up to {MAX_NAME_BYTES} letters, digits, spaces, - and _")));
        }
        transcript::write_messages(&self.directory.join("saved").join(format!("{name}.jsonl")), messages)
    }

    pub fn find_conversation(&self, name: &str) -> Result<StoredConversation> {
        let found = self.list_saved().into_iter().chain(self.list_transcripts()).find(|stored| stored.name == name);
        found.ok_or_else(|| Error::Usage(format!("this workspace has no conversation {name}")))
    }
}

impl StoredConversation {
    pub fn read_messages(&self) -> Result<Vec<Message>> {
        transcript::read_messages(&self.path)
    }
}

fn list_directory(directory: &Path) -> Vec<StoredConversation> {
    let stored = |entry: fs::DirEntry| {
        let name = entry.file_name().to_str()?.strip_suffix(".jsonl")?.into();
        Some(StoredConversation { name, modified: entry.metadata().ok()?.modified().ok()?, path: entry.path() })
    };
    let mut conversations: Vec<_> =
        fs::read_dir(directory).into_iter().flatten().flatten().filter_map(stored).collect();
    conversations.sort_by(|a, b| (b.modified, &b.name).cmp(&(a.modified, &a.name)));
    conversations
}
