//! What the `default` preset exempts from approval, its groups of commands, and its description for a model.

use std::path::Path;

use paddock_policy::Access::*;
use paddock_policy::Decision::*;
use paddock_policy::*;

use crate::lines::assert_decisions;
use crate::support::*;

const QUERIES: &str = "python3 --version\npython3.12 -V\ncargo --version && rustc -vV\ngo version\njava -version 2>&1\n\
    node -v\nmake --help\ntar tf x\ntar -tzvf x.tgz | head\ntar --list --file x\njar tf x.jar\nunzip -l x.zip\nss -ltn\nls > /tmp/x\n\
    git diff >/tmp/a.patch 2>/dev/null\nls | tee -a /tmp/x\ncurl localhost:3000\ncurl -sSf http://127.0.0.1:80/a?b=c\n\
    timeout 5 curl -s -o /dev/null -w '%{http_code}' \"http://localhost:$PORT/\"\ncurl http://[::1]:80/\n\
    curl -X POST -H 'a: b' -d '{}' localhost/x -o /tmp/reply\nwget -qO- localhost:8000\n\
    for i in 1 2 3; do curl -s localhost:8000 && break; sleep 1; done";

#[test]
fn a_query_runs_with_read_access() {
    assert_decisions(&resolve_preset("default"), QUERIES, Allow, Some(Read));
}

#[test]
fn a_call_that_does_more_than_a_query_keeps_its_decision() {
    let policy = resolve_policy("filesystem.write = ['/tmp/shared']");
    let asked = "python3 -v\npython3 -V x.py\n./tool --version\nmake version\ngradle --version\ntar xf x\ntar tf x -I cmd\ntar cf x t\n\
                 tar tf $(cat f)\nunzip x.zip\nls >/tmp/../w/x\nls >/tmp/shared/x\nls >/tmp/x 2>log\nls >/tmp/$name\n\
                 sed -i s/a/b/ f >/tmp/x\nls | tee /tmp/x log\nmake >/tmp/x\nnode -v >log\nLD_PRELOAD=x node -v\nss -K";
    assert_decisions(&policy, asked, Ask, None);
    let denied = "rm --version\ndocker --version\ncurl localhost.example.org\ncurl localhost:80@example.org\n\
                  curl localhost example.org\ncurl -x example.org localhost\ncurl -o f localhost\ncurl -O localhost/f\n\
                  curl $url\ncurl localhost >f\nwget localhost/f";
    assert_decisions(&policy, denied, Deny, None);
}

#[test]
fn explicit_rules_and_stricter_presets_apply_to_a_query() {
    let rules = "commands = { ask = ['cargo'], deny = ['curl'] }";
    for policy in [resolve_policy(rules), resolve_layers("", &[rules])] {
        assert_decisions(&policy, "cargo --version", Ask, None);
        assert_decisions(&policy, "curl localhost", Deny, None);
    }
    for name in ["strict", "read-only"] {
        assert_decisions(&resolve_preset(name), "curl localhost\ncargo --version\ntar tf x\nss", Deny, None);
    }
}

/// Returns the groups that cover `line`, or `None` if one of its commands needs its own approval.
fn list_groups(policy: &Policy, line: &str) -> Option<String> {
    let evaluation = evaluate_line(policy, line);
    assert_eq!(evaluation.decision, Ask, "{line}: {}", evaluation.reason);
    let asked = || evaluation.parts.iter().filter(|part| part.decision == Ask);
    let mut groups: Vec<_> = asked().flat_map(|part| part.groups.clone()).collect();
    groups.sort();
    groups.dedup();
    asked().all(|part| !part.groups.is_empty() && part.findings != FindingApproval::EachTime).then(|| groups.join(" "))
}

#[test]
fn ordinary_commands_belong_to_groups() {
    let policy = resolve_preset("default");
    for (line, expected) in [
        ("uv sync && uv run pytest -x 2>&1 | tail; uv run --env-file .env ruff check --fix .", "python"),
        ("uv venv && source .venv/bin/activate && python3.14 -m pip install -e '.[dev]'", "python scripts"),
        ("PYTHONPATH=src timeout 60 .venv/bin/pytest $(ls tests) > log", "files python scripts"),
        ("cd app && pnpm install && npx vitest run; npm run dev -- --port 5173", "javascript"),
        ("for p in a b; do (cd $p && npm test); done; pnpm --filter web build", "javascript"),
        ("export RUSTFLAGS=-Dwarnings; cargo +nightly test && ./target/debug/app", "rust scripts"),
        ("go mod tidy && CGO_ENABLED=0 go test ./... && gofmt -w .", "go"),
        ("./mvnw -q -Dtest=\"$name\" test; ./gradlew build; java -jar target/a.jar", "java scripts"),
        ("cat > a <<'EOF'\nx\nEOF\ngrep -rl a . | xargs sed -i s/a/b/; git diff > patch; >empty", "files"),
        ("git -C sub add -A && git commit -m \"$(cat message)\" && git checkout -b x", "git"),
    ] {
        assert_eq!(list_groups(&policy, line).as_deref(), Some(expected), "{line}");
    }
}

#[test]
fn publishing_deleting_and_explicit_rules_belong_to_no_group() {
    let rules = "commands.ask = ['make deploy', { match = 'go', approver = 'user:bo' }]";
    let lines = "npm publish\nnpm $x\ncargo -q publish\nnpx jsr publish\npython3 -m twine upload x\n./gradlew publish\ngit push\n\
                 git -c a.b=c push\ngit reset --hard\ngit clean -f\ngit remote add a b\nfind . -delete\nmake -j2 deploy\n\
                 make $x\ngo test\npython3 \"$script\"";
    for policy in [resolve_policy(rules), resolve_layers("", &[rules])] {
        lines.lines().for_each(|line| assert_eq!(list_groups(&policy, line), None, "{line}"));
    }
    assert_eq!(list_groups(&resolve_preset("strict"), "pytest"), None);
    assert_eq!(list_groups(&resolve_layers("", &["extends = 'strict'"]), "pytest"), None);
}

#[test]
fn every_command_that_the_preset_asks_about_has_a_group() {
    let policy = resolve_preset("default");
    let shown = convert_toml_to_json(&policy.to_toml()).unwrap();
    for program in shown["commands"]["ask"].as_array().unwrap().iter().filter(|program| *program != "git") {
        let groups = list_groups(&policy, program.as_str().unwrap()).unwrap_or_else(|| panic!("{program}"));
        let group = find_command_group(&groups).unwrap();
        assert!(group.includes.iter().all(|name| find_command_group(name).is_some()));
    }
}

#[test]
fn the_description_is_short_and_bounded() {
    let describe = |policy: Policy| policy.describe_for_model(Path::new("/w"));
    for name in PRESETS {
        let text = describe(resolve_preset(name));
        println!("{name}\n{text}");
        assert!(text.len() < 1600 && text.contains("- Denied") == (PRESETS[..3].contains(&name)), "{text}");
    }
    let rules: Vec<_> = (0..5000).map(|index| format!("\"tool{index} run\"")).collect();
    let text = describe(resolve_policy(&format!("extends = 'workspace'\ncommands.deny = [{}]", rules.join(","))));
    assert!(text.len() < 4000 && text.contains(" more"), "{text}");
}
