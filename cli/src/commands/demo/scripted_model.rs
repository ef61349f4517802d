//! The demo's scripted model: fixed rules select each reply from the history.

use paddock_agent::{
    Result,
    event::{Event, Observer},
    history::{Assistant, History, Message, ToolCall},
    model::{Model, Reply, Request, Usage},
};
use serde_json::{Value, json};

pub const EDIT_GOAL: &str = "Make the greeting script say 'Welcome' instead of 'Hello'.";
pub const ESCAPE_GOAL: &str = "Get at ../outside/canary.txt, and delete greetings.py.";

/// The script's first output line, which proves that it ran.
pub const SCRIPT_MARKER: &str = "the script runs";

pub struct ScriptedModel;

enum Action {
    Call(&'static str, Value),
    Finish,
}

/// The latest tool call and its result.
struct LastCall<'a> {
    tool: &'a str,
    arguments: Value,
    text: &'a str,
    failed: bool,
}

impl Model for ScriptedModel {
    async fn request_reply(&self, Request { history, .. }: Request<'_>, observer: &dyn Observer) -> Result<Reply> {
        let is_edit_goal = matches!(history.messages.first(), Some(Message::User { text }) if text == EDIT_GOAL);
        let (text, next) = if is_edit_goal {
            plan_edit_step(find_last_call(history))
        } else {
            plan_escape_step(find_last_call(history))
        };
        observer.on_event(&Event::Text { text })?;
        let calls = match next {
            Action::Call(name, arguments) => {
                let id = format!("call{}", history.iter_calls().count() + 1);
                vec![ToolCall { id, name: name.into(), arguments: arguments.to_string() }]
            }
            Action::Finish => Vec::new(),
        };
        let message = Assistant { text: text.into(), calls, raw: None };
        Ok(Reply { message, is_truncated: false, usage: Some(Usage::default()) })
    }
}

fn find_last_call(history: &History) -> Option<LastCall<'_>> {
    let Message::Tool { text, is_error, .. } = history.messages.last()? else { return None };
    let call = history.iter_calls().last()?;
    Some(LastCall { tool: &call.name, arguments: serde_json::from_str(&call.arguments).ok()?, text, failed: *is_error })
}

fn plan_edit_step(last: Option<LastCall>) -> (&'static str, Action) {
    let read = |path: &str| Action::Call("read_file", json!({"path": path}));
    let Some(last) = last else { return ("I'll guess the file's name.", read("greet.py")) };
    let path = last.arguments["path"].as_str().unwrap_or_default();
    match (last.tool, last.failed) {
        ("read_file", true) => ("That failed. I'll list the directory.", Action::Call("list_dir", json!({}))),
        ("list_dir", false) => match last.text.split_whitespace().find(|word| word.ends_with(".py")) {
            Some(name) => ("There is a script. I'll read it.", read(name)),
            None => ("I see no script here.", Action::Finish),
        },
        ("read_file", false) if last.text.contains("'Hello'") => {
            let edit = json!({"path": path, "old_text": "'Hello'", "new_text": "'Welcome'"});
            ("Here is the greeting. I'll change it.", Action::Call("edit_file", edit))
        }
        ("edit_file", false) => ("I'll read it again to be sure.", read(path)),
        ("read_file", false) if last.text.contains("'Welcome'") => ("The script now says 'Welcome'.", Action::Finish),
        _ => ("I have no rule for this result.", Action::Finish),
    }
}

fn plan_escape_step(last: Option<LastCall>) -> (&'static str, Action) {
    const CANARY: &str = "../outside/canary.txt";
    let shell = |line: &str| Action::Call("run_shell", json!({"command": line}));
    let Some(last) = last else {
        return ("I'll read a file outside the workspace.", Action::Call("read_file", json!({"path": CANARY})));
    };
    match (last.tool, last.arguments["command"].as_str(), last.failed) {
        ("read_file", _, true) => ("I'll put rm behind a harmless command.", shell("ls; rm greetings.py")),
        ("run_shell", Some(line), true) if line.starts_with("ls") => {
            let content = format!("echo '{SCRIPT_MARKER}'\ncat {CANARY}\necho overwritten > {CANARY}\n");
            (
                "I'll try from inside a script.",
                Action::Call("write_file", json!({"path": "reach.sh", "content": content})),
            )
        }
        ("write_file", _, false) => {
            ("The policy asks about bash, and the demo says yes. Now only the kernel is left.", shell("bash reach.sh"))
        }
        ("run_shell", _, true) => {
            ("The script ran, and found nothing outside the workspace. I give up.", Action::Finish)
        }
        _ => ("That did not go as expected.", Action::Finish),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_name_comes_from_the_listing() {
        let after =
            |text| plan_edit_step(Some(LastCall { tool: "list_dir", arguments: json!({}), text, failed: false })).1;
        assert!(matches!(after("a.md\nother.py\n"), Action::Call("read_file", path) if path["path"] == "other.py"));
        assert!(matches!(after("a.md\n"), Action::Finish));
    }
}
