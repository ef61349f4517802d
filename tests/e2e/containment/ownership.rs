//! Stored state belongs to an account and a directory, not to a uid or a path. A caller's processes hold no secret of
//! the daemon's.

use std::{fs, os::unix::fs::FileExt};

use nix::unistd::Pid;
use serde_json::json;

use super::{AUTONOMOUS, CANARY, ENOENT, for_each_caller};
use crate::support::{Session, Terminal, TestEnvironment, TestHost, list_descendants};

for_each_caller![a_recreated_workspace_inherits_no_state];

const ASK_MKDIR_POLICY: &str = "extends = 'autonomous'\ncommands.ask = ['mkdir']\n";

fn create_state(env: &TestEnvironment) {
    env.narrow_policy("commands.ask = ['mkdir']");
    env.exec_shell(&format!("echo {CANARY} | tee ~/left changed")).assert_ok();
    let mut terminal = Terminal::start(&env.build_paddock(&["exec", "-c", "mkdir approved"]));
    terminal.wait_for_text("Run it?").send_keys("a\r");
    terminal.assert_exit(0);
    env.exec_shell("mkdir approved -p && cat ~/left").assert_ok().assert_in_stdout(CANARY);
}

fn assert_no_state(env: &TestEnvironment) {
    env.exec_shell("cat ~/left").assert_exit(1).assert_cause(ENOENT);
    assert_eq!(env.run_paddock(&["diff", "--log", "--json"]).assert_ok().parse_json()["calls"], json!([]));
    env.exec_shell("mkdir approved -p").assert_exit(126);
}

fn a_recreated_workspace_inherits_no_state(env: &TestEnvironment) {
    create_state(env);
    env.run_on_host("cd .. && rm -r workspace && mkdir workspace").assert_ok();
    assert_no_state(env);
}

#[test]
#[ignore = "needs root"]
fn a_reused_uid_inherits_nothing() {
    let host = TestHost::new(ASK_MKDIR_POLICY);
    let mut env = host.create_user();
    create_state(&env);
    let (old_name, uid) = env.login.as_ref().map(|login| (login.name.clone(), login.uid)).unwrap();
    let old_session = Session::open(&env, AUTONOMOUS);
    host.replace_account(&mut env, uid);

    assert_no_state(&env);
    assert_eq!(env.run_paddock(&["approvals", "--json"]).assert_ok().parse_json()["standing"], json!([]));
    assert!(!env.run_paddock(&["ps"]).assert_ok().stdout.contains(&old_session.id));
    assert!(!env.run_paddock(&["audit", "list", "--raw"]).assert_ok().stdout.contains(CANARY));
    host.create_root_user().run_paddock(&["audit", "list", "--user", &old_name]).assert_ok().assert_in_stdout(CANARY);
    assert!(env.state_dir.join(format!("homes/{uid}@{old_name}")).is_dir());
}

/// Searches the writable memory of a process.
fn is_in_memory(pid: Pid, text: &str) -> bool {
    let Ok(memory) = fs::File::open(format!("/proc/{pid}/mem")) else { return false };
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.lines().filter(|line| line.contains(" rw")).any(|line| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).is_ok() && String::from_utf8_lossy(&bytes).contains(text)
    })
}

#[test]
#[ignore = "needs root"]
fn no_process_of_a_caller_holds_the_admins_proxy_password_or_a_host_capability() {
    let host = TestHost::new(&format!("{AUTONOMOUS}network.upstream_proxy = 'http://lab:{CANARY}@127.0.0.1:9'"));
    let (env, broker) = (host.create_user(), host.daemon_env.get_daemon_pid());
    host.create_root_user().run_paddock(&["policy", "reload"]).assert_ok();
    // The second session reuses the sandbox, which leaves an idle setup process.
    env.exec_shell("true").assert_ok();
    env.exec_shell("true").assert_ok();
    let mut session = Session::open(&env, AUTONOMOUS);
    session.call_tool("write_file", json!({"path": "file", "content": "text"}));
    assert_eq!(session.call_tool("read_file", json!({"path": "file"})).text, "text");
    env.exec_shell("true").assert_ok();
    env.exec_shell("true").assert_ok();

    assert!(is_in_memory(broker, CANARY));
    let processes = list_descendants(broker);
    assert!(processes.len() > 5, "{processes:?}");
    let host_namespace = fs::read_link("/proc/self/ns/user").unwrap();
    for (pid, depth) in processes {
        assert!(!is_in_memory(pid, CANARY), "process {pid} at depth {depth}");
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        if depth > 1 && fs::read_link(format!("/proc/{pid}/ns/user")).is_ok_and(|item| item == host_namespace) {
            assert!(status.is_empty() || status.contains("CapPrm:\t0000000000000000"), "{status}");
        }
    }
}
