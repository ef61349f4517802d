//! A conversation as JSON Lines: appended to during a run, and read to resume it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use paddock_client::{dirs, escape::to_json_line};
use serde::Deserialize;
use serde_json::json;

use super::json_lines::JsonLinesFile;
use crate::{
    check::CALL_ID,
    error::{Error, Result},
    event::{Event, Observer, VERSION},
    history::{History, Message},
};

const MISSING_RESULT: &str = "Paddock was stopped before this call had a result. It may or may not have run.";

pub struct Transcript {
    pub id: String,
    lines: JsonLinesFile,
}

impl Transcript {
    pub fn new(id: String, path: PathBuf) -> Self {
        Self { id, lines: JsonLinesFile::new(path) }
    }
}

impl Observer for Transcript {
    fn on_event(&self, event: &Event) -> Result<()> {
        match event.unwrap_sub_agent().1 {
            // These events duplicate the content of `Message` events.
            Event::ModelRequest | Event::Text { .. } | Event::ToolCall { .. } => Ok(()),
            Event::ToolResult { call, .. } if call.id != CALL_ID => Ok(()),
            _ => self.lines.append_line(event),
        }
    }
}

/// The line types from which the history is reconstructed.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Line {
    Start {
        version: u32,
    },
    Message(Message),
    History {
        messages: Vec<Message>,
    },
    #[serde(other)]
    Other,
}

/// Writes a transcript that holds just these messages.
pub fn write_messages(path: &Path, messages: &[Message]) -> Result<()> {
    let write = || {
        let header = to_json_line(&json!({"type": "start", "version": VERSION}))?;
        dirs::write_private_file(path, (header + &to_json_line(&Event::History { messages })?).as_bytes())
    };
    write().map_err(|error| Error::from_write(path, error))
}

pub fn read_messages(path: &Path) -> Result<Vec<Message>> {
    let bytes = fs::read(path).map_err(|error| Error::from_read(path, error))?;
    parse_messages(&String::from_utf8_lossy(&bytes)).map_err(|reason| Error::from_read(path, reason))
}

fn parse_messages(text: &str) -> Result<Vec<Message>, String> {
    let mut messages = Vec::new();
    let lines = text.trim_start_matches('\u{feff}').split_inclusive('\n');
    for (index, text) in lines.enumerate().filter(|(_, text)| !text.trim().is_empty()) {
        match (index, serde_json::from_str(text)) {
            (0, Ok(Line::Start { version: VERSION })) => {}
            (0, Ok(Line::Start { version })) => return Err(format!("it has version {version}, not {VERSION}")),
            (0, _) => return Err("it is not a saved conversation".into()),
            (_, Ok(Line::Message(message))) => messages.push(message),
            (_, Ok(Line::History { messages: replacement })) => messages = replacement,
            (_, Ok(_)) => {}
            // A crash can leave a partial last line.
            (_, Err(_)) if !text.ends_with('\n') => {}
            (_, Err(error)) => return Err(format!("line {} is damaged: {error}", index + 1)),
        }
    }
    let history = History { system: String::new(), messages: add_missing_results(messages) };
    history.check_pairing()?;
    Ok(history.messages)
}

fn add_missing_results(messages: Vec<Message>) -> Vec<Message> {
    let (mut repaired, mut pending_ids) = (Vec::new(), Vec::new());
    let missing_result = |id| Message::Tool { id, text: MISSING_RESULT.into(), is_error: true };
    for message in messages {
        match &message {
            Message::Tool { id, .. } => pending_ids.retain(|call| call != id),
            _ => repaired.extend(pending_ids.drain(..).map(missing_result)),
        }
        if let Message::Assistant(assistant) = &message {
            pending_ids = assistant.calls.iter().map(|call| call.id.clone()).collect();
        }
        repaired.push(message);
    }
    repaired.extend(pending_ids.into_iter().map(missing_result));
    repaired
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::build_history;

    const START: &str = "{\"type\": \"start\", \"version\": 1}\n";

    #[test]
    fn a_transcript_truncated_at_any_byte_can_be_resumed() {
        let messages = build_history("u [ab] a b [c] c []", 3).messages;
        let lines = messages.iter().map(|message| to_json_line(&Event::Message(message)).unwrap());
        let text = lines.fold(START.to_string(), |text, line| text + &line);
        for end in START.len()..text.len() {
            let complete_line_count = text[..end].matches('\n').count() - 1;
            assert_eq!(parse_messages(&text[..end]).unwrap()[..complete_line_count], messages[..complete_line_count]);
        }
        assert_eq!(parse_messages(&format!("\u{feff}{}\n", text.replace('\n', "\r\n"))).unwrap(), messages);
    }

    #[test]
    fn an_invalid_transcript_is_rejected() {
        assert!(parse_messages(&START.replace('1', "2")).unwrap_err().contains("version 2"));
        assert!(parse_messages("{}\n").unwrap_err().contains("not a saved conversation"));
        assert!(parse_messages(&format!("{START}oops\n{START}")).unwrap_err().contains("line 2"));
    }
}
