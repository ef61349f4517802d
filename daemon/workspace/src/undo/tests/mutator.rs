//! Applies random file operations and file tool calls to a tree.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};

use fastrand::Rng;

use super::*;

pub const NAMES: &[&[u8]] = &[b"a", b"b", b"c", b"d e", b"\xff\n", "é\"".as_bytes(), b"-f"];

/// Flips a bit of the first byte through a memory mapping, after the descriptor is closed.
const MMAP_WRITER_SOURCE: &str = r#"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int count, char **arguments) {
    int file = open(arguments[count - 1], O_RDWR);
    volatile char *bytes = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    *bytes ^= 1;
    return 0;
}"#;

pub struct RandomMutator<'c> {
    pub random: Rng,
    pub root: &'c Path,
    /// A program that `build_mmap_writer` has built.
    pub mmap_writer: Option<&'c Path>,
    pub names: &'c [&'c [u8]],
}

impl RandomMutator<'_> {
    fn generate_relative_path(&mut self) -> PathBuf {
        (0..self.random.usize(1..4))
            .map(|_| OsStr::from_bytes(self.names[self.random.usize(..self.names.len())]))
            .collect()
    }

    fn choose_existing_path(&mut self, predicate: impl Fn(&fs::Metadata) -> bool) -> Option<PathBuf> {
        let paths = take_snapshot(self.root).into_keys().skip(1).map(|path| self.root.join(path));
        self.random.choice(paths.filter(|path| predicate(&path.symlink_metadata().unwrap())).collect::<Vec<_>>())
    }

    /// A path whose directory exists.
    fn generate_creatable_path(&mut self) -> PathBuf {
        let directory = self.choose_existing_path(fs::Metadata::is_dir).filter(|_| self.random.u8(..4) > 0);
        directory.unwrap_or(self.root.to_owned()).join(self.generate_relative_path().file_name().unwrap())
    }

    fn generate_content(&mut self) -> Vec<u8> {
        let pieces = ["one\n", "two\n", "three\r\n", "\n", "--- a\n", "é", "\r"];
        let mut text: Vec<u8> =
            (0..self.random.usize(..30)).flat_map(|_| pieces[self.random.usize(..7)].bytes()).collect();
        match self.random.u8(..16) {
            0 => text.clear(),
            1 => text.extend([0, 0xff, self.random.u8(..)]),
            2 => text.extend(std::iter::repeat_n(self.random.u8(..), 70_000)),
            _ => {}
        }
        text
    }

    /// Applies one random file operation. Many of them fail, as a real command's do.
    fn apply_operation(&mut self) -> Option<()> {
        let (new_path, content) = (self.generate_creatable_path(), self.generate_content());
        let (file, any) = (self.choose_existing_path(fs::Metadata::is_file), self.choose_existing_path(|_| true));
        let remove = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).ok();
        match self.random.u8(..18) {
            0..3 => File::create_new(new_path).ok()?.write_all(&content).ok(),
            3 | 4 => fs::create_dir(new_path).ok(),
            5 => symlink(file.unwrap_or("nowhere".into()), new_path).ok(),
            6 => fs::write(file?, content).ok(),
            7 => File::options().append(true).open(file?).ok()?.write_all(&content).ok(),
            8 => remove(&any?),
            9 | 10 => fs::rename(any?, new_path).ok(),
            11 => {
                let path = self.choose_existing_path(|it| !it.is_symlink())?;
                fs::set_permissions(path, Permissions::from_mode(0o700 | self.random.u32(..0o100))).ok()
            }
            12 => {
                let file = File::options()
                    .write(true)
                    .open(self.choose_existing_path(|it| it.is_file() && it.len() > 0)?)
                    .ok()?;
                let modified = file.metadata().ok()?.modified().ok()?;
                file.write_all_at(&[self.random.u8(b'A'..=b'Z')], 0).and_then(|()| file.set_modified(modified)).ok()
            }
            13 => {
                let path = self.choose_existing_path(|it| it.is_file() && it.len() > 0)?;
                assert!(Command::new(self.mmap_writer?).arg(path).status().unwrap().success());
                Some(())
            }
            16 | 17 => fs::rename(self.choose_existing_path(fs::Metadata::is_dir)?, new_path).ok(),
            14 => self
                .choose_existing_path(fs::Metadata::is_dir)
                .and_then(|path| remove(&path).and(fs::write(path, content).ok())),
            _ => file.and_then(|path| {
                remove(&path).and(fs::create_dir(&path).ok()).and(fs::write(path.join("a"), content).ok())
            }),
        }
    }

    pub fn simulate_command(&mut self, overflows: bool) {
        for round in 0..self.random.usize(1..6) {
            if overflows && round == 0 {
                overflow_event_queue(self.root);
            }
            self.apply_operation();
        }
        // Hard links are created last, because only a full scan detects a write through a link that is removed again.
        if let (0, Some(file)) = (self.random.u8(..6), self.choose_existing_path(fs::Metadata::is_file)) {
            let _ = fs::hard_link(file, self.generate_creatable_path());
        }
    }

    pub fn generate_tool_call(&mut self) -> (&'static str, Value) {
        let path = self
            .choose_existing_path(|_| true)
            .filter(|_| self.random.bool())
            .unwrap_or_else(|| self.generate_relative_path());
        let (path, to) = (path.to_string_lossy(), self.generate_relative_path().to_string_lossy().into_owned());
        match self.random.u8(..5) {
            0 | 1 => {
                ("write_file", json!({"path": path, "content": String::from_utf8_lossy(&self.generate_content())}))
            }
            2 => ("edit_file", json!({"path": path, "old_text": "one\ntwo", "new_text": "edited"})),
            3 => ("move_file", json!({"from": path, "to": to})),
            _ => ("delete_file", json!({"path": path, "recursive": self.random.bool()})),
        }
    }
}

fn overflow_event_queue(root: &Path) {
    let length: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    // Two files, since the kernel merges an event with the same one before it.
    let paths = ["x", "y"].map(|name| root.join(name));
    let files = paths.each_ref().map(|path| File::create(path).unwrap());
    files.iter().cycle().take(length + 2).for_each(|file| file.write_all_at(b"x", 0).unwrap());
    paths.iter().for_each(|path| fs::remove_file(path).unwrap());
}

/// Builds the program `mapper` in a new fixture.
pub fn build_mmap_writer() -> Fixture {
    let tools = Fixture::with_files(&[("mapper.c", MMAP_WRITER_SOURCE)]);
    tools.run_shell("cc -o mapper mapper.c");
    tools
}

/// The seeds of a randomized test. `PADDOCK_SEEDS` overrides their number.
pub fn list_seeds(default_count: u64) -> std::ops::Range<u64> {
    0..std::env::var("PADDOCK_SEEDS").map_or(default_count, |count| count.parse().unwrap())
}
