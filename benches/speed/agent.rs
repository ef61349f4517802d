//! Latency of one agent step with a shell call, against a provider that replies immediately.

use std::{
    process::Command,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    create_small_environment,
    support::{API_KEY, Provider, Reply, RunCommand},
    timing::{get_median, is_installed, print_report, print_round_report},
};

const STEP_COUNT: usize = 40;
const ROUND_COUNT: usize = 7;

const CALLS_PER_BATCH: usize = 100;

/// Returns the median time from a reply to the next request, with `history_length` calls in the history.
fn measure_step(
    history_length: usize,
    tool: &'static str,
    arguments: Value,
    build_agent: impl Fn(&Provider) -> Command,
) -> Duration {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let (recorded, batch_count) = (arrivals.clone(), history_length / CALLS_PER_BATCH);
    let provider = Provider::with_handler(move |request| {
        if request.number < batch_count {
            return Reply::calls(&vec![(tool, arguments.clone()); CALLS_PER_BATCH]);
        }
        recorded.lock().unwrap().push(Instant::now());
        if request.number < batch_count + STEP_COUNT {
            Reply::call(tool, arguments.clone())
        } else {
            Reply::text("Done.")
        }
    });
    build_agent(&provider).run().assert_ok();
    let result_count = provider.get_last_request().body.to_string().matches("word-42").count();
    assert_eq!(
        result_count,
        history_length + STEP_COUNT,
        "not every command ran: {}",
        provider.get_last_request().body["input"]
    );
    get_median(arrivals.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).collect())
}

pub fn measure_agent_step() {
    let (env, line) = (create_small_environment(), "printf 'word-%s' 42");
    let run = ["run", "--provider", "responses", "--max-steps", "100", "The goal"];
    let measure_paddock = |history_length| {
        measure_step(history_length, "run_shell", json!({"command": line}), |provider| env.build_agent(provider, &run))
    };

    let codex = |provider: &Provider| {
        let url = &provider.url;
        let settings = format!(
            "model = 'scripted'\nmodel_provider = 'own'\ncheck_for_update_on_startup = false\n\
             [analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n\
             [model_providers.own]\nname = 'own'\nbase_url = '{url}'\nenv_key = 'KEY'\nwire_api = 'responses'\n"
        );
        env.write_file(env.home.join(".codex/config.toml"), settings);
        let mut command = env.build_command("codex", &["exec", "--sandbox", "workspace-write", "The goal"]);
        command.env("KEY", API_KEY);
        command
    };
    let (mut paddock_times, mut codex_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUND_COUNT {
        paddock_times.push(measure_paddock(0));
        codex_times.extend(
            is_installed("codex").then(|| measure_step(0, "exec_command", json!({"cmd": line, "login": false}), codex)),
        );
    }
    let rows = [("paddock run", paddock_times), ("codex exec", codex_times)];
    print_round_report("One agent step with a shell call", rows.into_iter().filter(|(_, times)| !times.is_empty()));
    print_report(
        "The same in a long history",
        [("no call", measure_paddock(0)), ("100 calls", measure_paddock(100)), ("1,000 calls", measure_paddock(1000))],
    );
}
