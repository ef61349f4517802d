//! The two TLS handshakes of an intercepted connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{Acceptor, NoServerSessionStorage};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use crate::authority::Authority;

const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub struct TlsContext {
    pub authority: Authority,
    pub client_config: ClientConfig,
}

pub struct ServerStream {
    pub stream: Stream,
    pub is_http2: bool,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
fn create_provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// `roots` are in DER. Those that cannot be parsed are skipped.
pub fn create_client_config(roots: &[ByteBuf]) -> Result<ClientConfig, rustls::Error> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().map(|root| CertificateDer::from_slice(root)));
    let builder = ClientConfig::builder_with_provider(create_provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(store).with_no_client_auth())
}

impl TlsContext {
    /// Offers the server the client's HTTP versions, and gives the client the server's choice. The client's handshake
    /// completes even if the server's fails, so that it can be told why. The name that the client sends is ignored.
    pub async fn terminate(
        &self,
        host: &str,
        client: Stream,
        server: Stream,
    ) -> io::Result<(Stream, io::Result<ServerStream>)> {
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
        let mut client_config = self.client_config.clone();
        let offered = handshake.client_hello().alpn().into_iter().flatten();
        let offered: Vec<_> = offered.filter(|name| [HTTP2, HTTP1].contains(name)).map(Vec::from).collect();
        client_config.alpn_protocols.clone_from(&offered);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let server = TlsConnector::from(Arc::new(client_config)).connect(name, server).await;

        let certificate = SingleCertAndKey::from(self.authority.issue_certificate(host)?);
        let builder = ServerConfig::builder_with_provider(create_provider()).with_safe_default_protocol_versions();
        let mut config =
            builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(Arc::new(certificate));
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        config.alpn_protocols = match &server {
            Ok(server) => server.get_ref().1.alpn_protocol().into_iter().map(Vec::from).collect(),
            Err(_) => offered,
        };
        let is_http2 = config.alpn_protocols == [HTTP2];
        let client = handshake.into_stream(Arc::new(config)).await?;
        Ok((Box::new(client), server.map(|stream| ServerStream { stream: Box::new(LenientEof(stream)), is_http2 })))
    }
}

/// Treats a close without TLS's `close_notify` as the end of the stream, as browsers and curl do. Many servers end a
/// response that way. HTTP's own framing still detects a truncated body.
struct LenientEof<S>(S);

impl<S: Duplex> AsyncRead for LenientEof<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let ignore_eof =
            |error: io::Error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) };
        Pin::new(&mut self.0).poll_read(cx, buffer).map(|result| result.or_else(ignore_eof))
    }
}

impl<S: Duplex> AsyncWrite for LenientEof<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
