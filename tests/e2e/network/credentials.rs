//! P10: a credential's value reaches its hosts, and never a sandbox or a log.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::api_server::{ABRUPT_HOST, ApiServer, HOST};
use crate::support::{CommandOutput, Group, RunCommand, TestEnvironment, TestHost, list_descendants, wait_until};

pub const VALUE: &str = "ghp_fakeValueThatNoSandboxMaySee0123";
pub const CURL: &str = "curl -sS -H \"Authorization: Bearer $FORGE_TOKEN\"";

/// The credential `forge` is bound to the server, both by its address and as `HOST`.
pub struct Fixture {
    pub env: TestEnvironment,
    pub server: ApiServer,
    pub url: String,
}

fn format_policy(server: &ApiServer, extra_lines: &str) -> String {
    let ApiServer { address, ca_file, .. } = server;
    format!(
        "extends = 'autonomous'\n[network]\nca_file = {ca_file:?}\nupstream_proxy = '{address}'\n\
         [credentials.forge]\nenv = 'FORGE_TOKEN'\nhosts = ['{HOST}', '{ABRUPT_HOST}', '{address}']\n{extra_lines}"
    )
}

impl Fixture {
    pub fn new() -> Self {
        let env = TestEnvironment::new();
        let server = ApiServer::start(&env.root.join("site"));
        env.write_policy(&format_policy(&server, ""));
        Self { env, url: format!("https://{}", server.address), server }
    }

    pub fn build_paddock(&self, args: &[&str]) -> Command {
        let mut command = self.env.build_paddock(&[&["--credential", "forge"], args].concat());
        command.env("FORGE_TOKEN", VALUE);
        command
    }

    /// Asserts that the output lacks the value.
    #[track_caller]
    pub fn exec_shell(&self, line: &str) -> CommandOutput {
        let output = self.build_paddock(&["exec", "-c", line]).run();
        assert!(!format!("{output:?}").contains(&VALUE[4..]), "{output:?}");
        output
    }

    /// Asserts that each request since the last call had the value as its bearer token. Returns their request lines.
    #[track_caller]
    pub fn assert_authorized(&self) -> Vec<String> {
        let requests = self.server.take_requests();
        let is_authorized =
            requests.iter().all(|request| request.headers["authorization"] == format!("Bearer {VALUE}"));
        assert!(is_authorized && !requests.is_empty(), "{requests:?}");
        requests.into_iter().map(|request| request.line).collect()
    }
}

#[test]
fn commands_see_only_a_placeholder_even_if_the_policy_passes_the_variable() {
    let fixture = Fixture::new();
    fixture.env.write_policy(&format_policy(
        &fixture.server,
        "[env]\npass = ['FORGE_TOKEN']\n[commands]\nread_only = ['printenv']",
    ));
    let placeholders = ["printenv FORGE_TOKEN", "touch f; env >&2; echo $FORGE_TOKEN"]
        .map(|line| fixture.exec_shell(line).assert_ok().stdout);
    assert!(placeholders.iter().all(|it| it.starts_with("ghp_") && it.trim().len() == VALUE.len()), "{placeholders:?}");
    assert_ne!(placeholders[0], placeholders[1]);
    assert_eq!(fixture.env.read_audit_records("credential_added")[0]["variable"], "FORGE_TOKEN");
}

#[test]
fn the_authority_and_the_confined_proxy_last_as_long_as_their_session() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    let list_proxies = || {
        let is_proxy =
            |pid: &_| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("--role=proxy"));
        list_descendants(env.get_daemon_pid()).into_iter().map(|(pid, _)| pid).filter(is_proxy).collect::<Vec<_>>()
    };
    let line =
        "cmp $SSL_CERT_FILE /etc/ssl/certs/ca-certificates.crt && ! grep -r PRIVATE /sandbox/trust && touch ready
        until [ -e done ]; do sleep 0.05; done";
    let session = fixture.build_paddock(&["exec", "-c", line]).start();
    wait_until("the command runs", || env.path_exists("ready"));
    let status = fs::read_to_string(format!("/proc/{}/status", list_proxies()[0])).unwrap();
    assert!(
        ["Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000"].iter().all(|it| status.contains(it)),
        "{status}"
    );
    env.write_file("done", "");
    session.wait_for_output().assert_ok();
    wait_until("the proxy has exited", || list_proxies().is_empty());

    let output = env.exec_shell(
        "touch f; ls /sandbox/trust; echo $SSL_CERT_FILE$FORGE_TOKEN; cat /etc/ssl/certs/ca-certificates.crt",
    );
    assert!(output.stdout == format!("\n{}", env.read_file("/etc/ssl/certs/ca-certificates.crt")));
}

#[test]
#[ignore = "needs curl"]
fn the_value_is_sent_in_authentication_headers_only_and_every_echo_is_replaced() {
    let fixture = Fixture::new();
    let Fixture { env, server, url } = &fixture;
    for (option, version) in [("--http1.1", "HTTP/1.1"), ("--http2", "HTTP/2.0")] {
        let line = format!("echo $FORGE_TOKEN; {CURL} {option} --compressed -i -w '\\n' {url}/{{echo,gzip,split}}");
        let output = fixture.exec_shell(&line).assert_ok();
        let echo = format!("got Bearer {}", output.stdout.lines().next().unwrap());
        assert_eq!(output.stdout.matches(&echo).count(), 6, "{output:?}");
        assert_eq!(fixture.assert_authorized(), ["echo", "gzip", "split"].map(|path| format!("GET /{path} {version}")));
    }
    fixture.exec_shell(&format!("{CURL} -r 0-20 {url}/compress")).assert_in_stdout("cannot find a credential");
    assert!(!server.take_requests()[0].headers.contains_key("range"));

    let line = format!(
        "printf me:$FORGE_TOKEN | base64; curl -sS -u me:$FORGE_TOKEN -A $FORGE_TOKEN -d $FORGE_TOKEN {url}/?k=$FORGE_TOKEN"
    );
    let output = fixture.exec_shell(&line).assert_ok();
    let (sent, echo) = output.stdout.split_once('\n').unwrap();
    assert_eq!(echo, format!("got Basic {sent}"));
    let mut request = server.take_requests().remove(0);
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{VALUE}")));
    assert_eq!(request.headers.remove("authorization").unwrap(), basic);
    assert!(request.body.len() == VALUE.len() && !format!("{request:?}").contains(VALUE), "{request:?}");

    let record = env.read_audit_records("request").pop().unwrap();
    assert_eq!(json!([record["method"], record["path"], record["credentials"]]), json!(["POST", "/", ["forge"]]));
    assert!(env.read_audit_records("network").iter().all(|record| record["received"].as_u64() > Some(0)));
    env.run_on_host(&format!("grep -r {VALUE} {}", env.root.display())).assert_exit(1);
}

#[test]
#[ignore = "needs curl"]
fn the_value_goes_to_no_other_host_and_to_no_unverified_server() {
    let fixture = Fixture::new();
    let Fixture { env, server, url } = &fixture;
    let other = ApiServer::start(&env.resolve_path("other"));
    let write_policy = |ca_file: &std::path::Path| {
        env.write_policy(&format!(
            "extends = 'autonomous'\n[network]\nca_file = {ca_file:?}\nallow = ['{}']\n\
             [credentials.forge]\nenv = 'FORGE_TOKEN'\nhosts = ['{}']",
            other.address, server.address
        ))
    };
    write_policy(&server.ca_file);
    // Only the other server's own authority is trusted here, so its TLS is not terminated.
    fixture.exec_shell(&format!("{CURL} --cacert other/ca.pem https://{}/", other.address)).assert_ok();
    assert!(!format!("{:?}", other.take_requests()[0]).contains(VALUE));
    fixture.exec_shell(&format!("{CURL} -H 'Host: other.test' {url}/")).assert_in_stdout("Host header must be");
    fixture.exec_shell(&format!("{CURL} http://{}/", server.address)).assert_in_stdout("only over TLS");

    write_policy(&other.ca_file);
    fixture.exec_shell(&format!("{CURL} -kf {url}/")).assert_exit(22).assert_in_stderr("invalid peer certificate");
    assert!(server.take_requests().is_empty());
}

#[test]
#[ignore = "needs curl"]
fn a_flag_defines_a_credential_and_opens_its_host_only_where_the_policy_would_ask() {
    let fixture = Fixture::new();
    let ApiServer { address, ca_file, .. } = &fixture.server;
    let exec = |unlisted: &str, url: &str| {
        let network = format!("ca_file = {ca_file:?}\nupstream_proxy = '{address}'\nunlisted = '{unlisted}'");
        fixture.env.write_policy(&format!("extends = 'autonomous'\n[network]\n{network}"));
        let (credential, line) = (format!("FORGE_TOKEN={}", url.trim_prefix("https://")), format!("{CURL} -f {url}/"));
        fixture.env.build_paddock(&["exec", "--credential", &credential, "-c", &line]).env("FORGE_TOKEN", VALUE).run()
    };
    exec("deny", "https://api.test").assert_in_stderr("--credential does not open").assert_in_stderr("was blocked");
    assert!(fixture.server.take_requests().is_empty());
    for url in ["https://api.test", "http://api.test"] {
        exec("ask", url).assert_ok();
        fixture.assert_authorized();
    }
}

#[test]
fn an_unusable_credential_is_refused_before_anything_runs() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    for (credential, value, message) in [
        ("forge", "", "FORGE_TOKEN is not set"),
        ("forge", "short", "must have 6 to"),
        ("forge", "two\r\nlines", "one line"),
        ("other", VALUE, "it defines [forge]"),
        ("FORGE_TOKEN=example.org/path", VALUE, "without a path"),
        ("1=example.org", VALUE, "write VARIABLE=HOST"),
    ] {
        let mut command = env.build_paddock(&["exec", "--credential", credential, "-c", "touch ran"]);
        command.env("FORGE_TOKEN", value).run().assert_exit(125).assert_in_stderr(message);
    }
    env.write_file(".paddock/policy.toml", "[credentials.forge]\nenv = 'FORGE_TOKEN'\nhosts = ['example.org']");
    fixture
        .exec_shell("touch ran")
        .assert_exit(125)
        .assert_in_stderr("a workspace's policy cannot define a credential");
    assert!(!env.path_exists("ran"));
}

#[test]
#[ignore = "needs curl"]
fn a_credentials_file_is_hidden_even_in_the_workspace() {
    let fixture = Fixture::new();
    let file = fixture.env.resolve_path("plain-name");
    fixture.env.write_file(&file, format!("\u{feff}{VALUE}\r\n"));
    fixture.env.write_policy(&format_policy(&fixture.server, &format!("file = {file:?}")));
    fixture
        .exec_shell(&format!("{CURL} {}/; cat plain-name", fixture.url))
        .assert_exit(1)
        .assert_in_stderr("Permission denied");
    fixture.assert_authorized();
}

#[test]
#[ignore = "needs root and curl"]
fn a_group_uses_the_admins_secret_until_a_reload_revokes_it() {
    let (directory, group) = (tempfile::tempdir().unwrap(), Group::new());
    let (server, file) = (ApiServer::start(directory.path()), directory.path().join("secret"));
    fs::write(&file, VALUE).and(fs::set_permissions(&file, fs::Permissions::from_mode(0o600))).unwrap();
    let base = format!(
        "extends = 'autonomous'\nnetwork.ca_file = {:?}\nnetwork.allow = ['{}']\n",
        server.ca_file, server.address
    );
    let table = format!("env = 'FORGE_TOKEN'\nhosts = ['{}']\nfile = {file:?}", server.address);
    let host = TestHost::new(&format!("{base}[groups.{}.credentials.forge]\n{table}", group.name));
    let fixture = Fixture { env: host.create_user_in(&[&group]), url: format!("https://{}", server.address), server };
    let fetch = format!("{CURL} -f {}/", fixture.url);
    fixture.env.run_paddock(&["exec", "--credential", "forge", "-c", &fetch]).assert_ok();
    fixture.assert_authorized();

    let outsider = host.create_user();
    let exec =
        |credential| outsider.run_paddock(&["exec", "--credential", credential, "-c", "touch ran"]).assert_exit(125);
    exec("forge").assert_in_stderr("does not define it for you");
    exec("BASH_ENV=example.org").assert_in_stderr("its variable must be in env.pass");
    outsider.write_policy(&format!("[credentials.forge]\n{table}"));
    exec("forge").assert_in_stderr("only the base policy can name a credential's file");
    assert!(!outsider.path_exists("ran"));

    let line = format!("touch ready; until [ -e done ]; do sleep 0.05; done; {fetch}");
    let session = fixture.build_paddock(&["exec", "-c", &line]).start();
    wait_until("the command runs", || fixture.env.path_exists("ready"));
    fs::write(&host.policy_file, base).unwrap();
    host.create_root_user().run_paddock(&["policy", "reload"]).assert_ok();
    fixture.env.write_file("done", "");
    session.wait_for_output().assert_exit(22).assert_in_stderr("no longer gives the credential forge");
    assert!(fixture.server.take_requests().is_empty());
}
