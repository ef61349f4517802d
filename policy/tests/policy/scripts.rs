//! The script audit.

use paddock_policy::Decision::*;
use paddock_policy::*;

use crate::lines::split_cases;
use crate::support::*;

const REMOVES: &str = "import os\nos.remove('x')\n";

/// Returns each finding as `SCRIPT:LINE WHAT`.
fn list_findings(policy: &Policy, line: &str, files: &[(&str, &str)]) -> Vec<String> {
    let found = policy.evaluate_command(line, &mut Files(files)).findings;
    found.iter().map(|finding| format!("{}:{} {}", finding.script, finding.line, finding.what)).collect()
}

/// Each case is `CODE ==> WHAT`, or only `CODE` if no finding is expected.
#[track_caller]
fn assert_findings(interpreter: &str, cases: &str) {
    let policy = resolve_preset("default");
    let failures = |case: String| {
        let (code, what) = case.rsplit_once(" ==> ").unwrap_or((&case, ""));
        let found = policy.evaluate_command(&format!("{interpreter} s"), &mut Files(&[("s", code)])).findings;
        let is_expected =
            if what.is_empty() { found.is_empty() } else { found.iter().any(|actual| actual.what.contains(what)) };
        (!is_expected).then(|| format!("{case:?}: {found:?}"))
    };
    let failures: Vec<_> = split_cases(cases).filter_map(failures).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn python_names_are_resolved() {
    for name in
        "os.system os.popen subprocess.run shutil.rmtree shutil.move os.remove os.unlink os.rmdir os.removedirs \
                 os.rename os.chmod os.chown os.execv pty.spawn socket.socket"
            .split(' ')
    {
        assert_findings("python3", &format!("import {}⏎{name}('x') ==> {name}", name.split('.').next().unwrap()));
    }
    assert_findings("python3", include_str!("lines/python.txt"));
    assert_findings(
        "python3",
        "# a\rimport os; os.remove('x') ==> os.remove\n\u{feff}import os\r⏎print(os.getcwd())\r⏎",
    );
}

#[test]
fn javascript_names_are_resolved() {
    assert_findings("node", include_str!("lines/javascript.txt"));
}

#[test]
fn a_node_script_is_found_after_options_with_values() {
    let files = &mut Files(&[("a.js", "import { dlopen } from 'node:ffi'; dlopen('x')")]);
    for line in ["node --disable-warning DEP0040 a.js", "node --test --test-timeout 5 --test-global-setup ./a.js"] {
        let evaluation = resolve_policy("commands.allow = ['node']").evaluate_command(line, files);
        assert!(evaluation.decision == Ask && evaluation.reason.contains("found ffi"), "{}", evaluation.reason);
    }
}

#[test]
fn inline_findings_deny_and_those_in_files_ask() {
    let allowing = resolve_policy("commands.allow = ['python3']");
    let evaluation = allowing.evaluate_command("python3 a.py", &mut Files(&[("a.py", REMOVES)]));
    assert_eq!((evaluation.decision, evaluation.findings_ask, evaluation.parts[0].decision), (Ask, true, Ask));
    assert_eq!(
        evaluation.reason,
        "`python3 a.py` needs approval: the script audit found os.remove in a.py, line 2, and scripts.files is ask"
    );
    assert_eq!(
        (evaluation.findings[0].excerpt.as_str(), evaluation.scripts[0].path.clone()),
        ("os.remove('x')", Some("a.py".into()))
    );
    assert_eq!(evaluation.scripts[0].hash, blake3::hash(REMOVES.as_bytes()).to_hex().as_str());
    assert_eq!(allowing.evaluate_command("python3 a.py", &mut Files(&[("a.py", "print(1)")])).decision, Allow);
    assert_eq!(
        resolve_preset("strict").evaluate_command("python3 a.py", &mut Files(&[("a.py", REMOVES)])).decision,
        Deny
    );
    let recorded = evaluate_line(&resolve_preset("autonomous"), "python3 -c 'eval(x)'");
    assert_eq!((recorded.decision, recorded.findings.len(), recorded.findings_ask), (Allow, 1, false));
    let inline = "python3 -c 'eval(x)'\npython3 -uc'eval(x)'\npython3 -W ignore -c 'eval(x)' a\npython3 <<E⏎eval(x)⏎E\n\
                  python3 - a <<< 'eval(x)'\necho 'eval(x)' | python3\ncat <<'E' | python3 /dev/stdin⏎eval(x)⏎E\n\
                  ls | python3\npython3 -c \"$(cat f)\"\npython3 <(ls)\nsh -c \"python3 -c 'eval(x)'\"\nexec <f; python3\n\
                  ls | (python3)\nls | python3 -i a.py\nnode -e 'eval(x)'\nnode -pe 'eval(x)'\nnode --eval='eval(x)'";
    for line in split_cases(inline) {
        assert_eq!(evaluate_line(&allowing, &line).decision, Deny, "{line}");
    }
    let safe_lines = "python3 -c 'print(1)'\nls | python3 -c 'print(1)'\nls | python3 -m json.tool\npython3\npython3 -V\n\
                    python3 nosuch.py\nls; timeout 1 python3 nosuch.py\nfor i in 1 2; do python3 -c \"print($i)\"; done\n\
                    python3 a.py -c 'eval(x)'\npython3 <<'E'⏎print('$x')⏎E";
    for line in split_cases(safe_lines) {
        assert_eq!(evaluate_line(&allowing, &line).decision, Allow, "{line}");
    }
}

#[test]
fn a_script_is_found_however_it_is_run() {
    let shebang = format!("#!/usr/bin/env python3\n{REMOVES}");
    let files = [("a.py", "print(1)"), ("sub/a.py", REMOVES), ("sub/tool", &shebang), ("pkg/__main__.py", REMOVES)];
    let run = "python3 sub/a.py\npython3 -u -X dev /w/sub/a.py x\ncd sub && python3 a.py\ncd sub; python3 a.py\npython3 <sub/a.py\n\
               cat sub/a.py | python3\nenv -C sub python3 a.py\nuv run sub/a.py\n.venv/bin/python3.12 sub/a.py\nsub/tool\n\
               python3 -m sub.a\npython3 -m pkg\npython3 pkg\npython3 -c 'from sub import a'\n{ cd sub; } && python3 a.py";
    for line in split_cases(run) {
        let found = list_findings(&resolve_preset("default"), &line, &files);
        assert!(found.len() == 1 && found[0].ends_with(" os.remove"), "{line}: {found:?}");
    }
    for line in ["(cd sub); python3 a.py", "cd sub && cd .. && python3 a.py", "cat sub/a.py", "python3 a.py sub/a.py"] {
        assert_eq!(list_findings(&resolve_preset("default"), line, &files), [""; 0], "{line}");
    }
}

#[test]
fn a_script_that_is_unknown_until_run_time_is_a_finding() {
    let large = "#".repeat(MAX_SCRIPT_BYTES + 1);
    let slow = "\\\n".repeat(20_000);
    let files = [("a.py", "print(1)"), ("large.py", &large), ("slow.py", &slow)];
    let unknown = "python3 $x\ncd $x && python3 a.py\ncp b a.py && python3 a.py\nsed -i s/a/b/ a.py; python3 a.py\n\
                   echo x >>a.py; python3 a.py\nmake && python3 made.py\npython3 large.py\nbash on-path\npython3 slow.py\n\
                   for i in 1 2; do python3 a.py; cd sub; done\nf() { python3 a.py; }; cd sub; f";
    for line in split_cases(unknown) {
        let evaluation = resolve_preset("default").evaluate_command(&line, &mut Files(&files));
        assert!(evaluation.findings_ask && evaluation.findings[0].line == 0, "{line}");
    }
    let written =
        |code| list_findings(&resolve_preset("default"), &format!("cat >n.py <<'E'\n{code}\nE\npython3 n.py"), &[]);
    assert_eq!((written(REMOVES), written("print(1)")), (vec!["n.py:2 os.remove".into()], vec![]));
}

#[test]
fn imports_of_workspace_modules_are_followed() {
    let files = [
        ("app/main.py", "import json, lib.one"),
        ("app/lib/one.py", "from . import two\nimport main"),
        ("app/lib/two.py", REMOVES),
        ("web/a.js", "require('./lib'); import('left-pad')"),
        ("web/lib/index.js", "import '../b.mjs'"),
        ("web/b.mjs", "eval(x)"),
    ];
    assert_eq!(
        list_findings(&resolve_preset("default"), "python3 app/main.py", &files),
        ["app/lib/two.py:2 os.remove"]
    );
    assert_eq!(list_findings(&resolve_preset("default"), "node web/a", &files), ["web/b.mjs:1 eval"]);
    assert_eq!(list_findings(&resolve_preset("default"), "node -r ./web/b.mjs x.js", &files), ["web/b.mjs:1 eval"]);
}

#[test]
fn a_shell_scripts_denied_commands_are_findings() {
    let script =
        "#!/bin/bash\nset -e\nmain() {\n  tidy; make\n}\ntidy() { rm x; }\nmain\ncurl x\npython3 a.py\n. ./s.sh\n";
    for line in ["bash s.sh", "./s.sh", "source s.sh", "bash - s.sh", "sh <s.sh"] {
        let found = list_findings(&resolve_preset("default"), line, &[("s.sh", script), ("a.py", "eval(x)")]);
        assert_eq!(found, ["s.sh:6 rm", "s.sh:8 curl", "a.py:1 eval"], "{line}");
    }
    assert_eq!(list_findings(&resolve_preset("default"), "./a.out", &[("a.out", "\x7fELF\0rm x")]), [""; 0]);
}

#[test]
fn the_base_edits_the_watchlist_and_a_later_layer_only_adds() {
    let files = [("a.py", "import pickle, os\npickle.loads(x)\nos.remove(x)")];
    let change = "scripts.python = ['pickle.load*', '!os.remove']";
    assert_eq!(list_findings(&resolve_policy(change), "python3 a.py", &files), ["a.py:2 pickle.loads"]);
    assert_eq!(
        list_findings(&resolve_layers("", &[change]), "python3 a.py", &files),
        ["a.py:2 pickle.loads", "a.py:3 os.remove"]
    );
}

#[test]
fn deep_code_is_audited_on_a_small_stack() {
    let audit = || {
        for (program, import) in [("python3", "import os\n"), ("node", "")] {
            for (open, close) in [("(", ")"), ("f(", ")"), ("[", "]"), ("", ".a"), ("", "()"), ("(", "")] {
                let code = format!("{import}x = {}eval(y){}", open.repeat(3000), close.repeat(3000));
                assert!(
                    !list_findings(&resolve_preset("default"), &format!("{program} s"), &[("s", &code)]).is_empty(),
                    "{open}"
                );
            }
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(audit).unwrap().join().unwrap();
}
