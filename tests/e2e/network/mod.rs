//! The proxy. Every connection goes to a server that the test has started on loopback.

mod api_server;
mod approvals;
mod credential_clients;
mod credentials;
mod http_rules;
mod no_settings;
mod package_managers;

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use serde_json::{Value, json};

use crate::support::{HttpServer, Provider, Reply, RunCommand, Session, TestEnvironment, wait_until};

/// A client of the proxy in plain bash. `get HOST:PORT` fetches /page, and `tunnel HOST:PORT` does so through CONNECT.
const CLIENT_SCRIPT: &str = r#"
send() {
    local proxy=${http_proxy#http://}
    local address=${proxy#*@}
    exec 3<>"/dev/tcp/${address/://}"
    printf '%s HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n%b\r\n' "$1" "$(printf %s "${proxy%@*}" | base64)" "$2" >&3
}
get() { send "GET http://$1/page" 'Host: other.test\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nX-Kept: 1\r\n'; cat <&3; }
open_tunnel() { send "CONNECT $1"; read -r status <&3; echo "$status"; [[ $status == *200* ]]; }
tunnel() { open_tunnel "$1" && printf 'GET /page HTTP/1.1\r\n\r\n' >&3 && cat <&3; }
"#;

fn start_server(env: &TestEnvironment) -> HttpServer {
    env.write_file("client", CLIENT_SCRIPT);
    env.write_file(env.root.join("site/page"), "the page\n");
    HttpServer::serve(&env.root.join("site"))
}

fn build_allow_policy(server: &HttpServer, extra_rules: &str) -> String {
    format!("extends = 'autonomous'\nnetwork.allow = ['{}']\n{extra_rules}", server.get_address())
}

fn read_network_records(env: &TestEnvironment) -> Vec<Value> {
    env.read_audit_records("network")
}

#[test]
fn an_allowed_host_is_reached_and_its_byte_counts_are_logged() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    env.write_policy(&build_allow_policy(&server, ""));
    for function in ["get", "tunnel"] {
        env.exec_shell(&format!(". client; {function} {}", server.get_address()))
            .assert_ok()
            .assert_in_stdout("the page");
    }
    let requests = server.get_requests();
    assert_eq!(requests[0].lines().next(), Some("GET /page HTTP/1.1"));
    assert!(requests[0].contains(&format!("Host: {}\r\n", server.get_address())) && requests[0].contains("X-Kept"));
    assert!(!["Proxy-", "X-Hop", "other.test"].iter().any(|text| requests[0].contains(text)), "{requests:?}");

    let records = read_network_records(&env);
    assert_eq!(records.len(), 2);
    for (record, request) in records.iter().zip(requests) {
        let fields = ["host", "port", "decision", "call", "sent"].map(|field| &record[field]);
        assert_eq!(json!(fields), json!(["127.0.0.1", server.port, "allow", 1, request.len()]));
        assert!(record["rule"].as_str().unwrap().ends_with("policy.toml:2") && record["received"] == 106, "{record}");
    }
}

#[test]
fn a_blocked_host_is_reported_and_never_contacted() {
    let env = TestEnvironment::new();
    let (server, other) = (start_server(&env), start_server(&env));
    let (port, address) = (server.port, server.get_address());
    for (rules, target, reason) in [
        ("network.unlisted = 'deny'".into(), address.clone(), "is not in network.allow"),
        (format!("network.allow = ['{}']", other.get_address()), address.clone(), "is a loopback address"),
        (format!("network.allow = ['localhost:{port}']"), format!("localhost:{port}"), "is a loopback address"),
        (format!("network = {{ allow = ['{address}'], deny = ['127.0.0.1'] }}"), address.clone(), "network.deny"),
        (String::new(), format!("[::ffff:127.0.0.1]:{port}"), "is a loopback address"),
        (String::new(), format!("2130706433:{port}"), "not a host name"),
    ] {
        env.write_policy(&format!("extends = 'autonomous'\n{rules}"));
        let line = json!({"command": format!(". client; get {target} >out; tunnel {target}")}).to_string();
        let before = read_network_records(&env).len();
        let output =
            env.run_paddock(&["tool", "--yes", "--allow-host", "127.0.0.1", "run_shell", &line]).assert_exit(1);
        output.assert_in_stdout("403").assert_in_stdout(&format!(":{port} was blocked")).assert_in_stdout(reason);
        assert!(env.read_file("out").contains(reason));
        let records = &read_network_records(&env)[before..];
        assert!(records.len() == 1 && records[0]["decision"] == "deny" && records[0]["sent"] == 0, "{records:?}");
    }
    assert!(server.get_requests().is_empty());
}

#[test]
fn a_read_only_command_cannot_use_the_proxy_even_with_an_earlier_token() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    let mut session = Session::open(&env, &build_allow_policy(&server, "commands.read_only = ['bash']"));
    let proxy = session.run_shell("echo $http_proxy | tee proxy").lines().next().unwrap().to_owned();
    assert!(proxy.starts_with("http://paddock:"));
    let fetch = format!(
        ". ./client; echo \"variables: $http_proxy$HTTPS_PROXY.\"; http_proxy={proxy} get {}",
        server.get_address()
    );
    env.write_file("fetch", fetch);
    session.start_job("touch running; sleep 60");
    let text = session.run_shell("bash fetch");
    assert!(text.contains("variables: .") && text.contains("407") && server.get_requests().is_empty(), "{text}");
}

#[test]
fn connections_end_with_their_command_and_are_bounded_per_account() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    let policy = build_allow_policy(&server, "limits.network_connections = 1");
    let (mut holder, mut session) = (Session::open(&env, &policy), Session::open(&env, &policy));
    holder.start_job(&format!(". client; open_tunnel {} && touch held && sleep 60", server.get_address()));
    wait_until("the tunnel is open", || env.path_exists("held"));
    let fetch = format!(". client; get {}", server.get_address());
    assert!(session.run_shell(&fetch).contains("all that limits.network_connections allows"));
    holder.call_tool("job_stop", json!({"job": 1}));
    assert_eq!(read_network_records(&env).len(), 1);
    assert!(session.run_shell(&fetch).contains("the page"));
}

#[test]
fn an_upstream_proxy_gets_what_the_policy_allows_and_nothing_else() {
    let env = TestEnvironment::new();
    let (server, upstream) = (start_server(&env), start_server(&env));
    let address = server.get_address();
    env.write_policy(&build_allow_policy(
        &server,
        &format!("network.upstream_proxy = 'http://me:p%40ss@{}'", upstream.get_address()),
    ));
    for function in ["get", "tunnel"] {
        env.exec_shell(&format!(". client; {function} {address}")).assert_ok().assert_in_stdout("the page");
    }
    env.exec_shell(&format!(". client; tunnel {}", upstream.get_address()))
        .assert_exit(1)
        .assert_in_stderr("was blocked");
    assert!(!env.exec_shell("touch f; env").assert_ok().stdout.contains("p%40ss"));

    let requests = upstream.get_requests();
    let lines: Vec<_> = requests.iter().map(|head| head.split(" HTTP").next().unwrap()).collect();
    assert_eq!(lines, [&format!("GET http://{address}/page"), &format!("CONNECT {address}"), "GET /page"]);
    assert!(requests[..2].iter().all(|head| head.contains("Basic bWU6cEBzcw==")) && server.get_requests().is_empty());
}

#[test]
fn an_upstream_proxys_password_stays_out_of_the_audit_log() {
    let env = TestEnvironment::new();
    env.write_policy("network.upstream_proxy = \"http://me:hunter\\u0032@127.0.0.1:9\"\ncommands.deny = ['ls']");
    env.run_paddock(&["exec", "--preset", "autonomous", "-c", "ls"]).assert_exit(126);
    let log = json!(env.read_audit_log()).to_string();
    assert!(log.contains("commands.deny") && !log.contains("hunter"), "{log}");
}

#[test]
fn an_upstream_authentication_failure_is_reported() {
    let env = TestEnvironment::new();
    let (server, upstream) = (start_server(&env), TcpListener::bind("127.0.0.1:0").unwrap());
    env.write_policy(&build_allow_policy(
        &server,
        &format!("network.upstream_proxy = '{}'", upstream.local_addr().unwrap()),
    ));
    let upstream_thread = std::thread::spawn(move || {
        let (mut stream, _) = upstream.accept().unwrap();
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).for_each(drop);
        stream.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    env.exec_shell(&format!(". client; get {}", server.get_address()))
        .assert_in_stdout("502")
        .assert_in_stderr("it answered 407");
    upstream_thread.join().unwrap();
}

#[test]
fn a_blocked_host_counts_as_a_refusal_of_a_run() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    env.write_policy(&build_allow_policy(&server, ""));
    let target = format!("localhost:{}", server.port);
    let provider = || Provider::with_replies([Reply::shell(&format!(". client; get {target}")), Reply::text("Done.")]);
    let outcome = env.run_goal(&provider(), &["--fail-on-refusal"]).assert_exit(5).get_outcome();
    assert_eq!(outcome["refusals"][0]["reason"], format!("Blocked: {target}"));
    env.build_agent(&provider(), &["run", "Go."]).run().assert_ok().assert_in_stderr(&format!("--allow-host {target}"));
    env.run_goal(&provider(), &["--fail-on-refusal", "--allow-host", &target]).assert_ok();
}

#[test]
fn a_host_that_cannot_be_approved_is_explained_as_denied() {
    let env = TestEnvironment::autonomous();
    for host in ["127.0.0.1:9", "localhost:9"] {
        env.run_paddock(&["policy", "explain", "--host", host])
            .assert_ok()
            .assert_in_stdout("deny: 127.0.0.1 is a loopback address");
        env.run_paddock(&["exec", "--allow-host", host, "-c", "true"])
            .assert_ok()
            .assert_in_stderr("--allow-host does not open");
    }
    env.write_policy("network.allow = ['127.0.0.1:9']");
    env.run_paddock(&["policy", "explain", "--host", "localhost:9"]).assert_ok().assert_in_stdout("ask");
}

#[test]
fn an_invalid_proxy_request_gets_a_descriptive_error() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    env.write_policy(&build_allow_policy(&server, ""));
    for line in ["GET /page".into(), format!("GET https://{}/page", server.get_address()), "CONNECT localhost".into()] {
        env.exec_shell(&format!(r". client; send '{line}' 'Connection: close\r\n'; cat <&3"))
            .assert_in_stdout("takes CONNECT HOST:PORT");
    }
    env.run_paddock(&["exec", "--allow-host", "https://example.org/", "-c", "true"])
        .assert_exit(125)
        .assert_in_stderr("without a scheme");
    assert!(server.get_requests().is_empty());
}

#[test]
#[ignore = "needs curl"]
fn large_bodies_pass_both_ways_unchanged() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    env.write_policy(&build_allow_policy(&server, ""));
    let post = format!("curl -sS -H Expect: --data-binary @/tmp/big http://{}/", server.get_address());
    env.exec_shell(&format!("head -c 20M /dev/urandom >/tmp/big; {post} | cmp /tmp/big && {post} -p | cmp /tmp/big"))
        .assert_ok();
    assert!(read_network_records(&env).iter().all(|record| record["received"].as_u64() > Some(20 << 20)));
}

#[test]
fn a_closed_port_of_the_session_is_not_asked_about() {
    let env = TestEnvironment::new();
    let (listed, unlisted) = (start_server(&env), start_server(&env));
    env.write_policy(&build_allow_policy(&listed, ""));
    let output = env.exec_shell(&format!(". client; get localhost:{}", unlisted.port));
    let output = output.assert_in_stdout("Nothing listens on localhost");
    assert!(!output.stderr.contains("blocked") && env.read_audit_records("approval").is_empty(), "{output:?}");
    assert!(unlisted.get_requests().is_empty());
}
