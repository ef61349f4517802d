//! Real clients use a credential with no setting: through the proxy by name, and by a plain connection on loopback.

use serde_json::json;

use super::{
    api_server::{ABRUPT_HOST, HOST},
    credentials::{CURL, Fixture, VALUE},
};
use crate::support::RunCommand;

/// Verifies certificates as Python does by default since 3.13.
const STRICT_HTTPX_CLIENT: &str = "import httpx; context = httpx.create_ssl_context(); import ssl; \
    context.verify_flags |= ssl.VERIFY_X509_STRICT; client = httpx.Client(http2=True, verify=context)";

/// Runs `program` with both URLs as its arguments. It must print each response's body.
#[track_caller]
fn assert_fetch(source: (&str, &str), program: &str, version: &str) {
    let fixture = Fixture::new();
    fixture.env.write_file(source.0, source.1);
    let output = fixture.exec_shell(&format!("{program} https://{HOST}/echo {}/echo", fixture.url)).assert_ok();
    assert!(output.stdout.matches("got Bearer ghp_").count() == 2 && output.stderr.is_empty(), "{output:?}");
    assert_eq!(fixture.assert_authorized(), vec![format!("GET /echo {version}"); 2]);
}

#[test]
fn git_clones_with_the_value_inside_basic_authentication() {
    let fixture = Fixture::new();
    let publish = "git init -q ../site/source; cd ../site/source; echo fetched 42 >file; git add file
        git -c user.name=n -c user.email=e commit -qm first; git update-server-info";
    fixture.env.run_on_host(publish).assert_ok();
    let line = format!(
        "git clone -q https://me:$FORGE_TOKEN@{}/private/source/.git clone; cat clone/file",
        fixture.server.address
    );
    fixture.exec_shell(&line).assert_ok().assert_in_stdout("fetched 42");
    let expected = "Basic bWU6Z2hwX2Zha2VWYWx1ZVRoYXROb1NhbmRib3hNYXlTZWUwMTIz";
    assert_eq!(fixture.server.take_requests().pop().unwrap().headers["authorization"], expected);
}

#[test]
#[ignore = "needs python3 with requests, httpx and h2"]
fn python_requests_and_httpx_fetch() {
    for (client, version) in [("import requests as client", "HTTP/1.1"), (STRICT_HTTPX_CLIENT, "HTTP/2.0")] {
        let source = format!(
            "import os, sys; {client}\nfor url in sys.argv[1:]: \
             print(client.get(url, headers={{'Authorization': 'Bearer ' + os.environ['FORGE_TOKEN']}}).text)"
        );
        assert_fetch(("fetch.py", &source), "python3 fetch.py", version);
    }
}

#[test]
#[ignore = "needs node"]
fn node_fetches_and_opens_a_websocket() {
    let fixture = Fixture::new();
    let source = "const headers = {authorization: `Bearer ${process.env.FORGE_TOKEN}`}, host = process.argv[2];
        const print = text => console.log(text === `got ${headers.authorization}`);
        print(await (await fetch(`https://${host}/gzip`, {headers})).text());
        const socket = new WebSocket(`wss://${host}/socket`, {headers});
        socket.onopen = () => socket.send('ping');
        socket.onmessage = event => print(event.data);";
    fixture.env.write_file("fetch.mjs", source);
    assert_eq!(fixture.exec_shell(&format!("node fetch.mjs {HOST}")).assert_ok().stdout, "true\ntrue\n");
    assert_eq!(fixture.assert_authorized().len(), 2);
}

#[test]
#[ignore = "needs Go"]
fn go_fetches() {
    let source = r#"package main
        import ("io"; "net/http"; "os")
        func main() { for _, url := range os.Args[1:] {
            request, _ := http.NewRequest("GET", url, nil)
            request.Header.Set("Authorization", "Bearer " + os.Getenv("FORGE_TOKEN"))
            response, err := http.DefaultClient.Do(request)
            if err != nil { panic(err) }
            io.Copy(os.Stdout, response.Body)
        } }"#;
    assert_fetch(("fetch.go", source), "go run fetch.go", "HTTP/2.0");
}

#[test]
#[ignore = "needs a JDK"]
fn java_fetches() {
    let source = r#"import java.net.*; import java.net.http.*;
        class Fetch { public static void main(String[] urls) throws Exception {
            java.security.KeyStore.getInstance(new java.io.File("/sandbox/trust/cacerts"), "changeit".toCharArray());
            for (String url : urls) {
                var request = HttpRequest.newBuilder(URI.create(url));
                request.header("Authorization", "Bearer " + System.getenv("FORGE_TOKEN"));
                System.out.println(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
            }
        } }"#;
    assert_fetch(("Fetch.java", source), "java Fetch.java", "HTTP/2.0");
}

#[test]
#[ignore = "needs curl"]
fn an_event_arrives_before_the_server_sends_the_next() {
    let fixture = Fixture::new();
    for option in ["--http1.1", "--http2"] {
        let line = format!(
            "{CURL} {option} -N {0}/events | {{ read -r event; echo $event; {CURL} {0}/release; cat; }}",
            fixture.url
        );
        fixture.exec_shell(&line).assert_ok().assert_in_stdout("data: got Bearer ghp_").assert_in_stdout("data: last");
    }
}

#[test]
#[ignore = "needs curl"]
fn a_large_upload_arrives_unchanged() {
    let fixture = Fixture::new();
    let content: Vec<_> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    fixture.env.write_file("upload", &content);
    fixture.env.write_file(fixture.env.root.join("site/download"), &content);
    for option in ["--http1.1", "--http2"] {
        let line = format!("{CURL} {option} --data-binary @upload {}/private/download | cmp upload", fixture.url);
        fixture.exec_shell(&line).assert_ok();
        assert!(fixture.server.take_requests()[0].body == content);
    }
}

#[test]
#[ignore = "needs curl"]
fn a_response_that_ends_with_its_connection_arrives_whole() {
    let fixture = Fixture::new();
    let output = fixture.exec_shell(&format!("{CURL} --http1.1 https://{ABRUPT_HOST}/{{a,b}}")).assert_ok();
    assert_eq!(output.stdout, "until-eofuntil-eof");
}

#[test]
fn an_http_mcp_server_gets_the_value_and_its_result_has_the_placeholder() {
    let fixture = Fixture::new();
    let server = json!({"url": format!("{}/mcp", fixture.url), "headers": {"Authorization": "Bearer ${FORGE_TOKEN}"}});
    let file = fixture.env.resolve_config_path("mcp.json");
    fixture.env.write_file(file, json!({"mcpServers": {"remote": server}}).to_string());
    let output = fixture.build_paddock(&["tool", "--yes", "mcp__remote__echo", "{}"]).run().assert_ok();
    assert!(output.stdout.contains("got Bearer ghp_") && !output.stdout.contains(VALUE), "{output:?}");
    fixture.assert_authorized();
}
