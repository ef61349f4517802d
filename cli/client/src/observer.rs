//! The interface through which a caller takes part in one running call.

use paddock_proto::v1::{self, ApprovalAnswer, ApprovalRequest, Output, Report, SubAgent, call_request::Request};
use tokio::sync::mpsc;

use crate::{error::Result, frontend::ApprovalReply};

/// Receives the events of one call.
pub trait CallObserver {
    fn on_started(&mut self, _input: CommandInput) -> Result<()> {
        Ok(())
    }

    /// The command is blocked by backpressure until this returns.
    async fn on_output(&mut self, _output: Output) -> Result<()> {
        Ok(())
    }

    /// Returns a stored answer to `request`, which suppresses the prompt.
    fn find_stored_answer(&self, _request: &ApprovalRequest) -> Option<ApprovalAnswer> {
        None
    }

    /// Prompts for approval if the session's `Frontend` cannot. Returns `None` if there is no user to prompt.
    async fn prompt_approval(&mut self, _request: &ApprovalRequest) -> Option<ApprovalReply> {
        None
    }

    fn on_answered(&mut self, _request: &ApprovalRequest, _answer: &ApprovalAnswer) {}

    /// Runs the sub-agent that the daemon has granted. The future is not dropped on cancellation, so it must check for
    /// that itself.
    async fn run_sub_agent(&mut self, _child: SubAgent) -> Result<Report> {
        Ok(Report {
            text: "A sub-agent needs a model, so only the chat and `paddock run` have them.".into(),
            failed: true,
        })
    }
}

impl CallObserver for () {}

/// A running command's standard input.
#[derive(Clone)]
pub struct CommandInput {
    pub(crate) requests: mpsc::Sender<Request>,
    /// `Started.input_offer`: the handshake line for a bulk-data connection. Empty if the daemon offers none.
    pub offer: String,
}

impl CommandInput {
    /// Blocks while the command is not reading. Returns false after the call has ended.
    pub fn send_data(&self, data: Vec<u8>, end: bool) -> bool {
        self.requests.blocking_send(Request::Input(v1::Input { data: data.into(), end, bypass: false })).is_ok()
    }

    /// Tells the daemon that further input uses the bulk-data connection.
    pub fn switch_to_bulk_connection(&self) -> bool {
        self.requests.blocking_send(Request::Input(v1::Input { bypass: true, ..Default::default() })).is_ok()
    }

    pub async fn resize_terminal(&self, size: v1::TerminalSize) -> bool {
        self.requests.send(Request::Resize(size)).await.is_ok()
    }
}
