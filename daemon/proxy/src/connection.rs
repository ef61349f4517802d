//! One intercepted connection. It has exactly one connection to the server, and ends with it.

use std::io::{self, Cursor};
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, pending};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::broker::{BrokerClient, send_message};
use crate::credential::BoundCredential;
use crate::exchange::{Exchange, RequestSender};
use crate::protocol::{Interception, Report};
use crate::request::{Destination, MAX_HEAD_BYTES};
use crate::tls::{ServerStream, Stream, TlsContext};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// rustls reads a few kilobytes at a time.
const READ_BUFFER_BYTES: usize = 128 << 10;
/// The first byte of a TLS handshake record.
const TLS_HANDSHAKE: u8 = 0x16;

/// The three sockets must be non-blocking.
pub async fn serve_connection(
    tls: Arc<TlsContext>,
    interception: Interception,
    credentials: Vec<BoundCredential>,
    [client, server, reports]: [OwnedFd; 3],
) -> io::Result<()> {
    // The client's socket is a Unix one for the broker's own requests. Reading and writing are the same for both.
    let (client, server) = (TcpStream::from_std(client.into())?, TcpStream::from_std(server.into())?);
    let mut reports = UnixStream::from_std(reports.into())?;
    let [sent, received] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
    let create_counter = |total: &Arc<AtomicU64>| {
        let total = Arc::clone(total);
        move |bytes: &[u8]| _ = total.fetch_add(bytes.len() as u64, Ordering::Relaxed)
    };
    let server = InspectWriter::new(InspectReader::new(server, create_counter(&received)), create_counter(&sent));
    let server = Box::new(BufReader::with_capacity(READ_BUFFER_BYTES, server));

    let (broker, forward_reports) = BrokerClient::new(&mut reports);
    // An error affects only this client, which sees its connection close.
    tokio::select! {
        _ = serve_requests(&tls, interception, credentials, client, server, broker) => {}
        _ = forward_reports => {}
    }
    let [sent, received] = [sent, received].map(|total| total.load(Ordering::Relaxed));
    send_message(&mut reports, &Report::Closed { sent, received }).await
}

async fn serve_requests(
    tls: &TlsContext,
    Interception { host, port, received, .. }: Interception,
    credentials: Vec<BoundCredential>,
    client: TcpStream,
    server: Stream,
    broker: BrokerClient,
) -> io::Result<()> {
    let ((mut reader, writer), mut received) = (client.into_split(), received.into_vec());
    if received.is_empty() {
        received.push(timeout(HANDSHAKE_TIMEOUT, reader.read_u8()).await??);
    }
    let is_tls = received[0] == TLS_HANDSHAKE;
    let client: Stream = Box::new(tokio::io::join(Cursor::new(received).chain(reader), writer));
    let (client, server) = match is_tls {
        true => timeout(HANDSHAKE_TIMEOUT, tls.terminate(&host, client, server)).await??,
        false => (client, Ok(ServerStream { stream: server, is_http2: false })),
    };
    let (sender, server_connection) = match server {
        Ok(server) => start_http_client(server).await.map_err(io::Error::other)?,
        Err(error) => (RequestSender::Failed(format!("its TLS handshake failed: {error}")), pending().boxed()),
    };
    let exchange = Arc::new(Exchange::new(Destination { host, port, is_tls }, credentials, broker, sender));

    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(None)
        .preserve_header_case(true)
        .auto_date_header(false);
    builder.http2().max_header_list_size(2 * MAX_HEAD_BYTES as u32).auto_date_header(false);
    let service = hyper::service::service_fn(|request| Arc::clone(&exchange).handle_request(request));
    let mut client_connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(client), service));
    let served = tokio::select! {
        served = &mut client_connection => served,
        () = server_connection => {
            // An upgrade ends the server's HTTP connection too, and the client has yet to receive the response.
            if !exchange.is_upgrading() {
                client_connection.as_mut().graceful_shutdown();
            }
            client_connection.await
        }
    };
    served.map_err(io::Error::other)?;
    exchange.relay_upgraded_connection().await
}

/// The future drives the connection, and completes when that has ended.
async fn start_http_client(server: ServerStream) -> hyper::Result<(RequestSender, BoxFuture<'static, ()>)> {
    let stream = TokioIo::new(server.stream);
    if server.is_http2 {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        return Ok((RequestSender::Http2(sender), connection.map(drop).boxed()));
    }
    let (sender, connection) = http1::Builder::new().preserve_header_case(true).handshake(stream).await?;
    Ok((RequestSender::Http1(sender.into()), connection.with_upgrades().map(drop).boxed()))
}
