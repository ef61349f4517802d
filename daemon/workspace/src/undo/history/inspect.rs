//! Compares the current state of a path with the state that the session left.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::History;
use super::plan::{Current, STAGING_NAME, Step};
use super::simulation::Location;
use crate::files::error::describe_io_error;
use crate::undo::state::{ExclusionReason, Identity, State};
use crate::undo::tree::{EntryRef, NodeReader, Priority, Stamp};

impl History<'_> {
    /// Sets `step.current` and `step.is_done`. Returns `false` if `path` has changed since the session wrote it.
    pub(super) fn inspect_step(&self, path: &Path, step: &mut Step) -> Result<bool, String> {
        let (expected, target) = (step.chain.after, step.chain.get_before());
        let workspace = self.context.workspace;
        let as_directory = !matches!(target, State::File { .. } | State::Absent) || expected.is_dir();
        workspace.check_writable(path, as_directory).map_err(|error| error.text)?;
        let has_identity_of =
            |state: &State| state.as_movable().is_some_and(|it| self.read_identity(path) == Some(it.identity));
        if let Some(from) = step.moves_from {
            step.is_done = has_identity_of(target);
            if step.is_done {
                return Ok(true);
            }
            workspace.check_writable(from, as_directory).map_err(|error| error.text)?;
            if target.is_dir() {
                workspace.check_moved_entries(from, path).map_err(|error| error.text)?;
            }
        }
        if step.is_move_source && has_identity_of(expected) {
            return Ok(true);
        }
        // An excluded file is saved before it is replaced, if it fits.
        let limit =
            if expected.as_excluded().is_some() { self.store.objects.get_capacity() } else { expected.get_size() };
        step.current = self
            .read_current(path, None, limit.max(target.get_size()))
            .map_err(|error| format!("cannot be read: {}", describe_io_error(&error)))?;
        step.is_done = step.current.as_ref().map_or(&State::Absent, |current| &current.state) == target;
        Ok(step.is_done || self.has_expected_state(path, step))
    }

    fn has_expected_state(&self, path: &Path, step: &Step) -> bool {
        let expected = step.chain.after;
        let Some(Current { state, stamp }) = &step.current else {
            // An earlier undo may have been killed after it removed the entry and before it created the replacement.
            return *expected == State::Absent
                || step.is_move_source
                || step.moves_from.is_some()
                || expected.is_dir() != step.get_target().is_dir();
        };
        let is_same_excluded_file = expected.as_excluded().is_some_and(|exclusion| {
            let is_removable = matches!(
                state.get_exclusion_reason(),
                None | Some(ExclusionReason::TooLarge | ExclusionReason::Special)
            );
            is_removable && !exclusion.is_dir && exclusion.is_same_version(&stamp.to_excluded(exclusion.reason))
        });
        state == expected || is_same_excluded_file || self.is_staged(path, stamp)
    }

    /// Whether an earlier undo was killed during an in-place write to the file at `path`.
    pub(super) fn is_staged(&self, path: &Path, stamp: &Stamp) -> bool {
        stamp.is_hard_linked && self.read_identity(&path.with_file_name(STAGING_NAME)) == Some(stamp.get_identity())
    }

    /// A file of up to `max_file_size` bytes is hashed, and saved if the store has the capacity.
    pub(super) fn read_current(
        &self,
        path: &Path,
        known: Option<&Current>,
        max_file_size: u64,
    ) -> io::Result<Option<Current>> {
        let path = match self.simulation.locate_entry(path) {
            Location::Simulated(State::Absent) => return Ok(None),
            Location::Simulated(state) => return Ok(Some(Current { state, stamp: Stamp::default() })),
            Location::Real(path) => path,
        };
        let node_reader = NodeReader { max_file_size, ..self.context.create_node_reader(&self.store) };
        self.with_entry(&path, |entry, stamp| {
            if let Some(known) = known.filter(|known| stamp.is_settled && known.stamp == stamp) {
                return Ok(Some(known.clone()));
            }
            let Some(node) = node_reader.read_metadata(entry, stamp, Priority::Source, None, false)? else {
                return Ok(None);
            };
            Ok(node_reader
                .read_content(entry, &node)?
                .map(|node| Current { state: node.get_state(), stamp: node.stamp }))
        })
    }

    pub(super) fn read_identity(&self, path: &Path) -> Option<Identity> {
        match self.simulation.locate_entry(path) {
            Location::Real(path) => self.with_entry(&path, |_, stamp| Ok(Some(stamp.get_identity()))).ok()?,
            Location::Simulated(state) => {
                (state != State::Absent).then(|| state.as_excluded().map_or_default(|it| it.identity))
            }
        }
    }

    pub(super) fn is_directory(&self, path: &Path) -> bool {
        match self.simulation.locate_entry(path) {
            Location::Real(path) => self.context.workspace.open_path(&path, OFlags::PATH | OFlags::DIRECTORY).is_ok(),
            Location::Simulated(state) => state.is_dir(),
        }
    }

    pub(super) fn list_directory(&self, path: &Path) -> Vec<OsString> {
        let listing =
            self.simulation.locate_directory(path).and_then(|it| self.context.workspace.read_directory(&it).ok());
        let names = listing.into_iter().flat_map(|(_, entries)| entries).map(|entry| entry.name);
        let is_removed = |name: &OsString| {
            matches!(self.simulation.locate_entry(&path.join(name)), Location::Simulated(State::Absent))
        };
        names.filter(|name| !is_removed(name)).collect()
    }

    fn with_entry<T>(
        &self,
        path: &Path,
        action: impl FnOnce(&EntryRef, Stamp) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let name = path.file_name().unwrap_or(path.as_os_str());
        let directory =
            match self.context.workspace.open_path(path.parent().unwrap_or(path), OFlags::PATH | OFlags::DIRECTORY) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
                directory => directory?,
            };
        let entry = EntryRef { directory: &directory, name, path };
        Stamp::read(&entry)?.map_or(Ok(None), |stamp| action(&entry, stamp))
    }
}
