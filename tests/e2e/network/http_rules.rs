//! `[[network.http]]` opens a host for some requests only.

use serde_json::json;

use super::api_server::ApiServer;
use crate::support::TestEnvironment;

const ALLOW: &str = "'GET /packages/**', 'POST /repos/acme/*/pulls'";

fn format_policy(server: &ApiServer, allow: &str) -> String {
    let ApiServer { address, ca_file, .. } = server;
    format!(
        "extends = 'autonomous'\nnetwork.ca_file = {ca_file:?}\n[[network.http]]\nhost = '{address}'\nallow = [{allow}]\n"
    )
}

fn start_server() -> (TestEnvironment, ApiServer) {
    let env = TestEnvironment::new();
    let server = ApiServer::start(&env.root.join("site"));
    env.write_policy(&format_policy(&server, ALLOW));
    (env, server)
}

#[test]
#[ignore = "needs curl"]
fn only_matching_requests_reach_the_server_by_any_route() {
    let (env, server) = start_server();
    let routes = [
        ("https", "--http1.1"),
        ("https", "--http2"),
        ("https", "--noproxy '*'"),
        ("http", ""),
        ("http", "-p"),
        ("http", "--noproxy '*'"),
    ];
    for (scheme, options) in routes {
        let url = format!("{scheme}://{}", server.address);
        let curl = format!("curl -sS -o '/tmp/#1' -w '%{{http_code}} ' {options}");
        let line = format!(
            "{curl} -d x '{url}/{{repos/acme/a/pulls,packages/a,repos/acme/b/pulls}}'; {curl} {url}/packages/@a%2fb"
        );
        let output =
            env.exec_shell(&line).assert_in_stderr("POST /packages/a on 127.0.0.1").assert_in_stderr("policy.toml:5");
        assert_eq!(
            output.stdout.split_whitespace().collect::<Vec<_>>(),
            ["200", "403", "200", "200"],
            "{scheme} {options}"
        );
        assert_eq!(server.take_requests().len(), 3);
    }
}

#[test]
#[ignore = "needs curl"]
fn another_name_for_the_address_does_not_avoid_its_rules() {
    let (env, server) = start_server();
    let alias = server.address.replace("127.0.0.1", "localhost");
    env.write_file(".paddock/policy.toml", format!("[[network.http]]\nhost = '{alias}'\nallow = ['* /**']"));
    env.run_paddock(&["exec", "--allow-host", &alias, "-c", &format!("curl -4fsSk -d x https://{alias}/packages/a")])
        .assert_in_stderr(&format!("{alias} was blocked"));
    assert!(server.take_requests().is_empty());
}

#[test]
#[ignore = "needs curl"]
fn ambiguous_and_oversized_requests_are_refused() {
    let (env, server) = start_server();
    let (long_path, large_header) = (format!("/packages/{}", "a".repeat(9000)), format!("-H X:{}", "a".repeat(70_000)));
    for (options, path, status) in [
        ("", "/packages/../admin", 403),
        ("", "/packages/%2e%2e/admin", 403),
        ("", "/packages/..;/admin", 403),
        ("", "/packages/a%2Fb", 403),
        ("-H 'X-HTTP-Method-Override: DELETE'", "/packages/a", 403),
        ("-H 'Host: other.test'", "/packages/a", 421),
        ("--request-target https://other.test/packages/a", "/", 421),
        ("", &long_path, 414),
        (&large_header, "/packages/a", 431),
    ] {
        env.write_file(
            "fetch",
            format!("curl -sSi --http1.1 --path-as-is {options} 'https://{}{path}'", server.address),
        );
        env.exec_shell(". ./fetch").assert_in_stdout(&format!("HTTP/1.1 {status}")).assert_in_stderr("was blocked");
        assert_eq!(env.read_audit_records("request").last().unwrap()["decision"], "deny");
    }
    assert!(server.take_requests().is_empty());
}

#[test]
#[ignore = "needs curl"]
fn requests_are_logged_without_their_data_and_can_be_replayed() {
    let (env, server) = start_server();
    env.write_file("data", "payload");
    env.exec_shell(&format!(
        "curl -sS -A $(cat data) -d @data https://{}/repos/acme/a/pulls?q=$(cat data) >out",
        server.address
    ))
    .assert_ok();
    let record = &env.read_audit_records("request")[0];
    let fields = ["method", "path", "decision", "call"].map(|field| &record[field]);
    assert_eq!(json!(fields), json!(["POST", "/repos/acme/a/pulls", "allow", 1]));
    assert!(!json!(env.read_audit_log()).to_string().contains("payload"));
    let subject = format!("POST {}/repos/acme/a/pulls", server.address);
    env.run_paddock(&["audit", "list", "--type", "request"]).assert_ok().assert_in_stdout(&subject);

    let draft = env.root.join("draft.toml");
    env.write_file(&draft, format_policy(&server, "'GET /**'"));
    let output = env.run_paddock(&["policy", "replay", draft.to_str().unwrap()]).assert_ok();
    output.assert_in_stdout("allow -> deny").assert_in_stdout(&subject).assert_in_stdout("1 of ");
}

#[test]
fn explain_and_policy_tests_decide_requests_and_a_later_layer_only_narrows() {
    let env = TestEnvironment::new();
    let policy =
        format!("[[network.http]]\nhost = 'example.org'\nallow = [{ALLOW}]\n[network]\nallow = ['example.org:80']\n");
    env.write_policy(&policy);
    let explain = |request: &str| {
        env.run_paddock(&["policy", "explain", "--json", "--request", request]).assert_ok().parse_json()["decision"]
            .clone()
    };
    let requests = [
        "GET https://Example.org/packages/a?b",
        "POST example.org/repos/acme/a/pulls",
        "PUT http://example.org/packages/a",
        "GET https://example.net/",
    ];
    assert_eq!(requests.map(explain), ["allow", "allow", "deny", "ask"]);
    env.write_file(".paddock/policy.toml", "[[network.http]]\nhost = 'example.org'\nallow = ['GET /**', 'PUT /**']");
    assert_eq!(requests.map(explain), ["allow", "deny", "deny", "ask"]);
    let shown = env.run_paddock(&["policy", "show", "--json"]).assert_ok().parse_json();
    assert_eq!(shown["network"]["http"][0]["host"], "example.org");

    let draft = env.root.join("draft.toml");
    let check = |text: String| {
        env.write_file(&draft, text);
        env.run_paddock(&["policy", "test", draft.to_str().unwrap()])
    };
    check(format!("{policy}[[test]]\nrequest = '{}'\nexpect = 'deny'", requests[2])).assert_ok();
    assert_ne!(check(format!("{policy}[[test]]\nrequest = '{}'\nexpect = 'deny'", requests[0])).exit_code, 0);
    check(policy.replace("GET /packages", "GET packages")).assert_in_stderr("write a method or *");
}
