//! The config keys that name programs and files, and the paths that their values refer to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::config::{self, Entry, to_path};
use super::shell::{self, EXPANSION, WordKind};

/// As in git.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_CONFIG_FILES: usize = 256;
const MAX_REFERENCES: usize = 4096;
const MAX_WORKING_DIRECTORIES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum ValueType {
    /// A shell command.
    Command,
    /// A shell command if it starts with this prefix.
    PrefixedCommand(&'static str),
    /// A program, run without a shell.
    Program,
    CredentialHelper,
    HooksDirectory,
    TemplateDirectory,
    SecretFile,
}

/// From git-config(1) and git-lfs-config(5): section, keys, type. Any subsection matches, and `*` matches any key.
const KEYS: &[(&str, &[&str], ValueType)] = &[
    ("alias", &["*"], ValueType::PrefixedCommand("!")),
    ("browser", &["cmd"], ValueType::Command),
    ("browser", &["path"], ValueType::Program),
    ("core", &["alternaterefscommand", "editor", "fsmonitor", "gitproxy", "pager", "sshcommand"], ValueType::Command),
    ("core", &["askpass"], ValueType::Program),
    ("core", &["hookspath"], ValueType::HooksDirectory),
    ("credential", &["helper"], ValueType::CredentialHelper),
    ("diff", &["command", "external", "textconv"], ValueType::Command),
    ("difftool", &["cmd"], ValueType::Command),
    ("difftool", &["path"], ValueType::Program),
    ("filter", &["clean", "process", "smudge"], ValueType::Command),
    ("gc", &["recentobjectshook"], ValueType::Command),
    ("gpg", &["defaultkeycommand"], ValueType::Command),
    ("gpg", &["program"], ValueType::Program),
    ("guitool", &["cmd"], ValueType::Command),
    ("hook", &["command"], ValueType::Command),
    ("http", &["cookiefile", "proxysslkey", "sslkey"], ValueType::SecretFile),
    ("imap", &["tunnel"], ValueType::Command),
    ("init", &["templatedir"], ValueType::TemplateDirectory),
    ("instaweb", &["httpd"], ValueType::Command),
    ("interactive", &["difffilter"], ValueType::Command),
    ("lfs", &["clean", "smudge"], ValueType::Command),
    ("lfs", &["path"], ValueType::Program),
    ("man", &["cmd"], ValueType::Command),
    ("man", &["path"], ValueType::Program),
    ("merge", &["driver"], ValueType::Command),
    ("mergetool", &["cmd"], ValueType::Command),
    ("mergetool", &["path"], ValueType::Program),
    ("pager", &["*"], ValueType::Command),
    ("remote", &["receivepack", "uploadpack"], ValueType::Command),
    ("remote", &["pushurl", "url"], ValueType::PrefixedCommand("ext::")),
    ("sendemail", &["cccmd", "headercmd", "sendmailcmd", "smtpserver", "tocmd"], ValueType::Command),
    ("sequence", &["editor"], ValueType::Command),
    ("submodule", &["update"], ValueType::PrefixedCommand("!")),
    ("submodule", &["url"], ValueType::PrefixedCommand("ext::")),
    ("tar", &["command"], ValueType::Command),
    ("trailer", &["cmd", "command"], ValueType::Command),
    ("uploadpack", &["packobjectshook"], ValueType::Command),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    HooksDirectory,
    TemplateDirectory,
    /// A program or a script.
    Program,
    /// A program only if it is an executable file.
    Argument,
    SecretFile,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub kind: ReferenceKind,
    /// A relative path starts at the working tree, or at the git directory during a push.
    pub path: PathBuf,
    /// `section.key` of the entry that names `path`.
    pub key: String,
}

/// Access to config files: on the host while a sandbox is planned, and in the sandbox afterwards.
pub trait ConfigSource {
    /// Records an error and returns no entries if `file` cannot be read.
    fn read_config(&mut self, file: &Path, is_included: bool) -> Vec<Entry>;
    /// The home directory of `user`, or of the caller if `user` is empty.
    fn find_home(&mut self, user: &str) -> Option<PathBuf>;
    /// The possible values of `%(prefix)`.
    fn get_prefixes(&self) -> &[PathBuf];
    /// The directories in the caller's `PATH` that a session can write.
    fn get_search_path(&self) -> &[PathBuf];
    fn record_error(&mut self, file: &Path, cause: &str);
}

fn get_value_type(entry: &Entry) -> Option<ValueType> {
    let has_key = |keys: &[&str]| keys.iter().any(|key| *key == "*" || *key == entry.key);
    let (.., value_type) = KEYS.iter().find(|(section, keys, _)| *section == entry.section && has_key(keys))?;
    match value_type {
        ValueType::PrefixedCommand(prefix) if !entry.value.starts_with(prefix.as_bytes()) => None,
        _ => (!entry.value.is_empty()).then_some(*value_type),
    }
}

/// Whether `collect_references` uses `entry`.
pub fn is_relevant(entry: &Entry) -> bool {
    entry.is_include() || get_value_type(entry).is_some()
}

/// What `entries`, `files` and their includes refer to. Every include is followed and every value counts, because a
/// session can change which conditions hold, and so which value is the last.
pub fn collect_references(source: &mut impl ConfigSource, files: &[PathBuf], entries: &[Entry]) -> BTreeSet<Reference> {
    let pending = files.iter().map(|file| (file.clone(), 0)).collect();
    let mut scanner = Scanner { source, pending, references: BTreeSet::new() };
    scanner.scan_entries(entries, Path::new("/"), 0);
    let mut visited = BTreeSet::new();
    // Breadth first, so that a file is visited at its smallest depth.
    while let Some((file, depth)) = scanner.pending.pop_front() {
        if depth > MAX_INCLUDE_DEPTH || !visited.insert(file.clone()) {
            continue;
        }
        let entries = scanner.source.read_config(&file, depth > 0);
        scanner.scan_entries(&entries, file.parent().unwrap_or(&file), depth);
        if visited.len() > MAX_CONFIG_FILES || scanner.references.len() > MAX_REFERENCES {
            let cause = format!("more than {MAX_CONFIG_FILES} included files or {MAX_REFERENCES} named paths");
            scanner.source.record_error(&file, &cause);
            break;
        }
    }
    scanner.references
}

struct Scanner<'a, Source> {
    source: &'a mut Source,
    /// Config files, each with its include depth.
    pending: std::collections::VecDeque<(PathBuf, usize)>,
    references: BTreeSet<Reference>,
}

impl<Source: ConfigSource> Scanner<'_, Source> {
    fn scan_entries(&mut self, entries: &[Entry], directory: &Path, depth: usize) {
        for entry in entries {
            let value = config::strip_optional(&entry.value);
            if entry.is_include() && !value.is_empty() {
                let files = self.expand_path(value);
                self.pending.extend(files.iter().map(|file| (directory.join(file), depth + 1)));
            }
            let Some(value_type) = get_value_type(entry) else { continue };
            let key = &format!("{}.{}", entry.section, entry.key);
            match value_type {
                ValueType::Command => {
                    self.add_command(value, key);
                    // Some keys are also run without a shell, or first expanded as a path.
                    if value.starts_with(b"%(prefix)/") || value.starts_with(b"/") || value.starts_with(b"~") {
                        self.add_path(ReferenceKind::Argument, value, key);
                    }
                }
                ValueType::PrefixedCommand(prefix) => self.add_command(value.get(prefix.len()..).unwrap_or(value), key),
                ValueType::Program => self.add_program(value, key),
                ValueType::CredentialHelper => self.add_credential_helper(value, key),
                ValueType::HooksDirectory => self.add_path(ReferenceKind::HooksDirectory, value, key),
                ValueType::SecretFile => self.add_path(ReferenceKind::SecretFile, value, key),
                ValueType::TemplateDirectory => self.add_path(ReferenceKind::TemplateDirectory, value, key),
            }
        }
    }

    /// Expands `~/`, `~user/` and `%(prefix)/`.
    fn expand_path(&mut self, value: &[u8]) -> Vec<PathBuf> {
        if let Some(rest) = value.strip_prefix(b"%(prefix)/") {
            return self.source.get_prefixes().iter().map(|prefix| prefix.join(to_path(rest))).collect();
        }
        let Some(rest) = value.strip_prefix(b"~") else { return vec![to_path(value).into()] };
        let (user, rest) = rest.split_once_str("/").unwrap_or((rest, b""));
        let home = self.source.find_home(&user.to_str_lossy());
        home.map(|home| home.join(to_path(rest.trim_start_with(|character| character == '/')))).into_iter().collect()
    }

    fn add_path(&mut self, kind: ReferenceKind, value: &[u8], key: &str) {
        if !value.is_empty() && self.references.len() <= MAX_REFERENCES {
            let paths = self.expand_path(value);
            self.references.extend(paths.into_iter().map(|path| Reference { kind, path, key: key.into() }));
        }
    }

    fn add_program(&mut self, name: &[u8], key: &str) {
        if name.contains(&b'/') {
            return self.add_path(ReferenceKind::Program, name, key);
        }
        let paths = self.source.get_search_path().iter().filter(|_| !name.is_empty());
        let paths = paths.map(|directory| directory.join(to_path(name)));
        self.references.extend(paths.map(|path| Reference { kind: ReferenceKind::Program, path, key: key.into() }));
    }

    fn add_command(&mut self, command: &[u8], key: &str) {
        let mut working_directories = vec![Vec::new()];
        for (kind, word) in shell::classify_words(command) {
            // An expansion before a slash is usually the repository's root, as in `$(git rev-parse --show-toplevel)/x`.
            let word = match word.rsplit_once_str(&[EXPANSION]) {
                Some((_, rest)) if rest.starts_with(b"/") => [b".", rest].concat(),
                Some(_) => continue,
                None => word,
            };
            if kind == WordKind::Program && !word.contains(&b'/') {
                self.add_program(&word, key);
                continue;
            }
            let is_anchored = word.starts_with(b"/") || word.starts_with(b"~");
            let bases = &working_directories[..if is_anchored { 1 } else { working_directories.len() }];
            for path in bases.iter().map(|base| [&base[..], &word].concat()).collect::<Vec<_>>() {
                match kind {
                    WordKind::Program | WordKind::Script => self.add_path(ReferenceKind::Program, &path, key),
                    // Words such as git's `~1` are not home directories.
                    WordKind::Argument if path.starts_with(b"~") && !path.contains(&b'/') => {}
                    WordKind::Argument => self.add_path(ReferenceKind::Argument, &path, key),
                    WordKind::WorkingDirectory if working_directories.len() < MAX_WORKING_DIRECTORIES => {
                        working_directories.push([&path[..], b"/"].concat());
                    }
                    WordKind::WorkingDirectory => {}
                }
            }
        }
    }

    /// See gitcredentials(7).
    fn add_credential_helper(&mut self, value: &[u8], key: &str) {
        match value {
            [b'!', command @ ..] => self.add_command(command, key),
            [b'/', ..] => self.add_command(value, key),
            _ => self.add_command(&[b"git-credential-", value].concat(), key),
        }
        if value.contains_str("store") && value.contains_str("--file") {
            for (_, word) in shell::classify_words(value).iter().skip(1).filter(|it| !it.1.contains(&EXPANSION)) {
                self.add_path(ReferenceKind::SecretFile, word, key);
            }
        }
    }
}
