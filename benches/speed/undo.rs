//! Overhead of the undo journal.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    commands::{PAUSE, create_caller},
    create_small_environment,
    resources::read_proc_kib,
    support::{RunCommand, TestEnvironment, is_alive, list_descendants},
    timing::{Comparison, get_median, print_report},
    workspace::create_large_environment,
};

fn set_policy(env: &TestEnvironment, has_undo: bool) {
    let limits = "[limits]\nrequests_per_second = 1000000\nsessions = 256";
    env.write_policy(&format!(
        "extends = 'autonomous'\ncommands.read_only = ['ls']\n{limits}\n[undo]\nenabled = {has_undo}"
    ));
}

fn measure(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub fn measure_undo() {
    let env = create_large_environment();
    let [call_without_undo, call_with_undo] = [false, true].map(|has_undo| {
        set_policy(&env, has_undo);
        create_caller(&env)
    });
    let build_arguments = |line: &str| json!({"command": line});
    let copy = measure(|| drop(env.build_command("cp", &["-R", ".", "../copy"]).run().assert_ok()));
    let first = measure(|| call_with_undo("run_shell", build_arguments("touch new")));
    print_report("The first baseline of 100,000 files", [("cp -R", copy), ("a writing command", first)]);

    for (title, tool, arguments, run_count) in [
        ("A read-only command", "run_shell", build_arguments("ls file"), 200),
        (
            "A command that writes one file (target: at most 2 ms more)",
            "run_shell",
            build_arguments("echo $RANDOM >first/d7/e7/new"),
            200,
        ),
        (
            "A command that writes 1,000 files",
            "run_shell",
            build_arguments("for f in first/d9/*/*; do echo >>$f; done"),
            10,
        ),
    ] {
        Comparison::new(format!("{title}, in a session that has its baseline"), PAUSE)
            .add("undo off", || call_without_undo(tool, arguments.clone()))
            .add("undo on", || call_with_undo(tool, arguments.clone()))
            .run(run_count);
    }
    let write = || json!({"path": "first/d7/e7/new", "content": format!("{:?}", Instant::now())});
    Comparison::new("write_file", PAUSE)
        .add("undo off", || call_without_undo("write_file", write()))
        .add("undo on", || call_with_undo("write_file", write()))
        .run(100);
    drop((call_without_undo, call_with_undo));

    // Excludes the time to open the sandbox.
    let later = (0..5).map(|round| {
        env.write_policy(&format!("extends = 'autonomous'\n[limits]\nprocesses = {}", 500 + round));
        let call = create_caller(&env);
        measure(|| call("run_shell", build_arguments("touch new")))
    });
    let later = get_median(later.collect());
    let walk = ["--files", "--hidden", "--max-filesize=16M", "--glob=!.git"];
    let walks = (0..5).map(|_| measure(|| drop(env.build_command("rg", &walk).run().assert_ok())));
    let rows = [
        ("ripgrep's walk, with a stat of each file", get_median(walks.collect())),
        ("its first writing command", later),
    ];
    print_report("A later session there, in a new sandbox", rows);

    env.exec_shell("rm -r second/d5?").assert_ok();
    let diff = measure(|| drop(env.run_paddock(&["diff"]).assert_ok()));
    let undo = measure(|| drop(env.run_paddock(&["undo"]).assert_ok()));
    let copy = measure(|| drop(env.run_on_host("mkdir ../part && cp -R second/d5? ../part").assert_ok()));
    print_report("10,000 deleted files", [("cp -R", copy), ("paddock diff", diff), ("paddock undo", undo)]);
}

pub fn measure_appends() {
    let env = create_small_environment();
    set_policy(&env, true);
    env.run_on_host("head -c 15000000 /dev/urandom >data").assert_ok();
    let call = create_caller(&env);
    let elapsed = measure(|| (0..160).for_each(|_| call("run_shell", json!({"command": "echo line >>data"}))));
    print_report("160 appends to an incompressible 15 MB file", [("each append", elapsed / 160)]);
    let sizes = env.run_on_host(&format!("du -sb {}/homes/*/undo", env.state_dir.display())).assert_ok().stdout;
    let bytes: f64 = sizes.split('\t').next().unwrap().parse().unwrap();
    println!("  the store (target: under 40 MB): {:.1} MB", bytes / 1e6);
}

pub fn measure_memory() {
    let env = create_small_environment();
    set_policy(&env, true);
    for file in 0..300_000 {
        env.write_file(format!("top/d{}/e{}/file_{file}.rs", file / 3000, file / 30 % 100), format!("// {file}\n"));
    }
    let call = create_caller(&env);
    let baseline = measure(|| call("run_shell", json!({"command": "touch new"})));
    let rename = measure(|| call("run_shell", json!({"command": "mv top renamed"})));
    let processes = list_descendants(env.get_daemon_pid()).into_iter().filter(|(pid, _)| is_alive(*pid));
    let peak_kib = processes.map(|(pid, _)| read_proc_kib(pid, "status", "VmHWM:")).max().unwrap();
    let undo = measure(|| drop(env.run_paddock(&["undo"]).assert_ok()));
    assert!(env.path_exists("top/d0"));
    let rows = [("the first baseline", baseline), ("renaming their top directory", rename), ("paddock undo", undo)];
    print_report("300,000 files", rows);
    println!("  the largest sandbox process, peak resident (target: under 100 MiB): {} MiB", peak_kib >> 10);
}
