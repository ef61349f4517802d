//! The broker's end of the socket to a supervisor.

use std::collections::HashMap;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use paddock_messages::{Request, RequestFrame, ResponseFrame, SandboxRequest};
use paddock_proto::socket::Socket;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use crate::runtime::lock;

/// Returns the broker's non-blocking end, and a blocking end for another process.
pub fn create_socket_pair() -> io::Result<(Socket, OwnedFd)> {
    let (local_end, remote_end) = UnixStream::pair()?;
    local_end.set_nonblocking(true)?;
    Ok((Socket::new(local_end)?, remote_end.into()))
}

/// Sends and receives length-prefixed messages with descriptors.
pub struct FramedSocket(pub Socket);

impl FramedSocket {
    pub async fn send(&self, message: &impl Serialize, mut fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = paddock_ipc::encode(message)?;
        let mut rest = frame.as_slice();
        while !rest.is_empty() {
            rest = &rest[self.0.write_with(|| paddock_ipc::send_with_fds(&self.0, rest, fds)).await?..];
            fds = &[];
        }
        Ok(())
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut header = [0; size_of::<u32>()];
        let (count, fds) = self.0.read_with(|| paddock_ipc::receive_with_fds(&self.0, &mut header)).await?;
        self.read_exact(&mut header[count..]).await?;
        let mut body = vec![0; paddock_ipc::parse_body_length(header)?];
        self.read_exact(&mut body).await?;
        Ok((paddock_ipc::decode(&body)?, fds))
    }

    async fn read_exact(&self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.0.read_with(|| Ok(rustix::io::read(&self.0, &mut *buffer)?)).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }
}

type Outgoing = mpsc::UnboundedSender<(RequestFrame, Vec<OwnedFd>)>;
type ResponseSenders = Arc<Mutex<HashMap<u64, oneshot::Sender<ResponseFrame>>>>;

/// Multiplexes concurrent requests. Dropping it closes the socket, which ends the sandbox.
pub struct SandboxClient {
    outgoing: Outgoing,
    waiting: ResponseSenders,
    next_id: AtomicU64,
}

/// A request that awaits its response. Dropping it cancels the request.
pub struct PendingRequest<R> {
    request_type: PhantomData<fn() -> R>,
    pub id: u64,
    reply: oneshot::Receiver<ResponseFrame>,
    outgoing: mpsc::WeakUnboundedSender<(RequestFrame, Vec<OwnedFd>)>,
    waiting: ResponseSenders,
}

impl SandboxClient {
    pub fn new(socket: FramedSocket) -> Self {
        let (outgoing, mut requests): (Outgoing, _) = mpsc::unbounded_channel();
        let waiting = ResponseSenders::default();
        let client = Self { outgoing, waiting: Arc::clone(&waiting), next_id: AtomicU64::new(0) };
        tokio::spawn(async move {
            let write = async {
                while let Some((request, fds)) = requests.recv().await
                    && socket.send(&request, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>()).await.is_ok()
                {
                }
            };
            let read = async {
                while let Ok((reply, fds)) = socket.receive::<ResponseFrame>().await {
                    lock(&waiting).remove(&reply.id).map(|waiter| waiter.send(ResponseFrame { fds, ..reply }).is_ok());
                }
            };
            tokio::select! { () = write => {}, () = read => {} }
            requests.close();
            lock(&waiting).clear();
        });
        client
    }

    pub fn send_request<R: SandboxRequest>(&self, request: R, fds: Vec<OwnedFd>) -> PendingRequest<R> {
        self.send_request_for_root(0, request, fds)
    }

    pub fn send_request_for_root<R: SandboxRequest>(
        &self,
        root_index: usize,
        request: R,
        fds: Vec<OwnedFd>,
    ) -> PendingRequest<R> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (waiter, reply) = oneshot::channel();
        if self.outgoing.send((RequestFrame { id, root_index, request: request.into() }, fds)).is_ok() {
            lock(&self.waiting).insert(id, waiter);
        }
        PendingRequest {
            request_type: PhantomData,
            id,
            reply,
            outgoing: self.outgoing.downgrade(),
            waiting: Arc::clone(&self.waiting),
        }
    }

    pub fn is_broken(&self) -> bool {
        self.outgoing.is_closed()
    }

    pub async fn wait_until_broken(&self) {
        self.outgoing.closed().await;
    }
}

impl<R: SandboxRequest> PendingRequest<R> {
    /// Returns `None` if the sandbox has died. Must not be called again after it has completed.
    pub async fn receive_response(&mut self) -> Option<ResponseFrame<R::Response>> {
        let ResponseFrame { id, result, notes, fds } = (&mut self.reply).await.ok()?;
        Some(ResponseFrame { id, result: result.and_then(|bytes| R::decode_response(&bytes)), notes, fds })
    }
}

impl<R> PendingRequest<R> {
    /// Cancels the request. The response still arrives.
    pub fn stop(&self) {
        if let Some(outgoing) = self.outgoing.upgrade() {
            // The send fails only if the sandbox has died.
            let _ = outgoing.send((RequestFrame { id: self.id, root_index: 0, request: Request::Cancel }, Vec::new()));
        }
    }
}

impl<R> Drop for PendingRequest<R> {
    fn drop(&mut self) {
        if lock(&self.waiting).remove(&self.id).is_some() {
            self.stop();
        }
    }
}
