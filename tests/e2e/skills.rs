//! Agent Skills in the workspace and in the user's config directory.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Provider, Reply, RunCommand, TestEnvironment};

fn format_skill(name: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: Use when: asked about {name}\n---\n{body}\n")
}

#[test]
fn a_model_sees_descriptions_and_loads_bodies_on_demand() {
    let env = TestEnvironment::new();
    env.write_file(".agents/skills/a/SKILL.md", format_skill("tea", "BODY-TEA"));
    env.write_file(".agents/skills/a/more.md", "MORE");
    env.write_file("skills/b/SKILL.md", format!("\u{feff}{}", format_skill("rice", "BODY-RICE").replace('\n', "\r\n")));
    let provider = Provider::with_replies([
        Reply::call("load_skill", json!({"name": "rice"})),
        Reply::call("load_skill", json!({"name": "tea", "file": "more.md"})),
        Reply::text("Done."),
    ]);
    env.run_goal(&provider, &[]).assert_ok();
    let first = provider.get_requests()[0].body.to_string();
    assert!(first.contains("tea: Use when: asked about tea") && first.contains("rice: Use when: asked about rice"));
    assert!(!first.contains("BODY-"));
    let last = provider.get_last_request();
    assert!(last.get_tool_results()[0].contains("skills/b") && last.get_tool_results()[0].ends_with("BODY-RICE"));
    assert_eq!(last.get_tool_results()[1], "MORE");
    env.call_tool("load_skill", json!({"name": "tea", "file": "../../../x"})).assert_error("invalid_arguments");
    assert!(env.call_tool("load_skill", json!({"name": "x"})).assert_error("not_found").contains("tea, rice"));
}

#[test]
fn an_invalid_skill_is_reported_and_the_others_load() {
    let env = TestEnvironment::new();
    env.write_file("skills/good/SKILL.md", format_skill("good", "Fine."));
    env.write_file("skills/not-a-skill/notes.txt", "");
    env.write_file("skills/bare/SKILL.md", "# No front matter");
    env.write_file("skills/vague/SKILL.md", "---\nname: vague\n---\n");
    env.write_file("skills/climber/SKILL.md", format_skill("../plugins", ""));
    env.write_file("skills/twin/SKILL.md", format_skill("good", "Other."));
    env.write_file("skills/linked/x", "");
    symlink("/etc/passwd", env.resolve_path("skills/linked/SKILL.md")).unwrap();
    env.write_file("skills/piped/x", "");
    env.build_command("mkfifo", &["skills/piped/SKILL.md"]).run().assert_ok();

    let listed = env.list_extensions(&[]).assert_exit(1);
    listed.assert_extension("good", "ready");
    assert!(listed.assert_extension("good", "off").contains("skills/good has the same name"));
    let causes =
        [("bare", "front matter"), ("vague", "no description"), ("climber", "its name"), ("linked", "leads out")];
    for (name, cause) in causes.into_iter().chain([("piped", "not a regular file")]) {
        assert!(listed.assert_extension(name, "failed").contains(cause), "{name}: {listed:?}");
    }
    assert!(!listed.stdout.contains("not-a-skill"));
    assert!(env.call_tool("load_skill", json!({"name": "good"})).assert_ok().ends_with("Fine."));
}

#[test]
fn user_skills_are_read_only_and_expose_no_other_file() {
    let env = TestEnvironment::autonomous();
    env.write_file(env.resolve_config_path("keys"), "CANARY");
    env.write_file(env.root.join("dotfiles/mine/SKILL.md"), format_skill("mine", "Run it."));
    env.write_file(env.root.join("dotfiles/mine/run.sh"), "echo ran-$PADDOCK_SANDBOX");
    env.write_file(env.root.join("dotfiles/mine/.env"), "CANARY");
    env.write_file(env.root.join("dotfiles/mine/api.key"), "CANARY");
    env.write_file(env.resolve_config_path("skills/leaky/SKILL.md"), format_skill("leaky", ""));
    symlink(env.root.join("dotfiles/mine"), env.resolve_config_path("skills/mine")).unwrap();
    symlink("../../keys", env.resolve_config_path("skills/leaky/keys")).unwrap();
    env.write_file("skills/mine/SKILL.md", format_skill("mine", "The workspace's."));

    let provider = Provider::with_replies([
        Reply::call("load_skill", json!({"name": "mine"})),
        Reply::shell("bash /sandbox/extensions/skills/mine/run.sh"),
        Reply::shell("echo x >> /sandbox/extensions/skills/mine/run.sh"),
        Reply::shell(&format!("grep -rs CANARY /sandbox {}", env.resolve_config_path("").display())),
        Reply::text("Done."),
    ]);
    env.run_goal(&provider, &[]).assert_ok().assert_in_stderr("leads out");
    let last = provider.get_last_request();
    let results = last.get_tool_results();
    assert!(results[0].contains("/sandbox/extensions/skills/mine") && results[0].ends_with("Run it."), "{results:?}");
    assert!(results[1].contains("ran-1") && results[2].contains("Read-only"), "{results:?}");
    assert!(!results[3].contains("CANARY"));
    // The next session may reuse the sandbox.
    assert_eq!(env.exec_shell("ls /sandbox/extensions").assert_ok().stdout, "");
}

#[test]
fn the_chat_lists_and_reloads() {
    let env = TestEnvironment::autonomous();
    let write = Reply::call("write_file", json!({"path": "skills/new/SKILL.md", "content": format_skill("new", "")}));
    let provider = Provider::with_replies([write, Reply::text("Done.")]);
    let output =
        env.run_chat(&provider, &[], "/skills\n/plugins\n/mcp\nMake a skill\n/reload\n/skills\n/tools\n").assert_ok();
    let output =
        output.assert_in_stdout("Skills: none").assert_in_stdout("Plugins: none").assert_in_stdout("MCP servers: none");
    output.assert_in_stdout("Skills: 1.").assert_in_stdout("new: ready (skills/new)").assert_in_stdout("load_skill");
}

#[test]
fn the_example_works() {
    let env = TestEnvironment::autonomous();
    env.install_examples("skills");
    let commit = "git -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m";
    env.exec_shell(&format!("git init -q && {commit} Older && git tag v1 && {commit} Newer")).assert_ok();
    let run = Reply::shell("/sandbox/extensions/skills/release-notes/scripts/commits.sh");
    let provider = Provider::with_replies([run, Reply::text("Done.")]);
    env.run_goal(&provider, &[]).assert_ok();
    let last = provider.get_last_request();
    assert!(
        last.get_tool_results()[0].contains("Newer") && !last.get_tool_results()[0].contains("Older"),
        "{:?}",
        last.get_tool_results()
    );
}
