//! Latency of one command and of one file read.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    time::Duration,
};

use paddock_proto::v1::{ErrorCode, PolicyFile, PolicySource, policy_source::Source};
use serde_json::{Value, json};

use crate::{
    create_small_environment,
    support::{RunCommand, TestEnvironment, grpc::Session},
    timing::Comparison,
};

pub const PAUSE: Duration = Duration::from_millis(10);

const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --new-session --ro-bind /usr /usr --ro-bind /etc /etc \
    --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp";

/// Returns a comparison of `program` without a sandbox (the baseline) and under each peer sandbox.
pub fn compare_with_peers<'a>(env: &TestEnvironment, title: &str, program: &str, pause: Duration) -> Comparison<'a> {
    let workspace = env.workspace.to_str().unwrap();
    let bubblewrap = format!("bwrap {BUBBLEWRAP} --bind {workspace} {workspace}");
    let sandlock = format!("sandlock run -r /usr -r /lib -r /lib64 -r /bin -r /etc -w {workspace}");
    let mut comparison = Comparison::new(format!("{title}, {} ms apart", pause.as_millis()), pause);
    for (name, line) in [
        ("no sandbox", program.to_owned()),
        ("bubblewrap", format!("{bubblewrap} {program}")),
        ("sandlock", format!("{sandlock} -- {program}")),
        ("sandlock --no-supervisor", format!("{sandlock} --no-supervisor -- {program}")),
    ] {
        let argv: Vec<_> = line.split_whitespace().collect();
        comparison.add_command(name, env.build_command(argv[0], &argv[1..]));
    }
    comparison
}

pub fn measure_exec() {
    let env = create_small_environment();
    for pause in [PAUSE, Duration::ZERO] {
        let mut comparison = compare_with_peers(&env, "/bin/true, whole process", "/bin/true", pause);
        comparison.add_command("paddock exec", env.build_paddock(&["exec", "--", "/bin/true"]));
        let (env, mut run_index) = (&env, 0);
        comparison.add("paddock exec, no sandbox to reuse", move || {
            run_index += 1;
            let mut command = env.build_paddock(&["exec", "--", "/bin/true"]);
            assert!(command.env("LC_BENCH", run_index.to_string()).status().unwrap().success());
        });
        comparison.run(200);
    }
}

/// Returns a function that calls tools in one session under the policy of `env`, on one stream as the CLI does.
pub fn create_caller(env: &TestEnvironment) -> impl Fn(&str, Value) + use<> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let content = env.read_file(env.home.join(".config/paddock/policy.toml")).into();
    let policy = PolicySource { source: Some(Source::File(PolicyFile { name: "policy".into(), content })) };
    let session = runtime.block_on(Session::open_with(env, policy)).unwrap();
    move |tool, arguments| {
        let result = runtime.block_on(session.call(tool, &arguments.to_string())).unwrap();
        assert_eq!(result.error(), ErrorCode::Unspecified, "{result:?}");
    }
}

fn create_mcp_caller(mut command: Command) -> impl FnMut(&str, Value) {
    let mut server = command.stdin(Stdio::piped()).start();
    let mut responses = BufReader::new(server.child.stdout.take().unwrap()).lines();
    let mut id = 0;
    let mut send = move |method: &str, params: Value| {
        id += 1;
        let mut message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        let is_request = !method.starts_with("notifications/");
        if is_request {
            message["id"] = id.into();
        }
        server.child.stdin.as_ref().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
        let _ = &server;
        is_request.then(|| responses.next().unwrap().unwrap())
    };
    let client = json!({"name": "bench", "version": "1"});
    send("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
    send("notifications/initialized", json!({}));
    move |tool, arguments| {
        let response = send("tools/call", json!({"name": tool, "arguments": arguments})).unwrap();
        assert!(response.contains("\"isError\":false"), "{response}");
    }
}

pub fn measure_session_command() {
    let env = create_small_environment();
    let call = create_caller(&env);
    for pause in [PAUSE, Duration::ZERO] {
        let mut over_mcp = create_mcp_caller(env.build_paddock(&["mcp"]));
        let mut comparison = compare_with_peers(&env, "/bin/true in an open session", "/bin/true", pause);
        comparison.add("run_shell over gRPC", || call("run_shell", json!({"command": "/bin/true"})));
        comparison.add("run_shell over paddock mcp", move || over_mcp("run_shell", json!({"command": "/bin/true"})));
        comparison.run(300);
    }
}

pub fn measure_read() {
    let env = create_small_environment();
    let call = create_caller(&env);
    for (pause, runs) in [(PAUSE, 300), (Duration::ZERO, 3000)] {
        Comparison::new(format!("A read, {} ms apart", pause.as_millis()), pause)
            .add_command("bare spawn", env.build_command("/bin/true", &[]))
            .add("read_file of 4 KiB over gRPC", || call("read_file", json!({"path": "file"})))
            .add("a call that the broker answers alone", || call("job_output", json!({})))
            .run(runs);
    }
}
