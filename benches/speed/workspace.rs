//! Operations whose cost depends on the workspace's size.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    commands::{PAUSE, compare_with_peers, create_caller},
    create_small_environment,
    support::TestEnvironment,
    timing::{Comparison, print_report},
};

/// Creates a workspace with 100,000 files in 10,000 directories.
pub fn create_large_environment() -> TestEnvironment {
    let env = create_small_environment();
    for file in 0..100_000 {
        let text = format!("fn item_{file}() {{ let value = {file}; }}\n").repeat(1 + file % 40);
        let part = if file < 40_000 { "first" } else { "second" };
        env.write_file(format!("{part}/d{}/e{}/file_{file}.rs", file / 1000, file / 10 % 100), text);
    }
    env
}

pub fn measure_large_workspace() {
    let (small, env) = (create_small_environment(), create_large_environment());
    let start = Instant::now();
    env.run_paddock(&["exec", "--", "/bin/true"]).assert_ok();
    print_report("The first exec in 100,000 files and 10,000 directories", [("paddock exec", start.elapsed())]);

    Comparison::new("Later ones", PAUSE)
        .add_command("small workspace", small.build_paddock(&["exec", "--", "/bin/true"]))
        .add_command("large workspace", env.build_paddock(&["exec", "--", "/bin/true"]))
        .run(200);
    let find = ["find", "first", "-newer", "file", "-name", "*7.rs"];
    let call = create_caller(&env);
    // Measured separately from the peers, because one of them is slow enough for the machine's load to change.
    Comparison::new("find over 40,000 files", PAUSE)
        .add_command("no sandbox", env.build_command(find[0], &find[1..]))
        .add("run_shell in an open session", || {
            call("run_shell", json!({"command": "find first -newer file -name '*7.rs'"}))
        })
        .add_command("paddock exec", env.build_paddock(&[&["exec", "--"], &find[..]].concat()))
        .run(75);
    compare_with_peers(&env, "The same under the peers", &find.join(" "), PAUSE).run(9);

    Comparison::new("A literal in 100,000 files", Duration::ZERO)
        .add_command("ripgrep", env.build_command("rg", &["-F", "item_77777(", "."]))
        .add("grep", || call("grep", json!({"pattern": "item_77777("})))
        .run(10);
    Comparison::new("A name among 100,000 files", Duration::ZERO)
        .add_command("ripgrep --files", env.build_command("rg", &["--files", "-g", "*77777*", "."]))
        .add("find_files", || call("find_files", json!({"pattern": "*77777*"})))
        .run(10);
}

pub fn measure_large_edits() {
    let env = create_small_environment();
    let call = &create_caller(&env);
    let mut comparison = Comparison::new("edit_file of one word", PAUSE);
    for (name, megabytes) in [("5 MB", 5), ("50 MB", 50)] {
        env.write_file(name, format!("{:49}\n", "a line").repeat(megabytes * 20_000) + "version 0\n");
        let mut version = 0;
        comparison.add(name, move || {
            let [old, new] = [version, version + 1].map(|number| format!("version {number}"));
            call("edit_file", json!({"path": name, "old_text": old, "new_text": new}));
            version += 1;
        });
    }
    comparison.add_command(
        "sed -i and sync, 50 MB",
        env.build_command("bash", &["-c", "sed -i 's/^version/&/' 50* && sync 50*"]),
    );
    comparison.run(5);
}

pub fn measure_compilation() {
    let env = create_small_environment();
    for unit in 0..20 {
        let function = |n| format!("int f{unit}_{n}(char *s) {{ return printf(\"%zu\", strlen(s) * {n}); }}\n");
        env.write_file(
            format!("u{unit}.c"),
            format!("#include <stdio.h>\n#include <string.h>\n{}", (0..60).map(function).collect::<String>()),
        );
    }
    let line = "cc -O2 -c u*.c";
    Comparison::new("Compiling 20 C files", PAUSE)
        .add_command("outside", env.build_command("bash", &["-c", line]))
        .add_command("paddock exec", env.build_paddock(&["exec", "--yes", "-c", line]))
        .run(15);
}
