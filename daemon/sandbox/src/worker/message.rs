//! What a supervisor and its workers exchange, besides the broker's `Request`s.

use std::ffi::OsString;

use paddock_ipc::{Channel, Result};
use paddock_messages::{Exit, Request, SandboxError, SandboxRequest};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Serialize, Deserialize)]
pub enum WorkerMessage {
    /// An encoded response, which the supervisor forwards without decoding it.
    Response(Result<ByteBuf, SandboxError>),
    /// From the init: the process and all of its descendants have exited. `note` is added to the call's result.
    Exited { exit: Exit, note: Option<String> },
    /// From the init, with its mount namespace: the supervisor must repair the mounts. The request continues.
    NeedsRepair,
    /// The worker cannot continue.
    Failed(SandboxError),
}

/// A request for the recorder, with the paths in the workspace that are hidden now.
#[derive(Serialize, Deserialize)]
pub struct RecorderRequest {
    pub request: Request,
    pub hidden: Vec<OsString>,
    /// What has changed since the previous request to this recorder.
    pub changes: paddock_workspace::watcher::ChangedPaths,
}

impl WorkerMessage {
    pub fn respond<R: SandboxRequest>(request: R, handle: impl FnOnce(R) -> R::Response) -> Self {
        Self::Response(R::encode_response(&handle(request)))
    }

    pub fn reject_request() -> Self {
        Self::Failed(SandboxError::Failed("the supervisor sent a request to the wrong kind of worker".into()))
    }
}

pub(super) fn send_report(channel: &Channel, message: Result<WorkerMessage>) {
    // A supervisor that has closed the channel needs no report.
    let _ = channel.send(&message.unwrap_or_else(|error| WorkerMessage::Failed(error.into())), &[]);
}
