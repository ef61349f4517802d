//! Rejects a request before it is read, if its account is over a limit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http_body::Frame;
use paddock_proto::MAX_MESSAGE_BYTES;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Bytes, Service, http};
use tonic::server::NamedService;

use crate::error::Result;
use crate::peer::Peer;

/// The minimum memory charged for a request, which limits how many an account can hold open.
const MIN_REQUEST_BYTES: usize = 64 << 10;

/// A gRPC message starts with a flag and its length.
const PREFIX: usize = 5;

#[derive(Clone)]
pub struct AdmissionControl<S>(pub S);

impl<S: NamedService> NamedService for AdmissionControl<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for AdmissionControl<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = !, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = !;
    type Future = BoxFuture<S::Response, !>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), !>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        match admit_request(request) {
            Ok(request) => Box::pin(self.0.call(request)),
            Err(status) => Box::pin(async move { Ok(status.into_http()) }),
        }
    }
}

fn admit_request(request: http::Request<Body>) -> Result<http::Request<Body>, Status> {
    let peer = request.extensions().get::<Arc<Peer>>().cloned().ok_or_else(|| Status::internal("no caller"))?;
    peer.refusal.clone().map_or(Ok(()), Err)?;
    peer.quota.admit_request()?;
    let capacity = reserve_memory(&peer, MIN_REQUEST_BYTES)?;
    Ok(request.map(|body| Body::new(MeteredBody { body, peer, capacity, prefix: Vec::new(), unread: 0 })))
}

fn reserve_memory(peer: &Peer, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
    let capacity = Arc::clone(&peer.quota.request_memory).try_acquire_many_owned(bytes as u32);
    capacity.map_err(|_| Status::resource_exhausted("your account has too many large requests under way; try again"))
}

/// A request body that reserves quota for its largest message.
struct MeteredBody {
    body: Body,
    peer: Arc<Peer>,
    capacity: OwnedSemaphorePermit,
    prefix: Vec<u8>,
    /// The remaining bytes of the current message.
    unread: usize,
}

impl MeteredBody {
    fn meter_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Status> {
        loop {
            let skipped = self.unread.min(bytes.len());
            self.unread -= skipped;
            let (prefix, rest) = bytes[skipped..].split_at((PREFIX - self.prefix.len()).min(bytes.len() - skipped));
            self.prefix.extend(prefix);
            let [_, a, b, c, d] = self.prefix[..] else { return Ok(()) };
            (self.unread, bytes) = (u32::from_be_bytes([a, b, c, d]) as usize, rest);
            self.prefix.clear();
            if self.unread > MAX_MESSAGE_BYTES {
                return Err(Status::out_of_range(format!(
                    "a request of {} bytes is over the 64 MiB limit",
                    self.unread
                )));
            }
            self.capacity.merge(reserve_memory(&self.peer, self.unread.saturating_sub(self.capacity.num_permits()))?);
        }
    }
}

impl http_body::Body for MeteredBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(frame.map(|frame| {
            let frame = frame?;
            frame.data_ref().map_or(Ok(()), |bytes| self.meter_bytes(bytes)).map(|()| frame)
        }))
    }
}
