//! What the broker asks of a sandbox. Each request has one response of its own type.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use paddock_policy::{Access, ScriptText};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::planner::Variables;
use crate::{files, undo};

pub trait SandboxRequest: Into<Request> {
    type Response: Serialize + DeserializeOwned + Send;

    fn encode_response(response: &Self::Response) -> Result<ByteBuf, SandboxError> {
        postcard::to_vec(response).map(ByteBuf::from).map_err(|error| SandboxError::Failed(error.to_string()))
    }

    fn decode_response(bytes: &[u8]) -> Result<Self::Response, SandboxError> {
        postcard::from_bytes_exact(bytes).map_err(|error| {
            let expected = std::any::type_name::<Self::Response>();
            SandboxError::Failed(format!("unexpected sandbox response: expected {expected}: {error}"))
        })
    }
}

/// Defines each request's struct, its response type and its variant of `Request`.
macro_rules! define_requests {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $kind:ty),* } -> $response:ty;)*) => {
        #[derive(Serialize, Deserialize)]
        pub enum Request {
            /// Stops the request with the same id, which then responds. It has no response of its own.
            Cancel,
            $($name($name)),*
        }
        $(
            $(#[$attribute])*
            #[derive(Serialize, Deserialize)]
            pub struct $name { $(pub $field: $kind),* }

            impl SandboxRequest for $name {
                type Response = $response;
            }

            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }
        )*
    };
}

define_requests! {
    /// Sent with the command's standard output and error, and its input if it has any. The response comes when the
    /// command and all that it started have exited.
    RunCommand { access: Access, command: Command } -> Exit;

    RunFileTool { request: files::Request } -> files::FileToolOutput;
    /// Computes a change to a path in `workspace.reviewed`.
    ProposeChange { request: files::Request } -> Result<files::ProposedChange, Box<files::FileToolOutput>>;
    /// Sent only after a person has approved `change`.
    ApplyChange { change: files::ProposedChange } -> files::FileToolOutput;
    /// Sent after an `Exit` with `has_stale_files`.
    TakeStaleFiles {} -> Vec<StaleFile>;
    ReadScript { path: PathBuf } -> ScriptText;
    /// `attempt` is a `v1::Attempt`. The response says what stopped it, if anything did.
    RunProbe { access: Access, attempt: i32, target: String } -> Option<String>;
    /// The response is an encoded `v1::ExtensionSources`.
    FindExtensions {} -> ByteBuf;

    /// Sent with a socket for progress. This and the next seven go to the undo recorder, one at a time.
    PrepareBaseline {} -> ();
    /// `output_files` receive the client's own output.
    BeginCheckpoint { call: undo::Call, scope: undo::Scope, output_files: Vec<String> } -> undo::Checkpoint;
    /// The current call did not run.
    AbortCheckpoint {} -> ();
    /// `added_directories` are those that the call changed.
    EndCheckpoint { added_directories: Vec<String> } -> undo::RecordedChanges;
    /// The current call continues as a background job.
    DetachCheckpoint {} -> ();
    EndJob {} -> ();
    FlushJobs {} -> ();
    FinishRecording {} -> ();
    /// A diff if `undo` is `None`, sent with a socket if the patch is needed. `selection` is an encoded `v1::Selection`.
    /// The response is an encoded `v1::ChangeReport`, or why the selection is invalid.
    QueryHistory { access: Access, selection: Vec<u8>, undo: Option<undo::UndoOptions>, path_prefix: String }
        -> Result<Vec<u8>, String>;

    /// Searches a command's output for errors that the sandbox caused. The hints are in the notes, and the response is
    /// the limit that the output points to.
    DiagnoseOutput { output: String, access: Access, failed: bool } -> Option<Limit>;
    MeasureUsage {} -> Usage;
    ListListeningPorts {} -> Vec<u16>;
    /// The descriptors come with the response.
    OpenEndpoint { endpoint: Endpoint } -> ();
    /// The response is the id of the request whose processes hold that TCP socket. A read-only one takes precedence.
    FindSocketOwner { local: SocketAddr, remote: SocketAddr } -> Option<u64>;
    /// Replaces the content of `layout::EXTENSIONS` for the workers that start from now on.
    InstallExtensions { files: Vec<InstalledFile> } -> ();
    /// Replaces the trust stores for the workers that start from now on, until the sandbox is reset.
    InstallTrust { files: TrustFiles } -> ();
    /// Stops all that runs and clears what the session left, so that another session can have the sandbox.
    ResetSandbox {} -> ();
    /// The sandbox keeps the state of a deleted workspace when it exits. It does not respond.
    RetainState {} -> ();
}

#[derive(Serialize, Deserialize)]
pub struct RequestFrame {
    pub id: u64,
    /// Selects the journal that an undo request uses. 0 is the workspace's.
    pub root_index: usize,
    pub request: Request,
}

/// `T` is the encoded response on the wire, and the decoded one in the broker.
#[derive(Serialize, Deserialize)]
pub struct ResponseFrame<T = ByteBuf> {
    pub id: u64,
    pub result: Result<T, SandboxError>,
    /// What the supervisor did or observed meanwhile, for the model and the person.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub fds: Vec<OwnedFd>,
}

#[derive(Serialize, Deserialize, Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("{0}")]
    Failed(String),
    /// An audited script no longer has its recorded hash, so the command was not started.
    #[error("{} changed after its audit. Call again.", .0.display())]
    ScriptChanged(PathBuf),
    /// The worker exited before it responded.
    #[error("the sandbox's worker exited with code {}", .0.code)]
    WorkerExited(Exit),
}

impl From<paddock_ipc::SetupError> for SandboxError {
    fn from(error: paddock_ipc::SetupError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// What only a process in the session's namespaces can open, for the broker to use.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Endpoint {
    /// A pseudo-terminal: the master, then the slave.
    Terminal,
    /// A fresh TCP socket.
    Socket { is_v6: bool },
    /// A listening TCP socket. The port may be a privileged one.
    Listener { address: SocketAddr },
}

#[derive(Serialize, Deserialize)]
pub struct Command {
    pub line: String,
    /// The same as an argument list, when it needs no shell.
    pub direct_arguments: Option<Vec<String>>,
    /// The workspace's directories that the policy has evaluated the line with.
    pub path_extension: paddock_policy::PathExtension,
    /// The files that were audited, each with the hash that it must still have.
    pub scripts: Vec<(PathBuf, String)>,
    /// What the policy passes and sets, on top of the sandbox's own environment.
    pub variables: Variables,
    /// Set for an MCP server, which gets a home directory of its own, where commands cannot write code for it.
    pub server_home_id: Option<u128>,
    /// A job or an MCP server, which runs on after its call.
    pub is_background: bool,
}

#[derive(Serialize, Deserialize)]
pub struct TrustFiles {
    /// The session's certificate authority, in PEM.
    pub authority: ByteBuf,
    /// The same with the system's roots.
    pub bundle: ByteBuf,
    /// `bundle` as a Java key store.
    pub key_store: ByteBuf,
}

#[derive(Serialize, Deserialize)]
pub struct InstalledFile {
    pub path: PathBuf,
    #[serde(with = "serde_bytes")]
    pub content: Vec<u8>,
    pub is_executable: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    /// The exit code, or 128 + the signal.
    pub code: i32,
    /// Other processes were still running, and were stopped.
    pub had_leftover_processes: bool,
    pub limit: Option<Limit>,
    pub cpu: Duration,
    /// The largest resident size of any one process, in bytes.
    pub peak_memory: u64,
    /// Written to any disk.
    pub written_bytes: u64,
    /// The worker is unchanged by the command and can run another.
    pub is_worker_reusable: bool,
    /// The command has switched a branch, and git could not update a protected file.
    pub has_stale_files: bool,
}

/// A protected file that differs from git's index because a checkout could not update it. The paths are absolute.
#[derive(Serialize, Deserialize)]
pub struct StaleFile {
    pub worktree: PathBuf,
    pub path: PathBuf,
    /// The object ID in the index, or `None` if the file should have been deleted.
    pub blob: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Processes,
    CpuTime,
    OpenFiles,
    FileSize,
    Scratch,
    HomeSize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    pub processes: u32,
    pub memory: u64,
    pub cpu: Duration,
    pub scratch: u64,
}
