//! The user's package mirrors in the sandbox. `network::package_managers` fetches from them with the real tools.

use crate::support::{HttpServer, RunCommand, TestEnvironment};

fn write_npmrc(env: &TestEnvironment, name: &str) {
    env.write_file(env.home.join(".npmrc"), format!("registry=https://example.org/{name}/\n"));
}

#[test]
fn mirrors_from_files_and_variables_enter_without_credentials() {
    let env = TestEnvironment::autonomous();
    let npmrc = "\u{feff}registry = https://u:canary@example.org/npm/\r\n//example.org/npm/:_authToken=canary\r\n";
    env.write_file(env.root.join("npmrc"), npmrc);
    env.write_file(env.home.join(".config/pip/pip.conf"), "[global]\nindex-url = https://canary@example.org/pip\n");
    env.write_file(env.home.join(".config/uv/uv.toml"), "index-url = 'https://canary@example.org/unterminated");
    let cargo = "[registries.own]\nindex = 'sparse+https://example.org/cargo/'\ntoken = 'canary'\n";
    env.write_file(env.root.join("cargo/config.toml"), cargo);

    let mut command = env.build_paddock(&["exec", "-c", "env; grep -r '' ~ /sandbox/mirrors /.cargo"]);
    command.env("NPM_CONFIG_USERCONFIG", env.root.join("npmrc")).env("CARGO_HOME", env.root.join("cargo"));
    command.env("GOPROXY", "https://u:canary@example.org/go,direct").env("CARGO_REGISTRIES_OWN_TOKEN", "canary");
    command.env("CARGO_REGISTRIES_OTHER_INDEX", "sparse+https://example.org/other/?token=canary");
    let output = command.run().assert_ok();
    for expected in ["/npm/\n", "/pip\n", "/cargo/\"\n", "/go,direct\n", "/other/\n"] {
        assert!(output.stdout.contains(&format!("https://example.org{expected}")), "no {expected}: {output:?}");
    }
    assert!(!output.stdout.contains("canary") && !output.stdout.contains("CARGO_HOME"), "{output:?}");
    assert!(output.stderr.contains("uv.toml do not apply: it has a syntax error"), "{output:?}");
    assert!(output.stderr.matches("do not apply").count() == 1 && !output.stderr.contains("canary"), "{output:?}");
    assert!(env.read_audit_log().iter().all(|record| !record.to_string().contains("canary")));
}

#[test]
fn the_homes_copy_follows_the_host_until_it_is_edited() {
    let env = TestEnvironment::autonomous();
    for name in ["first", "second", "first"] {
        write_npmrc(&env, name);
        env.exec_shell("cat ~/.npmrc").assert_ok().assert_in_stdout(name);
    }
    env.write_file(env.home.join(".npmrc"), "fund=false");
    env.exec_shell("test ! -e ~/.npmrc").assert_ok();

    write_npmrc(&env, "third");
    let edited = env.exec_shell("echo fund=false >>~/.npmrc; cat ~/.npmrc").assert_in_stdout("third").stdout;
    write_npmrc(&env, "fourth");
    assert_eq!(env.exec_shell("cat ~/.npmrc").stdout, edited);
}

#[test]
fn a_symlink_in_the_home_is_not_followed() {
    let env = TestEnvironment::autonomous();
    env.exec_shell("ln -s $PWD/npmrc ~/.npmrc; ln -s $PWD ~/.pip; mkfifo ~/.yarnrc").assert_ok();
    write_npmrc(&env, "npm");
    env.write_file(env.home.join(".yarnrc"), "registry \"https://example.org/\"");
    env.write_file(env.home.join(".pip/pip.conf"), "[global]\nindex-url = https://example.org/");
    env.exec_shell("test -L ~/.npmrc -a -p ~/.yarnrc").assert_ok();
    assert!(!env.path_exists("npmrc") && !env.path_exists("pip.conf"));
}

#[test]
fn a_mirror_opens_no_host() {
    let env = TestEnvironment::autonomous();
    let server = HttpServer::serve(&env.workspace);
    let mut command = env.build_paddock(&["exec", "-c", "no_proxy= NO_PROXY= git ls-remote $PIP_INDEX_URL"]);
    let output = command.env("PIP_INDEX_URL", format!("http://{}/", server.get_address())).run();
    assert!(output.exit_code != 0 && output.stderr.contains(&server.get_address()), "{output:?}");
    assert!(server.get_requests().is_empty());
}

#[test]
fn a_settings_file_with_only_comments_gets_no_notice() {
    let env = TestEnvironment::autonomous();
    for path in [".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pip/pip.conf", ".config/go/env", ".cargo/config.toml"] {
        env.write_file(env.home.join(path), "# nothing\n");
    }
    assert_eq!(env.exec_shell("true").assert_ok().stderr, "");
}
