//! Warnings about valid but probably unintended entries: rules without effect, and dangerous grants.

use std::net::IpAddr;
use std::path::Path;

use crate::account::{USER_PLACEHOLDER, expand_tilde};
use crate::decision::{Access, Decision, Verdict};
use crate::format::keys::{Key, RuleList};
use crate::format::rules::join_words;
use crate::format::{Contents, Section};
use crate::network::{HTTPS, HostPattern};
use crate::{Account, Action, Document, EmptyWorkspace, Policy, PolicyError, ToolSource, shell};

/// Per file.
const MAX_WARNINGS: usize = 100;

/// Paths that contain credentials.
const SECRET_PATHS: &str = "~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.kube ~/.docker ~/.netrc ~/.git-credentials ~/.npmrc ~/.pypirc \
                            ~/.config/gh ~/.config/gcloud ~/.cargo/credentials.toml ~/.password-store ~/.mozilla";

/// Paths whose contents are later executed outside the sandbox.
const EXECUTED_PATHS: &str = "~/.bashrc ~/.profile ~/.bash_profile ~/.zshrc ~/.gitconfig ~/bin ~/.local/bin ~/.cargo/bin \
                         ~/.config/git ~/.config/systemd ~/.config/autostart ~/.config/paddock /usr /bin /lib /etc";

/// A user, group or path that a policy refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference<'a> {
    User(&'a str),
    Group(&'a str),
    /// An absolute path.
    Path(&'a str),
}

struct WarningCollector<'a> {
    file: &'a Contents,
    exists: &'a dyn Fn(Reference) -> bool,
    warnings: Vec<PolicyError>,
}

/// `documents` merge into one base policy. `exists` reports whether a reference exists on this machine.
pub fn collect_warnings(
    documents: &[Document],
    exists: &dyn Fn(Reference) -> bool,
) -> Result<Vec<PolicyError>, PolicyError> {
    let (default_policy, mut all_warnings) = (resolve_enabled(documents, &Account::anonymous())?, Vec::new());
    for Document(file) in documents {
        let mut collector = WarningCollector { file, exists, warnings: Vec::new() };
        for rule in &file.duplicate_rules {
            let words = rule.value.join(" ");
            collector.warn(
                rule.origin.line,
                &words,
                format!("`{words}` is listed twice"),
                "the stricter entry applies; remove this one",
            );
        }
        collector.check_section(&file.top_level, &default_policy);
        let groups = file.groups.iter().map(|(name, section)| (Reference::Group(name), section));
        for (owner, section) in groups.chain(file.users.iter().map(|(name, section)| (Reference::User(name), section)))
        {
            let (table, name, account) = match owner {
                Reference::Group(name) => ("groups", name, Account::for_group(name)),
                Reference::User(name) | Reference::Path(name) => ("users", name, Account::for_user(name)),
            };
            if collector.warnings.len() < MAX_WARNINGS && !exists(owner) {
                let line = file.text.lines().position(|line| line.contains(table) && line.contains(name));
                collector.warn_if_missing(line.unwrap_or_default() + 1, owner);
            }
            collector.check_section(section, &resolve_enabled(documents, &account)?);
        }
        collector.warnings.sort_by_key(PolicyError::position);
        all_warnings.extend(collector.warnings);
    }
    Ok(all_warnings)
}

/// Ignores `enabled = false`, under which every rule would be reported as ineffective.
fn resolve_enabled(documents: &[Document], account: &Account) -> Result<Policy, PolicyError> {
    let mut policy = Policy::resolve(documents, &[], account)?;
    policy.scalars.remove(&Key::Enabled);
    Ok(policy)
}

fn authorize_action(policy: &Policy, action: Action) -> Verdict {
    policy.authorize(&action, &mut EmptyWorkspace(Path::new("/workspace"))).into()
}

impl WarningCollector<'_> {
    fn warn(&mut self, line: usize, text: &str, message: String, hint: &str) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(self.file.create_diagnostic(line, text, message).with_hint(hint));
        }
    }

    fn warn_if_missing(&mut self, line: usize, reference: Reference) {
        if self.warnings.len() < MAX_WARNINGS && !(self.exists)(reference) {
            let (name, message) = match reference {
                Reference::User(name) => (name, format!("this machine has no user `{name}`")),
                Reference::Group(name) => (name, format!("this machine has no group `{name}`")),
                Reference::Path(path) => (path, format!("the path `{path}` does not exist on this machine")),
            };
            self.warn(line, name, message, "check the spelling");
        }
    }

    /// Warns about a per-session or per-file limit that exceeds the per-account total.
    fn check_totals(&mut self, section: &Section, policy: &Policy) {
        for (part, total, hint) in [
            (Key::Memory, Key::AccountMemory, "the total is raised to it; set account_memory to at least memory"),
            (
                Key::Processes,
                Key::AccountProcesses,
                "the total is raised to it; set account_processes to at least processes",
            ),
            (Key::UndoFileSize, Key::UndoSize, "a larger file cannot be kept; raise max_size"),
        ] {
            let [part_value, total_value] =
                [part, total].map(|key| policy.layers[0].get_scalar(key).map(|it| it.value));
            // The default `max_file_size` needs no change when `max_size` is lowered.
            let mut keys = [part, total].into_iter().filter(|key| *key != Key::UndoSize);
            let written = keys.find_map(|key| section.scalars.get_key_value(&key));
            if let Some((key, setting)) = written.filter(|_| part_value > total_value) {
                self.warn(
                    setting.origin.line,
                    key.get_spec().name,
                    format!("{part} is above the account's total, {total}"),
                    hint,
                );
            }
        }
    }

    /// `policy` is resolved for an account that the section applies to.
    fn check_section(&mut self, section: &Section, policy: &Policy) {
        self.check_commands(section, policy);
        self.check_totals(section, policy);
        for (key, list) in &section.items {
            for item in &list.value {
                let warning = find_foreign_placeholder(*key, &item.value)
                    .or_else(|| find_risky_entry(*key, &item.value))
                    .or_else(|| find_ineffective_entry(*key, &item.value, policy));
                if let Some((message, hint)) = warning {
                    self.warn(item.origin.line, &item.value, message, hint);
                } else if matches!(key, Key::Roots | Key::Read | Key::Write) && item.value.starts_with('/') {
                    self.warn_if_missing(item.origin.line, Reference::Path(get_shared_directory(&item.value)));
                }
            }
        }
        if let Some(timeout) = section.scalars.get(&Key::Timeout)
            && u128::from(timeout.value) > policy.limits().timeout.as_millis()
        {
            let message = "limits.timeout is longer than limits.max_timeout, which takes precedence".into();
            self.warn(timeout.origin.line, "timeout", message, "raise max_timeout too");
        }
    }

    fn check_commands(&mut self, section: &Section, policy: &Policy) {
        for (words, rule) in &section.rules {
            let text = words.join(" ");
            match rule.approver.as_ref().and_then(|approver| approver.split_once(':')) {
                Some(("user", name)) => self.warn_if_missing(rule.origin.line, Reference::User(name)),
                Some(("group", name)) => self.warn_if_missing(rule.origin.line, Reference::Group(name)),
                _ => {}
            }
            let replacement = policy.layers[0].get_rule(words).filter(|other| other.list != rule.list);
            let evaluation = authorize_action(policy, Action::RunShell { line: join_words(words) });
            if let Some(other) = replacement {
                let message = format!("`{text}` has no effect: {} replaces it", other.origin);
                self.warn(rule.origin.line, &text, message, "remove one of the two");
            } else if evaluation.decision > rule.list.to_decision() {
                let hint = "a deny wins over a longer rule, and each command in a line needs a rule of its own";
                let message = format!("this rule never decides: {} ({})", evaluation.reason, evaluation.rule);
                self.warn(rule.origin.line, &text, message, hint);
            } else if rule.list == RuleList::Allow
                && shell::is_interpreter(&words[0])
                && words[1..].iter().all(|word| word.starts_with('-'))
            {
                let hint = "name the script or the module too, or move the rule to `ask`";
                self.warn(
                    rule.origin.line,
                    &text,
                    format!("`{text}` lets any code write the workspace without approval"),
                    hint,
                );
            }
        }
    }
}

type Warning = (String, &'static str);

/// Returns the directory prefix of `path` that precedes `${USER}`.
fn get_shared_directory(path: &str) -> &str {
    match path.split_once(USER_PLACEHOLDER) {
        Some((prefix, _)) => &prefix[..prefix.rfind('/').unwrap_or_default().max(1)],
        None => path,
    }
}

/// Detects another program's placeholder for the account name or home directory, such as sshd's `%u`.
fn find_foreign_placeholder(key: Key, entry: &str) -> Option<Warning> {
    if !matches!(key, Key::Roots | Key::Read | Key::Write | Key::FilesystemHidden) {
        return None;
    }
    let text = entry.replace(USER_PLACEHOLDER, "").to_lowercase();
    let has_specifier = text.split('%').skip(1).any(|rest| rest.starts_with(['u', 'h', 'g', 'i', 'n', 's', '(']));
    let has_template =
        ["{", "<", "@", "["].iter().any(|open| text.contains(&format!("{open}user"))) || text.contains("{{");
    (has_specifier || has_template).then(|| {
        (format!("`{entry}` in {key} is read literally"), "write ${USER} for the account's name, and ~ for its home")
    })
}

fn find_ineffective_entry(key: Key, entry: &str, policy: &Policy) -> Option<Warning> {
    let authorize_tool = |source| {
        let action = Action::CallProviderTool { source, provider: entry.into(), tool: None, access: Access::Read };
        authorize_action(policy, action)
    };
    let verdict = match key {
        Key::AllowHosts => {
            let pattern = HostPattern::new(entry).ok()?;
            let verdict = policy.layers[0].evaluate_host_pattern(&pattern)?;
            let is_blocked = || policy.check_literal_host(&pattern.host, pattern.port.unwrap_or(HTTPS)).is_some();
            if pattern.host == "localhost" && !pattern.subdomains && verdict.decision != Decision::Deny && is_blocked()
            {
                let hint = "list 127.0.0.1 with the same port too";
                return Some((
                    "this entry has no effect: localhost is the session's own loopback interface".into(),
                    hint,
                ));
            }
            verdict
        }
        Key::AllowMcp | Key::AskMcp => authorize_tool(ToolSource::Mcp),
        Key::AllowPlugins | Key::AskPlugins => authorize_tool(ToolSource::Plugin),
        _ => return None,
    };
    let message = format!("this entry never decides: {} ({})", verdict.reason, verdict.rule);
    (verdict.decision == Decision::Deny).then_some((message, "a deny wins over any other entry; narrow the deny"))
}

fn find_risky_entry(key: Key, entry: &str) -> Option<Warning> {
    let home = Account::anonymous().home;
    let find_overlap = |paths: &'static str| {
        let granted = expand_tilde(entry, &home);
        let overlaps = |path: &&str| {
            expand_tilde(path, &home).starts_with(&granted) || granted.starts_with(expand_tilde(path, &home))
        };
        paths.split(' ').find(overlaps)
    };
    let (effect, hint) = match key {
        Key::Read | Key::Write if let Some(path) = find_overlap(SECRET_PATHS) => {
            (format!("lets commands read credentials, such as {path}"), "grant only the directory that a tool needs")
        }
        Key::Read | Key::Write if ["/dev", "/dev/pts"].map(Path::new).contains(&&*expand_tilde(entry, &home)) => (
            "exposes the machine's devices, such as the account's terminals".into(),
            "grant only the device that a tool needs",
        ),
        Key::Write if let Some(path) = find_overlap(EXECUTED_PATHS) => (
            format!("lets commands change {path}, which runs outside the sandbox"),
            "grant a directory that holds only data",
        ),
        Key::Pass if may_be_secret(entry) => {
            ("passes a possible secret to every command".into(), "pass only variables that the model may read")
        }
        Key::Secrets | Key::PossibleSecrets | Key::Protected
            if matches!(entry, "!.env" | "!.env.*" | "!.paddock" | "!.mcp.json" | "!*" | "!**") =>
        {
            ("removes a protection of the preset".into(), "name the one file that is harmless instead")
        }
        Key::AllowHosts => {
            let pattern = HostPattern::new(entry).ok()?;
            let is_local = |address| match address {
                IpAddr::V4(address) => address.is_loopback() || address.is_link_local(),
                IpAddr::V6(address) => address.is_loopback() || address.is_unicast_link_local(),
            };
            if pattern.subdomains && !pattern.host.contains('.') {
                ("allows a whole top-level domain".into(), "name the hosts that are needed")
            } else if pattern.host.parse().is_ok_and(is_local) {
                (
                    "allows a service of this machine or of its cloud provider".into(),
                    "make sure that it requires authentication",
                )
            } else {
                return None;
            }
        }
        _ => return None,
    };
    Some((format!("`{entry}` in {key} {effect}"), hint))
}

fn may_be_secret(pattern: &str) -> bool {
    const WELL_KNOWN: &str = "AWS_SECRET_ACCESS_KEY GITHUB_TOKEN GH_TOKEN NPM_TOKEN HF_TOKEN AZURE_CLIENT_SECRET";
    let has_word = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIALS"];
    pattern.split(['_', '*']).any(|word| has_word.contains(&&*word.to_uppercase()))
        || WELL_KNOWN.split(' ').any(|name| crate::wildcard::matches_wildcard(pattern, name))
}
