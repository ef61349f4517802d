//! The rules that a model is told before its first call, and the first chat's choice of a preset.

use serde_json::json;

use super::Client;
use crate::support::{Provider, Reply, RunCommand, Terminal, TestEnvironment};

#[test]
fn the_agent_and_the_mcp_server_state_the_same_rules() {
    let env = TestEnvironment::new();
    env.run_on_host("git init -q -b topic").assert_ok();
    env.write_policy(
        "commands.deny = [{ match = 'git push', reason = 'open a pull request' }]\nnetwork.allow = ['example.org']",
    );
    env.write_file(
        ".paddock/policy.toml",
        "commands.deny = ['make']\nworkspace.hidden = ['private/**']\n\
         network.http = [{ host = 'example.org', allow = ['GET /**'] }]",
    );
    let instructions = Client::start(&mut env.build_paddock(&["mcp"])).instructions;
    let find_line = |start: &str| instructions.lines().find(|line| line.starts_with(start)).unwrap();
    assert!(instructions.contains("on the branch topic") && instructions.contains(std::env::consts::ARCH));
    assert!(find_line("- Denied").contains("`git push` (open a pull request)"), "{instructions}");
    assert!(
        find_line("- The user is asked").contains(" cargo ") && !find_line("- The user is asked").contains(" make ")
    );
    assert!(
        find_line("- Network").contains("allowed: example.org; limited to certain requests: example.org (GET /**)")
            && find_line("- Hidden").contains("private/**")
    );

    let provider = Provider::reply_always("Done.");
    env.build_agent(&provider, &["run", "Go"]).run().assert_ok();
    assert!(provider.get_last_request().get_system_prompt().ends_with(&instructions));
}

#[test]
fn the_system_prompt_is_unchanged_after_a_switch_of_branch() {
    let env = TestEnvironment::autonomous();
    env.run_on_host("git init -q -b one").assert_ok();
    let switch = Reply::call("run_shell", json!({"command": "git switch -c two"}));
    let provider = Provider::with_replies([switch, Reply::text("Switched."), Reply::text("Done.")]);
    let mut terminal = Terminal::start(&env.build_agent(&provider, &[]));
    terminal.wait_for_text("\n\n>").send_keys("first\r").wait_for_text("Finished").wait_for_text("\n\n>");
    let first = provider.get_last_request().get_system_prompt().to_owned();
    terminal.send_keys("second\r").wait_for_text("Finished");
    assert!(env.read_file(".git/HEAD").contains("two"));
    assert_eq!(provider.get_last_request().get_system_prompt(), first);
}

#[test]
fn the_first_chat_stores_the_chosen_preset() {
    const QUESTION: &str = "Which preset";
    for (keys, exit_code) in [("\r", 0), ("\x1b[B\r", 126)] {
        let (env, provider) = (TestEnvironment::without_daemon(), Provider::reply_always("Yes."));
        let mut terminal = Terminal::start(&env.build_agent(&provider, &[]));
        terminal.wait_for_text(QUESTION).send_keys(keys).wait_for_text("\n\n>").send_keys("\x04");
        terminal.assert_exit(0);
        env.exec_shell("rm -f absent").assert_exit(exit_code);
        env.run_paddock(&["exec", "--preset", "autonomous", "-c", "rm -f absent"]).assert_ok();

        let mut terminal = Terminal::start(&env.build_agent(&provider, &[]));
        terminal.wait_for_text("\n\n>").send_keys("\x04");
        assert!(!terminal.assert_exit(0).contains(QUESTION));
    }
}
