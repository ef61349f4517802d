//! Deny and approver rules apply whatever the order of options and operands.

use crate::support::TestEnvironment;

#[test]
fn an_approver_rule_applies_after_options_assignments_and_other_targets() {
    let env = TestEnvironment::new();
    env.write_policy(
        "approvals.wait = '100ms'\n[commands]\nallow = ['make', 'make build']\n\
         ask = [{ match = 'make deploy', approver = 'user:nobody' }]",
    );
    env.write_file("Makefile", "build:\n\ttouch built\ndeploy:\n\ttouch deployed\n");
    for line in ["make -j 8 deploy", "make build deploy", "make V=1 deploy", "X=deploy; timeout 9 make build $X"] {
        env.run_paddock(&["exec", "--yes", "-c", line]).assert_exit(126).assert_in_stderr("user:nobody");
        assert!(!env.path_exists("built") && !env.path_exists("deployed"), "{line}");
    }
    env.exec_shell("make -j 8 build").assert_ok();
    assert!(env.path_exists("built") && !env.path_exists("deployed"));
}

#[test]
fn a_denied_option_is_denied_in_any_position_and_spelling() {
    let env = TestEnvironment::new();
    env.write_policy("extends = 'autonomous'\ncommands.deny = ['git push --force']");
    let setup = "git init -q -b main && git init -q --bare remote.git && git remote add origin remote.git";
    env.run_on_host(setup).assert_ok();
    env.exec_shell("git -c user.name=t -c user.email=t@example.org commit --allow-empty -m push").assert_ok();
    for line in [
        "git push origin main --force",
        "git push -f origin main",
        "git push -fu origin main",
        "git push origin main --force-with-l",
        "git push origin +main",
        "X=-f; git push origin main $X",
        "G=git; $G push -f origin main",
    ] {
        env.run_paddock(&["exec", "--yes", "-c", line])
            .assert_exit(126)
            .assert_in_stderr("`git push --force`")
            .assert_in_stderr("commands.deny");
        assert!(!env.path_exists("remote.git/refs/heads/main"), "{line}");
    }
    let explanation = env.run_paddock(&["policy", "explain", "-c", "git push $X"]).assert_ok();
    explanation.assert_in_stdout("deny: ").assert_in_stdout("not known until it runs could make it `git push --force`");
    env.exec_shell("git push origin main").assert_ok();
    assert!(env.path_exists("remote.git/refs/heads/main"));
}
