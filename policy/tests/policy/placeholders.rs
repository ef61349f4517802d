//! `${USER}` in a policy's paths.

use std::path::{Path, PathBuf};

use paddock_policy::*;

use crate::support::*;

const POLICY: &str = "workspace.roots = ['/srv/${USER}']\n[filesystem]\nread = ['/scratch/${USER}']\n\
                      write = ['/out/u-${USER}']\nhidden = ['/scratch/${USER}/*.key', '~/private']";

fn resolve_for(name: &str) -> Policy {
    Policy::resolve(&[parse_document("p.toml", POLICY)], &[], &Account { name: name.into(), ..create_account() })
        .unwrap()
}

fn list_hidden_patterns(policy: &Policy) -> Vec<&str> {
    policy.grants().hidden.iter().map(|(pattern, _)| pattern.as_str()).collect()
}

#[test]
fn the_account_name_is_expanded_in_every_path() {
    let policy = resolve_for("ada");
    assert_eq!(policy.grants().read, [PathBuf::from("/scratch/ada")]);
    assert_eq!(policy.grants().write, [PathBuf::from("/out/u-ada")]);
    assert_eq!(list_hidden_patterns(&policy), ["/scratch/ada/*.key", "/home/ada/private"]);
    assert!(open_session(&policy, Path::new("/srv/ada/x"), &[]).is_ok());
    assert!(open_session(&policy, Path::new("/srv/bob/x"), &[]).is_err());
    let shown = policy.to_toml();
    for expected in ["read = [\"/scratch/ada\"]                 # p.toml:3", "\"/scratch/ada/*.key\""] {
        assert!(shown.contains(expected), "{shown}");
    }
    assert_eq!(list_hidden_patterns(&resolve_for("CORP\\ada"))[0], "/scratch/CORP\\\\ada/*.key");
}

#[test]
fn an_account_name_cannot_inject_path_syntax() {
    for name in ["", ".", "..", "../etc", "a/b", "/", "*", "a?", "[ab]", "{a,b}", "a\nb"] {
        let policy = resolve_for(name);
        assert!(policy.grants().read.is_empty() && policy.grants().write.is_empty(), "{name:?}");
        assert!(policy.notices()[0].contains("not safe in a path"), "{name:?}");
        assert_eq!(list_hidden_patterns(&policy)[0], "/scratch/*/*.key");
        assert!(open_session(&policy, Path::new("/srv/a/b/x"), &[]).is_err(), "{name:?}");
    }
}
