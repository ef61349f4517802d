//! The set of paths that a scan visits.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::watcher::{ChangedPaths, PathChange};

/// Above this many marks, a full scan is as fast and needs no memory.
const MAX_MARKS: usize = 1 << 17;

/// With no flag set, the scan only compares the path's metadata.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mark {
    /// Read the file even if its timestamps are unchanged, as they can be after a write through a memory mapping.
    pub is_written: bool,
    /// If the path is a directory, scan all its descendants.
    pub is_recursive: bool,
    /// A file tool named the path, so it is journalled as a source file wherever it is.
    pub is_explicit: bool,
}

impl Mark {
    pub const RECURSIVE: Self = Self { is_written: false, is_recursive: true, is_explicit: false };

    pub fn merge(&mut self, other: Self) {
        self.is_written |= other.is_written;
        self.is_recursive |= other.is_recursive;
        self.is_explicit |= other.is_explicit;
    }
}

#[derive(Clone, Default)]
pub struct Marks {
    /// Applies to every path, except that `is_written` applies only to source files.
    pub all: Mark,
    by_directory: HashMap<PathBuf, BTreeMap<OsString, Mark>>,
    count: usize,
}

impl Marks {
    pub fn recursive_root() -> Self {
        Self { all: Mark::RECURSIVE, ..Self::default() }
    }

    /// Also marks the ancestors of `path`, because a scan descends from the root.
    pub fn add(&mut self, path: &Path, mut mark: Mark) {
        self.all.is_recursive |= path.is_empty() && mark.is_recursive;
        for ancestor in path.ancestors() {
            let (Some(directory), Some(name)) = (ancestor.parent(), ancestor.file_name()) else { return };
            let are_ancestors_marked = self.by_directory.contains_key(directory);
            let marks = self.by_directory.entry(directory.to_owned()).or_default();
            self.count += usize::from(!marks.contains_key(name));
            marks.entry(name.to_owned()).or_default().merge(mark);
            if are_ancestors_marked && !mark.is_explicit {
                return;
            }
            mark = Mark { is_explicit: mark.is_explicit, ..Mark::default() };
        }
    }

    pub fn add_changed_paths(&mut self, changed: ChangedPaths) {
        for (path, PathChange { is_written, is_recursive }) in changed.paths {
            self.add(path.as_ref(), Mark { is_written, is_recursive, is_explicit: false });
        }
        if !changed.is_complete || self.count > MAX_MARKS {
            *self = Self { all: Mark { is_written: true, ..Mark::RECURSIVE }, ..Self::default() };
        }
    }

    pub fn get_directory_marks(&self, directory: &Path) -> Option<&BTreeMap<OsString, Mark>> {
        self.by_directory.get(directory)
    }

    pub fn has_event(&self, directory: &Path, name: &OsStr) -> bool {
        self.get_directory_marks(directory).is_some_and(|marks| marks.get(name).is_some_and(|mark| mark.is_written))
    }
}
