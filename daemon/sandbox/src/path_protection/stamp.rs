//! Detects whether a path has changed since it was last examined.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use paddock_workspace::watcher::get_ctime_granularity;

/// Two changes within one tick of a file system's clock get the same timestamp.
const MIN_TIMESTAMP_GRANULARITY: Duration = Duration::from_millis(20);

/// Identifies a file. The birth time is included because inode numbers are reused immediately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
    birth_time: Option<SystemTime>,
}

impl FileIdentity {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), birth_time: metadata.created().ok() }
    }
}

pub struct ChangeStamp {
    state: Option<(FileIdentity, i64, i64)>,
    /// The last change is old enough that the next one will get a different ctime.
    is_reliable: bool,
}

impl ChangeStamp {
    /// `None` stands for a path that does not exist.
    pub fn from_metadata(metadata: Option<&Metadata>) -> Self {
        let is_reliable = metadata.is_none_or(|metadata| {
            let changed = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
            let age = changed.elapsed().unwrap_or_else(|ahead| ahead.duration());
            age > get_ctime_granularity(metadata.ctime_nsec()).max(MIN_TIMESTAMP_GRANULARITY)
        });
        Self { state: metadata.map(get_state), is_reliable }
    }

    pub fn is_current(&self, path: &Path) -> bool {
        self.is_reliable && self.state == path.symlink_metadata().ok().as_ref().map(get_state)
    }
}

fn get_state(metadata: &Metadata) -> (FileIdentity, i64, i64) {
    (FileIdentity::from_metadata(metadata), metadata.ctime(), metadata.ctime_nsec())
}
