//! Grants: what an approval covers beyond its own request.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Mutex;

use paddock_audit::event::GrantKind as Kind;
use paddock_policy::{Decision, EmptyWorkspace, FindingApproval, Part, Policy, find_command_group};
use serde::{Deserialize, Serialize};

use crate::runtime::lock;

const MAX_BYTES: usize = 1 << 10;
const MAX_PER_SESSION: usize = 4096;

/// Subcommands whose next word selects what runs, as in `npm run build`.
const RUNNERS: [&str; 3] = ["run", "exec", "x"];

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub kind: Kind,
    pub words: Vec<String>,
}

impl Grant {
    pub fn new(kind: Kind, words: &[impl AsRef<str>]) -> Option<Self> {
        let fits = !words.is_empty() && words.iter().map(|word| word.as_ref().len() + 1).sum::<usize>() <= MAX_BYTES;
        fits.then(|| Self { kind, words: words.iter().map(|word| word.as_ref().to_owned()).collect() })
    }

    /// An approval of `git commit -m x` covers `git commit`, unless the policy asks because of the remaining words.
    fn for_command(part: &Part, policy: &Policy, workspace: &Path) -> Option<Self> {
        let length = if part.words.get(1).is_some_and(|word| RUNNERS.contains(&&**word)) { 3 } else { 2 };
        let is_asked_alike = |words: &&[String]| {
            let parts = policy.evaluate_command(&words.join(" "), &mut EmptyWorkspace(workspace)).parts;
            matches!(&*parts, [own] if own.decision == Decision::Ask && (&own.rule, &own.cause) == (&part.rule, &part.cause))
        };
        let is_name = |word: &String| is_plain(word) && !word.starts_with('-');
        match part.words.get(..length).filter(|words| words.iter().all(is_name)).filter(is_asked_alike) {
            Some(words) => Self::new(Kind::Subcommand, words),
            None => Self::new(Kind::Command, &part.exact),
        }
    }
}

/// The grants that can cover one part of a request. Either list suffices, unless it is empty.
#[derive(Default)]
pub(super) struct Requirement {
    /// These can be stored for the workspace.
    pub specific: Vec<Grant>,
    /// These last for the session at most.
    pub groups: Vec<Grant>,
}

impl Requirement {
    pub fn for_command(part: &Part, policy: &Policy, workspace: &Path) -> Self {
        let command = Grant::for_command(part, policy, workspace);
        let specific = match &part.findings {
            FindingApproval::EachTime => return Self::default(),
            FindingApproval::NotNeeded => command.map(|command| vec![command]),
            FindingApproval::Launcher { name, hash } => {
                let content = hash.as_ref().and_then(|hash| Grant::new(Kind::Content, &[name, hash]));
                [command, content].into_iter().collect()
            }
        };
        let groups = part.groups.iter().filter_map(|name| Grant::new(Kind::Group, &[name])).collect();
        Self { specific: specific.unwrap_or_default(), groups }
    }

    /// The grants of an approval for the session.
    pub fn list_session_grants(&self) -> Vec<Grant> {
        let groups = self.groups.iter().filter_map(|grant| find_command_group(&grant.words[0]));
        let included = groups.flat_map(|group| &group.includes).filter_map(|name| Grant::new(Kind::Group, &[name]));
        if self.groups.is_empty() {
            self.specific.clone()
        } else {
            self.groups.iter().cloned().chain(included).collect()
        }
    }
}

fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:+@,=".contains(c))
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |word: &String| if is_plain(word) || word == ">" { word.clone() } else { format!("{word:?}") };
        let words = self.words.iter().map(quote).collect::<Vec<_>>().join(" ");
        match (self.kind, &*self.words) {
            (Kind::Subcommand, _) => write!(out, "{words} ..."),
            (Kind::Command, _) => write!(out, "{words}"),
            (Kind::Group, _) => out.write_str(find_command_group(&words).map_or(&words, |group| &group.description)),
            (Kind::Host, hosts) => write!(out, "connections to {}", hosts.concat()),
            (Kind::Tool, _) => write!(out, "every call of {words}"),
            (Kind::Content, [name, hash]) => write!(out, "{name}, while its content stays as it is ({hash:.12})"),
            (Kind::Content, _) => write!(out, "{words}"),
        }
    }
}

/// The grants that apply for the rest of one session.
#[derive(Default)]
pub struct SessionGrants(Mutex<HashSet<Grant>>);

impl SessionGrants {
    pub(super) fn covers(&self, grant: &Grant) -> bool {
        lock(&self.0).contains(grant)
    }

    pub(super) fn insert_grants(&self, grants: Vec<Grant>) {
        let mut kept = lock(&self.0);
        let capacity = MAX_PER_SESSION.saturating_sub(kept.len());
        kept.extend(grants.into_iter().take(capacity));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_grant(line: &str) -> String {
        let document = paddock_policy::Document::parse("policy", b"commands.unlisted = 'ask'").unwrap();
        let policy = Policy::resolve(&[document], &[], &paddock_policy::Account::anonymous()).unwrap();
        let workspace = Path::new("/workspace");
        let parts = policy.evaluate_command(line, &mut EmptyWorkspace(workspace)).parts;
        Grant::for_command(&parts[0], &policy, workspace).unwrap().to_string()
    }

    #[test]
    fn command_grant_covers_a_subcommand_or_only_the_exact_words() {
        assert_eq!(describe_grant("sometool build --release"), "sometool build ...");
        assert_eq!(describe_grant("sometool run lint --fix"), "sometool run lint ...");
        assert_eq!(describe_grant("sometool --force build"), "sometool --force build");
    }

    #[test]
    fn session_grant_covers_only_the_same_kind_and_words() {
        let create_grant = |kind, word| Grant::new(kind, &[word]).unwrap();
        let grants = SessionGrants::default();
        grants.insert_grants(vec![create_grant(Kind::Tool, "a")]);
        assert!(grants.covers(&create_grant(Kind::Tool, "a")));
        assert!(!grants.covers(&create_grant(Kind::Tool, "b")) && !grants.covers(&create_grant(Kind::Command, "a")));
        assert!(Grant::new(Kind::Tool, &["a".repeat(MAX_BYTES)]).is_none());
    }
}
