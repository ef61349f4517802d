//! Allowlists of config keys, from git-config(1) and git-lfs-config(5). None names a program, a file or a credential.

use super::config::Entry;
use super::remotes::{self, Location};

/// Sections, each with keys. Any subsection matches, and `*` matches any key.
type KeyTable = &'static [(&'static str, &'static [&'static str])];

/// A user's preferences. They are copied into the sandbox, and a session can save them.
const PREFERENCE_KEYS: KeyTable = &[
    ("user", &["name", "email", "useconfigonly"]),
    ("author", &["name", "email"]),
    ("committer", &["name", "email"]),
    ("core", &["autocrlf", "eol", "safecrlf", "quotepath", "whitespace", "abbrev", "commentchar", "commentstring"]),
    ("core", &["filemode"]),
    ("init", &["defaultbranch"]),
    ("branch", &["autosetupmerge", "autosetuprebase"]),
    ("checkout", &["defaultremote", "guess"]),
    ("commit", &["cleanup"]),
    ("i18n", &["commitencoding"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote", "followtags", "useforceifincludes"]),
    ("fetch", &["prune"]),
    ("merge", &["conflictstyle", "ff", "autostash", "renormalize", "renamelimit"]),
    ("rebase", &["autostash", "autosquash", "updaterefs"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("diff", &["algorithm", "renames", "renamelimit"]),
];

/// The further keys that a session can save in an existing repository. `remotes` restricts their URLs.
const SAVABLE_KEYS: KeyTable = &[
    ("advice", &["*"]),
    ("color", &["*"]),
    ("core", &["repositoryformatversion", "sparsecheckout", "sparsecheckoutcone", "longpaths", "untrackedcache"]),
    ("extensions", &["worktreeconfig"]),
    ("remote", &["url", "pushurl", "pushdefault", "fetch", "tagopt", "prune", "promisor", "partialclonefilter"]),
    ("remote", &["gh-resolved"]),
    ("branch", &["remote", "pushremote", "merge", "rebase", "description", "vscode-merge-base", "gh-merge-base"]),
    ("submodule", &["url", "active", "branch"]),
    ("gc", &["auto"]),
    ("index", &["sparse"]),
    ("lfs", &["repositoryformatversion", "access", "locksverify"]),
];

/// Harmless in a repository that a session has created. In the user's, they could damage it or a remote, widen its
/// permissions, or disable signing.
const NEW_REPOSITORY_KEYS: KeyTable = &[
    ("core", &["bare", "logallrefupdates", "ignorecase", "symlinks", "precomposeunicode", "sharedrepository"]),
    ("extensions", &["objectformat", "refstorage", "relativeworktrees"]),
    ("remote", &["push", "mirror"]),
    ("commit", &["gpgsign"]),
    ("tag", &["gpgsign"]),
    ("receive", &["denynonfastforwards"]),
];

fn is_listed(entry: &Entry, table: KeyTable) -> bool {
    table
        .iter()
        .any(|(section, keys)| *section == entry.section && keys.iter().any(|it| *it == "*" || *it == entry.key))
}

pub fn is_preference(entry: &Entry) -> bool {
    is_listed(entry, PREFERENCE_KEYS)
}

/// Whether a session can change this key in an existing repository, for some values.
pub fn is_savable(entry: &Entry) -> bool {
    is_preference(entry) || is_listed(entry, SAVABLE_KEYS)
}

/// Whether `entry` may stay in a config that a session has created.
pub fn is_inert(entry: &Entry) -> bool {
    let names_remote = remotes::selects_remote(entry) || entry.key.ends_with("url");
    (is_savable(entry) || is_listed(entry, NEW_REPOSITORY_KEYS))
        && !(names_remote && remotes::parse_url(&entry.value) == Location::Helper)
}

/// Whether the inert `entry` may stay in a new file that extends an existing repository's config. Remotes are saved
/// only in the config itself, where `remotes` checks them.
pub fn may_extend_config(entry: &Entry) -> bool {
    let is_remote = entry.section == "remote" || remotes::selects_remote(entry);
    // git moves `core.bare` to `config.worktree`.
    is_savable(entry) && !is_remote || entry.has_name("core", "bare")
}

#[cfg(test)]
mod tests {
    use super::super::{config, references};
    use super::*;

    #[test]
    fn a_key_that_can_run_a_program_is_not_inert() {
        let inert = |text: &str| config::parse(text.as_bytes()).unwrap().iter().all(is_inert);
        assert!(inert("[core]\nbare=false\n[remote \"o\"]\nurl=git@example.org:a.git\n[user]\nname=A"));
        for text in ["[core]\npager=x", "[alias]\na=!x", "[include]\npath=x", "[remote \"o\"]\nurl=ext::sh -c x"] {
            assert!(!inert(text), "{text}");
        }
    }

    #[test]
    fn no_listed_key_is_known_to_name_a_program_or_a_file() {
        for (section, keys) in [PREFERENCE_KEYS, SAVABLE_KEYS, NEW_REPOSITORY_KEYS].concat() {
            for key in keys {
                let entry = Entry::from_name(&format!("{section}.{key}"), b"!x").unwrap();
                assert!(!references::is_relevant(&entry), "{section}.{key}");
            }
        }
    }
}
