//! Latency of job input, and the overhead of `--tty`.

use std::time::Duration;

use serde_json::json;

use crate::{
    commands::{PAUSE, create_caller},
    create_small_environment,
    timing::Comparison,
};

pub fn measure_jobs_and_terminals() {
    let env = create_small_environment();
    let call = create_caller(&env);
    call("run_shell", json!({"command": "cat", "background": true}));
    Comparison::new("a line through cat", PAUSE)
        .add("as a command", || call("run_shell", json!({"command": "echo line | cat"})))
        .add("as a job's input", || call("job_input", json!({"job": 1, "text": "line\n"})))
        .run(100);

    for line in ["true", "seq 1000000"] {
        Comparison::new(format!("`{line}` on a terminal"), Duration::ZERO)
            .add_command("script", env.build_command("script", &["-qec", line, "/dev/null"]))
            .add_command("paddock exec --tty", env.build_paddock(&["exec", "--tty", "-c", line]))
            .run(10);
    }
}
