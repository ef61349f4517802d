//! Reads skills, plugins and MCP server files into [`ExtensionSources`]. The CLI reads the user's, and a sandbox's
//! confined file worker reads the workspace's.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::v1::{ExtensionFile, ExtensionSource, ExtensionSources};

/// Limits for one `ExtensionSources`.
pub const MAX_BYTES: usize = 32 << 20;
pub const MAX_FILES: usize = 4096;
/// The limit for each kind of extension.
pub const MAX_SOURCES: usize = 256;

pub const SKILL_FILE: &str = "SKILL.md";
pub const PLUGIN_FILE: &str = "plugin.toml";

const MAX_DEPTH: usize = 32;
const SKIPPED: &[&str] = &[".git", "__pycache__", ".DS_Store"];

/// Reads from Paddock's settings directory. A skill or plugin may be a symlink to any directory, but no symlink in it
/// may leave that directory.
pub fn of_user(settings: &Path) -> ExtensionSources {
    let mut reader = Reader { base: settings, boundary: None, capacity: Capacity::FULL };
    ExtensionSources {
        servers: reader.read_files(&["mcp.json"]),
        plugins: reader.read_directories(&["plugins"], None, true),
        skills: reader.read_directories(&["skills"], Some(SKILL_FILE), true),
    }
}

/// Paths are relative to the workspace, which no symlink may leave. A skill's other files are already visible in the
/// sandbox.
pub fn of_workspace(workspace: &Path) -> ExtensionSources {
    let mut reader = Reader { base: workspace, boundary: Some(workspace), capacity: Capacity::FULL };
    ExtensionSources {
        servers: reader.read_files(&[".mcp.json", "mcp_servers.json"]),
        skills: reader.read_directories(&[".agents/skills", "skills"], Some(SKILL_FILE), false),
        plugins: reader.read_directories(&[".paddock/plugins"], None, true),
    }
}

struct Reader<'a> {
    base: &'a Path,
    boundary: Option<&'a Path>,
    capacity: Capacity,
}

#[derive(Clone, Copy)]
struct Capacity {
    bytes: usize,
    entries: usize,
}

impl Capacity {
    const FULL: Self = Self { bytes: MAX_BYTES, entries: MAX_FILES };
}

impl Reader<'_> {
    fn read_files(&mut self, names: &[&str]) -> Vec<ExtensionSource> {
        let paths = names.iter().map(|name| self.base.join(name)).filter(|path| path.symlink_metadata().is_ok());
        let paths: Vec<_> = paths.collect();
        let read = |path: &PathBuf| self.read_source(path, |this| Ok(vec![this.read_file(path, "", this.boundary)?]));
        paths.iter().map(read).collect()
    }

    /// Reads each directory in `parents`. If `marker_file` is set, reads only those that contain it.
    fn read_directories(
        &mut self,
        parents: &[&str],
        marker_file: Option<&str>,
        is_whole: bool,
    ) -> Vec<ExtensionSource> {
        let mut sources = Vec::new();
        for parent in parents.iter().map(|parent| self.base.join(parent)) {
            let is_selected = |path: &PathBuf| {
                let lacks =
                    |marker_file| path.join(marker_file).symlink_metadata().is_err_and(|error| is_absent(&error));
                // A dangling symlink is reported.
                !path.exists() || path.is_dir() && !path.ends_with(".git") && !marker_file.is_some_and(lacks)
            };
            let listed = list_directory(&parent).map(|paths| paths.into_iter().filter(is_selected).collect::<Vec<_>>());
            match listed {
                Ok(paths) if paths.len() <= MAX_SOURCES / parents.len() => {
                    for path in paths {
                        sources.push(
                            self.read_source(&path, |this| {
                                this.read_directory(&path, marker_file.filter(|_| !is_whole))
                            }),
                        );
                    }
                }
                Ok(_) => {
                    let message = format!("it holds over {} directories", MAX_SOURCES / parents.len());
                    sources.push(self.read_source(&parent, |_| Err(io::Error::other(message))));
                }
                Err(error) if is_absent(&error) => {}
                Err(error) => sources.push(self.read_source(&parent, |_| Err(error))),
            }
        }
        sources
    }

    /// A source that fails does not count against the limits.
    fn read_source(
        &mut self,
        path: &Path,
        read: impl FnOnce(&mut Self) -> io::Result<Vec<ExtensionFile>>,
    ) -> ExtensionSource {
        let shown = self.boundary.and_then(|boundary| path.strip_prefix(boundary).ok()).unwrap_or(path);
        let (path, before) = (shown.to_string_lossy().into(), self.capacity);
        match read(self) {
            Ok(files) => ExtensionSource { path, files, problem: String::new() },
            Err(error) => {
                self.capacity = before;
                ExtensionSource { path, files: Vec::new(), problem: error.to_string() }
            }
        }
    }

    fn read_directory(&mut self, root: &Path, only: Option<&str>) -> io::Result<Vec<ExtensionFile>> {
        let root = root.canonicalize()?;
        let boundary = self.boundary.unwrap_or(&root);
        ensure_within(&root, Some(boundary))?;
        let mut pending = only.map_or_else(|| list_directory(&root), |name| Ok(vec![root.join(name)]))?;
        let mut files = Vec::new();
        while let Some(path) = pending.pop() {
            if SKIPPED.iter().any(|name| path.ends_with(name)) {
                continue;
            }
            let name = path.trim_prefix(&root);
            let mut visit = || {
                let name = name.to_str().ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
                if !path.is_dir() {
                    files.push(self.read_file(&path, name, Some(boundary))?);
                } else if name.split('/').count() < MAX_DEPTH {
                    self.reserve_capacity(0)?;
                    ensure_within(&path.canonicalize()?, Some(boundary))?;
                    pending.extend(list_directory(&path)?);
                } else {
                    return Err(io::Error::other("it is nested too deeply"));
                }
                Ok(())
            };
            visit().map_err(|error| io::Error::other(format!("{:.200}: {error}", name.to_string_lossy())))?;
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    fn read_file(&mut self, path: &Path, name: &str, boundary: Option<&Path>) -> io::Result<ExtensionFile> {
        // Opening a FIFO would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        // Checks the open file, because a symlink may change.
        ensure_within(&fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?, boundary)?;
        let metadata = file.metadata()?;
        self.reserve_capacity(usize::try_from(metadata.len()).unwrap_or(usize::MAX))?;
        let mut content = Vec::with_capacity(metadata.len() as usize);
        file.take(metadata.len()).read_to_end(&mut content)?;
        let executable = metadata.permissions().mode() & 0o100 != 0;
        Ok(ExtensionFile { path: name.into(), content: content.into(), executable })
    }

    fn reserve_capacity(&mut self, size: usize) -> io::Result<()> {
        let (Some(bytes), Some(entries)) =
            (self.capacity.bytes.checked_sub(size), self.capacity.entries.checked_sub(1))
        else {
            let max = format!("{} MiB or {MAX_FILES} files", MAX_BYTES >> 20);
            return Err(io::Error::other(format!("with it, skills and plugins would be over {max}")));
        };
        self.capacity = Capacity { bytes, entries };
        Ok(())
    }
}

fn list_directory(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory)?.take(MAX_FILES + 1).map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    if paths.len() > MAX_FILES {
        return Err(io::Error::other(format!("it has over {MAX_FILES} entries")));
    }
    paths.sort();
    Ok(paths)
}

fn ensure_within(resolved: &Path, boundary: Option<&Path>) -> io::Result<()> {
    match boundary.filter(|boundary| !resolved.starts_with(boundary)) {
        Some(boundary) => Err(io::Error::other(format!("it is a link that leads out of {}", boundary.display()))),
        None => Ok(()),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
