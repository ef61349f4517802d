//! Overhead of the proxy on a fetch from a loopback server.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/network/api_server.rs"]
mod api_server;

use std::{
    fs::File,
    net::{TcpListener, TcpStream},
    time::Duration,
};

use self::api_server::ApiServer;
use crate::{
    support::{HttpServer, RunCommand, TestEnvironment, wait_until},
    timing::{Comparison, is_installed},
};

pub fn measure_proxy() {
    let env = TestEnvironment::new();
    env.write_file(env.root.join("site/small"), [0; 1024]);
    File::create(env.root.join("site/large")).unwrap().set_len(256 << 20).unwrap();
    let address = HttpServer::serve(&env.root.join("site")).get_address();
    env.write_policy(&format!(
        "extends = 'autonomous'\nnetwork.allow = ['{address}']\nlimits.requests_per_second = 1000000"
    ));
    for (title, path) in [("curl of 256 MiB", "large"), ("curl of 1 KiB on each of 500 connections", "small?[1-500]")] {
        let url = format!("http://{address}/{path}");
        let curl = |flag: &str| format!("curl {flag} '{url}' >/dev/null");
        Comparison::new(title, Duration::ZERO)
            .add_command("no sandbox", env.build_command("bash", &["-c", &curl("-fsS")]))
            .add_command("paddock exec, plain HTTP", env.build_paddock(&["exec", "-c", &curl("-fsS")]))
            .add_command("paddock exec, CONNECT", env.build_paddock(&["exec", "-c", &curl("-fsSp")]))
            .run(10);
    }
}

/// With 1,000 requests, a difference of one second between two rows is one millisecond for each request.
pub fn measure_interception() {
    let env = TestEnvironment::new();
    let server = ApiServer::start(&env.root.join("site"));
    let (address, ca_file) = (&server.address, server.ca_file.display());
    env.write_policy(&format!(
        "extends = 'autonomous'\nnetwork.ca_file = '{ca_file}'\nlimits.requests_per_second = 1000000\n\
         [[network.http]]\nhost = '{address}'\nallow = ['GET /**']"
    ));
    let peer_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let peer_directory = env.root.join("mitmproxy").display().to_string();
    let peer = is_installed("mitmdump").then(|| {
        let options = format!(
            "exec mitmdump -q --listen-host 127.0.0.1 -p {peer_port} --set confdir={peer_directory} \
             --set ssl_verify_upstream_trusted_ca={ca_file} --set stream_large_bodies=1m"
        );
        let process = env.build_command("bash", &["-c", &options]).start();
        wait_until("mitmdump listens", || TcpStream::connect(("127.0.0.1", peer_port)).is_ok());
        process
    });
    for (title, options, path) in [
        ("HTTPS: 1,000 requests on one connection", "", "echo?[1-1000]"),
        ("HTTPS: 100 requests, each on a new connection", "-H 'Connection: close'", "echo?[1-100]"),
        ("HTTPS: 256 MiB", "", "large"),
        ("HTTPS: 256 MiB at 1 Gbit/s", "--limit-rate 125000000", "large"),
    ] {
        let curl = |extra: &str| {
            let header = "-H \"Authorization: Bearer $API_KEY\"";
            format!("curl -fsS --http1.1 {header} {options} {extra} 'https://{address}/{path}' >/dev/null")
        };
        // The system's bundle would be parsed again for each connection, which the other rows do not do.
        let line = curl("--cacert $NODE_EXTRA_CA_CERTS");
        let mut intercepted = env.build_paddock(&["exec", "--credential", &format!("API_KEY={address}"), "-c", &line]);
        intercepted.env("API_KEY", "sk-fake-key-for-the-benchmark");
        let mut comparison = Comparison::new(title, Duration::ZERO);
        comparison
            .add_command("no sandbox", env.build_command("bash", &["-c", &curl(&format!("--cacert {ca_file}"))]))
            .add_command("paddock exec, credential and HTTP rule", intercepted);
        if peer.is_some() {
            let line = curl(&format!("-x 127.0.0.1:{peer_port} --cacert {peer_directory}/mitmproxy-ca-cert.pem"));
            comparison.add_command("mitmproxy", env.build_command("bash", &["-c", &line]));
        }
        comparison.run(3);
        server.take_requests();
    }
}
