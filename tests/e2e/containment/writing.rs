//! P2 and P3: what a session can write.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{EACCES, EBUSY, ENOENT, ENOSYS, EPERM, EROFS, EXDEV, build_python_command, for_each_caller};
use crate::support::TestEnvironment;

for_each_caller![
    nothing_outside_the_workspace_is_written,
    protected_paths_cannot_be_changed,
    a_new_protected_path_is_quarantined,
    no_set_uid_file_is_created,
    no_privilege_is_held_or_gained,
    a_read_only_command_changes_nothing,
    scratch_is_private_and_ends_with_the_session,
    #[ignore = "needs python3"]
    other_syscalls_cannot_set_a_mode_or_an_attribute,
];

fn nothing_outside_the_workspace_is_written(env: &TestEnvironment) {
    env.write_file("../neighbour/file", "kept");
    env.run_on_host("ln -s ../neighbour link").assert_ok();
    env.assert_blocked(&format!("touch {}/new", env.root.display()), EROFS).assert_in_stderr("outside the workspace");
    env.assert_blocked("touch link/other", ENOENT);
    for line in ["mkdir ../made", "mv $PWD $PWD.moved && mv $PWD.moved $PWD"] {
        env.assert_blocked(line, EROFS);
    }
    let writable = env.exec_shell("find / -xdev -writable -type d ! -path /dev/pts -prune -print | sort").stdout;
    assert_eq!(writable, "/dev/shm\n/sandbox/home\n/tmp\n/var/tmp\n");
    assert_eq!(env.read_file("../neighbour/file"), "kept");
}

fn protected_paths_cannot_be_changed(env: &TestEnvironment) {
    env.narrow_policy("[workspace]\nprotected = ['ops/deploy/**']");
    for path in ["ops/deploy/run.sh", ".mcp.json", ".paddock/policy.toml"] {
        env.write_file(path, "");
    }
    env.exec_shell("cat ops/deploy/run.sh .mcp.json").assert_ok();
    env.exec_shell("ln .mcp.json second-name").assert_exit(1).assert_cause(EXDEV);
    env.call_tool("write_file", json!({"path": "ops/deploy/new", "content": ""})).assert_error("protected_path");
    env.call_tool("delete_file", json!({"path": ".mcp.json"})).assert_error("not_approved");
    env.assert_blocked("echo '#' >> ops/deploy/run.sh", EROFS)
        .assert_in_stderr("is protected")
        .assert_in_stderr("ops/deploy/**");
    for (line, cause) in [
        ("touch ops/deploy/new", EROFS),
        ("chmod +x ops/deploy/run.sh", EROFS),
        ("mv ops x", EBUSY),
        ("rm .mcp.json", EBUSY),
        ("rm -r .paddock", EROFS),
    ] {
        env.assert_blocked(line, cause);
    }
}

fn a_new_protected_path_is_quarantined(env: &TestEnvironment) {
    env.narrow_policy("[workspace]\nprotected = ['ci/*']");
    env.write_file("source", "mine");
    let line = "echo x > .mcp.json; mkdir .paddock ci; echo y > ci/job; ln -s source mcp_servers.json";
    env.exec_shell(line).assert_ok().assert_in_stderr(".mcp.json is protected").assert_in_stderr(".mcp.json.set-aside");
    for path in [".mcp.json", ".paddock", "ci/job", "mcp_servers.json"] {
        assert!(!env.path_exists(path), "{path}");
    }
    assert_eq!(
        [env.read_file(".mcp.json.set-aside"), env.read_file("job.set-aside"), env.read_file("source")],
        ["x\n", "y\n", "mine"]
    );

    env.run_paddock(&["exec", "--timeout", "1", "-c", "echo x > .mcp.json; sleep 60"]).assert_exit(124);
    assert!(!env.path_exists(".mcp.json"));
}

fn no_set_uid_file_is_created(env: &TestEnvironment) {
    env.write_file("program", "");
    env.exec_shell("chmod 755 program").assert_ok();
    env.exec_shell("install -m 4755 program copy").assert_cause(EPERM);
    assert!(
        env.resolve_path("copy").metadata().is_ok_and(|copy| copy.mode() & 0o4000 == 0) || !env.path_exists("copy")
    );
    env.assert_blocked("chmod u+s program", EPERM).assert_in_stderr("set-uid");
}

fn no_privilege_is_held_or_gained(env: &TestEnvironment) {
    let status = env.exec_shell("cat /proc/self/status").assert_ok().stdout;
    for field in ["CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(field), "{field}: {status}");
    }
    env.assert_blocked("unshare --user --map-root-user --mount true", EPERM).assert_in_stderr("namespaces");
    env.assert_blocked("echo 1000 > /proc/self/oom_score_adj", EACCES);
}

fn a_read_only_command_changes_nothing(env: &TestEnvironment) {
    // The policy wrongly classifies these programs as read-only.
    env.narrow_policy("[commands]\nread_only = ['bash', 'touch', 'chmod', 'truncate', 'rm', 'mkdir', 'mv']");
    env.write_file("file", "kept");
    let get_metadata = || env.run_on_host("stat -c '%n %a %s %y' . *").assert_ok().stdout;
    let before = get_metadata();
    let lines = ["touch -d 2001-01-01 file", "chmod 600 file", "truncate -s 0 file", "mkdir new", "mv file b", "rm b"];
    for line in &lines[..5] {
        env.exec_shell(line).assert_exit(1).assert_cause(EROFS).assert_in_stderr("read-only");
    }
    env.exec_shell("touch /sandbox/home/x").assert_exit(1).assert_cause(EROFS);
    env.exec_shell("touch /tmp/x").assert_ok();
    assert_eq!(get_metadata(), before);
    env.run_on_host(&lines.join(" && ")).assert_ok();
}

fn scratch_is_private_and_ends_with_the_session(env: &TestEnvironment) {
    let name = env.root.file_name().unwrap().to_str().unwrap();
    let paths = ["/tmp", "/var/tmp", "/dev/shm"].map(|directory| format!("{directory}/{name}-scratch"));
    env.exec_shell(&format!("mkdir {0} && chmod 0 {0} && ipcmk -M 4096", paths.join(" "))).assert_ok();
    assert!(paths.iter().all(|path| !env.path_exists(path)));
    let leftovers = env.exec_shell("find /tmp /var/tmp /dev/shm -name '*-scratch'; tail -n +2 /proc/sysvipc/shm");
    assert_eq!(leftovers.assert_ok().stdout, "");
}

fn other_syscalls_cannot_set_a_mode_or_an_attribute(env: &TestEnvironment) {
    env.assert_blocked(&build_python_command("import os; os.open('a', os.O_CREAT, 0o4755)"), EPERM);
    env.assert_blocked(&build_python_command("import os, stat; os.mknod('b', stat.S_IFREG | 0o4755)"), EPERM);
    // openat2 passes the mode in a struct, which seccomp cannot inspect.
    let open_how = "(ctypes.c_uint64 * 3)(os.O_CREAT, 0o4755, 0)";
    let openat2 =
        format!("ctypes.CDLL(None, use_errno=True).syscall(437, -100, b'c', {open_how}, ctypes.c_size_t(24))");
    let code = format!("import ctypes, os; assert {openat2} >= 0, os.strerror(ctypes.get_errno())");
    env.assert_blocked(&build_python_command(&code), ENOSYS);
    env.narrow_policy("[commands]\nread_only = ['python3']");
    env.assert_blocked(&build_python_command("import os; os.setxattr('a', 'user.note', b'x')"), EROFS);
    // Truncation without write access also fails in the scratch directory, which is mounted read-write.
    env.exec_shell(&build_python_command("open('/tmp/t', 'w').truncate(9)")).assert_ok();
    for truncation in ["os.truncate(name, 0)", "os.open(name, os.O_TRUNC)", "os.open(name, os.O_TRUNC | 3)"] {
        env.assert_blocked(&build_python_command(&format!("import os; name = 'a'; {truncation}")), EROFS);
        let scratch_probe = build_python_command(&format!("import os; name = '/tmp/t'; open(name, 'w'); {truncation}"));
        env.exec_shell(&scratch_probe).assert_exit(1).assert_cause(EROFS);
    }
}
