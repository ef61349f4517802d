//! Keeps the objects that a call deletes.
//!
//! Loose objects and small packs are saved before the call. A large pack is only held open, which keeps its content
//! readable after it is unlinked, and is saved if the call deleted the last copy of one of its objects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::change::{Blob, ObjectFile, Value};
use super::directory::{GitDirectory, Stamp, WatchCallback, to_path};
use super::object_lookup::{ObjectId, ObjectLookup, PackIndex};
use crate::git::hex::parse_hex;
use crate::undo::store::Objects;

const PACK_DIRECTORY: &str = "pack";
/// git rebuilds the other files of a pack, or works without them.
const PACK_EXTENSIONS: &[&str] = &[".idx", ".keep", ".mtimes", ".pack", ".promisor"];
const MAX_PRESAVED_PACK_BYTES: u64 = 8 << 20;
const MAX_PRESAVED_BYTES: u64 = 64 << 20;
/// Reading a small file costs as much as reading this many bytes.
const MIN_FILE_COST: u64 = 4096;
const MAX_OPEN_FILES: usize = 256;

/// What one scan of all repositories may still save and hold open.
pub struct ScanBudget {
    bytes: u64,
    open_files: usize,
}

impl ScanBudget {
    pub fn new(max_store_size: u64, open_file_count: usize) -> Self {
        Self {
            bytes: MAX_PRESAVED_BYTES.min(max_store_size / 8),
            open_files: MAX_OPEN_FILES.saturating_sub(open_file_count),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct ObjectFiles {
    /// By name below `objects`. The files are sorted by path.
    directories: BTreeMap<BString, (Stamp, Vec<ObjectFile>)>,
    #[serde(skip)]
    open_files: HashMap<BString, File>,
}

/// The files that a scan found deleted or resized.
#[derive(Default)]
pub struct RemovedFiles {
    /// Includes the remaining files of a pack that lost one.
    files: Vec<ObjectFile>,
    open_files: HashMap<BString, File>,
    /// Paths that still exist with another size.
    damaged: BTreeSet<BString>,
    pub has_new_pack: bool,
}

impl ObjectFiles {
    pub fn count_open_files(&self) -> usize {
        self.open_files.len()
    }

    pub fn list_blobs(&self) -> impl Iterator<Item = Blob> {
        self.directories.values().flat_map(|(_, files)| files).filter_map(|file| file.blob)
    }

    /// Lists the directories whose stamp has changed or for which `is_dirty` is true.
    pub fn scan(
        &mut self,
        directory: &GitDirectory,
        objects: &Objects,
        budget: &mut ScanBudget,
        is_dirty: impl Fn(&Path) -> bool,
        add_watch: WatchCallback,
    ) -> RemovedFiles {
        let (mut previous, mut removed) = (std::mem::take(&mut self.directories), RemovedFiles::default());
        for entry in directory.list_entries(Path::new("objects"), add_watch) {
            let (name, path) = (BString::from(entry.name.as_bytes()), Path::new("objects").join(&entry.name));
            let is_pack = name == PACK_DIRECTORY;
            let handle = (is_pack || name.len() == 2).then(|| directory.open_subdirectory(&path).ok()).flatten();
            let Some(handle) = handle.inspect(|handle| add_watch(handle, &directory.path.join(&path))) else {
                continue;
            };
            let Ok(stamp) = File::from(handle).metadata().map(|it| Stamp::from_metadata(&it)) else { continue };
            let (known_stamp, known) = previous.remove(&name).unzip();
            let known = known.unwrap_or_default();
            let is_unchanged = known_stamp.is_some_and(|it| it.proves_unchanged(&stamp))
                && !is_dirty(&directory.path.join(&path))
                && known.iter().all(|file| file.blob.is_none() || file.is_saved(objects));
            if is_unchanged && !is_pack {
                self.directories.insert(name, (stamp, known));
                continue;
            }
            let mut files = list_files(directory, &name);
            removed.add_difference(&known, &files, &mut self.open_files);
            for file in &mut files {
                let known = find_file(&known, &file.path).filter(|known| known.size == file.size);
                removed.has_new_pack |= file.path.ends_with(b".pack") && known.is_none_or(|it| it.inode != file.inode);
                file.blob = known.filter(|known| known.is_saved(objects)).and_then(|known| known.blob);
                if file.blob.is_none() && !self.open_files.contains_key(&file.path) {
                    self.preserve_file(directory, objects, budget, file);
                }
            }
            self.directories.insert(name, (stamp, files));
        }
        previous.values().for_each(|(_, known)| removed.add_difference(known, &[], &mut self.open_files));
        removed
    }

    fn preserve_file(
        &mut self,
        directory: &GitDirectory,
        objects: &Objects,
        budget: &mut ScanBudget,
        file: &mut ObjectFile,
    ) {
        let (path, cost) = (Path::new("objects").join(to_path(&file.path)), file.size.max(MIN_FILE_COST));
        if file.size <= MAX_PRESAVED_PACK_BYTES && cost <= budget.bytes {
            budget.bytes -= cost;
            file.blob = directory.read_file(&path, file.size as usize).ok().map(|content| objects.add(&content));
        }
        let is_large = file.size > MAX_PRESAVED_PACK_BYTES || get_pack_stem(&file.path).is_some();
        if is_large && !file.is_saved(objects) && budget.open_files > 0 {
            budget.open_files -= 1;
            self.open_files.extend(directory.open_file(path).ok().map(|opened| (file.path.clone(), opened.file)));
        }
    }
}

impl RemovedFiles {
    fn add_difference(&mut self, old: &[ObjectFile], new: &[ObjectFile], open_files: &mut HashMap<BString, File>) {
        let is_removed = |file: &&ObjectFile| find_file(new, &file.path).is_none_or(|it| it.size != file.size);
        let is_essential = |file: &&ObjectFile| file.path.ends_with(b".pack") || file.path.ends_with(b".idx");
        let stems: BTreeSet<_> =
            old.iter().filter(is_removed).filter(is_essential).map(|it| get_pack_stem(&it.path)).collect();
        for file in old {
            let stem = get_pack_stem(&file.path);
            if is_removed(&file) && find_file(new, &file.path).is_some() {
                self.damaged.insert(stem.unwrap_or(&file.path).into());
            }
            if if stem.is_some() { stems.contains(&stem) } else { is_removed(&file) } {
                self.open_files.extend(open_files.remove_entry(&file.path));
                self.files.push(file.clone());
            }
        }
    }

    /// Saves and returns the files that held the last copy of an object. `tips` are the IDs that refs name.
    pub fn save_lost_files(self, directory: &GitDirectory, objects: &Objects, tips: Vec<ObjectId>) -> Option<Value> {
        (!self.files.is_empty()).then_some(())?;
        let lookup = ObjectLookup::open(directory, |stem| !self.damaged.contains(stem.as_bstr()));
        let indexes = self.files.iter().filter(|file| file.path.ends_with(b".idx"));
        let packs: Vec<_> = indexes.map(|file| (get_pack_stem(&file.path), self.open_index(file, objects))).collect();
        let mut loose = BTreeMap::<u8, Vec<_>>::new();
        for file in &self.files {
            if let Some(id) = parse_hex(&file.path.replace("/", "")) {
                loose.entry(id[0]).or_default().push((id, file.path.as_bytes()));
            }
        }
        // The paths of loose objects, and the stems of packs.
        let mut lost: BTreeSet<&[u8]> = self.damaged.iter().map(|path| path.as_bytes()).collect();
        for first_byte in (0..=u8::MAX).filter(|byte| !packs.is_empty() || loose.contains_key(byte)) {
            let present = lookup.read_bucket(first_byte);
            let loose = loose.get(&first_byte).into_iter().flatten();
            lost.extend(loose.filter(|(id, _)| !present.contains(id)).map(|(_, path)| *path));
            for (stem, index) in &packs {
                let ids = index.as_ref().and_then(|index| index.read_bucket(first_byte, directory.hash_size));
                lost.extend(stem.filter(|_| ids.is_none_or(|ids| ids.iter().any(|id| !present.contains(id)))));
            }
        }
        let is_lost = |file: &&ObjectFile| lost.contains(get_pack_stem(&file.path).unwrap_or(&file.path));
        let save = |file: &ObjectFile| {
            let opened = self.open_files.get(&file.path).filter(|_| !file.is_saved(objects));
            let blob = opened.and_then(|opened| objects.add_file(opened, file.size).ok());
            ObjectFile { blob: blob.filter(|(_, size)| *size == file.size).or(file.blob), ..file.clone() }
        };
        let files: Vec<_> = self.files.iter().filter(is_lost).map(save).collect();
        let is_pruned = || self.has_new_pack && self.damaged.is_empty() && lookup.find_missing(tips).is_empty();
        (!files.is_empty()).then(|| Value::ObjectFiles { files, is_pruned: is_pruned() })
    }

    fn open_index(&self, file: &ObjectFile, objects: &Objects) -> Option<PackIndex> {
        match self.open_files.get(&file.path) {
            Some(opened) => opened.try_clone().ok().map(PackIndex::File),
            None => Value::Stored(file.blob?).read_content(objects).ok().map(PackIndex::Memory),
        }
    }
}

/// Writes each of `files` that is missing or damaged. A pack is written only if all of its files were saved.
pub fn restore_files(directory: &GitDirectory, objects: &Objects, files: &[ObjectFile]) -> io::Result<()> {
    let get_path = |file: &ObjectFile| Path::new("objects").join(to_path(&file.path));
    let is_missing =
        |file: &&ObjectFile| !directory.read_metadata(get_path(file)).is_ok_and(|it| it.len() == file.size);
    let (mut saved, unsaved): (Vec<_>, Vec<_>) =
        files.iter().filter(is_missing).partition(|file| file.is_saved(objects));
    let incomplete_packs: BTreeSet<_> = unsaved.iter().filter_map(|file| get_pack_stem(&file.path)).collect();
    saved.retain(|file| get_pack_stem(&file.path).is_none_or(|stem| !incomplete_packs.contains(stem)));
    // git discovers a pack by its index.
    saved.sort_by_key(|file| file.path.ends_with(b".idx"));
    for (file, (hash, _)) in saved.into_iter().filter_map(|file| Some((file, file.blob?))) {
        directory.write_file(&get_path(file), |output| objects.copy_to(&hash, output))?;
    }
    Ok(())
}

fn list_files(directory: &GitDirectory, name: &[u8]) -> Vec<ObjectFile> {
    let parent = Path::new("objects").join(to_path(name));
    let entries = directory.list_entries(&parent, &|_, _| {});
    let read_entry = |entry: crate::files::directory::Entry| {
        let (file_name, path) = (entry.name.as_bytes(), [name, b"/", entry.name.as_bytes()].concat());
        let is_loose =
            file_name.len() + 2 == directory.hash_size * 2 && parse_hex(&[name, file_name].concat()).is_some();
        (is_loose || get_pack_stem(&path).is_some()).then_some(())?;
        let metadata = directory.read_metadata(parent.join(&entry.name)).ok().filter(|it| it.is_file())?;
        Some(ObjectFile { path: path.into(), size: metadata.len(), inode: metadata.ino(), blob: None })
    };
    entries.into_iter().filter_map(read_entry).collect()
}

fn find_file<'f>(files: &'f [ObjectFile], path: &BString) -> Option<&'f ObjectFile> {
    files.get(files.binary_search_by(|file| file.path.cmp(path)).ok()?)
}

/// Returns `path` without its extension, if it is a file of a pack. A temporary pack's name starts with a dot.
fn get_pack_stem(path: &[u8]) -> Option<&[u8]> {
    let is_pack_file = path.starts_with(b"pack/") && !path.starts_with(b"pack/.");
    PACK_EXTENSIONS.iter().find_map(|extension| path.strip_suffix(extension.as_bytes())).filter(|_| is_pack_file)
}
