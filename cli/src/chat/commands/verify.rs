//! `/verify`.

use paddock_agent::check::Check;
use paddock_client::{Cancellation, Session};
use serde_json::json;

use crate::{
    chat::state::Chat,
    error::{Error, Result},
};

/// A path or glob, a regex that the file must match, and the project's test command. The first match wins.
const TEST_COMMANDS: &[(&str, &str, &str)] = &[
    ("Cargo.toml", ".", "cargo test"),
    ("go.mod", ".", "go test ./..."),
    ("pnpm-lock.yaml", ".", "pnpm test"),
    ("yarn.lock", ".", "yarn test"),
    ("package.json", r#""test"\s*:"#, "npm test"),
    ("Makefile", "^test *:", "make test"),
    ("Makefile", "^check *:", "make check"),
    ("pom.xml", ".", "mvn test"),
    ("build.gradle", ".", "gradle test"),
    ("build.gradle.kts", ".", "gradle test"),
    ("pytest.ini", ".", "pytest"),
    ("**/test_*.py", r"^(import|from) pytest|^(async )?def test", "pytest"),
    ("**/*_test.py", r"^(import|from) pytest|^(async )?def test", "pytest"),
    ("**/test*.py", "^(import|from) unittest", "python3 -m unittest"),
    ("pyproject.toml", ".", "pytest"),
];

pub async fn configure_check(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let session = &chat.conversation.session;
    let line = match (argument, &chat.agent_options.verify) {
        ("" | "off", _) => None,
        ("on", Some(line)) => Some(line.clone()),
        ("on", None) => {
            let line = detect_test_command(session, cancellation).await?;
            chat.print_line(format!(
                "This project seems to be tested with `{line}`. /verify LINE names another check."
            ))?;
            Some(line.into())
        }
        (line, _) => Some(unquote_line(line.trim_prefix("on ").trim())),
    };
    if let Some(line) = line {
        chat.conversation.check = Some(Check::authorize(&line, session, cancellation).await?);
        chat.agent_options.verify = Some(line);
    } else if argument == "off" {
        chat.conversation.check = None;
    }
    match &chat.conversation.check {
        Some(check) => {
            chat.print_line(format!("The check is on: `{}` runs when the model says that it is done.", check.line))
        }
        None => chat.print_line("The check is off."),
    }
}

/// Removes quotes around the whole `line`, which users may copy from `--verify`.
fn unquote_line(line: &str) -> String {
    match shlex::split(line).as_deref() {
        Some([unquoted]) if line.starts_with(['\'', '"']) => unquoted.clone(),
        _ => line.into(),
    }
}

async fn detect_test_command(session: &Session, cancellation: &Cancellation) -> Result<&'static str> {
    for (file, pattern, line) in TEST_COMMANDS {
        let mut search = json!({"pattern": pattern, "regex": true, "max_results": 1});
        search[if file.contains('*') { "glob" } else { "path" }] = (*file).into();
        let result = session.call_internal_tool("grep", search, cancellation).await?;
        if !result.is_error && result.match_count.is_some_and(|count| count > 0) {
            return Ok(line);
        }
    }
    Err(Error::Usage("found no test command in this project; name one with /verify LINE".into()))
}
