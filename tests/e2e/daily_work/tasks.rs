//! A whole task, with the number of its prompts.

use serde_json::json;

use super::Client;
use crate::support::TestEnvironment;

const TEST_FILE: &str = "cat > tests/test_calc.py <<'EOF'
import unittest
from calc import add

class AddTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 2), 4)
EOF";

/// Installs, tests, fixes, renames, cleans, commits and serves a Python project. Returns the prompts.
fn run_python_task(preset: &str) -> Vec<String> {
    let env = TestEnvironment::new();
    env.write_file("calc.py", "def add(a, b):\n    return a - b\n");
    env.write_file(".gitignore", ".venv\n__pycache__\n");
    let identity = "git config user.name a && git config user.email a@example.org";
    env.run_on_host(&format!("git init -q && {identity} && git add . && git commit -qm first")).assert_ok();
    let mut client = Client::start(&mut env.build_paddock(&["mcp", "--preset", preset]));
    for line in [
        "ls -la && git status --short && python3 --version",
        "python3 -m venv --without-pip .venv && source .venv/bin/activate && python -c 'print(1)'",
        &format!("mkdir -p tests && {TEST_FILE}"),
        "source .venv/bin/activate && PYTHONPATH=. timeout 600 python -m unittest discover tests 2>&1 | grep FAILED",
        // The size must change, or Python reuses bytecode that it cached within the same second.
        "sed -i 's/a - b/(a + b)/' calc.py && (cd tests && PYTHONPATH=.. ../.venv/bin/python -m unittest > /tmp/log 2>&1)",
        "git switch -c fix && git mv calc.py maths.py",
        "for file in $(grep -rl calc --include='*.py' tests); do sed -i s/calc/maths/ \"$file\"; done",
        "git clean -fdX -e '!.venv'",
        "git add -A && git commit -qm \"$(cat <<'EOF'\nFix add\n\nIt subtracted.\nEOF\n)\" && git log --oneline",
    ] {
        client.run_shell(line).unwrap_or_else(|text| panic!("{line}: {text}"));
    }
    client.call_tool("run_shell", json!({"command": "python3 -m http.server 8000", "background": true})).unwrap();
    let fetch = "curl -sS --retry 60 --retry-delay 1 --retry-connrefused http://localhost:8000/maths.py";
    assert!(client.assert_prompt_count(fetch, 0).contains("a + b"));
    client.prompts
}

#[test]
#[ignore = "needs python3 and curl"]
fn a_task_meets_no_prompt_under_the_workspace_preset() {
    assert_eq!(run_python_task("workspace"), [""; 0]);
}

#[test]
#[ignore = "needs python3 and curl"]
fn a_task_meets_at_most_five_prompts_under_the_default_preset() {
    let prompts = run_python_task("default");
    assert!((1..=5).contains(&prompts.len()), "{}", prompts.join("\n"));
}
