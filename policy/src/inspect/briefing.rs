//! The effective policy as a few lines for a model, so that it need not learn the rules from refusals.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::decision::{Access, Decision};
use crate::error::to_excerpt;
use crate::format::keys::Key;
use crate::format::rules::join_words;
use crate::{EmptyWorkspace, Policy};

/// Limits the evaluations for a policy with thousands of rules.
const MAX_EVALUATED_RULES: usize = 600;
const MAX_LISTED_COMMANDS: usize = 100;
const MAX_LISTED_ITEMS: usize = 12;

/// These represent the presets' read-only and publishing commands, which are too many to list.
const EXAMPLES: [&str; 9] = ["ls", "cat", "grep", "find", "sed", "git status", "git diff", "git push", "npm publish"];

impl Policy {
    /// Returns a list in Markdown. It depends only on the policy and on `workspace`, so a provider can cache it.
    pub fn describe_for_model(&self, workspace: &Path) -> String {
        let mut lines = self.describe_commands(workspace);
        lines.extend(self.describe_findings());
        lines.push(self.describe_network());
        lines.extend(self.describe_paths(workspace));
        lines.iter().map(|line| format!("- {line}.")).collect::<Vec<_>>().join("\n")
    }

    fn describe_commands(&self, workspace: &Path) -> Vec<String> {
        let decide = |line: &str| {
            let evaluation = self.evaluate_command(line, &mut EmptyWorkspace(workspace));
            (evaluation.decision, evaluation.access)
        };
        let mut rules: Vec<_> = self.layers.iter().flat_map(|layer| layer.list_rules_extending(&[])).collect();
        rules.sort_by_key(|(words, rule)| {
            (rule.origin.is_preset, std::cmp::Reverse(rule.list), rule.origin.line, *words)
        });
        let unlisted = decide("unlisted-program").0;
        // Keyed by decision, and then by the rule's reason.
        let mut commands = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        let (mut seen, mut has_omitted_reading, mut has_omitted_publishing) = (BTreeSet::new(), false, false);
        for (words, rule) in rules.into_iter().filter(|(words, _)| seen.insert(*words)).take(MAX_EVALUATED_RULES) {
            let name = words.join(" ");
            let decision = decide(&join_words(words)).0;
            let is_omitted =
                |preset| rule.origin.is_preset && rule.origin.starts_with(preset) && !EXAMPLES.contains(&&*name);
            if decision == Decision::Allow && is_omitted("preset reading") {
                has_omitted_reading = true;
            } else if decision == Decision::Ask && is_omitted("preset workspace") {
                has_omitted_publishing = true;
            } else if decision != unlisted || rule.reason.is_some() {
                let reason = rule.reason.as_ref().filter(|_| decision == rule.list.to_decision());
                let name = if words.len() > 1 { format!("`{}`", to_excerpt(&name)) } else { to_excerpt(&name) };
                commands.entry(decision).or_default().entry(reason).or_default().push(name);
            }
        }
        let constructs = [
            ("programs given by path", "./program"),
            ("redirects to workspace files", "echo >file"),
            ("variables such as PATH", "PATH=. echo"),
            ("a program that is known only at run time ($CMD, eval)", "$CMD"),
        ];
        let mut lines = Vec::new();
        for (decision, label) in
            [(Decision::Allow, "Allowed"), (Decision::Ask, "The user is asked"), (Decision::Deny, "Denied")]
        {
            let format_group = |(reason, names): (Option<&String>, Vec<String>)| {
                let reason = reason.map_or_default(|reason| format!(" ({})", to_excerpt(reason)));
                truncate_items(names, MAX_LISTED_COMMANDS).join(" ") + &reason
            };
            let groups = commands.remove(&decision).unwrap_or_default();
            let mut items: Vec<_> = truncate_items(groups.into_iter().map(format_group).collect(), MAX_LISTED_ITEMS);
            let mut add_item = |is_applicable: bool, text: &str| items.extend(is_applicable.then(|| text.to_owned()));
            if decision == Decision::Allow && unlisted != Decision::Allow {
                add_item(has_omitted_reading, "similar read-only commands and builtins");
                add_item(decide("curl localhost") == (decision, Access::Read), "curl to localhost");
                add_item(decide("echo >/tmp/file") == (decision, Access::Read), "redirects to /tmp");
            } else if decision != Decision::Allow {
                add_item(decision == Decision::Ask && has_omitted_publishing, "other commands that publish");
                for (text, line) in constructs {
                    add_item(decision != unlisted && decide(line).0 == decision, text);
                }
            }
            add_item(decision == unlisted, "every command that is not listed here");
            lines.extend((!items.is_empty()).then(|| format!("{label}: {}", items.join("; "))));
        }
        lines
    }

    fn describe_findings(&self) -> Option<String> {
        let describe = |key, code: &str| match self.get_decision(key) {
            Decision::Allow => None,
            Decision::Ask => Some(format!("asked about {code}")),
            Decision::Deny => Some(format!("denied {code}")),
        };
        let outcomes = [describe(Key::Inline, "inline"), describe(Key::Files, "in a script file")];
        let outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
        let subject =
            "Python or JavaScript that starts processes, deletes or renames files, opens sockets or uses eval";
        (!outcomes.is_empty()).then(|| format!("{subject} is {}", outcomes.join(", ")))
    }

    fn describe_network(&self) -> String {
        let is_allowed = |pattern: &&String| {
            let pattern = crate::HostPattern::new(pattern);
            let mut verdicts =
                self.layers.iter().filter_map(|layer| layer.evaluate_host_pattern(pattern.as_ref().ok()?));
            verdicts.all(|verdict| verdict.decision == Decision::Allow)
        };
        let entries = self.layers.iter().flat_map(|layer| layer.list_items(Key::AllowHosts)).map(|item| &item.value);
        let allowed: BTreeSet<_> = entries.take(MAX_EVALUATED_RULES).filter(is_allowed).collect();
        let http_rules = self.layers.iter().flat_map(|layer| layer.list_http_rules()).map(|rule| {
            let requests: Vec<_> = rule.value.allow.iter().map(|pattern| &*pattern.text).collect();
            format!("{} ({})", rule.value.host, to_excerpt(&requests.join(", ")))
        });
        let mut clauses: Vec<_> = [
            format_clause("allowed", allowed.into_iter().map(|host| to_excerpt(host)).collect()),
            format_clause("limited to certain requests", http_rules.collect()),
            format_clause("denied", self.list_explicit_items(Key::DenyHosts)),
        ]
        .into_iter()
        .flatten()
        .collect();
        clauses.push(match self.get_decision(Key::UnlistedHosts) {
            Decision::Deny => "no other host is reachable".into(),
            _ => "the user is asked about any other host".into(),
        });
        format!("Network: the session has its own localhost; {}", clauses.join("; "))
    }

    fn describe_paths(&self, workspace: &Path) -> Vec<String> {
        let format_paths =
            |paths: &[std::path::PathBuf]| paths.iter().map(|it| to_excerpt(&it.to_string_lossy())).collect();
        let hidden = [vec![".env and other credential files".into()], self.list_explicit_items(Key::Hidden)].concat();
        let protected = match self.admit_write() {
            Ok(()) => {
                [vec!["git's hooks, settings of editors and agents".into()], self.list_explicit_items(Key::Protected)]
                    .concat()
            }
            Err(_) => vec!["the whole workspace".into()],
        };
        let extension = self.find_path_extension(workspace);
        let added = self.added_directories().iter().map(|directory| {
            to_excerpt(&directory.path.to_string_lossy()) + if directory.is_read_only { " (read-only)" } else { "" }
        });
        let clauses = [
            format_clause("Further directories, by absolute path", added.collect()),
            format_clause("Hidden", hidden),
            format_clause("Read-only", [protected, format_paths(&self.grants().read)].concat()),
            format_clause(
                "Also writable",
                [vec!["the session's own /tmp and $HOME".into()], format_paths(&self.grants().write)].concat(),
            ),
            format_clause("On PATH", extension.list_directories().map(|it| to_excerpt(it)).collect()),
        ];
        clauses.into_iter().flatten().collect()
    }

    fn get_decision(&self, key: Key) -> Decision {
        self.scalars.get(&key).map_or(Decision::Deny, |setting| Decision::from_rank(setting.value))
    }

    fn list_explicit_items(&self, key: Key) -> Vec<String> {
        let items = self.layers.iter().flat_map(|layer| layer.list_items(key)).filter(|item| !item.origin.is_preset);
        items.map(|item| to_excerpt(&item.value)).collect()
    }
}

fn format_clause(label: &str, items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| format!("{label}: {}", truncate_items(items, MAX_LISTED_ITEMS).join(", ")))
}

fn truncate_items(mut items: Vec<String>, max_count: usize) -> Vec<String> {
    if items.len() > max_count {
        items.truncate(max_count);
        items.push("and more".into());
    }
    items
}
