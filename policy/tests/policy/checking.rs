//! Errors, warnings, a file's own tests, and the manual's examples.

use paddock_policy::*;

use crate::support::*;

#[test]
fn an_error_has_a_position_a_message_and_a_hint() {
    for (text, position, message, hint) in [
        ("[commands]\nalow = []", (2, 1), "unknown key `alow`", "did you mean `allow`?"),
        ("[limit]", (1, 2), "unknown key `limit`", "did you mean `limits`?"),
        ("timeout = 5", (1, 1), "unknown key `timeout`", "belongs in [limits]"),
        ("[limits]\nextends = 'strict'", (2, 1), "unknown key `extends`", "at the top level"),
        ("extends = 'strikt'", (1, 11), "invalid preset", "did you mean `strict`?"),
        ("version = 2", (1, 11), "invalid version", "version 1"),
        ("limits.timeout = 30s", (1, 18), "", "in quotes"),
        ("limits.memory = '4 gigs'", (1, 17), "invalid limits.memory", "512MiB"),
        ("limits.memory = 4", (1, 17), "invalid limits.memory", "at least \"1MiB\""),
        ("extends = “strict”", (1, 11), "", "straight quotes"),
        ("```toml\n[limits]", (1, 8), "", "backticks"),
        ("[limits]\routput = 1\r", (1, 10), "", "carriage return"),
        ("commands.deny = ['git push *']", (1, 18), "invalid rule", "without wildcards"),
        ("commands.deny = ['r\u{200b}m']", (1, 18), "invalid text", "\\u{200b}"),
        ("commands.allow = [{ match = 'a', approver = 'user:b' }]", (1, 45), "invalid approver", "in `ask`"),
        ("network.allow = ['https://a.org']", (1, 18), "invalid host", "without a scheme"),
        ("network.upstream_proxy = 'socks5://a:1'", (1, 26), "invalid proxy", "http://HOST:PORT"),
        ("filesystem.read = ['data']", (1, 20), "invalid path", "start with /"),
        ("profiles.code.tools = ['read_files']", (1, 24), "invalid tool", "did you mean `read_file`?"),
        ("[[test]]\ncommand = 'ls'", (1, 1), "invalid test", "add expect"),
    ] {
        let error = Document::parse("p.toml", text.as_bytes()).unwrap_err();
        assert_eq!(error.position(), Some(position), "{error}");
        assert!(
            error.message().contains(message) && error.hint().is_some_and(|actual| actual.contains(hint)),
            "{error}"
        );
    }
}

#[test]
fn bom_crlf_and_extra_whitespace_do_not_change_a_policy() {
    let clean = resolve_policy("[limits]\ntimeout = '30s'\nmemory = '4GB'\n[commands]\ndeny = ['git push']").to_toml();
    for text in [
        "\u{feff}[limits]\r\ntimeout = 30\r\nmemory = '4 GB'\r\n[commands]\r\ndeny = ['git  push ']\r\n",
        "[limits]\ntimeout = '0.5 min'\nmemory = 4_000_000_000\n[commands]\ndeny = 'git\u{a0}push'",
    ] {
        assert_eq!(resolve_policy(text).to_toml(), clean);
    }
}

fn list_warnings(text: &str) -> Vec<PolicyError> {
    collect_warnings(&[parse_document("p.toml", text)], &|reference| {
        !matches!(reference, Reference::User("typo") | Reference::Group("typo") | Reference::Path("/typo"))
    })
    .unwrap()
}

#[test]
fn ineffective_rules_and_dangerous_grants_cause_warnings() {
    for (text, column, message) in [
        ("commands.allow = ['rm -i']", 20, "`rm` is in commands.deny"),
        ("commands.allow = ['uv run pytest']", 20, "`pytest` is in commands.ask"),
        ("commands = { allow = ['make'], deny = ['make'] }", 24, "listed twice"),
        ("groups.staff.commands.allow = ['mv a']", 33, "never decides"),
        ("network = { allow = ['a.x.org'], deny = ['*.x.org'] }", 23, "never decides"),
        ("mcp = { allow = ['a.b'], deny = ['a'] }", 19, "never decides"),
        ("limits = { timeout = '2h', max_timeout = '1h' }", 12, "longer than"),
        ("groups.typo.limits.memory = '1g'", 8, "no group `typo`"),
        ("commands.ask = [{ match = 'a', approver = 'user:typo' }]", 49, "no user `typo`"),
        ("commands.allow = ['python3']", 20, "any code"),
        ("commands.allow = ['bash -c']", 20, "any code"),
        ("filesystem.read = ['~']", 21, "~/.ssh"),
        ("filesystem.read = ['/']", 21, "read credentials"),
        ("filesystem.write = ['~/.local']", 22, "runs outside the sandbox"),
        ("filesystem.read = ['/dev']", 21, "devices"),
        ("filesystem.write = ['/dev/']", 22, "devices"),
        ("filesystem.read = ['/typo']", 21, "`/typo` does not exist"),
        ("workspace.roots = ['/typo/u-${USER}/x']", 21, "`/typo` does not exist"),
        ("filesystem.read = ['/scratch/%u']", 21, "read literally"),
        ("filesystem.hidden = ['/scratch/{user}']", 23, "read literally"),
        ("limits.memory = '32GiB'", 8, "above the account's total, limits.account_memory"),
        ("groups.staff.limits.account_processes = 100", 21, "limits.processes is above"),
        ("undo.max_file_size = '3GiB'", 6, "undo.max_size"),
        ("env.pass = ['AWS_*']", 14, "secret"),
        ("env.pass = ['MY_API_KEY']", 14, "secret"),
        ("workspace.secrets = ['!.env']", 23, "removes a protection"),
        ("network.allow = ['*.com']", 19, "top-level domain"),
        ("network.allow = ['127.0.0.1:80']", 19, "this machine"),
        ("network.allow = ['localhost:80']", 19, "has no effect"),
    ] {
        let found = list_warnings(&format!("# first\n{text}"));
        assert!(found.len() == 1 && found[0].message().contains(message), "{text}: {found:#?}");
        assert_eq!(found[0].position(), Some((2, column)), "{}", found[0]);
    }
    let valid = "commands = { allow = ['rm', 'python3 -m pytest', 'cargo test'], ask = ['git push'], deny = ['git push -f'] }\n\
                 filesystem.read = ['~/data']\nenv.pass = ['KEYBOARD', 'RUST_*']\nusers.bo.commands.deny = ['rm']";
    assert_eq!(list_warnings(valid), []);
    assert_eq!(list_warnings(&format!("enabled = false\nmcp.allow = ['docs']\n{valid}")), []);
}

#[test]
fn policy_tests_run_for_their_user_and_groups() {
    let text = "groups.ops.commands.allow = ['rm']\nusers.eve.enabled = false\ntest = [\n\
                { command = 'rm x', expect = 'deny' },\n{ command = 'rm x', expect = 'allow', groups = ['ops'] },\n\
                { command = 'ls', expect = 'allow', access = 'write' },\n{ command = 'ls', expect = 'deny', user = 'eve' },\n\
                { path = '.git/hooks/x', expect = 'allow', access = 'read' },\n{ host = 'a.org:80', expect = 'ask' }]";
    let run = |account| run_tests(&[parse_document("p.toml", text)], &account).unwrap();
    let outcomes = run(Account::anonymous());
    assert_eq!(
        outcomes.iter().map(|outcome| outcome.passed).collect::<Vec<_>>(),
        [true, true, false, true, true, true]
    );
    assert!(outcomes[2].to_string().starts_with("p.toml:6: `ls`: expected allow (write), got allow (read)\n"));
    assert!(!run(Account { groups: vec!["ops".into()], ..Account::anonymous() })[0].passed);
}

#[test]
fn the_starter_is_valid_commented_and_uncommented() {
    assert_eq!(resolve_policy(STARTER).to_toml(), resolve_preset("default").to_toml());
    let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let uncommented: Vec<_> =
        STARTER.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line)).collect();
    assert_eq!(evaluate_line(&resolve_policy(&uncommented.join("\n")), "cargo test").decision, Decision::Allow);
    assert_eq!(list_warnings(&uncommented.join("\n")), []);
    assert!(
        run_tests(&[parse_document("p.toml", STARTER)], &create_account())
            .unwrap()
            .iter()
            .all(|outcome| outcome.passed)
    );
}

#[test]
fn the_manuals_examples_pass_their_tests_and_it_names_every_key() {
    let manual = include_str!("../../../docs/policy.md");
    let examples: Vec<_> = manual.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let mut tests = 0;
    for example in examples {
        assert_eq!(list_warnings(example), [], "{example}");
        for outcome in run_tests(&[parse_document("example", example)], &Account::anonymous()).unwrap() {
            assert!(outcome.passed, "{outcome}");
            tests += 1;
        }
    }
    assert!(tests >= 20);
    for (table, schema) in build_schema()["definitions"]["section"]["properties"].as_object().unwrap() {
        for key in schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys()) {
            assert!(manual.contains(&format!("`{key}`")) || manual.contains(&format!("\n{key} ")), "{table}.{key}");
        }
    }
}
