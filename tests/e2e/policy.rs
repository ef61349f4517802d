//! `paddock policy`, and the script audit on files that are read through the sandbox.

use std::os::unix::process::CommandExt;

use nix::unistd::{Uid, User};
use serde_json::{Value, json};

use crate::support::{RunCommand, TestEnvironment};

const REMOVE_SCRIPT: &str = "import os\nos.remove('x')\n";

#[track_caller]
fn run_explain(env: &TestEnvironment, args: &[&str]) -> Value {
    env.run_paddock(&[&["policy", "explain", "--json"], args].concat()).assert_ok().parse_json()
}

/// Returns "DECISION ACCESS RULE", with the rule's file name in place of its path.
#[track_caller]
fn explain_decision(env: &TestEnvironment, args: &[&str]) -> String {
    let report = run_explain(env, args);
    ["decision", "access", "rule"].map(|key| report[key].as_str().unwrap().rsplit('/').next().unwrap()).join(" ")
}

#[test]
fn check_reports_error_locations_and_warnings_do_not_fail_it() {
    let env = TestEnvironment::without_daemon();
    env.write_file("p.toml", "\u{feff}[commands]\r\nallow = ['rm -i']\r\n");
    let warned =
        env.run_paddock(&["policy", "check", "p.toml"]).assert_ok().assert_in_stdout("p.toml: valid, 1 warning\n");
    warned.assert_in_stderr("warning: p.toml:2:11: this rule never decides");
    env.write_file("policy.d/a.toml", "[limits]\nmemmory = 1");
    let output = env.run_paddock(&["policy", "check", "p.toml"]).assert_exit(1);
    let excerpt = "error: policy.d/a.toml:2:1: unknown key `memmory`\n  |\n2 | memmory = 1\n  | ^^^^^^^\n  |\n  \
                   = help: did you mean `memory`?";
    assert_eq!(output.assert_in_stderr(excerpt).stdout, "");
    let report = env.run_paddock(&["--json", "policy", "check", "p.toml"]).assert_exit(1).parse_json();
    assert_eq!((&report["ok"], &report["errors"][0]["line"]), (&json!(false), &json!(2)));
    env.run_paddock(&["policy", "check", "missing.toml"])
        .assert_exit(1)
        .assert_in_stderr("missing.toml: cannot be read");
}

#[test]
fn check_reports_every_error_of_every_file() {
    let env = TestEnvironment::without_daemon();
    env.write_file("p.toml", "audit.retention = 90\nundo.max_age = 14\nfilesystem.read = ['/data']");
    env.write_file("policy.d/a.toml", "audit.retention = '6M'\nworkspace.hidden = ['/data/private', '/build']");
    env.write_file("policy.d/b.toml", "");
    let report = env.run_paddock(&["--json", "policy", "check", "p.toml"]).assert_exit(1).parse_json();
    let errors = report["errors"].as_array().unwrap();
    let expected = [
        ("p.toml", json!(1), "add a unit"),
        ("p.toml", json!(2), "add a unit"),
        ("policy.d/a.toml", json!(1), "minutes or months"),
        ("policy.d/b.toml", json!(null), "version = 1"),
        ("policy.d/a.toml", json!(2), "filesystem.hidden"),
    ];
    assert_eq!(errors.len(), expected.len(), "{report}");
    for (error, (file, line, hint)) in errors.iter().zip(expected) {
        assert!(
            error["file"] == file && error["line"] == line && error["hint"].as_str().unwrap().contains(hint),
            "{error}"
        );
    }
}

#[test]
fn check_warns_about_grants_and_limits_that_are_probably_mistakes() {
    let env = TestEnvironment::without_daemon();
    let missing = env.root.join("missing");
    let grants = format!("filesystem.read = ['/dev', '/scratch/%u', '{}']", missing.display());
    env.write_file("p.toml", format!("{grants}\nlimits.memory = '32GiB'\naudit.retention = '6 months'"));
    let output = env.run_paddock(&["policy", "check", "p.toml"]).assert_ok().assert_in_stdout("valid, 4 warnings");
    output
        .assert_in_stderr("devices")
        .assert_in_stderr("write ${USER}")
        .assert_in_stderr("does not exist")
        .assert_in_stderr("account_memory");
}

#[test]
fn a_session_is_refused_for_an_absolute_workspace_pattern() {
    let env = TestEnvironment::with_admin_policy("filesystem.read = ['/data']");
    env.write_policy("workspace.hidden = ['/data/private']");
    assert_eq!(env.exec_shell("echo ran").assert_exit(125).assert_in_stderr("filesystem.hidden").stdout, "");
}

#[test]
fn a_grant_with_the_user_placeholder_opens_only_the_callers_directory() {
    let env = TestEnvironment::new();
    let (scratch, name) = (env.root.join("scratch"), User::from_uid(Uid::effective()).unwrap().unwrap().name);
    env.write_file(scratch.join(&name).join("file"), "own");
    env.write_file(scratch.join("other/file"), "canary");
    env.write_policy(&format!("filesystem.read = ['{}/${{USER}}']", scratch.display()));
    assert_eq!(env.exec_shell(&format!("cat {}/*/file", scratch.display())).assert_ok().stdout, "own");
    let shown = env.run_paddock(&["policy", "show", "--json"]).assert_ok().parse_json();
    assert_eq!(shown["filesystem"]["read"], json!([scratch.join(name)]));
}

#[test]
fn init_writes_a_file_that_passes_and_overwrites_nothing() {
    let env = TestEnvironment::without_daemon();
    env.run_paddock(&["policy", "init", "new/p.toml"]).assert_ok();
    assert_eq!(env.run_paddock(&["policy", "init"]).assert_ok().stdout, env.read_file("new/p.toml"));
    env.run_paddock(&["policy", "check", "new/p.toml"]).assert_ok().assert_in_stdout("0 warnings");
    env.run_paddock(&["policy", "test", "new/p.toml"]).assert_ok().assert_in_stdout("2 tests passed, 0 failed");
    env.write_file("mine.toml", "# mine");
    env.run_paddock(&["policy", "init", "mine.toml"]).assert_exit(1).assert_in_stderr("exists");
    assert_eq!(env.read_file("mine.toml"), "# mine");
    let schema: Value = serde_json::from_str(&env.run_paddock(&["policy", "schema"]).assert_ok().stdout).unwrap();
    assert_eq!(schema["properties"]["commands"]["properties"]["unlisted"]["enum"], json!(["allow", "ask", "deny"]));
}

#[test]
fn a_failed_test_reports_the_deciding_rule() {
    let env = TestEnvironment::without_daemon();
    env.write_file("p.toml", "groups.ops.commands.allow = ['rm']\nusers.zed.commands.allow = ['rm']\n[[test]]\ncommand = 'rm x'\nexpect = 'deny'");
    env.run_paddock(&["policy", "test", "p.toml"]).assert_ok();
    let failed = env.run_paddock(&["policy", "test", "p.toml", "--as-group", "ops"]).assert_exit(1);
    failed.assert_in_stdout("FAILED p.toml:3: `rm x`: expected deny, got allow").assert_in_stdout("(p.toml:1)");
    assert_eq!(
        env.run_paddock(&["--policy", "p.toml", "policy", "test", "--as-user", "zed", "--json"])
            .assert_exit(1)
            .parse_json()["failed"],
        1
    );
}

#[test]
fn explain_and_show_include_every_layer() {
    let env = TestEnvironment::with_admin_policy(
        "[commands]\nallow = ['make', 'touch']\n[network]\nallow = ['*.example.org']",
    );
    env.write_policy("limits.memory = '1GiB'\ncommands.ask = ['make']\ncommands.allow = ['rm']");
    env.write_file(".paddock/policy.toml", "\n\n\nworkspace.hidden = ['private']\ncommands.deny = ['cat']");
    env.write_file("../flag.toml", "network.deny = ['up.example.org']");
    for (args, expected) in [
        (&["-c", "touch a"][..], "allow write admin.toml:2"),
        (&["-c", "make"], "ask write policy.toml:2"),
        (&["ls | cat"], "deny read policy.toml:5"),
        (&["--path", "private/a"], "deny read policy.toml:4"),
        (&["--path", ".git/config"], "allow read built-in"),
        (&["--host", "up.example.org"], "allow read admin.toml:4"),
        (&["--host", "up.example.org", "--policy", "../flag.toml"], "deny read flag.toml:1"),
    ] {
        assert_eq!(explain_decision(&env, args), expected, "{args:?}");
    }
    assert_eq!(run_explain(&env, &["-c", "rm x; cat", "--alone", "--preset", "autonomous"])["decision"], "allow");
    let output = env
        .run_paddock(&["policy", "explain", "-c", "touch a; rm \x1b[2K"])
        .assert_ok()
        .assert_in_stderr("`rm` asks for allow");
    assert!(output.stdout.starts_with("deny: ") && output.stdout.contains("\n  allow, write `touch a`"), "{output:?}");
    assert!(!output.stdout.contains('\x1b') && !env.path_exists("a"));

    let shown = env.run_paddock(&["policy", "show"]).assert_ok().stdout;
    assert!(
        shown.lines().any(|line| line.starts_with("memory = \"1GiB\"") && line.ends_with("policy.toml:1")),
        "{shown}"
    );
    let shown = env.run_paddock(&["policy", "show", "--json"]).assert_ok().parse_json();
    assert_eq!(
        (&shown["commands"]["allow"], &shown["narrowed_by"][1]["commands"]["deny"]),
        (&json!(["make", "touch"]), &json!(["cat"]))
    );
}

#[test]
fn only_root_queries_the_daemons_policy_for_other_accounts() {
    let text = "groups.ops.commands.allow = ['rm']\nusers.zed.enabled = false";
    let env = TestEnvironment::with_admin_policy(text);
    env.write_file("../draft.toml", text);
    for (identity_flags, expected) in
        [(["--as-group", "ops"], "allow write admin.toml:1"), (["--as-user", "zed"], "deny read admin.toml:2")]
    {
        let args = [&["-c", "rm x"][..], &identity_flags].concat();
        if Uid::effective().is_root() {
            assert_eq!(explain_decision(&env, &args), expected);
        } else {
            env.run_paddock(&[&["policy", "explain"][..], &args].concat()).assert_exit(1).assert_in_stderr("only root");
        }
        let alone = [&args[..], &["--alone", "--policy", "../draft.toml"]].concat();
        assert_eq!(explain_decision(&env, &alone), expected.replace("admin", "draft"));
    }
}

#[test]
fn a_user_policy_is_tested_without_a_policy_d() {
    let env = TestEnvironment::new();
    env.write_policy("[[test]]\ncommand = 'sleep 1'\nexpect = 'deny'");
    env.write_file(env.resolve_config_path("policy.d/more.toml"), "commands.deny = ['sleep']");
    let file = env.resolve_config_path("policy.toml");
    env.run_paddock(&["policy", "test", file.to_str().unwrap()]).assert_exit(1).assert_in_stderr("has no policy.d");
}

#[test]
fn a_draft_is_explained_with_its_policy_d() {
    let env = TestEnvironment::new();
    env.write_file("draft/policy.toml", "extends = 'default'");
    env.write_file("draft/policy.d/20.toml", "commands.deny = ['sleep']");
    assert_eq!(run_explain(&env, &["-c", "sleep 1", "--alone", "--policy", "draft/policy.toml"])["decision"], "deny");

    let piped = "$0 policy explain --json -c 'sleep 1' --alone --policy <(cat draft/policy.d/20.toml)";
    let output = env.build_command("bash", &["-c", piped, env!("CARGO_BIN_EXE_paddock")]).run().assert_ok();
    assert_eq!(output.parse_json()["decision"], "deny");
}

#[test]
#[ignore = "needs root"]
fn a_non_root_account_can_show_only_its_own_policy() {
    let env = TestEnvironment::with_admin_policy("users.nobody.commands.allow = ['rm']");
    // Other accounts may be unable to enter the build directory.
    let program = env.root.join("paddock");
    std::fs::copy(env!("CARGO_BIN_EXE_paddock"), &program).unwrap();
    let nobody = User::from_name("nobody").unwrap().unwrap();
    let run_show = |args: &[&str]| {
        let mut command = env.build_command(program.to_str().unwrap(), &[&["policy", "show"], args].concat());
        command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw()).run()
    };
    run_show(&[]).assert_ok().assert_in_stdout("allow = [\"rm\"]");
    run_show(&["--as-user", "root"]).assert_exit(1).assert_in_stderr("only root");
    run_show(&["--as-group", "ops"]).assert_exit(1).assert_in_stderr("only root");
    env.run_paddock(&["policy", "show", "--as-user", "nobody"]).assert_ok().assert_in_stdout("allow = [\"rm\"]");
}

#[test]
fn explain_warns_if_no_session_could_open_in_the_workspace() {
    let env = TestEnvironment::new();
    let output =
        env.run_paddock(&["-C", "/usr", "policy", "explain", "-c", "ls"]).assert_ok().assert_in_stdout("allow, read");
    assert_eq!(output.stderr.matches("system directory").count(), 1, "{output:?}");
    env.write_file(".paddock/policy.toml", "comands = 1");
    env.run_paddock(&["policy", "explain", "-c", "ls"]).assert_exit(1).assert_in_stderr("comands");
}

#[test]
fn a_secret_is_explained_as_the_sandbox_treats_it() {
    let env = TestEnvironment::new();
    env.write_file(".env", "A=1");
    env.write_file("public.pem", "-----BEGIN CERTIFICATE-----\n");
    assert_eq!(
        [".env", "public.pem"].map(|path| run_explain(&env, &["--path", path])["decision"].clone()),
        ["deny", "allow"]
    );
}

#[test]
fn scripts_are_read_through_the_sandbox() {
    let env = TestEnvironment::new();
    env.write_file("main.py", "import json, pkg.tidy");
    env.write_file("pkg/tidy.py", REMOVE_SCRIPT);
    env.write_file("pkg/__main__.py", "import tidy");
    env.write_file("clean.py", "import os.path, json\nfrom typing import Any");
    env.write_file("json", "a file, not a package");
    env.write_file(".env", REMOVE_SCRIPT);
    env.write_file("../outside.py", REMOVE_SCRIPT);
    let list_findings = |line| -> Vec<String> {
        let findings = run_explain(&env, &["-c", line])["findings"].as_array().unwrap().clone();
        findings
            .iter()
            .map(|finding| {
                format!("{}:{} {}", finding["script"].as_str().unwrap(), finding["line"], finding["excerpt"])
            })
            .collect()
    };
    for line in ["python3 main.py", "python3 pkg"] {
        assert_eq!(list_findings(line), ["pkg/tidy.py:2 \"os.remove('x')\""]);
    }
    assert_eq!(list_findings("python3 .env"), [".env:0 \"\""]);
    for line in ["python3 clean.py", "python3 ../outside.py", "echo 'import json' >/tmp/a.py; python3 /tmp/a.py"] {
        assert_eq!(list_findings(line), [""; 0], "{line}");
    }
}

#[test]
fn a_script_with_a_denied_command_needs_more_than_a_rule_or_a_prefix() {
    let env = TestEnvironment::new();
    let granted = env.root.join("tools");
    env.write_policy(&format!("commands.allow = ['bash']\nfilesystem.read = ['{}']", granted.display()));
    env.write_file("x", "keep");
    env.write_file("fine.sh", "echo ran");
    env.write_file("tidy.sh", "rm x");
    env.write_file(granted.join("tidy.sh"), "rm x");
    env.write_file(granted.join("fine.sh"), "echo ran");
    for directory in [".", granted.to_str().unwrap()] {
        env.exec_shell(&format!("bash {directory}/fine.sh")).assert_ok().assert_in_stdout("ran");
        let line = format!("bash {directory}/tidy.sh");
        env.run_paddock(&["exec", "--approve", "bash", "-c", &line]).assert_exit(126).assert_in_stderr("found rm in");
    }
    assert_eq!(env.read_file("x"), "keep");
}
