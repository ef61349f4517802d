//! git behaves in a session as it does on the host.

mod checkout;
mod config;
mod layouts;
mod user_settings;

use crate::support::TestEnvironment;

/// Returns an environment with the autonomous preset, whose workspace is a repository with one commit on `main`.
fn create_repository() -> TestEnvironment {
    let env = TestEnvironment::autonomous();
    write_user_config(&env, "");
    env.run_on_host("git init -q && echo a > a && git add a && git commit -qm first").assert_ok();
    env
}

fn write_user_config(env: &TestEnvironment, settings: &str) {
    let identity = "[user]\nname = Test Account\nemail = test@example.org\n[init]\ndefaultBranch = main\n";
    env.write_file(env.home.join(".gitconfig"), format!("{identity}{settings}"));
}

#[track_caller]
fn read_on_host(env: &TestEnvironment, line: &str) -> String {
    env.run_on_host(line).assert_ok().stdout
}
