//! Messages to and from the broker, and one connection's channel to it.

use std::io;
use std::os::fd::OwnedFd;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use crate::protocol::{Report, Verdict};

type PendingReport = (Report, oneshot::Sender<Verdict>);

/// Reports pass through a queue, so that a request that is cancelled cannot leave its verdict to the next one.
pub struct BrokerClient(mpsc::Sender<PendingReport>);

impl BrokerClient {
    /// The future sends the reports. It completes when the broker shuts `socket` down.
    pub fn new(socket: &mut UnixStream) -> (Self, impl Future<Output = io::Result<()>>) {
        let (sender, mut reports) = mpsc::channel::<PendingReport>(1);
        let forward_reports = async move {
            loop {
                let (report, reply) = tokio::select! {
                    Some(pending) = reports.recv() => pending,
                    _ = socket.read_u8() => return Ok(()),
                };
                send_message(socket, &report).await?;
                let _ = reply.send(receive_message(socket).await?.0);
            }
        };
        (Self(sender), forward_reports)
    }

    pub async fn send_report(&self, report: Report) -> Verdict {
        let (reply, verdict) = oneshot::channel();
        // If this fails, `reply` is dropped.
        let _ = self.0.send((report, reply)).await;
        verdict.await.unwrap_or_else(|_| Err("The command has ended.".into()))
    }
}

pub async fn send_message(socket: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&paddock_ipc::encode(message)?).await
}

pub async fn receive_message<T: DeserializeOwned>(socket: &mut UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = [0; size_of::<u32>()];
    let (count, fds) =
        socket.async_io(Interest::READABLE, || paddock_ipc::receive_with_fds(&*socket, &mut header)).await?;
    socket.read_exact(&mut header[count..]).await?;
    let mut body = vec![0; paddock_ipc::parse_body_length(header)?];
    socket.read_exact(&mut body).await?;
    Ok((paddock_ipc::decode(&body)?, fds))
}
