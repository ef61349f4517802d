//! P6: each limit is enforced and reported, and the session stays usable. Every workload has its own bound.

use super::{AUTONOMOUS, EMFILE, ENOSPC, EPERM, build_python_command, for_each_caller};
use crate::support::{RunCommand, TestEnvironment, TestHost, create_marker, find_processes};

for_each_caller![
    scratch_file_size_and_open_files_are_bounded,
    cpu_time_is_bounded,
    the_process_limit_ignores_the_accounts_host_processes,
    #[ignore = "needs python3"]
    the_memory_limit_covers_every_allocation_method,
    #[ignore = "needs gcc with its sanitizers"]
    sanitizers_run_after_the_hint_is_followed,
];

fn scratch_file_size_and_open_files_are_bounded(env: &TestEnvironment) {
    env.narrow_policy("[limits]\nscratch = '4MiB'\nfile_size = '8MiB'\nopen_files = 64");
    let fill = "head -c 3M /dev/zero > /var/tmp/a; head -c 3M /dev/zero > /dev/shm/b";
    env.exec_shell(fill)
        .assert_exit(1)
        .assert_cause(ENOSPC)
        .assert_in_stderr("limits.scratch = 4 MiB")
        .assert_in_stderr("policy.toml:3");
    env.exec_shell("head -c 3M /dev/zero > /tmp/a").assert_ok();
    env.exec_shell("cd /tmp; seq 3000 | xargs touch").assert_in_stderr("limits.scratch");
    env.exec_shell("head -c 9M /dev/zero > big").assert_in_stderr("limits.file_size = 8 MiB");
    assert_eq!(env.resolve_path("big").metadata().unwrap().len(), 8 << 20);
    env.exec_shell("paste $(yes /dev/null | head -n 100)")
        .assert_exit(1)
        .assert_cause(EMFILE)
        .assert_in_stderr("limits.open_files = 64");
    env.exec_shell("ulimit -n 65").assert_exit(1).assert_cause(EPERM);
}

fn cpu_time_is_bounded(env: &TestEnvironment) {
    env.narrow_policy("[limits]\ncpu_time = '1s'");
    env.exec_shell("while ((SECONDS < 50)); do :; done").assert_exit(152).assert_in_stderr("limits.cpu_time = 1 s");
}

fn the_process_limit_ignores_the_accounts_host_processes(env: &TestEnvironment) {
    env.narrow_policy("[limits]\nprocesses = 64");
    let _host_processes: Vec<_> = (0..100).map(|_| env.build_command("sleep", &["600"]).start()).collect();
    env.exec_shell("for i in {1..50}; do sleep 0.5 & done; wait").assert_ok();
    let marker = create_marker();
    let output = env.exec_shell(&format!("sh -c 'for i in $(seq 200); do sleep {marker} & echo; done'"));
    assert!((55..=74).contains(&output.stdout.len()), "{output:?}");
    output.assert_in_stderr("limits.processes = 64");
    assert_eq!(find_processes(&marker), []);
}

fn the_memory_limit_covers_every_allocation_method(env: &TestEnvironment) {
    env.narrow_policy("[limits]\nmemory = '128MiB'");
    let allocators = [
        "x = b'x' * (300 << 20)",
        "import resource as r\nr.setrlimit(r.RLIMIT_DATA, (r.getrlimit(r.RLIMIT_DATA)[1],) * 2)\nx = b'x' * (300 << 20)",
        "x = mmap.mmap(-1, 300 << 20)\nfor i in range(300): x.write(b'x' * (1 << 20))",
        "x = os.memfd_create('x')\nfor i in range(300): os.write(x, b'x' * (1 << 20))",
        "os.fork(); os.fork(); x = b'x' * (75 << 20)\ntry: os.wait(); os._exit(1)\nexcept OSError: pass",
    ];
    for allocator in allocators {
        let output =
            env.exec_shell(&build_python_command(&format!("import mmap, os, time\n{allocator}\ntime.sleep(30)")));
        assert_ne!(output.assert_in_stderr("limits.memory = 128 MiB").exit_code, 0);
    }
    env.exec_shell(&build_python_command(
        "import os, time\nx = b'x' * (60 << 20)\nos.fork(); os.fork(); time.sleep(0.5)",
    ))
    .assert_ok();
}

fn sanitizers_run_after_the_hint_is_followed(env: &TestEnvironment) {
    env.write_file("hello.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }");
    let has_data_limit = env.exec_shell("ulimit -d").assert_ok().stdout != "unlimited\n";
    for sanitizer in ["address", "thread"] {
        env.exec_shell(&format!("gcc -fsanitize={sanitizer} hello.c -o hello")).assert_ok();
        let output = env.exec_shell("./hello");
        assert_eq!(
            (output.exit_code != 0, output.stderr.contains("`ulimit -d hard;`")),
            (has_data_limit, has_data_limit)
        );
        assert_eq!(env.exec_shell("ulimit -d hard; ./hello").assert_ok().stdout, "hello\n");
    }
}

#[test]
#[ignore = "needs root"]
fn require_cgroup_refuses_the_watchdog() {
    let host = TestHost::new(&format!("{AUTONOMOUS}[limits]\nrequire_cgroup = true\ncpu_weight = 50"));
    let env = host.create_user();
    let output = env.exec_shell("touch made; cat /proc/self/cgroup");
    if host.has_cgroup() {
        output.assert_ok().assert_in_stdout(&format!("/account-{}/sandbox-", env.get_login().uid));
    } else {
        output.assert_exit(125).assert_in_stderr("require_cgroup").assert_in_stderr("Delegate=yes");
    }
    assert_eq!(env.path_exists("made"), host.has_cgroup());
}
