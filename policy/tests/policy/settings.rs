//! Presets, merging and layers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_policy::Decision::*;
use paddock_policy::*;

use crate::support::*;

#[test]
fn presets_have_their_documented_limits() {
    for name in ["default", "autonomous", "read-only"] {
        let limits = resolve_preset(name).limits().clone();
        assert_eq!((limits.timeout.as_secs(), limits.max_timeout.as_secs(), limits.output), (300, 1800, 16000));
        assert_eq!((limits.memory, limits.processes, limits.cpu_time), (4 << 30, 512, None));
    }
    let strict = resolve_preset("strict");
    assert_eq!((strict.limits().timeout.as_secs(), strict.limits().output), (30, 3000));
    assert!(strict.get_limit_rule("timeout").starts_with("preset strict:"));
    assert!(resolve_preset("read-only").admit_write().unwrap_err().rule.starts_with("preset read-only:"));
    assert_eq!(Policy::resolve(&[], &[], &create_account()).unwrap().limits(), resolve_preset("default").limits());
}

#[test]
fn the_user_overrides_the_strictest_group_which_overrides_the_top_level() {
    let groups = "limits.memory = '8GiB'\ngroups.staff.limits.memory = '12GiB'\ngroups.students.limits.memory = '10GiB'\n\
                  groups.other.limits.memory = '1GiB'\n";
    assert_eq!(resolve_policy(groups).limits().memory, 10 << 30);
    assert_eq!(resolve_policy(groups).get_limit_rule("memory"), "p.toml:3");
    let user = resolve_policy(&format!("{groups}users.ada.limits.memory = '20GiB'"));
    assert_eq!((user.limits().memory, user.limits().account_memory), (20 << 30, 20 << 30));
    assert_eq!(resolve_policy("[users.ada]\nenabled = false").admit_account().unwrap_err().rule, "p.toml:2");
    assert!(resolve_policy("users.1000.enabled = false").admit_account().is_err());
    assert!(resolve_policy("enabled = false\ngroups.staff.enabled = true").admit_account().is_ok());
}

#[test]
fn a_rule_replaces_the_inherited_one_with_the_same_words() {
    let text = "groups.staff.commands.allow = ['rm', 'make']\ngroups.students.commands.deny = ['make']\n";
    assert_eq!(evaluate_line(&resolve_policy(text), "rm x").decision, Allow);
    assert_eq!(evaluate_line(&resolve_policy(text), "make").decision, Deny);
    assert_eq!(
        evaluate_line(&resolve_policy(&format!("{text}users.ada.commands.allow = ['make']")), "make").decision,
        Allow
    );
    assert_eq!(evaluate_line(&resolve_policy("commands.allow = ['rm -i']"), "rm -i x").decision, Deny);
}

#[test]
fn timeout_never_exceeds_max_timeout() {
    let times = |policy: Policy| (policy.limits().timeout.as_secs(), policy.limits().max_timeout.as_secs());
    assert_eq!(times(resolve_policy("limits.timeout = '1h'")), (3600, 3600));
    assert_eq!(times(resolve_policy("limits.max_timeout = '1m'")), (60, 60));
    assert_eq!(times(resolve_layers("", &["limits.timeout = '1h'"])), (300, 1800));
}

#[test]
fn an_explicit_max_timeout_is_the_default_job_timeout() {
    let time = |policy: Policy| policy.limits().job_timeout.as_secs();
    assert_eq!(time(resolve_policy("")), 12 * 3600);
    assert_eq!(time(resolve_policy("limits.max_timeout = '1m'")), 60);
    assert_eq!(time(resolve_policy("limits = { max_timeout = '1m', job_timeout = '1h' }")), 3600);
    assert_eq!(time(resolve_layers("", &["limits.max_timeout = '1m'"])), 60);
}

#[test]
fn a_layer_narrows_and_its_wider_settings_cause_notices() {
    let base = "filesystem.read = ['/opt']\nfilesystem.write = ['~/out']\nenv.pass = ['RUST_*']";
    let layer = "limits.memory = '8GiB'\nlimits.processes = 9\nfilesystem.read = ['/opt/a', '/srv']\n\
                 env.pass = ['RUST_LOG', 'KEY']\nenv.set = { CI = 1, BASH_ENV = 'x' }\ncommands.allow = ['rm']\n\
                 audit.retention = '1s'\nnetwork.allow = ['example.org']";
    let policy = resolve_layers(base, &[layer]);
    assert_eq!((policy.limits().memory, policy.limits().processes), (4 << 30, 9));
    assert_eq!(policy.grants().read, [PathBuf::from("/opt/a")]);
    assert_eq!(policy.grants().write, [PathBuf::from("/home/ada/out")]);
    assert!(policy.environment().is_passed("RUST_LOG") && !policy.environment().is_passed("RUST_X"));
    assert_eq!(policy.environment().set.keys().collect::<Vec<_>>(), ["CI"]);
    assert_eq!(evaluate_line(&policy, "rm x").decision, Deny);
    assert_eq!(policy.audit().retention, None);
    assert_eq!(policy.notices().len(), 7, "{:#?}", policy.notices());
}

#[test]
fn a_layer_does_not_affect_the_keys_that_it_omits() {
    let policy = resolve_layers("extends = 'autonomous'\nlimits.timeout = '20m'", &["commands.deny = ['curl']"]);
    assert_eq!(policy.limits().timeout, Duration::from_secs(1200));
    assert_eq!((evaluate_line(&policy, "rm x").decision, evaluate_line(&policy, "curl x").decision), (Allow, Deny));
    assert!(policy.notices().is_empty());
}

#[test]
fn a_read_only_policy_turns_write_grants_into_read_grants() {
    let policy = resolve_layers("filesystem.write = ['/data']", &["extends = 'read-only'"]);
    assert_eq!((policy.grants().read.len(), policy.grants().write.len()), (1, 0));
}

#[test]
fn the_hash_depends_on_the_preset_and_the_layers() {
    assert_eq!(resolve_policy("").hash(), resolve_policy("").hash());
    assert_ne!(resolve_preset("strict").hash(), resolve_preset("default").hash());
    assert_ne!(resolve_policy("").hash(), resolve_layers("", &["limits.output = 5"]).hash());
}

#[test]
fn system_and_home_directories_are_rejected_as_workspaces() {
    let default = resolve_preset("default");
    let admit = |policy: &Policy, path| open_session(policy, Path::new(path), &["/data/state/paddock".into()]);
    for path in "/ /usr /usr/lib/x /usr/src /usr/local /etc/x /proc/1 /dev /dev/shm /tmp /var /var/lib /home /home/bob \
                 /home/ada /root /sandbox/x /data /data/state/paddock/x /run/user/1000 relative"
        .split(' ')
    {
        assert!(admit(&default, path).is_err(), "{path}");
    }
    for path in "/usr/src/app /usr/local/src/x /tmp/x /var/tmp/x /var/www/x /var/lib/jenkins/job /opt/x /srv/x \
                 /dev/shm/x /home/ada/x /root/x /app /data/stately /library"
        .split(' ')
    {
        assert_eq!(admit(&default, path), Ok(()), "{path}");
    }
    let with_roots = resolve_policy("workspace.roots = ['~', '/srv/app']");
    assert!(admit(&with_roots, "/home/ada/x").is_ok() && admit(&with_roots, "/srv/app").is_ok());
    assert_eq!(admit(&with_roots, "/srv/app2").unwrap_err().rule, "p.toml:1");
}
