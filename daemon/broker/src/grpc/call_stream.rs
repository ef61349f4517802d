//! Starts the call that a `Call` stream requests.

use std::time::Duration;

use futures_util::StreamExt;
use paddock_proto::v1::call_request::Request;
use paddock_proto::v1::{CallEvent, CallRequest};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::error::{BrokerError, Result};
use crate::grpc::status::convert_status;
use crate::peer::Peer;
use crate::pipeline::requests::Pipeline;
use crate::process::client::RequestStream;

const START_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn serve_call_stream(
    pipeline: &Pipeline,
    peer: &Peer,
    requests: tonic::Streaming<CallRequest>,
) -> Result<mpsc::Receiver<Result<CallEvent>>> {
    let mut requests: RequestStream = Box::pin(requests.map(|request| request.map_err(convert_status)));
    let first = timeout(START_TIMEOUT, requests.next()).await;
    let first = first
        .map_err(|_| BrokerError::DeadlineExceeded(format!("no Start request within {} s", START_TIMEOUT.as_secs())))?
        .transpose()?;
    let Some(CallRequest { request: Some(Request::Start(start)) }) = first else {
        return Err(BrokerError::InvalidArgument("a call's first request must be a Start".into()));
    };
    pipeline.spawn_call(peer, start, requests)
}
