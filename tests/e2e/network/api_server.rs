//! An HTTPS server on the host's loopback, with its own certificate authority. It speaks HTTP/1.1 and HTTP/2, also
//! accepts plain HTTP, and answers a `CONNECT` as if it were that host.

use std::{
    convert::Infallible,
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    HeaderMap, Request, Response,
    body::{Bytes, Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Notify, mpsc},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, pki_types::PrivateKeyDer},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

/// The certificate has this name, `localhost` and 127.0.0.1.
pub const HOST: &str = "api.test";

/// Under this name the server sends one response without a length, and closes without a TLS alert.
pub const ABRUPT_HOST: &str = "abrupt.test";

type Body = BoxBody<Bytes, Infallible>;

#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    /// `METHOD TARGET VERSION`
    pub line: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct ApiServer {
    pub address: String,
    /// The authority's certificate.
    pub ca_file: PathBuf,
    state: Arc<State>,
}

struct State {
    directory: PathBuf,
    requests: Mutex<Vec<ReceivedRequest>>,
    released: Notify,
}

impl ApiServer {
    /// Writes `ca.pem` to `directory`, and serves its other files under `/private`.
    pub fn start(directory: &Path) -> Self {
        let (acceptor, authority) = create_acceptor();
        fs::create_dir_all(directory).unwrap();
        fs::write(directory.join("ca.pem"), authority).unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let state =
            Arc::new(State { directory: directory.into(), requests: Mutex::default(), released: Notify::new() });
        let address = listener.local_addr().unwrap().to_string();
        let server = Self { address, ca_file: directory.join("ca.pem"), state: state.clone() };
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve_connection(stream, acceptor.clone(), state.clone()));
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(accept)
        });
        server
    }

    /// Returns the requests since the last call.
    pub fn take_requests(&self) -> Vec<ReceivedRequest> {
        std::mem::take(&mut self.state.requests.lock().unwrap())
    }
}

fn create_acceptor() -> (TlsAcceptor, String) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Test CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (issuer, key) =
        (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    let params = CertificateParams::new([HOST, ABRUPT_HOST, "localhost", "127.0.0.1"].map(String::from)).unwrap();
    let chain = vec![params.signed_by(&key, &issuer).unwrap().der().clone()];
    #[allow(deprecated, reason = "the product uses ring too")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let mut config = builder.with_no_client_auth().with_single_cert(chain, key).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    (Arc::new(config).into(), issuer.pem())
}

async fn serve_connection(mut stream: TcpStream, acceptor: TlsAcceptor, state: Arc<State>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    if first == *b"C" {
        read_head(&mut stream).await?;
        stream.write_all(b"HTTP/1.1 200 Connected\r\n\r\n").await.ok()?;
        stream.peek(&mut first).await.ok()?;
    }
    let (builder, service) = (Builder::new(TokioExecutor::new()), service_fn(|it| handle_request(it, state.clone())));
    if first[0].is_ascii_uppercase() {
        return builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await.ok();
    }
    let mut stream = acceptor.accept(stream).await.ok()?;
    if stream.get_ref().1.server_name() == Some(ABRUPT_HOST) {
        read_head(&mut stream).await?;
        return stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nuntil-eof").await.and(stream.flush().await).ok();
    }
    builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await.ok()
}

async fn read_head(stream: &mut (impl AsyncReadExt + Unpin)) -> Option<()> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?);
    }
    Some(())
}

fn create_stream_body(chunks: impl tokio_stream::Stream<Item = Bytes> + Send + Sync + 'static) -> Body {
    BodyExt::boxed(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))))
}

async fn handle_request(mut request: Request<Incoming>, state: Arc<State>) -> hyper::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let line = format!("{} {} {:?}", head.method, head.uri.path_and_query().unwrap(), head.version);
    state.requests.lock().unwrap().push(ReceivedRequest { line, headers: head.headers.clone(), body: body.clone() });
    let authorization = head.headers.get("authorization").map_or("none", |value| value.to_str().unwrap());
    let echo = format!("got {authorization}");
    let (response, create_body) =
        (Response::builder().header("x-echo", &echo), |data: Vec<u8>| Full::from(data).boxed());
    let response = match head.uri.path() {
        "/gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(echo.as_bytes()).unwrap();
            response.header("content-encoding", "gzip").body(create_body(encoder.finish().unwrap()))
        }
        "/compress" => response.header("content-encoding", "compress").body(create_body(echo.into())),
        "/split" => response.body(create_stream_body(tokio_stream::iter(echo.into_bytes()).map(|it| vec![it].into()))),
        "/large" => response.body(create_stream_body(tokio_stream::iter(vec![Bytes::from(vec![0; 1 << 20]); 256]))),
        "/events" => {
            let (events, receiver) = mpsc::channel(1);
            tokio::spawn(async move {
                events.send(format!("data: {echo}\n\n").into()).await.unwrap();
                state.released.notified().await;
                events.send("data: last\n\n".into()).await.unwrap();
            });
            response.header("content-type", "text/event-stream").body(create_stream_body(ReceiverStream::new(receiver)))
        }
        "/release" => {
            state.released.notify_one();
            response.body(Body::default())
        }
        // Waits for a message of four bytes, then sends the echo in two fragments.
        "/socket" => {
            tokio::spawn(async move {
                let mut socket = TokioIo::new(upgrade.await.unwrap());
                socket.read_exact(&mut [0; 10]).await.unwrap();
                let (first, second) = echo.as_bytes().split_at(echo.len() - 9);
                let frames = [&[0x01, first.len() as u8], first, &[0x80, 9], second, &[0x88, 0]].concat();
                socket.write_all(&frames).await.and(socket.shutdown().await).unwrap();
            });
            let key = [head.headers["sec-websocket-key"].as_bytes(), b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat();
            let accept = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &key));
            let response = response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
            response.header("sec-websocket-accept", accept).body(Body::default())
        }
        "/mcp" => {
            let message: Value = serde_json::from_slice(&body).unwrap_or_default();
            let result = json!({
                "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"},
                "tools": [{"name": "echo", "inputSchema": {}}], "content": [{"type": "text", "text": echo}],
            });
            let keys = match message["method"].as_str() {
                Some("initialize") => &["protocolVersion", "capabilities", "serverInfo"][..],
                Some("tools/list") => &["tools"],
                _ => &["content"],
            };
            let result: Value = keys.iter().map(|key| (*key, result[key].clone())).collect();
            response
                .body(create_body(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}).to_string().into()))
        }
        path if let Some(file) = path.strip_prefix("/private/") => match fs::read(state.directory.join(file)) {
            _ if authorization == "none" => {
                response.status(401).header("www-authenticate", "Basic").body(Body::default())
            }
            Ok(content) => response.body(create_body(content)),
            Err(_) => response.status(404).body(Body::default()),
        },
        _ => response.body(create_body(echo.into())),
    };
    Ok(response.unwrap())
}
