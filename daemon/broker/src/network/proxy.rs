//! The proxy's HTTP server: tunnels `CONNECT`, and forwards requests for `http://` URLs.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;

use crate::error::Result;
use crate::network::client::ProxyClient;
use crate::network::connection::Connection;
use crate::network::egress::Egress;
use crate::network::target::ConnectError;
use crate::network::tunnel::BUFFER_BYTES;
use crate::network::upstream;

/// Hop-by-hop headers, which a proxy removes (RFC 9110, 7.6.1). hyper frames each body again.
const HOP_BY_HOP_HEADERS: &[&str] =
    &["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

const NO_TOKEN_MESSAGE: &str =
    "This proxy serves only running commands that may write. A read-only command has no network.";

type Body = http_body_util::Either<Incoming, String>;

/// Serves one connection from the sandbox.
pub async fn serve_connection(stream: TcpStream, client: Arc<ProxyClient>) {
    let answer = |request| {
        let client = Arc::clone(&client);
        async move { Ok::<_, !>(client.handle_request(request).await) }
    };
    // With a timer, hyper closes a connection that sends no request for 30 s.
    let exchange = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(BUFFER_BYTES)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer))
        .with_upgrades();
    // An HTTP error affects only this client, so it is ignored.
    tokio::select! { _ = exchange => {}, _ = client.session.wait_until_ended() => {} }
}

impl ProxyClient {
    async fn handle_request(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        if let Err(error) = self.session.quota.admit_request() {
            return create_text_response(StatusCode::TOO_MANY_REQUESTS, &error.to_string());
        }
        let Some(egress) = self.authenticate(request.headers()).await else {
            let mut response = create_text_response(StatusCode::PROXY_AUTHENTICATION_REQUIRED, NO_TOKEN_MESSAGE);
            response
                .headers_mut()
                .insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"paddock\""));
            return response;
        };
        let uri = request.uri().clone();
        let response = async {
            match (request.method() == Method::CONNECT, uri.scheme_str(), uri.host(), uri.port_u16()) {
                (true, None, Some(host), Some(port)) => {
                    let connection = egress.connect(host, port).await?;
                    tokio::spawn(self.run_tunnel(request, connection, Arc::clone(&egress)));
                    Ok(Response::new(Body::Right(String::new())))
                }
                (false, Some("http"), Some(host), port) => {
                    forward_request(
                        request,
                        egress.open_connection(host, port.unwrap_or(80)).await?,
                        Arc::clone(&egress),
                    )
                    .await
                }
                _ => Ok(create_text_response(
                    StatusCode::BAD_REQUEST,
                    "This proxy takes CONNECT HOST:PORT, or a whole http:// URL.",
                )),
            }
        };
        let response = tokio::select! {
            biased;
            () = egress.wait_until_closed() => return create_text_response(StatusCode::FORBIDDEN, NO_TOKEN_MESSAGE),
            response = response => response,
        };
        response.unwrap_or_else(|connect_error| match connect_error {
            ConnectError::Blocked(reason) => create_text_response(StatusCode::FORBIDDEN, &reason),
            ConnectError::Failed(reason) => create_text_response(StatusCode::BAD_GATEWAY, &reason),
        })
    }

    async fn authenticate(&self, headers: &HeaderMap) -> Option<Arc<Egress>> {
        let Some(authorization) = headers.get(header::PROXY_AUTHORIZATION) else { return self.find_owner().await };
        let (_scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
        self.commands.find_by_credentials(&BASE64_STANDARD.decode(encoded.trim()).ok()?)
    }

    async fn run_tunnel(self: Arc<Self>, request: Request<Incoming>, connection: Connection, egress: Arc<Egress>) {
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
        let Ok(client) = upgraded.downcast::<TokioIo<TcpStream>>() else { return };
        egress.relay_connection(client.io.into_inner(), client.read_buf.into(), connection).await;
    }
}

/// Opens a connection for each request, so that no request reuses another's authorization.
async fn forward_request(
    mut request: Request<Incoming>,
    mut connection: Connection,
    egress: Arc<Egress>,
) -> Result<Response<Body>, ConnectError> {
    if egress.must_intercept(&connection) {
        connection = egress.pass_upstream_proxy(connection).await?;
    }
    let target = connection.target.clone();
    let failed =
        |error: &dyn std::error::Error| ConnectError::Failed(format!("The request to {target} failed: {error}."));
    let value = |text: &str| HeaderValue::from_str(text).map_err(|error| failed(&error));
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let authority = if target.port == 80 { target.format_url_host() } else { target.to_string() };
    let proxy = connection.upstream.take();
    let uri = if proxy.is_some() { format!("http://{authority}{path}") } else { path.to_owned() };
    *request.uri_mut() = uri.parse::<Uri>().map_err(|error| failed(&error))?;
    remove_hop_headers(request.headers_mut());
    // `Host` must be the host that was authorized.
    request.headers_mut().insert(header::HOST, value(&authority)?);
    if let Some(authorization) = proxy.as_ref().and_then(upstream::format_authorization) {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, value(&authorization)?);
    }

    let connection = egress.wrap_connection(connection)?;
    let mut builder = hyper::client::conn::http1::Builder::new();
    let handshake = builder.max_buf_size(BUFFER_BYTES).preserve_header_case(true).handshake(TokioIo::new(connection));
    let (mut sender, exchange) = handshake.await.map_err(|error| failed(&error))?;
    // A connection error surfaces in the response.
    let lifetime = Arc::clone(&egress);
    tokio::spawn(async move {
        tokio::select! { _ = exchange => {}, () = lifetime.wait_until_closed() => {} }
    });
    let mut response = sender.send_request(request).await.map_err(|error| failed(&error))?;
    // The command would mistake the upstream's 407 for a rejection of its own token.
    if proxy.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        let connect_error = upstream::create_upstream_error(&target, format_args!("it answered {}", response.status()));
        egress.add_note(connect_error.to_string());
        return Err(connect_error);
    }
    remove_hop_headers(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::Left))
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().into()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP_HEADERS.iter().copied()) {
        headers.remove(name);
    }
}

fn create_text_response(status: StatusCode, sentence: &str) -> Response<Body> {
    let mut response = Response::new(Body::Right(format!("paddock: {sentence}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
