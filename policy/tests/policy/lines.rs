//! Decisions about shell lines. The files in `lines/` hold one line each, with `⏎` for a newline.

use paddock_policy::Access::*;
use paddock_policy::Decision::*;
use paddock_policy::*;

use crate::support::*;

pub const READING: &str = include_str!("lines/reading.txt");
pub const ASKED: &str = include_str!("lines/asked.txt");
pub const DENIED: &str = include_str!("lines/denied.txt");

pub fn split_cases(text: &str) -> impl Iterator<Item = String> {
    text.lines().map(|line| line.replace('⏎', "\n"))
}

#[track_caller]
pub fn assert_decisions(policy: &Policy, text: &str, decision: Decision, access: Option<Access>) {
    let failures = |line: String| {
        let evaluation = evaluate_line(policy, &line);
        let is_expected = evaluation.decision == decision && access.is_none_or(|access| evaluation.access == access);
        (!is_expected)
            .then(|| format!("{line:?}: {} {}: {}", evaluation.decision, evaluation.access, evaluation.reason))
    };
    let failures: Vec<_> = split_cases(text).filter_map(failures).collect();
    assert!(failures.is_empty(), "expected {decision}:\n{}", failures.join("\n"));
}

#[test]
fn read_only_lines_are_allowed_with_read_access() {
    assert_decisions(&resolve_preset("default"), READING, Allow, Some(Read));
    assert_decisions(&resolve_preset("read-only"), READING, Allow, Some(Read));
}

#[test]
fn lines_that_write_or_may_run_other_code_require_approval() {
    assert_decisions(&resolve_preset("default"), ASKED, Ask, None);
}

#[test]
fn a_denied_or_unknown_program_anywhere_denies_the_line() {
    assert_decisions(&resolve_preset("default"), DENIED, Deny, Some(Read));
}

#[test]
fn autonomous_allows_every_line() {
    assert_decisions(&resolve_preset("autonomous"), &[READING, ASKED, DENIED].concat(), Allow, None);
    assert_decisions(&resolve_preset("autonomous"), "$CMD\n>f\nls\nls 'open", Allow, Some(Write));
}

#[test]
fn a_deny_applies_to_an_unknown_program() {
    let policy = resolve_policy("extends = 'autonomous'\ncommands.deny = ['rm']");
    assert_decisions(&policy, "$CMD\neval ls\ncat f | tr a b | sh\nls 'open", Deny, None);
    assert_decisions(&policy, "PATH=. ls", Ask, None);
    assert!(evaluate_line(&policy, "$CMD").reason.contains("it could be `rm`, which is in commands.deny"));
    assert_decisions(&policy, "eval 'rm x'\nsudo -u a rm x\nwatch -n 1 rm x\nbusybox rm x\nflock f rm x", Deny, None);
    assert_decisions(&policy, "./x\nls >f\ncurl x", Allow, Some(Write));
}

#[test]
fn a_write_gets_write_access_unless_the_workspace_is_read_only() {
    let writes = "echo x 1>f\nsort -o f f\nfind . -delete\n{ ls; } >f\n>f";
    assert_decisions(&resolve_preset("default"), writes, Ask, Some(Write));
    assert_decisions(&resolve_preset("read-only"), &format!("{writes}\n./tool\nmake"), Deny, Some(Read));
    assert_decisions(&resolve_preset("default"), "LD_PRELOAD=x ls", Ask, Some(Read));
    assert_decisions(
        &resolve_policy("commands.read_only = ['patch --dry-run']"),
        "patch --dry-run <p\ngit diff $(cat f)",
        Allow,
        Some(Read),
    );
    assert_decisions(&resolve_policy("commands.allow = ['make']"), "make; git diff $(cat f)", Ask, Some(Write));
    assert_decisions(
        &resolve_policy("commands.allow = ['make']"),
        "make >log\n(make) >log 2>&1\nls && make",
        Allow,
        Some(Write),
    );
}

#[test]
fn rules_match_after_global_options() {
    let policy = resolve_policy(
        "commands.deny = ['git push', 'pip install', 'tool drop all', '/usr/bin/cargo publish', 'cp -r']\n\
         commands.allow = ['git', 'tool', 'cargo test', 'cp', './run.sh']",
    );
    let denied = "git -C sub push\nenv git push\ngit -c user.name=a --no-pager push\ngit --new x push\n/usr/bin/git push\n\
                  git $x\ngit $none push\ngit pus[h]\ngit {push,}\necho push | xargs git\ntool -v --db x drop all\n\
                  python3 -m pip install x\n.venv/bin/pip -q install x\ncargo +nightly -q publish\ncp -r a b\ncp $(cat f)";
    assert_decisions(&policy, denied, Deny, None);
    let allowed = "git commit -m push\ngit -C push fetch\ngit commit -m \"$x\"\ntool drop one\ncargo -q test\ncp *.c d\n\
                   ./run.sh\n/w/run.sh\ncd sub && ../run.sh";
    assert_decisions(&policy, allowed, Allow, Some(Write));
    assert_decisions(&policy, "cd sub && ./run.sh\ncargo testx\ncargo --odd test", Ask, None);
    assert_decisions(&resolve_layers("", &["commands.deny = ['git push']"]), "git commit -m push", Ask, None);
}

#[test]
fn a_read_only_subcommand_that_writes_uses_the_program_rule() {
    assert_decisions(
        &resolve_policy("commands.allow = ['git']"),
        "git branch -D t\ngit config user.name a\ngit diff >o",
        Allow,
        Some(Write),
    );
    assert_decisions(
        &resolve_policy("commands = { allow = ['git'], read_only = ['git branch'] }"),
        "git branch -D t",
        Ask,
        Some(Write),
    );
    let with_approver = resolve_policy("commands.ask = [{ match = 'git', approver = 'user:bo' }]");
    assert_eq!(
        ["git branch", "git branch -D t"].map(|line| evaluate_line(&with_approver, line).approver),
        [None, Some("user:bo".into())]
    );
}

#[test]
fn a_module_is_restricted_by_explicit_rules_for_its_name() {
    let policy = resolve_policy("commands.allow = ['python3 -m']\ncommands.ask = ['pip install']");
    assert_decisions(
        &policy,
        "python3 -m pytest -q >log\npython3 -m pip list\npython3 -m unlisted",
        Allow,
        Some(Write),
    );
    assert_decisions(&policy, "python3 -m pip -q install x", Ask, Some(Write));
    assert_eq!(evaluate_line(&resolve_preset("default"), "python3 -m pytest").parts.len(), 1);
}

#[test]
fn a_denial_names_the_command_the_rule_and_a_remedy() {
    let evaluation = evaluate_line(
        &resolve_policy("\ncommands.deny = [{ match = 'git push', reason = 'open a pull request' }]"),
        "ls; git push -f",
    );
    assert_eq!(evaluation.reason, "`git push -f` is denied: `git push` is in commands.deny; open a pull request");
    assert_eq!(evaluation.rule, "p.toml:2");
    let parts: Vec<_> = evaluation.parts.iter().map(|part| (&*part.text, part.decision)).collect();
    assert_eq!(parts, [("ls", Allow), ("git push -f", Deny)]);
    let reason = |line| evaluate_line(&resolve_preset("default"), line).reason;
    assert!(reason("ls; rm x").ends_with("use the delete_file tool, with `recursive` for a directory"));
    assert!(reason("sort -o f f").ends_with("but here it writes with -o"));
    assert!(reason("ls\nif true; then ls").ends_with("expected `fi` before the end"));
    assert!(!reason("env GIT_\x7f=x ls").contains('\x7f'));
    assert!(reason("rm \x1b[2K\u{202e}").is_ascii() && !reason("rm \x1b[2K").contains('\x1b'));
}

#[test]
fn prefix_words_are_empty_for_an_uncertain_command() {
    let asked = |line| -> Vec<_> {
        let parts = evaluate_line(&resolve_preset("default"), line).parts;
        parts.into_iter().filter(|part| part.decision == Ask).map(|part| part.words.join(" ")).collect()
    };
    assert_eq!(asked("ls && timeout 5 git -C sub commit -m \"$x\" y"), ["git commit -m"]);
    assert_eq!(asked("LD_PRELOAD=x make"), ["", "make"]);
    assert_eq!(asked("git -c core.hooksPath=x commit"), [""]);
}

#[test]
fn an_approver_cannot_be_bypassed_or_replaced() {
    let base = "commands.unlisted = 'ask'\n\
                commands.ask = [{ match = 'tf apply', approver = 'group:ops' }, { match = 'db', approver = 'user:bo' }]";
    let approver = |line| evaluate_line(&resolve_policy(base), line).approver;
    for line in ["make; tf apply", "tf -chdir=x apply", "tf $x", "./bin/tf apply"] {
        assert_eq!(approver(line).as_deref(), Some("group:ops"), "{line}");
    }
    assert!(approver("tf plan").is_none());
    assert_decisions(&resolve_policy(base), "tf apply; db\n$x", Deny, None);
    assert_decisions(
        &resolve_layers(base, &["commands.ask = [{ match = 'db', approver = 'user:ada' }]"]),
        "db",
        Deny,
        None,
    );
}

#[test]
fn only_a_plain_command_skips_bash() {
    let direct = |line| evaluate_line(&resolve_preset("autonomous"), line).direct.map(|words| words.join("|"));
    for (line, words) in [
        ("/bin/true", "/bin/true"),
        ("ls 'a b' \"\" \\*", "ls|a b||*"),
        ("echo a", "echo|a"),
        ("env A=1 ls", "env|A=1|ls"),
    ] {
        assert_eq!(direct(line).as_deref(), Some(words));
    }
    for line in split_cases(
        "ls *\nls ~\nls a=~\nls $x\nls {a,b}\nA=1 ls\nls >f\nls; ls\n! ls\ntime ls\nls &\ncd a\necho -n\npwd\n''\n$(ls)\n%1\n",
    ) {
        assert_eq!(evaluate_line(&resolve_preset("autonomous"), &line).direct, None, "{line}");
    }
    for setting in ["env.set = { BASH_ENV = 'rc' }", "env.pass = ['BASH_*']"] {
        assert_eq!(evaluate_line(&resolve_policy(setting), "ls").direct, None, "{setting}");
    }
}

#[test]
fn any_line_is_evaluated_on_a_small_stack() {
    let judge_all = || {
        let policy = resolve_preset("default");
        for unit in split_cases(
            "(\n$(\n${a:-\n\"$(\n$((\n((\n{ \nif \nenv \neval \n<(\na=($(\nf() { \nfind -exec \n$[\n${a[\nxargs \n! (",
        ) {
            let line = unit.repeat(MAX_LINE_BYTES / unit.len());
            assert_eq!(evaluate_line(&policy, &line).decision, Deny, "{unit}");
        }
        for (open, close) in
            [("( ", " )"), ("echo \"$(", ")\""), ("echo ${a:-$(", ")}"), ("{ ls; ls && ls | ", "; } 2>&1")]
        {
            for depth in 1..60 {
                let evaluation = evaluate_line(&policy, &format!("{}ls{}", open.repeat(depth), close.repeat(depth)));
                assert!(
                    evaluation.decision == Allow || depth > 10 && evaluation.reason.contains("48 levels"),
                    "{open} {depth}"
                );
            }
        }
        for unit in ["ls;", "ls|", "ls&&", "cd a;", "a=$b;b=$c;"] {
            assert_eq!(evaluate_line(&policy, &(unit.repeat(2000) + "ls")).decision, Allow, "{unit}");
        }
        assert!(
            evaluate_line(&resolve_preset("autonomous"), &"a".repeat(MAX_LINE_BYTES + 1)).reason.contains("127 KiB")
        );
        assert_eq!(evaluate_line(&resolve_preset("autonomous"), "ls\0").decision, Deny);
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(judge_all).unwrap().join().unwrap();
}
