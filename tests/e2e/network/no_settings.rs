//! Programs that send no proxy password, or that use no proxy at all.

use std::{io::Read, net::TcpListener};

use serde_json::json;

use super::{build_allow_policy, read_network_records, start_server};
use crate::support::{HttpServer, Session, TestEnvironment, wait_until};

/// `.test` never resolves. The test's server acts as the upstream proxy, so a fetch succeeds only through Paddock's.
const URL: &str = "http://packages.test";

fn build_plain_fetch(server: &HttpServer) -> String {
    format!(r"exec 3<>/dev/tcp/127.0.0.1/{}; printf 'GET /page HTTP/1.1\r\n\r\n' >&3; cat <&3", server.port)
}

fn start_named_host() -> (TestEnvironment, HttpServer) {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    env.write_policy(&format!(
        "extends = 'autonomous'\n[network]\nallow = ['packages.test:80']\nupstream_proxy = '{}'",
        server.get_address()
    ));
    (env, server)
}

#[test]
fn a_listed_service_is_reached_by_a_plain_connection_and_audited() {
    let env = TestEnvironment::new();
    let (server, unlisted) = (start_server(&env), start_server(&env));
    env.write_policy(&build_allow_policy(&server, ""));
    for _ in 0..2 {
        env.exec_shell(&build_plain_fetch(&server)).assert_ok().assert_in_stdout("the page");
    }
    let record = &read_network_records(&env)[0];
    assert_eq!(json!([record["host"], record["port"], record["decision"]]), json!(["127.0.0.1", server.port, "allow"]));
    env.exec_shell(&build_plain_fetch(&unlisted)).assert_exit(1).assert_in_stderr("Connection refused");

    env.write_file(".paddock/policy.toml", "network.deny = ['127.0.0.1']");
    env.exec_shell(&build_plain_fetch(&server)).assert_in_stderr("was blocked");
    assert!(server.get_requests().len() == 2 && unlisted.get_requests().is_empty());
}

#[test]
fn data_reaches_a_service_when_the_command_exits_after_writing() {
    let (env, service) = (TestEnvironment::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = service.local_addr().unwrap().port();
    env.write_policy(&format!("extends = 'autonomous'\nnetwork.allow = ['127.0.0.1:{port}']"));
    env.exec_shell(&format!("echo datum >/dev/tcp/127.0.0.1/{port}")).assert_ok();
    assert_eq!(read_network_records(&env).len(), 1);
    let mut received = String::new();
    service.accept().unwrap().0.read_to_string(&mut received).unwrap();
    assert_eq!(received, "datum\n");
}

#[test]
fn a_connection_without_a_password_belongs_to_the_command_that_holds_its_socket() {
    let env = TestEnvironment::new();
    let server = start_server(&env);
    let by_proxy = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/808; printf 'GET http://{}/page HTTP/1.0\r\n\r\n' >&3; cat <&3",
        server.get_address()
    );
    env.write_file("fetch", format!("({})\n({by_proxy})", build_plain_fetch(&server)));
    let mut session = Session::open(&env, &build_allow_policy(&server, "commands.read_only = ['bash']"));
    session.start_job("touch running; sleep 60");
    wait_until("the job runs", || env.path_exists("running"));
    let text = session.run_shell("bash fetch");
    assert!(text.contains("407") && server.get_requests().is_empty(), "{text}");

    assert_eq!(session.run_shell("touch written; bash fetch").matches("the page").count(), 2);
    let calls: Vec<_> = read_network_records(&env).iter().map(|record| record["call"].clone()).collect();
    assert_eq!(calls, [3, 3]);
}

#[test]
#[ignore = "needs node"]
fn node_fetch_uses_the_proxy() {
    let (env, _server) = start_named_host();
    let output = env.exec_shell(&format!("node -e 'fetch(\"{URL}/page\").then(it => it.text()).then(console.log)'"));
    assert_eq!(output.assert_ok().assert_in_stdout("the page").stderr, "");
}

#[test]
#[ignore = "needs a JDK"]
fn java_uses_the_proxy_and_prints_no_notice() {
    let (env, _server) = start_named_host();
    env.write_file(
        "Fetch.java",
        r#"import java.net.*; import java.net.http.*;
        class Fetch { public static void main(String[] urls) throws Exception {
            URI uri = URI.create(urls[0]);
            uri.toURL().openStream().transferTo(System.out);
            HttpRequest request = HttpRequest.newBuilder(uri).build();
            System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
        } }"#,
    );
    let output = env.exec_shell(&format!("java Fetch.java {URL}/page")).assert_ok();
    assert_eq!((&*output.stdout, &*output.stderr), ("the page\nthe page\n", ""));
}

#[test]
#[ignore = "needs Maven"]
fn maven_resolves_a_parent_through_the_proxy() {
    let (env, _server) = start_named_host();
    let parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>";
    let format_pom = |body: &str| format!("<project><modelVersion>4.0.0</modelVersion>{body}</project>");
    env.write_file(
        env.root.join("site/test/parent/1/parent-1.pom"),
        format_pom(&format!("{parent}<packaging>pom</packaging>")),
    );
    env.write_file("pom.xml", format_pom(&format!("<parent>{parent}</parent><artifactId>child</artifactId>")));
    let mirror = format!("<mirror><id>own</id><mirrorOf>central</mirrorOf><url>{URL}</url></mirror>");
    env.write_file("settings.xml", format!("<settings><mirrors>{mirror}</mirrors></settings>"));
    // The JVM reads its home from /etc/passwd, which other tests replace while this one runs.
    env.exec_shell("mvn -B -Dmaven.repo.local=repository -s settings.xml validate")
        .assert_ok()
        .assert_in_stdout("Downloaded from own");
}

#[test]
#[ignore = "needs Gradle"]
fn gradle_resolves_a_dependency_through_the_proxy() {
    let (env, _server) = start_named_host();
    env.write_file(env.root.join("site/test/tiny/1/tiny-1.jar"), "fetched 42");
    env.write_file(
        env.root.join("site/test/tiny/1/tiny-1.pom"),
        "<project><groupId>test</groupId><artifactId>tiny</artifactId><version>1</version></project>",
    );
    env.write_file(
        "build.gradle",
        format!(
            "repositories.maven {{
                 url = '{URL}'
                 if (delegate.metaClass.hasProperty(delegate, 'allowInsecureProtocol')) allowInsecureProtocol = true
             }}
             configurations {{ own }}; dependencies {{ own 'test:tiny:1' }}
             println configurations.own.singleFile.text"
        ),
    );
    env.exec_shell("GRADLE_USER_HOME=~/.gradle gradle --quiet --no-daemon help")
        .assert_ok()
        .assert_in_stdout("fetched 42");
}

#[test]
#[ignore = "needs Go"]
fn go_downloads_a_module_file_through_the_proxy() {
    let (env, _server) = start_named_host();
    env.write_file(env.root.join("site/example.org/tiny/@v/list"), "v1.2.3\n");
    env.write_file(env.root.join("site/example.org/tiny/@v/v1.2.3.info"), r#"{"Version": "v1.2.3"}"#);
    env.write_file(env.root.join("site/example.org/tiny/@v/v1.2.3.mod"), "module example.org/tiny\n");
    env.exec_shell(&format!("GOPROXY={URL} GOSUMDB=off go list -m example.org/tiny@latest"))
        .assert_ok()
        .assert_in_stdout("v1.2.3");
}
