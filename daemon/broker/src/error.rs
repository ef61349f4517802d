//! The broker's error type. `grpc::status` converts it to a status, and `pipeline` to a call's result.

use paddock_ipc::SetupError;
use paddock_messages::SandboxError;
use paddock_policy::{PolicyError, Refusal};
use paddock_proto::v1::ErrorCode;

pub type Result<T, E = BrokerError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum BrokerError {
    /// The policy denies the action.
    #[error("{0}")]
    Denied(String),
    /// The call was refused for another reason, before anything ran.
    #[error("{1}")]
    NotRun(ErrorCode, String),
    /// The call failed. The text is for the model.
    #[error("{1}")]
    CallFailed(ErrorCode, String),
    /// The account has used its share of the audit log.
    #[error("{0}")]
    AuditShareExceeded(String),
    /// Reading the client's stream failed with this gRPC status code.
    #[error("{1}")]
    Transport(i32, String),
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    PermissionDenied(String),
    #[error("{0}")]
    ResourceExhausted(String),
    /// The session must queue. Holds `limits.sessions`.
    #[error("your account has {0} sessions open, which is all that limits.sessions allows")]
    SessionLimit(u64),
    #[error("{0}")]
    FailedPrecondition(String),
    #[error("{0}")]
    Aborted(String),
    #[error("{0}")]
    DeadlineExceeded(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
}

impl BrokerError {
    /// A tool's arguments are invalid. Unlike `InvalidArgument`, this becomes the call's result.
    pub fn invalid_tool_arguments(text: String) -> Self {
        Self::CallFailed(ErrorCode::InvalidArguments, text)
    }

    pub fn session_ended(reason: &str) -> Self {
        Self::Unavailable(format!("the session has ended: {reason}"))
    }

    /// The message does not reveal whether another account has a session `id`.
    pub fn session_not_found(id: &str) -> Self {
        Self::NotFound(format!("you have no session {:?}", format!("{id:.200}")))
    }
}

impl From<Refusal> for BrokerError {
    fn from(refusal: Refusal) -> Self {
        Self::Denied(refusal.to_string())
    }
}

impl From<PolicyError> for BrokerError {
    fn from(error: PolicyError) -> Self {
        Self::InvalidArgument(error.to_string())
    }
}

impl From<SandboxError> for BrokerError {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::ScriptChanged(_) => Self::NotRun(ErrorCode::NotApproved, error.to_string()),
            SandboxError::Failed(_) | SandboxError::WorkerExited(_) => Self::Internal(error.to_string()),
        }
    }
}

impl From<SetupError> for BrokerError {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Invalid(message) => Self::InvalidArgument(message),
            SetupError::Unavailable(message) => Self::FailedPrecondition(message),
        }
    }
}
