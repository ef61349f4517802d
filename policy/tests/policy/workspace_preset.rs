//! The `workspace` preset, and the selection of a preset by a group, a user or a flag.

use paddock_policy::Access::*;
use paddock_policy::Decision::*;
use paddock_policy::*;

use crate::lines::{ASKED, DENIED, READING, assert_decisions};
use crate::support::*;

#[test]
fn every_line_is_allowed_and_only_writing_lines_get_write_access() {
    let policy = resolve_preset("workspace");
    assert_decisions(&policy, READING, Allow, Some(Read));
    assert_decisions(&policy, &[ASKED, DENIED].concat(), Allow, None);
    let writing = "rm -rf a\nsed -i s/a/b/ f\necho x >f\n>f\ngit branch -D t\n$CMD\ngit $x\ngit -C $d commit\n\
                   PYTHONPATH=. pytest\nfind . -delete\nnpm run publish\ngit commit -m push\nmvn $goal";
    assert_decisions(&policy, writing, Allow, Some(Write));
}

#[test]
fn pushing_and_publishing_require_approval() {
    let lines = "git push\ncd a && git -C $d push -u origin x\nsh -c 'git push'\neval git push\npnpm -r publish\n\
                 python3 -m twine upload dist/*\nuvx twine upload x\ncargo -q publish\n./mvnw clean deploy\n\
                 ./gradlew publish\nyarn npm publish\nnpx jsr publish";
    assert_decisions(&resolve_preset("workspace"), lines, Ask, None);
}

#[test]
fn added_restrictions_still_apply() {
    let denying = "commands.deny = ['rm']";
    for policy in [
        resolve_policy(&format!("extends = 'workspace'\n{denying}")),
        resolve_layers("extends = 'workspace'", &[denying]),
    ] {
        assert_decisions(&policy, "rm x\n$CMD x", Deny, None);
        assert_decisions(&policy, "PYTHONPATH=. pytest", Allow, Some(Write));
    }
    let policy = resolve_policy("extends = 'workspace'\ncommands.ask = [{ match = 'tf apply', approver = 'user:bo' }]");
    assert!(["tf $x", "$CMD"].iter().all(|line| evaluate_line(&policy, line).approver.is_some()));
    let uncertain = "PATH=. ls\nsed -i s/a/b/ f";
    assert_decisions(&resolve_layers("extends = 'workspace'", &["commands.uncertain = 'ask'"]), uncertain, Ask, None);
    assert_decisions(&resolve_policy("extends = 'workspace'\ncommands.unlisted = 'deny'"), uncertain, Ask, None);
    assert_decisions(&resolve_policy("extends = 'workspace'\ncommands.ask = ['git']"), "git branch -D t", Ask, None);
}

#[test]
fn presets_decide_about_publishing_and_irreversible_changes() {
    let decide = |action: Action| PRESETS.map(|name| authorize(&resolve_preset(name), action.clone()).decision);
    assert_eq!(decide(Action::PublishPort { port: 80 }), [Deny, Deny, Allow, Allow, Allow]);
    assert_eq!(decide(Action::ChangeIrreversibly { cause: String::new() }), [Ask, Ask, Ask, Ask, Allow]);
}

#[test]
fn a_group_or_a_user_selects_a_preset_beneath_the_top_level_tables() {
    let staff = "extends = 'strict'\ncommands.deny = ['curl']\ngroups.staff.extends = 'workspace'\n";
    assert_decisions(&resolve_policy(staff), "rm x", Allow, None);
    assert_decisions(&resolve_policy(staff), "curl x", Deny, None);
    assert_decisions(&resolve_policy("groups.other.extends = 'workspace'"), "rm x", Deny, None);
    let conflicting = format!("{staff}groups.students.extends = 'default'\n");
    assert_decisions(&resolve_policy(&conflicting), "rm x", Deny, None);
    assert_decisions(
        &resolve_policy(&format!("{conflicting}users.ada.extends = 'autonomous'")),
        "git push",
        Allow,
        None,
    );
    assert_decisions(&resolve_layers("", &["users.ada.extends = 'autonomous'"]), "rm x", Deny, None);
}

fn resolve_private(flag: Document, user: &str) -> Policy {
    let (base, user) = arrange_private_layers(vec![flag], vec![parse_document("user.toml", user)]);
    Policy::resolve(&base, &[user], &create_account()).unwrap()
}

#[test]
fn only_permissive_preset_flags_keep_the_grants_of_the_user() {
    let user = "network.allow = ['mirror.example.org']\nenv.set = { MIRROR = 'x' }\nfilesystem.read = ['/opt']\n\
                commands.deny = ['make']";
    for (name, is_kept) in PRESETS.into_iter().zip([false, false, false, true, true]) {
        let policy = resolve_private(Document::preset(name).unwrap(), user);
        assert_eq!(evaluate_endpoint(&policy, "mirror.example.org").decision == Allow, is_kept, "{name}");
        assert_eq!([policy.environment().set.len(), policy.grants().read.len()], [usize::from(is_kept); 2], "{name}");
        assert_eq!(evaluate_line(&policy, "make").decision, Deny);
    }
    let autonomous = Document::preset("autonomous").unwrap();
    assert_decisions(&resolve_private(autonomous.clone(), "extends = 'strict'"), "rm x", Deny, None);
    assert_decisions(&resolve_private(autonomous, "extends = 'default'"), "rm x", Allow, None);
}

#[test]
fn the_stored_workspace_preset_does_not_narrow_a_flag() {
    let flag = parse_document("p.toml", "extends = 'autonomous'\nlimits.memory = '8GiB'");
    let policy = resolve_private(flag, "\u{feff}extends = 'workspace' # stored\r\nlimits.processes = 9");
    assert_decisions(&policy, "git push", Allow, None);
    assert_eq!((policy.limits().memory, &*policy.get_limit_rule("processes")), (8 << 30, "user.toml:2"));
    assert!(resolve_private(Document::preset("strict").unwrap(), "extends = 'workspace'").notices().is_empty());
}
