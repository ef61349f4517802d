//! Whether the cost of a new workspace grows with the number of earlier ones.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::{
    support::TestEnvironment,
    timing::{get_median, print_report},
};

const WORKSPACE_COUNT: usize = 800;
const SAMPLE_COUNT: usize = 50;

pub fn measure_past_workspaces() {
    for (title, is_deleted) in [("which still exist", false), ("each deleted after use", true)] {
        let env = TestEnvironment::new();
        env.write_policy("extends = 'autonomous'\n[limits]\nrequests_per_second = 1000000");
        let measure_first_write = |index| {
            let workspace = env.root.join(format!("project-{index}"));
            env.write_file(workspace.join("file"), "original");
            let start = Instant::now();
            env.run_paddock(&["exec", "-C", workspace.to_str().unwrap(), "-c", "echo changed > file"]).assert_ok();
            let elapsed = start.elapsed();
            if is_deleted {
                fs::remove_dir_all(workspace).unwrap();
            }
            elapsed
        };
        let times: Vec<Duration> = (0..WORKSPACE_COUNT).map(measure_first_write).collect();
        let (first, last) = (&times[..SAMPLE_COUNT], &times[WORKSPACE_COUNT - SAMPLE_COUNT..]);
        let rows = [("the first 50", get_median(first.into())), ("the last 50", get_median(last.into()))];
        print_report(&format!("The first write in {WORKSPACE_COUNT} workspaces, {title}"), rows);
        let listed = env.run_paddock(&["storage", "list", "--json"]).assert_ok().parse_json();
        println!("  {} workspaces have state", listed["workspaces"].as_array().unwrap().len());
    }
}
