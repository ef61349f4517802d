//! The run log: one line for each model call and each tool call.

use std::{
    cell::{Cell, Ref, RefCell},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::Serialize;

use super::json_lines::JsonLinesFile;
use crate::{
    error::Result,
    event::{Event, Observer, VERSION},
    model::Usage,
};

#[derive(Serialize)]
pub struct Entry {
    version: u32,
    pub time: Timestamp,
    #[serde(flatten)]
    pub call: Call,
    pub step: u32,
    pub elapsed_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_agent: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Call {
    ModelCall(Usage),
    ToolCall { tool: String, call: String, is_error: bool, exit_code: Option<i32> },
}

pub struct RunLog {
    lines: JsonLinesFile,
    entries: RefCell<Vec<Entry>>,
    step: Cell<u32>,
}

impl RunLog {
    pub fn new(path: PathBuf) -> Self {
        Self { lines: JsonLinesFile::new(path), entries: RefCell::default(), step: Cell::new(0) }
    }

    pub fn path(&self) -> &Path {
        &self.lines.path
    }

    pub fn entries(&self) -> Ref<'_, Vec<Entry>> {
        self.entries.borrow()
    }
}

impl Observer for RunLog {
    fn on_event(&self, event: &Event) -> Result<()> {
        let (agent, event) = event.unwrap_sub_agent();
        let (call, elapsed_ms) = match *event {
            Event::Step { step, usage, elapsed_ms } => {
                self.step.set(step);
                (Call::ModelCall(usage), elapsed_ms as f64)
            }
            Event::ToolResult { call, result } => {
                let (is_error, exit_code) = (result.is_error, result.exit_code);
                (
                    Call::ToolCall { tool: call.name.clone(), call: call.format_summary(), is_error, exit_code },
                    result.elapsed_ms,
                )
            }
            _ => return Ok(()),
        };
        let (step, sub_agent) = (self.step.get(), agent.map(String::from));
        let entry = Entry { version: VERSION, time: Timestamp::now(), call, step, elapsed_ms, sub_agent };
        let written = self.lines.append_line(&entry);
        self.entries.borrow_mut().push(entry);
        written
    }
}
