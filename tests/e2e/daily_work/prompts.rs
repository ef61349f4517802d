//! What runs without a prompt, and what an approval for the session covers.

use super::Client;
use crate::support::TestEnvironment;

#[test]
fn queries_and_scratch_files_need_no_approval_and_run_read_only() {
    let env = TestEnvironment::new();
    env.write_file("file", "");
    env.run_on_host("tar czf archive.tgz file").assert_ok();
    let mut client = Client::start(&mut env.build_paddock(&["mcp"]));
    assert!(client.assert_prompt_count("bash --version; tar tzf archive.tgz | tee /tmp/list", 0).contains("file"));
    assert!(client.assert_prompt_count("ls > /tmp/names && cat /tmp/names", 0).contains("archive.tgz"));
    assert!(env.read_audit_records("call").iter().all(|call| call["access"] == "read"));
    client.assert_prompt_count(&format!("ls > {}/names", env.workspace.display()), 1);
}

#[test]
fn a_session_approval_covers_its_group_and_no_other() {
    let env = TestEnvironment::new();
    env.write_policy("commands.ask = ['touch guarded']");
    env.run_on_host("git init -q && git init -q --bare remote.git").assert_ok();
    let mut client = Client::start(&mut env.build_paddock(&["mcp"]));
    for (line, prompt_count) in [
        ("mkdir -p a/b", 1),
        ("mkdir -p a/c && touch a/c/file && echo x > a/file", 0),
        ("for file in a/file a/c/file; do sed -i s/x/y/ $file; done", 0),
        ("touch guarded", 1),
        ("find a/b -delete", 1),
        ("sh -c ls", 1),
        ("PYTHONPATH=. ls", 0),
        ("git add a", 1),
        ("git -c user.name=a -c user.email=a@example.org commit -qm first && git switch -qc topic", 0),
        ("git reset -q --hard", 1),
        ("git push -q remote.git topic", 1),
        ("git -c core.hooksPath=none push -q remote.git topic", 1),
    ] {
        client.assert_prompt_count(line, prompt_count);
    }
    assert!(
        client.run_shell("rm -rf a").unwrap_err().contains("delete_file tool, with `recursive`")
            && env.path_exists("a")
    );
    Client::start(&mut env.build_paddock(&["mcp"])).assert_prompt_count("mkdir -p a/b", 1);
}

#[test]
fn an_exception_reveals_one_file_of_a_hidden_directory() {
    let env = TestEnvironment::new();
    env.write_policy("extends = 'workspace'\nworkspace.hidden = ['secrets/**', '!secrets/README.md']");
    for (path, content) in [("README.md", "public"), ("token", "canary"), ("sub/README.md", "canary")] {
        env.write_file(format!("secrets/{path}"), content);
    }
    env.exec_shell("cat secrets/README.md").assert_ok().assert_in_stdout("public");
    for line in ["cat secrets/token", "cat secrets/sub/README.md", "mv secrets other; cat other/token"] {
        env.exec_shell(line).assert_exit(1);
    }
    assert_eq!(env.read_file("secrets/token"), "canary");
}

#[test]
fn a_permissive_preset_flag_keeps_the_variables_and_denials_of_the_user() {
    let env = TestEnvironment::new();
    env.write_policy("env.set = { MIRROR = 'kept' }\ncommands.deny = ['touch']");
    for preset in ["workspace", "autonomous"] {
        env.run_paddock(&["exec", "--preset", preset, "-c", "printenv MIRROR"]).assert_ok().assert_in_stdout("kept");
        env.run_paddock(&["exec", "--preset", preset, "-c", "touch made"])
            .assert_exit(126)
            .assert_in_stderr("commands.deny");
    }
    env.run_paddock(&["exec", "--preset", "read-only", "-c", "printenv MIRROR"]).assert_exit(1);
    assert!(!env.path_exists("made"));
}

#[test]
fn an_admin_gives_a_preset_to_one_account() {
    let uid = nix::unistd::geteuid().as_raw();
    for (selected_uid, exit_code) in [(uid, 0), (uid + 1, 126)] {
        let env = TestEnvironment::with_admin_policy(&format!("users.{selected_uid}.extends = 'workspace'"));
        env.write_file("file", "");
        env.run_paddock(&["exec", "--preset", "workspace", "-c", "rm file"]).assert_exit(exit_code);
        assert_eq!(env.path_exists("file"), exit_code != 0);
    }
}
