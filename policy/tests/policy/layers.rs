//! Property tests: a later layer never widens a policy, and no input makes the parser or the analysis panic.

use std::path::Path;

use fastrand::Rng;
use paddock_policy::*;

use crate::bash::{generate_line, scale_iterations};
use crate::lines::{ASKED, DENIED, READING, split_cases};
use crate::support::*;

const RULES: &str =
    "'ls'|'rm'|'git'|'git push'|'git status'|'sed'|'python3'|'./ls'|'curl'|'env'|'eval'|'sh'|'pytest'|'cd'";
const HOSTS: &str = "'a.test'|'*.test'|'a.test:22'|'10.0.0.1'";
const PATHS: &str = "'/opt'|'/opt/a'|'~'|'/srv'";
const PATTERNS: &str = "'a'|'!a'|'*.txt'|'!.env'|'a/**'|'!*'";
const DECISIONS: &str = "'allow'|'ask'|'deny'";

/// Space-separated keys, and their `|`-separated values. The key of a list ends with `[`.
const SETTINGS: [(&str, &str); 18] = [
    ("commands.uncertain", "'allow'|'ask'"),
    ("network.publish", "'allow'|'deny'"),
    ("extends", "'read-only'|'strict'|'default'|'workspace'|'autonomous'"),
    ("commands.allow[ commands.read_only[ commands.ask[ commands.deny[", RULES),
    ("commands.ask[", "{ match = 'git', approver = 'user:a' }|{ match = 'git', approver = 'user:b' }|'make'"),
    ("commands.unlisted mcp.unlisted undo.irreversible", DECISIONS),
    ("scripts.inline scripts.files", "'record'|'ask'|'deny'"),
    ("scripts.python[", "'!os.remove'|'json'|'!eval'"),
    ("network.allow[ network.deny[", HOSTS),
    ("network.unlisted", "'ask'|'deny'"),
    ("mcp.allow[ mcp.ask[ mcp.deny[", "'a'|'a.b'|'c'"),
    ("filesystem.read[ filesystem.write[ workspace.roots[", PATHS),
    ("workspace.hidden[ workspace.protected[ workspace.secrets[", PATTERNS),
    (
        "enabled workspace.writable filesystem.toolchains approvals.allow_yes undo.enabled profiles.search.read_only",
        "true|false",
    ),
    ("limits.timeout limits.max_timeout undo.max_age", "'1s'|'10min'|'2h'"),
    ("limits.memory limits.account_memory", "'1GiB'|'8GiB'|'32GiB'"),
    ("env.pass[", "'A'|'A*'|'*'"),
    ("profiles.search.tools[ profiles.code.tools[", "'*'|'grep'|'run_*'"),
];

const FILES: [(&str, &str); 2] = [("a.py", "import os, json\nos.remove(json.x)"), ("s.sh", "git push; rm x")];
const SCRIPTED: &str =
    "python3 a.py\npython3 -c 'eval(x)'\nsh s.sh\nls; python3 new.py\ngit push\ngit $x\npython3 -m curl";

fn generate_policy(random: &mut Rng) -> String {
    let mut settings = std::collections::BTreeMap::new();
    for _ in 0..random.usize(..12) {
        let (keys, values) = SETTINGS[random.usize(..SETTINGS.len())];
        let mut pick =
            |from: &'static str, separator| random.choice(from.split(separator).collect::<Vec<_>>()).unwrap();
        let key = [pick("|||groups.staff.|groups.students.|users.ada.", '|'), pick(keys, ' ')].concat();
        let (one, other) = (pick(values, '|'), pick(values, '|'));
        let value = if key.ends_with('[') { format!("[{one}, {other}]") } else { one.to_owned() };
        settings.insert(key.trim_end_matches('[').to_owned(), value);
    }
    settings.extend(PRESETS.get(random.usize(..8)).map(|preset| ("extends".into(), format!("'{preset}'"))));
    settings.iter().map(|(key, value)| format!("{key} = {value}\n")).collect()
}

/// Returns a named measurement for each permission. A greater value is more permissive.
fn measure_permissions(policy: &Policy, lines: &[String]) -> Vec<(String, u64)> {
    let rank = |verdict: Verdict| match verdict.decision {
        Decision::Deny => [0, 0],
        decision => [2 - decision as u64, verdict.access as u64],
    };
    let mut permissions = Vec::new();
    let mut add = |name: &str, ranks: &[u64]| permissions.extend(ranks.iter().map(|rank| (name.to_owned(), *rank)));
    for line in lines {
        let evaluation = policy.evaluate_command(line, &mut Files(&FILES));
        let is_denied = evaluation.decision == Decision::Deny;
        let may_approve = |who: &str| !is_denied && evaluation.approver.as_deref().is_none_or(|actual| actual == who);
        add(line, &["user:a", "user:b", "self"].map(|who| may_approve(who).into()));
        add(line, &rank(evaluation.into()));
    }
    for host in ["a.test", "b.test", "a.test:22", "10.0.0.1", "x.org"] {
        add(host, &rank(evaluate_endpoint(policy, host)));
    }
    for path in ["a", "a/b", "b.txt", ".env", ".paddock/x", "/opt/x", "/opt/a/x", "~/x", "/srv"] {
        add(path, &rank(evaluate_path(policy, path)));
    }
    for (server, tool) in [("a", "b"), ("a", "c"), ("c", "d"), ("e", "f")] {
        add(server, &rank(evaluate_tool(policy, ToolSource::Mcp, server, Some(tool))));
    }
    for action in [Action::PublishPort { port: 80 }, Action::ChangeIrreversibly { cause: String::new() }] {
        add(&format!("{action:?}"), &rank(authorize(policy, action.clone())));
    }
    add("write", &[policy.admit_write().is_ok().into()]);
    for profile in ["search", "code"].map(|name| policy.find_profile(name).unwrap()) {
        add(
            &profile.name,
            &[profile.has_tool("grep"), profile.has_tool("run_shell"), !profile.read_only].map(u64::from),
        );
    }
    let Limits { timeout, max_timeout, memory, account_memory, .. } = policy.limits();
    add("limits", &[timeout.as_secs(), max_timeout.as_secs(), *memory, *account_memory]);
    add("undo", &[(!policy.undo().enabled).into(), u64::MAX - policy.undo().max_age.as_secs()]);
    add("variables", &["A", "AB", "B"].map(|name| policy.environment().is_passed(name).into()));
    add("workspaces", &["/opt/x", "/srv/x"].map(|path| open_session(policy, Path::new(path), &[]).is_ok().into()));
    add("address", &[is_address_listed(policy, [10, 0, 0, 1].into(), 443).into()]);
    add(
        "switches",
        &[policy.admit_account().is_ok(), policy.grants().toolchains, policy.approvals().allow_yes].map(u64::from),
    );
    permissions
}

#[test]
fn a_later_layer_never_widens() {
    let all: Vec<_> = split_cases(&[READING, ASKED, DENIED].concat()).collect();
    let mut random = Rng::with_seed(2);
    for _ in 0..scale_iterations(250) {
        let [base, first, second] = [(); 3].map(|()| generate_policy(&mut random));
        let sample: Vec<_> =
            random.choose_multiple(all.iter().cloned(), 12).into_iter().chain(split_cases(SCRIPTED)).collect();
        let measurements = [&[][..], &[&*first], &[&*first, &*second]]
            .map(|layers| measure_permissions(&resolve_layers(&base, layers), &sample));
        for ((name, before), (_, after)) in measurements.windows(2).flat_map(|pair| pair[0].iter().zip(&pair[1])) {
            assert!(after <= before, "{name:?} widens from {before} to {after}:\n{base}---\n{first}---\n{second}");
        }
    }
}

#[test]
fn the_output_of_show_parses_to_an_equivalent_policy() {
    let mut random = Rng::with_seed(3);
    let sample: Vec<_> = split_cases(SCRIPTED).chain(split_cases("ls\nrm x\nmake\n./ls\n$x")).collect();
    for _ in 0..scale_iterations(40) {
        let text = generate_policy(&mut random);
        let original = resolve_policy(&text);
        assert_eq!(
            measure_permissions(&resolve_policy(&original.to_toml()), &sample),
            measure_permissions(&original, &sample),
            "{text}"
        );
    }
}

/// Replaces random ranges of `text` with a slice of `other`, a special character or a random byte.
fn mutate_text(random: &mut Rng, text: &str, other: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..=random.usize(..3) {
        let (offset, from) = (random.usize(..=bytes.len()), random.usize(..=other.len()));
        let slice = other.as_bytes()[from..].iter().copied().take(random.usize(..12));
        let special = ["語", "é", "\u{feff}", "\r", "\0"][random.usize(..5)].bytes();
        let new: Vec<_> =
            [slice.collect(), special.collect(), vec![random.u8(..)]].into_iter().nth(random.usize(..3)).unwrap();
        bytes.splice(offset..bytes.len().min(offset + random.usize(..4)), new);
    }
    bytes
}

#[test]
fn mutated_input_never_panics() {
    let code = [include_str!("lines/python.txt"), include_str!("lines/javascript.txt")].concat();
    let all: Vec<_> = split_cases(&[READING, ASKED, DENIED, &code].concat()).collect();
    let (mut random, default) = (Rng::with_seed(4), resolve_policy("commands.deny = ['git push', 'tool a b']"));
    let is_inert = |text: String| assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    for _ in 0..scale_iterations(3000) {
        let (one, other) = (&all[random.usize(..all.len())], generate_line(&mut random));
        let text = String::from_utf8_lossy(&mutate_text(&mut random, one, &other)).into_owned();
        let line = ["python3 s", "node s", "sh s"].get(random.usize(..12)).copied().unwrap_or(&text);
        is_inert(default.evaluate_command(line, &mut Files(&[("s", &text)])).reason);
    }
    for _ in 0..scale_iterations(1000) {
        let [one, other] = [(); 2].map(|()| generate_policy(&mut random));
        let source = if random.u8(..8) == 0 { STARTER } else { &one };
        let checked = Document::parse("p", &mutate_text(&mut random, source, &other)).and_then(|document| {
            let documents = [document];
            run_tests(&documents, &create_account())?.iter().for_each(|outcome| is_inert(outcome.to_string()));
            collect_warnings(&documents, &|_| false)
        });
        checked.unwrap_or_else(|error| vec![error]).iter().for_each(|diagnostic| is_inert(diagnostic.to_string()));
    }
}
