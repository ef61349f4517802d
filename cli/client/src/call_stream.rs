//! The bidirectional stream of one call.

use std::{pin::pin, time::Duration};

use paddock_proto::v1::{CallEvent, CallRequest, Cancel, Start, call_request::Request};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::Streaming;

use crate::{
    cancellation::Cancellation,
    daemon::Client,
    error::{Error, Result},
};

/// How long to wait for the result of a cancelled call. Dropping the call kills its command regardless.
pub const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CallStream {
    pub requests: mpsc::Sender<Request>,
    pub events: Streaming<CallEvent>,
}

impl CallStream {
    pub async fn open(mut client: Client, start: Start, cancellation: &Cancellation) -> Result<Self> {
        let (requests, receiver) = mpsc::channel(4);
        let stream = tokio_stream::once(Request::Start(start)).chain(ReceiverStream::new(receiver));

        let mut response = pin!(client.call(stream.map(|request| CallRequest { request: Some(request) })));
        let response = match cancellation.run_until_cancelled(async { Ok(response.as_mut().await?) }).await {
            // The command may already be running, so request cancellation and wait for its output.
            Err(error @ Error::Cancelled(_)) => {
                let _ = requests.try_send(Request::Cancel(Cancel {}));
                timeout(CANCEL_TIMEOUT, response).await.or(Err(error))??
            }
            response => response?,
        };
        Ok(Self { requests, events: response.into_inner() })
    }
}
