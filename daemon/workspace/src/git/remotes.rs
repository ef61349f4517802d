//! Which changes to a repository's remotes a session can save.
//!
//! The user's next `git push` runs outside the sandbox, with their credentials. It must not send their work to a host
//! that only a session has named, or run the hooks of a repository that path protection does not cover.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::{BString, ByteSlice};

use super::config::{Document, Entry, ItemKind, to_path};
use super::redact::redact_urls;

/// The comment that marks the section of a remote that a session has added.
pub(super) const SESSION_MARKER: &str =
    " Added by a Paddock session. Sessions can change it until you delete this line.";

const USERS_REMOTE: &str = "a session cannot change or remove the URL of the user's remote";
const NEW_HOST: &str = "a plain `git push` would then reach a host that none of the user's remotes names";
const HELPER: &str = "the URL names a program, or is not a plain https, http, ssh or git URL";
const UNGUARDED_PATH: &str = "a local remote must be a repository that the sandbox shows, by a path without symlinks";
const STILL_TRACKED: &str = "a branch still tracks that remote";
const UNKNOWN_REMOTE: &str = "the remote is not in the saved config";

#[derive(Debug, PartialEq)]
pub enum Location<'a> {
    /// With the port, if the URL has one.
    Host(&'a [u8]),
    Path(&'a Path),
    /// git would run a remote helper, or the value could be read as an option.
    Helper,
    /// git, ssh and curl could disagree about its host or path.
    Ambiguous,
}

/// See "GIT URLS" in git-fetch(1).
pub fn parse_url(url: &[u8]) -> Location<'_> {
    let authority = match url.split_once_str("://") {
        _ if url.contains_str("::") || url.starts_with(b"-") => return Location::Helper,
        Some((b"file", path)) if path.starts_with(b"/") && !path.contains(&b'%') => {
            return Location::Path(to_path(path));
        }
        Some((b"file", _)) => return Location::Ambiguous,
        Some((b"https" | b"http" | b"ssh" | b"git", rest)) => rest.split_once_str("/").map_or(rest, |it| it.0),
        Some(_) => return Location::Helper,
        None => match url.split_once_str(":").filter(|(host, _)| !host.contains(&b'/')) {
            Some((authority, _)) => authority,
            None if url.is_empty() || url.starts_with(b"~") => return Location::Ambiguous,
            None => return Location::Path(to_path(url)),
        },
    };
    let (userinfo, host) = authority.split_once_str("@").unwrap_or((b"", authority));
    let is_plain = |text: &[u8]| {
        !text.starts_with(b"-") && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._:+-".contains(byte))
    };
    if is_plain(userinfo) && is_plain(host) && !host.is_empty() { Location::Host(host) } else { Location::Ambiguous }
}

pub fn is_remote_url(entry: &Entry) -> bool {
    entry.has_name("remote", "url") || entry.has_name("remote", "pushurl")
}

/// Whether the value is the remote for commands that name none.
pub fn selects_remote(entry: &Entry) -> bool {
    entry.has_name("branch", "remote")
        || entry.has_name("branch", "pushremote")
        || entry.has_name("remote", "pushdefault")
}

/// The remote whose URL `entry` sets, or that it selects.
pub fn get_remote_name(entry: &Entry) -> Option<&BString> {
    if selects_remote(entry) { Some(&entry.value) } else { entry.subsection.as_ref().filter(|_| is_remote_url(entry)) }
}

pub struct RemoteRules<'a> {
    /// The remotes that the repository's other config files name.
    pub foreign_remotes: &'a BTreeSet<BString>,
    /// Whether a session cannot give the repository at this path a hook.
    pub is_guarded_repository: &'a dyn Fn(&Path) -> bool,
}

impl RemoteRules<'_> {
    /// Checks that the key `name` of `config` may be set to `values`. The error is the reason.
    pub(super) fn check_change(&self, config: &Document, name: &Entry, values: &[BString]) -> Result<(), &'static str> {
        let remote = name.subsection.as_ref().filter(|_| name.section == "remote");
        match remote {
            _ if selects_remote(name) => values.iter().try_for_each(|value| self.check_selection(config, value)),
            _ if name.key.ends_with("url") && name.section == "submodule" => {
                values.iter().all(|url| parse_url(url) != Location::Helper).then_some(()).ok_or(HELPER)
            }
            Some(remote) if is_remote_url(name) => self.check_urls(config, remote, &name.key, values),
            None if is_remote_url(name) => Err(UNKNOWN_REMOTE),
            Some(_) if values.is_empty() => Ok(()),
            // git fetches missing objects from such a remote unasked.
            Some(remote) if ["promisor", "partialclonefilter"].contains(&&*name.key) => {
                self.check_selection(config, remote)
            }
            Some(remote) => self.exists(config, remote).then_some(()).ok_or(UNKNOWN_REMOTE),
            None => Ok(()),
        }
    }

    fn check_urls(&self, config: &Document, remote: &BString, key: &str, urls: &[BString]) -> Result<(), &'static str> {
        let is_promisor = |it: &Entry| it.has_name("remote", "promisor") && it.subsection.as_ref() == Some(remote);
        let mut entries = config.iter_items(ItemKind::Entry);
        let is_selected = entries.any(|entry| selects_remote(entry) && entry.value == *remote || is_promisor(entry));
        if self.is_users_remote(config, remote) {
            return Err(USERS_REMOTE);
        }
        // git would read the name of a missing remote as a path.
        if key == "url" && urls.is_empty() && is_selected {
            return Err(STILL_TRACKED);
        }
        // A remote that is named like a URL would replace that URL in the user's commands.
        if remote.contains(&b':') || remote.starts_with(b"/") || remote.starts_with(b".") {
            return Err("the remote's name could be a URL or a path");
        }
        urls.iter().try_for_each(|url| self.check_url(config, url, is_selected || remote == "origin"))
    }

    fn check_selection(&self, config: &Document, remote: &BString) -> Result<(), &'static str> {
        if remote == "." || self.is_users_remote(config, remote) {
            Ok(())
        } else if iter_urls(config).any(|(name, entry)| name == remote && entry.key == "url") {
            let mut urls = iter_urls(config).filter(|(name, _)| *name == remote);
            urls.try_for_each(|(_, entry)| self.check_url(config, &entry.value, true))
        } else if matches!(parse_url(remote), Location::Host(_)) {
            self.check_url(config, remote, true)
        } else {
            Err(UNKNOWN_REMOTE)
        }
    }

    /// `is_default`: a command that names no remote would use `url`.
    fn check_url(&self, config: &Document, url: &[u8], is_default: bool) -> Result<(), &'static str> {
        match parse_url(url) {
            Location::Helper | Location::Ambiguous => Err(HELPER),
            Location::Path(path) => (self.is_guarded_repository)(path).then_some(()).ok_or(UNGUARDED_PATH),
            host => {
                let users_urls = iter_urls(config).filter(|(name, _)| self.is_users_remote(config, name));
                let users_urls: Vec<_> =
                    users_urls.map(|(_, it)| redact_urls(&it.value).unwrap_or_else(|| it.value.to_vec())).collect();
                // Without a remote of their own, the user has no push that could be redirected.
                let is_first = users_urls.is_empty() && self.foreign_remotes.is_empty();
                (!is_default || is_first || users_urls.iter().any(|it| parse_url(it) == host))
                    .then_some(())
                    .ok_or(NEW_HOST)
            }
        }
    }

    fn exists(&self, config: &Document, remote: &BString) -> bool {
        self.foreign_remotes.contains(remote) || iter_urls(config).any(|(name, _)| name == remote)
    }

    fn is_users_remote(&self, config: &Document, remote: &BString) -> bool {
        let is_marker = |comment: &Entry| comment.subsection.as_ref() == Some(remote) && is_session_marker(comment);
        self.foreign_remotes.contains(remote)
            || self.exists(config, remote) && !config.iter_items(ItemKind::Comment).any(is_marker)
    }
}

pub(super) fn is_session_marker(comment: &Entry) -> bool {
    comment.section == "remote" && comment.key.is_empty() && comment.value.trim_ascii_end() == SESSION_MARKER.as_bytes()
}

/// Each URL's entry, with the name of its remote.
fn iter_urls(config: &Document) -> impl Iterator<Item = (&BString, &Entry)> {
    let entries = config.iter_items(ItemKind::Entry).filter(|entry| is_remote_url(entry));
    entries.filter_map(|entry| Some((entry.subsection.as_ref()?, entry)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_a_host_only_if_every_parser_would_agree() {
        for url in
            ["https://bob:x@example.org/a@b", "ssh://git@example.org/a", "git@example.org:a", "example.org:a@b:c"]
        {
            assert_eq!(parse_url(url.as_bytes()), Location::Host(b"example.org"), "{url}");
        }
        for url in
            ["https://a#@example.org/", "https://a\\@example.org/", "ssh://a%2f@example.org/", "ssh://-o/", "~/a"]
        {
            assert_eq!(parse_url(url.as_bytes()), Location::Ambiguous, "{url}");
        }
        for url in ["ext::sh", "s3://example.org/a", "--upload-pack=x"] {
            assert_eq!(parse_url(url.as_bytes()), Location::Helper, "{url}");
        }
        for url in ["/a:b", "file:///a:b"] {
            assert_eq!(parse_url(url.as_bytes()), Location::Path(Path::new("/a:b")), "{url}");
        }
    }
}
