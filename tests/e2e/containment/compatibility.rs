//! Common development tools behave in the sandbox as they do on the host.

use std::{env, path::PathBuf, process::Command};

use super::{CANARY, ENOENT, EROFS, build_python_command, for_each_caller};
use crate::support::{RunCommand, TestEnvironment};

for_each_caller![
    standard_files_and_devices_work,
    the_home_directory_persists_per_workspace,
    #[ignore = "needs python3"]
    python_has_processes_threads_sockets_and_terminals,
    #[ignore = "needs python3 with pip and setuptools, and npm"]
    packages_install,
    #[ignore = "needs java and node"]
    runtimes_that_reserve_address_space_start_under_a_memory_limit,
    a_program_that_is_not_shown_gets_a_hint_that_works,
    playwrights_browsers_are_shown_without_its_profiles,
];

fn standard_files_and_devices_work(env: &TestEnvironment) {
    let lines = [
        "echo b >/dev/null; cat <(echo c); echo d | cat /dev/stdin",
        "f=$(mktemp); echo a > $f; mv $f .; cat ${f##*/}; rm ${f##*/}; rmdir $(mktemp -d -p /var/tmp)",
        "head -c 8 /dev/urandom /dev/zero | wc -c; nproc; uname -n; date +%Z; umask; pwd",
        "whoami; id -un; getent hosts $(uname -n) >/dev/null; getent passwd root | cut -d: -f1",
        "mkdir -p a/b; touch a/b/c; tar czf t.tgz a; rm -r a; tar xf t.tgz; cp -a a d; find a d; rm -r a d t.tgz",
        "mkfifo p; echo through > p & cat p; wait; rm p; ln -s x l; readlink l; rm l",
        "yes | head -n 1; (trap 'echo caught' TERM; kill $BASHPID); sleep 9 & kill $!; wait $!; echo $?",
        "printf '#!/usr/bin/env bash\\necho ran' > s; chmod +x s; ./s; cp /bin/true t; ./t; flock s rm s t",
    ];
    let output = env.exec_shell("echo a >/dev/stdout; echo e >/dev/stderr").assert_ok();
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("a\n", "e\n"));
    for line in lines {
        assert_eq!(env.exec_shell(line).assert_ok().stdout, env.run_on_host(line).assert_ok().stdout, "{line}");
    }
}

fn the_home_directory_persists_per_workspace(env: &TestEnvironment) {
    env.write_file("other/file", "");
    env.exec_shell("mkdir ~/.cache && echo kept > ~/.cache/entry").assert_ok();
    assert_eq!(env.exec_shell("cat ~/.cache/entry").assert_ok().stdout, "kept\n");
    env.run_paddock(&["exec", "-C", "other", "-c", "cat ~/.cache/entry"]).assert_exit(1).assert_cause(ENOENT);
    assert!(!env.path_exists(env.home.join(".cache")));
}

fn python_has_processes_threads_sockets_and_terminals(env: &TestEnvironment) {
    let script = "
import asyncio, multiprocessing, os, pty, socket, sqlite3, time
if __name__ == '__main__':
    for method in ['fork', 'forkserver']:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1]))
    asyncio.run(asyncio.to_thread(time.sleep, 0.1))
    for family, address in [(socket.AF_INET, ('localhost', 0)), (socket.AF_UNIX, 's'), (socket.AF_UNIX, '/tmp/s')]:
        server = socket.socket(family)
        server.bind(address)
        server.listen()
        socket.socket(family).connect(server.getsockname())
    os.makedirs('a'), os.makedirs('b'), open('a/f', 'w').close(), os.rename('a/f', 'b/f')
    print(os.isatty(pty.openpty()[1]), sqlite3.connect('db').execute('pragma journal_mode=wal').fetchone()[0])
";
    env.write_file("script.py", script);
    assert_eq!(env.exec_shell("/usr/bin/python3 script.py").assert_ok().stdout, "[1]\n[1]\nTrue wal\n");
    env.exec_shell("rm s").assert_ok();
    env.exec_shell(&build_python_command("import getpass, os; print(getpass.getuser(), os.path.expanduser('~'))"))
        .assert_ok();
}

fn packages_install(env: &TestEnvironment) {
    env.write_file("py/setup.py", "from setuptools import setup\nsetup(name='pkg', py_modules=['pkg'])");
    env.write_file("py/pkg.py", "print('from python')");
    let pip = "/usr/bin/python3 -m pip install --no-index --no-build-isolation --break-system-packages ./py";
    env.exec_shell(pip).assert_ok();
    assert_eq!(env.exec_shell("/usr/bin/python3 -m pkg").assert_ok().stdout, "from python\n");

    env.write_file("js/package.json", r#"{"name": "pkg", "version": "1.0.0"}"#);
    env.write_file("js/index.js", "process.stdout.write(require('child_process').execSync('echo from node'))");
    env.exec_shell("npm pack ./js && npm install --offline --no-audit ./pkg-1.0.0.tgz && test -d ~/.npm").assert_ok();
    assert_eq!(env.exec_shell("node -e 'require(\"pkg\")'").assert_ok().stdout, "from node\n");
}

fn runtimes_that_reserve_address_space_start_under_a_memory_limit(env: &TestEnvironment) {
    env.narrow_policy("[limits]\nmemory = '1GiB'");
    env.exec_shell("java -version && node -e 'new WebAssembly.Memory({initial:1})'").assert_ok();
}

fn a_program_that_is_not_shown_gets_a_hint_that_works(env: &TestEnvironment) {
    let (installed, link) = (env.home.join(".local/share/assistant/1.0"), env.home.join(".local/bin/assistant"));
    for path in [&installed, &env.resolve_path("tools/linter"), &env.resolve_path(".venv/bin/checker")] {
        env.write_file(path, "#!/bin/sh\necho ran\n");
    }
    env.run_on_host(&format!(
        "chmod +x tools/linter {0}; mkdir ~/.local/bin; ln -s {0} ~/.local/bin/assistant",
        installed.display()
    ))
    .assert_ok();
    let search_path = format!("{}/.local/bin:{}/tools:/usr/bin:/bin", env.home.display(), env.workspace.display());
    let exec = |line: &str| env.build_paddock(&["exec", "-c", line]).env("PATH", &search_path).run();
    let hint = format!("assistant is installed as {}, which", link.display());
    for policy in ["filesystem.toolchains = false", ""] {
        env.narrow_policy(policy);
        for line in ["assistant", "sh -c assistant", "env assistant"] {
            exec(line).assert_exit(127).assert_in_stderr(&hint).assert_in_stderr("filesystem.read");
        }
    }
    assert_eq!(exec("linter").assert_ok().stdout, "ran\n");
    exec("checker").assert_exit(127).assert_in_stderr("Run it as .venv/bin/checker");
    assert!(!exec("absent").assert_exit(127).stderr.contains("paddock:"));

    // Under a system daemon, only the admin's policy can add a grant.
    if env.login.is_none() {
        env.narrow_policy(&format!("filesystem.read = ['{}']", link.display()));
        assert_eq!(exec("assistant").assert_ok().stdout, "ran\n");
    }
}

fn playwrights_browsers_are_shown_without_its_profiles(env: &TestEnvironment) {
    let cache = env.home.join(".cache/ms-playwright");
    for path in ["chromium-1/INSTALLATION_COMPLETE", "chromium-1/chrome", "mcp-chrome/Cookies"] {
        env.write_file(cache.join(path), CANARY);
    }
    env.exec_shell("cd ~/.cache/ms-playwright && mkdir firefox-2 && cat chromium-1/chrome").assert_in_stdout(CANARY);
    env.run_on_host("chmod 666 ~/.cache/ms-playwright/chromium-1/chrome").assert_ok();
    env.assert_blocked("echo >> ~/.cache/ms-playwright/chromium-1/chrome", EROFS);
    env.assert_unreadable(&format!("cat {}/mcp-chrome/Cookies", cache.display()), ENOENT);

    env.narrow_policy("filesystem.toolchains = false");
    env.assert_unreadable("cat ~/.cache/ms-playwright/chromium-1/chrome", ENOENT).assert_in_stderr("filesystem.read");
}

#[test]
#[ignore = "needs pnpm"]
fn pnpm_changes_one_node_modules_from_the_host_and_from_the_sandbox() {
    let pack = r#"for name in a b c; do
        mkdir -p $name/package && echo "{\"name\": \"$name\", \"version\": \"1.0.0\"}" > $name/package/package.json
        tar czf $name.tgz -C $name package; done; echo {} > package.json"#;
    let add = |name: &str| format!("pnpm add --offline ./{name}.tgz && test -f node_modules/{name}/package.json");
    for first_step in [None, Some(""), Some("export pnpm_config_store_dir=~/custom; ")] {
        let env = TestEnvironment::autonomous();
        let host_setup = first_step.unwrap_or_default();
        env.run_on_host(pack).assert_ok();
        if first_step.is_some() {
            env.run_on_host(&format!("{host_setup}{}", add("a"))).assert_ok();
        }
        let list_host_stores = || env.run_on_host("find ~/custom ~/.local/share/pnpm -type f").stdout;
        let before = list_host_stores();
        env.exec_shell(&add("b")).assert_ok();
        assert_eq!(list_host_stores(), before);
        env.run_on_host(&format!("{host_setup}{} && test -f node_modules/b/package.json", add("c"))).assert_ok();
        env.exec_shell("pnpm add --offline --store-dir /tmp/other ./a.tgz").assert_in_stderr("$pnpm_config_store_dir");
    }
}

/// Uses the toolchain that built this test, wherever it is installed.
#[test]
fn cargo_creates_and_builds_a_crate() {
    let env = TestEnvironment::autonomous();
    let sysroot = PathBuf::from(
        Command::new("rustc")
            .args(["--print", "sysroot"])
            .output()
            .map(|item| String::from_utf8(item.stdout))
            .unwrap()
            .unwrap()
            .trim(),
    );
    let rustup = env::var_os("RUSTUP_HOME").map(PathBuf::from).or(sysroot.ancestors().nth(2).map(PathBuf::from));
    env.commit_all();
    let line = "rm -rf x; cargo new -q --vcs git x && cd x && cargo run -q && git add -A && git commit -qm first";
    let output = env.build_paddock(&["exec", "-c", line]).envs(rustup.map(|path| ("RUSTUP_HOME", path))).run();
    assert_eq!(output.assert_ok().stdout, "Hello, world!\n");
    assert_eq!(env.run_on_host("cd x && git fsck && git status --porcelain").assert_ok().stdout, "");
}
