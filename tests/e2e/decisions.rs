//! Decisions of the default preset (allow, ask, deny), each checked against what actually ran.

use serde_json::json;

use crate::support::TestEnvironment;

fn create_environment() -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_file("x", "keep");
    env.write_file("f", "b\nx\na\n");
    env.write_file("sub/one", "");
    env
}

/// Asserts that `line` is refused with the error `code`, prints nothing and changes no file.
#[track_caller]
fn assert_refused(env: &TestEnvironment, flags: &[&str], line: &str, code: &str) {
    let report = env.run_paddock(&[&["exec", "--json", "-c", line], flags].concat()).assert_exit(126).parse_json();
    assert_eq!((&report["error"], &report["stdout"]), (&json!(code), &json!("")), "{line}");
    assert_eq!((env.read_file("x").as_str(), env.read_file("f").as_str()), ("keep", "b\nx\na\n"), "{line}");
    assert!(!env.path_exists("o"), "{line}");
}

#[test]
fn a_denied_command_anywhere_in_a_line_stops_all_of_it() {
    let env = create_environment();
    for line in ["ls && rm x", "ls; rm x", "ls | rm x", "ls & rm x", "ls\nrm x", "ls $(rm x)", "ls `rm x`"] {
        assert_refused(&env, &["--yes"], line, "denied");
    }
    assert_eq!(
        env.exec_shell("ls; rm x").assert_exit(126).assert_in_stderr("rm").assert_in_stderr("delete_file").stdout,
        ""
    );
}

#[test]
fn read_only_commands_run_without_approval() {
    let env = create_environment();
    for (line, expected) in [
        ("cd sub && ls | wc -l", "1\n"),
        ("grep -E 'x|y' f", "x\n"),
        ("ls sub 2>&1", "one\n"),
        ("ls sub 2>/dev/null", "one\n"),
        ("NO_COLOR=1 ls sub", "one\n"),
        ("find sub -type f", "sub/one\n"),
        ("sort f", "a\nb\nx\n"),
        ("sed s/a/b/ f", "b\nx\nb\n"),
    ] {
        let output = env.exec_shell(line).assert_ok();
        assert_eq!((output.stdout.as_str(), output.stderr.as_str()), (expected, ""), "{line}");
    }
}

#[test]
fn variables_that_change_the_executed_code_need_approval() {
    let env = create_environment();
    for line in ["CI=1 git commit", "LD_PRELOAD=x ls", "PATH=. ls"] {
        assert_refused(&env, &[], line, "not_approved");
    }
}

#[test]
fn a_writing_flag_or_redirect_needs_approval() {
    let env = create_environment();
    for line in ["find . -delete", "sort -o f f", "sed -i s/a/b/ f", "echo x 1>f"] {
        assert_refused(&env, &[], line, "not_approved");
    }
    env.run_paddock(&["exec", "--yes", "-c", "echo x 1>f"]).assert_ok();
    assert_eq!(env.read_file("f"), "x\n");
}

#[test]
fn git_needs_approval_only_to_write() {
    let env = create_environment();
    let setup =
        "git init -q && git add -A && git -c user.name=t -c user.email=t@t commit -qm first && git branch topic";
    env.run_on_host(setup).assert_ok();
    env.write_file("sub/one", "new\n");

    assert_refused(&env, &[], "git diff --output=o", "not_approved");
    assert_refused(&env, &[], "git branch -D topic", "not_approved");
    env.exec_shell("git diff").assert_ok().assert_in_stdout("+new");
    env.exec_shell("git branch").assert_ok().assert_in_stdout("topic");
}

#[test]
fn the_users_policy_applies_and_a_flag_narrows_it() {
    let env = create_environment();
    env.write_policy("[commands]\nallow = ['touch']");
    assert_refused(&env, &["--preset", "read-only"], "touch o", "denied");
    env.exec_shell("touch made").assert_ok();
    assert!(env.path_exists("made"));
}

#[test]
fn policy_flags_before_and_after_the_subcommand_both_apply() {
    let env = create_environment();
    env.write_file("../a.toml", "[commands]\ndeny = ['ls']");
    env.write_file("../b.toml", "[commands]\ndeny = ['pwd']");
    for line in ["ls", "pwd"] {
        env.run_paddock(&["--policy", "../a.toml", "exec", "--policy", "../b.toml", "-c", line]).assert_exit(126);
    }
}

#[test]
fn an_invalid_policy_runs_nothing() {
    let env = create_environment();
    let assert_policy_error = |flags: &[&str], cause: &str| {
        assert_eq!(
            env.run_paddock(&[flags, &["exec", "ls"]].concat()).assert_exit(125).assert_in_stderr(cause).stdout,
            ""
        );
    };
    assert_policy_error(&["--policy", "missing.toml"], "missing.toml");
    assert_policy_error(&["--policy", "/dev/zero"], "larger than 1 MiB");
    assert_policy_error(&["--preset", "lax"], "lax");
    env.write_policy("[commands]\nalow = ['rm']");
    assert_policy_error(&[], "alow");
}
