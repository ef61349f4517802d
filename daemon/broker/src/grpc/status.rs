//! Converts between `BrokerError` and gRPC statuses.

use paddock_proto::v1::ErrorCode;
use tonic::Code;

use crate::error::BrokerError;

impl From<BrokerError> for tonic::Status {
    fn from(error: BrokerError) -> Self {
        let code = match error {
            BrokerError::Denied(_) | BrokerError::PermissionDenied(_) => Code::PermissionDenied,
            BrokerError::AuditShareExceeded(_) | BrokerError::ResourceExhausted(_) | BrokerError::SessionLimit(_) => {
                Code::ResourceExhausted
            }
            BrokerError::CallFailed(ErrorCode::Cancelled, _) | BrokerError::Unavailable(_) => Code::Unavailable,
            BrokerError::NotRun(..) | BrokerError::CallFailed(..) | BrokerError::FailedPrecondition(_) => {
                Code::FailedPrecondition
            }
            BrokerError::Transport(code, _) => Code::from_i32(code),
            BrokerError::InvalidArgument(_) => Code::InvalidArgument,
            BrokerError::NotFound(_) => Code::NotFound,
            BrokerError::Aborted(_) => Code::Aborted,
            BrokerError::DeadlineExceeded(_) => Code::DeadlineExceeded,
            BrokerError::Internal(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

pub fn convert_status(status: tonic::Status) -> BrokerError {
    BrokerError::Transport(status.code().into(), status.message().into())
}
