//! `ask` and `deny` rules apply in any order and spelling of a command's arguments.

use fastrand::Rng;
use paddock_policy::Decision::*;
use paddock_policy::*;

use crate::bash::scale_iterations;
use crate::support::*;

fn create_deny_policy(rule: &str) -> Policy {
    resolve_policy(&format!("extends = 'autonomous'\ncommands.deny = ['{rule}']"))
}

/// The lines are separated by ` ;; `.
#[track_caller]
fn assert_denies(rule: &str, denied_lines: &str, allowed_lines: &str) {
    let policy = create_deny_policy(rule);
    let cases = [(denied_lines, Deny), (allowed_lines, Allow)];
    let cases = cases.iter().flat_map(|(lines, expected)| lines.split(" ;; ").map(move |line| (line, *expected)));
    let failures = cases.filter_map(|(line, expected)| {
        let evaluation = evaluate_line(&policy, line);
        (evaluation.decision != expected).then(|| format!("{line}: expected {expected}: {}", evaluation.reason))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0], "rule `{rule}`");
}

#[test]
fn a_denied_option_matches_in_every_spelling() {
    for rule in ["git push --force", "git push -f"] {
        assert_denies(
            rule,
            "git push origin main --force ;; git push -f ;; git push -fu origin main ;; git push -uf ;; git push --forc \
             ;; git push --force-with-lease ;; git push --force-with-lease=main:abc ;; git push --force-w ;; git push --mirror \
             ;; git push origin +main ;; git push origin -- +a:b ;; git -C sub --no-pager push -o x -f ;; git --new x push -f \
             ;; git -c remote.origin.push=+main push ;; git push $X ;; git push origin \"$(cat f)\" ;; git $X ;; git push -$x ;; git push -u\"$x\" \
             ;; git push {-f,origin} ;; git -C $DIR push -f ;; git push --new -- -f ;; git push --new -o -f ;; git push -o $(cat f) \
             ;; timeout 5 env A=1 git push o -f ;; sh -c 'git push o -f' ;; echo -f | xargs git push ;; ./bin/git push o -f \
             ;; G=git; $G push -f ;; env -S 'git push -f' ;; git -c alias.p=push p -f ;; git submodule foreach git push o -f",
            "git push ;; git push -u origin main ;; git push --follow-tags ;; git push --force-if-includes ;; git push -o --force \
             ;; git push -ofoo ;; git commit -m push --force ;; git fetch --force ;; git add -f push ;; git push origin -- -f \
             ;; git commit -m \"$(cat f)\" ;; git -C \"$DIR\" status ;; git push origin \"topic/$X\"",
        );
    }
    assert_denies("git push", "git -p push ;; git -- push", "git commit -m push ;; git log push ;; git -C push status");
    assert_denies(
        "rm -rf",
        "rm -fr x ;; rm x -r -f ;; rm -Rvf x ;; rm --recursive --force x ;; rm --rec -f x ;; rm $X",
        "rm -r x ;; rm -f x ;; rm -f *.o ;; rm -- -rf ;; rm -f -- \"$X\" ;; rm -f \"$TMPDIR/x\"",
    );
    assert_denies(
        "git branch -D",
        "git branch x -D ;; git branch -d -f x ;; git branch --del --force x",
        "git branch -d x",
    );
    assert_denies(
        "git commit --no-verify",
        "git commit -anm x ;; git commit -m x --no-veri",
        "git commit -am \"$(cat f)\" ;; git commit -mn",
    );
    assert_denies("find -delete", "find . -name x -delete", "find . -depth -ls -print -type d");
    assert_denies(
        "terraform apply -auto-approve",
        "terraform -chdir=x apply p --auto-approve=true",
        "terraform apply p",
    );
    assert_denies("python3 -c", "python3 -B -c 1 ;; python3.12 -Bc1", "python3 tool.py -c conf");
    assert_denies("git -c", "git -p -c a.b=c log", "git commit -c HEAD");
}

#[test]
fn an_options_value_matches_attached_or_separate() {
    for rule in ["tool --env prod", "tool --env=prod"] {
        assert_denies(
            rule,
            "tool x --env prod ;; tool --env=prod x ;; tool --env=\"$X\" ;; tool --en prod",
            "tool --env=dev ;; tool prod",
        );
    }
    assert_denies(
        "kubectl delete -n prod",
        "kubectl -n prod delete pod x ;; kubectl delete pod x --namespace=prod ;; kubectl delete -nprod x",
        "kubectl delete -n dev x ;; kubectl get -n prod delete",
    );
}

#[test]
fn operands_match_in_any_order_unless_they_are_subcommands() {
    assert_denies(
        "make deploy",
        "make -j 8 deploy ;; make build deploy ;; make V=1 deploy ;; make -- deploy ;; make ./deploy ;; make $X ;; make dep* \
         ;; make build$X ;; make -j$X ;; make {build,deploy} ;; nice make -k build deploy",
        "make build ;; make -C deploy build ;; make T=deploy ;; make -j$(nproc) ;; make -j $(nproc) build ;; make *.o \
         ;; make V=\"$X\" build ;; make deploy-docs",
    );
    assert_denies("make deploy ENV=prod", "make ENV=prod build deploy", "make deploy ENV=dev");
    assert_denies(
        "git push origin main",
        "git push -u origin topic main ;; git push origin HEAD:refs/heads/main",
        "git push origin main:topic",
    );
    assert_denies(
        "gh pr merge",
        "gh -R a/b pr merge 1 ;; gh pr --new x merge",
        "gh pr view merge ;; gh pr view \"$N\"",
    );
    assert_denies("npm install", "npm i x ;; npm -g add x", "npm run install");
    assert_denies("just deploy", "just build deploy", "just build");
}

#[test]
fn the_reason_explains_the_kind_of_match() {
    for (rule, line, expected) in [
        ("git push --force", "git push o -f", "applies in any order or spelling"),
        ("git push --force", "git push $X", "not known until it runs could make it `git push --force`"),
        ("tool drop", "tool list drop", "cannot tell how the program parses these arguments"),
    ] {
        let reason = evaluate_line(&create_deny_policy(rule), line).reason;
        assert!(reason.contains(expected), "{line}: {reason}");
    }
}

#[test]
fn a_longer_rule_drops_an_approver_only_for_its_exact_command_or_subcommand() {
    let policy = resolve_policy(
        "[commands]\nallow = ['make test', 'git push --dry-run', 'cargo test', 'just build', './bin/just']\nask = [\n\
         'make lint', { match = 'make', approver = 'user:a' }, { match = 'git push', approver = 'user:a' },\n\
         { match = 'git push --force', approver = 'user:b' }, { match = 'cargo', approver = 'user:a' },\n\
         { match = 'just deploy', approver = 'user:a' }, { match = 'just release', approver = 'user:b' }]",
    );
    for (line, decision, approver) in [
        ("make test", Allow, None),
        ("make test deploy", Ask, Some("user:a")),
        ("make lint deploy", Ask, Some("user:a")),
        ("make -f other test", Ask, Some("user:a")),
        ("git push --dry-run", Allow, None),
        ("git push --dry-run --no-dry-run", Ask, Some("user:a")),
        ("git push origin -f", Ask, Some("user:b")),
        ("cargo test --lib", Allow, None),
        ("cargo --config x test", Ask, Some("user:a")),
        ("just build deploy", Ask, Some("user:a")),
        ("./bin/just build deploy", Ask, Some("user:a")),
        ("just deploy release", Deny, None),
    ] {
        let evaluation = evaluate_line(&policy, line);
        assert_eq!((evaluation.decision, evaluation.approver.as_deref()), (decision, approver), "{line}");
    }
    assert!(evaluate_line(&policy, "make test deploy").reason.contains("`make test` exempts only that exact command"));
}

/// The program with its subcommand, the rule's other arguments, and arguments to insert. `|` separates arguments.
const COMMANDS: [(&str, &str, &str); 7] = [
    ("make", "deploy", "-j 8|-j8|-k|-C sub|V=1|build|--new|--new=x|-l 2|$X|\"$X\""),
    ("git push", "--force", "-u|-v|origin|main|-o x|--repo=x|--new|--new x|-4|$X"),
    ("git push", "origin|main", "-u|-f|-o x|topic|--new"),
    ("rm", "-r|-f", "-v|x|--one-file-system|-i|*.o"),
    ("kubectl delete", "-n prod|--all", "pod|--wait=false|-l a=b|--now"),
    ("terraform apply", "-destroy", "-input=false|-var a=b|-json|plan"),
    ("tool", "drop|--env=prod", "-v|-abc|--db x|list|+x|A=1"),
];

#[test]
fn inserting_or_reordering_arguments_never_loosens_a_decision() {
    let mut random = Rng::with_seed(9);
    for _ in 0..scale_iterations(300) {
        let (program, required, optional) = random.choice(COMMANDS).unwrap();
        let (mut arguments, optional): (Vec<_>, Vec<_>) =
            (required.split('|').collect(), optional.split('|').collect());
        let rule = format!("{program} {}", arguments.join(" "));
        let (entry, expected_decision, expected_approver) = match random.u8(..3) {
            0 => (format!("deny = ['{rule}']"), Deny, None),
            1 => (format!("ask = [{{ match = '{rule}', approver = 'group:ops' }}]"), Ask, Some("group:ops")),
            _ => (format!("ask = ['{rule}']"), Ask, None),
        };
        let allowed = random.choice(optional.iter().filter(|it| !it.contains(['$', '*'])).collect::<Vec<_>>()).unwrap();
        let policy = resolve_policy(&format!(
            "extends = 'autonomous'\n[commands]\nallow = ['{program}', '{program} {allowed}']\n{entry}"
        ));
        for _ in 0..6 {
            let wrapper = random.choice(["", "", "timeout 5 ", "env A=1 ", "nice -n 1 "]).unwrap();
            let global =
                if program.contains(' ') { random.choice([" ", " --new ", " --new x ", " -z "]).unwrap() } else { " " };
            let line = format!("{wrapper}{} {}", program.replace(' ', global), arguments.join(" "));
            let evaluation = evaluate_line(&policy, &line);
            assert_eq!(
                (evaluation.decision, evaluation.approver.as_deref()),
                (expected_decision, expected_approver),
                "{entry}: {line}"
            );
            arguments.push(random.choice(&optional).unwrap());
            random.shuffle(&mut arguments);
        }
    }
}

#[test]
fn a_policy_test_asserts_the_approver() {
    let text = "commands.ask = [{ match = 'make deploy', approver = 'group:ops' }]\ntest = [\n\
                { command = 'make a deploy', expect = 'ask', approver = 'group:ops' },\n\
                { command = 'make a', expect = 'ask', approver = 'none' },\n\
                { command = 'make a', expect = 'ask', approver = 'group:ops' },\n\
                { command = 'make deploy', expect = 'ask', approver = 'none' }]";
    let outcomes = run_tests(&[parse_document("p.toml", text)], &create_account()).unwrap();
    assert_eq!(outcomes.iter().map(|outcome| outcome.passed).collect::<Vec<_>>(), [true, true, false, false]);
    assert!(outcomes[2].to_string().contains("expected approver group:ops, got none"));
    assert!(build_schema()["properties"]["test"]["anyOf"][1]["properties"]["approver"].is_object());
}
