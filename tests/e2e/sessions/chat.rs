//! `/add-dir`.

use crate::support::{Provider, Reply, RunCommand, TestEnvironment};

#[test]
fn add_dir_keeps_the_conversation_and_survives_a_refusal() {
    let env = TestEnvironment::autonomous();
    let library = env.create_sibling("my library");
    let write = || Reply::shell("echo changed > '../my library/file'");
    let replies = [write(), Reply::text("Absent."), write(), Reply::text("Read-only."), write(), Reply::text("Done.")];
    let provider = Provider::with_replies(replies);
    let input = "first\n/add-dir ../my library:ro\nsecond\n/add-dir /etc\n/add-dir ../my library\nthird\n/add-dir\n";
    let output =
        env.run_chat(&provider, &[], input).assert_exit(1).assert_in_stderr("/etc cannot be an added directory");
    assert!(output.stdout.ends_with(&format!("{}\n", library.display())), "{output:?}");

    let request = provider.get_last_request();
    let results = request.get_tool_results();
    assert!(results[0].contains("No such file") && results[1].contains("Read-only file system"), "{results:?}");
    assert!(request.get_messages("user").concat().contains("The sandbox has restarted"));
    assert_eq!(env.read_file(library.join("file")), "changed\n");
}

#[test]
fn the_chat_offers_the_enclosing_repository_if_the_policy_admits_it() {
    let (env, provider) = (TestEnvironment::autonomous(), Provider::reply_always("Yes."));
    env.run_on_host("git init -q . && mkdir app ../home/project && git init -q ../home").assert_ok();
    let has_offer = |flags: &[&str]| {
        let stdout = env.build_agent(&provider, flags).run().assert_ok().stdout;
        stdout.contains("/add-dir").then_some(stdout)
    };
    assert!(has_offer(&["-C", "app"]).unwrap().contains(&format!("/add-dir {}\n", env.workspace.display())));
    for flags in [&[][..], &["-C", "app", "--add-dir", "."], &["-C", "../home/project"]] {
        assert_eq!(has_offer(flags), None, "{flags:?}");
    }
}

#[test]
fn add_dir_keeps_published_ports() {
    let (env, provider) = (TestEnvironment::autonomous(), Provider::reply_always("Yes."));
    env.create_sibling("library");
    let output =
        env.run_chat(&provider, &["--publish", "0:8000"], "/publish\n/add-dir ../library\n/publish\n").assert_ok();
    let listed: Vec<_> = output.stdout.lines().filter(|line| line.contains("port 8000 is published")).collect();
    assert!(listed.len() == 2 && listed[0] == listed[1], "{output:?}");
}
