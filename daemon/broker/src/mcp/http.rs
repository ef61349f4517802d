//! A server at a URL, over Streamable HTTP. No redirect is followed, so its headers reach no other host.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use paddock_messages::Variables;
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Posted,
};
use rustls::ClientConfig;
use sse_stream::{Sse, SseStream};

use crate::error::Result;
use crate::mcp::connector::Connector;
use crate::mcp::health::{MAX_MESSAGE_BYTES, ServerHealth, describe_root_cause};

const SESSION: &str = "mcp-session-id";
const EVENTS: &str = "text/event-stream";
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The minimum charge for an event, since each can make the client send a request.
const EVENT_COST: usize = 4 << 10;

type HttpError = StreamableHttpError<io::Error>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

#[derive(Clone)]
pub struct Http {
    client: Client<HttpsConnector<Connector>, Full<Bytes>>,
    uri: Uri,
    headers: HeaderMap,
    health: Arc<ServerHealth>,
}

pub fn create_transport(
    url: &str,
    written: &Variables,
    (connector, tls_config): (Connector, ClientConfig),
    health: Arc<ServerHealth>,
) -> Result<StreamableHttpClientTransport<Http>, String> {
    let uri = url.trim().parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let uri = uri.ok_or("its url must be one that starts with http:// or https://")?;
    let mut headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static("paddock"))]);
    for (name, value) in written {
        let header = name.parse::<HeaderName>().ok().zip(value.trim().parse().ok());
        let (name, value) =
            header.ok_or_else(|| format!("its header {name} has a character that HTTP does not allow"))?;
        headers.insert(name, value);
    }
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls_config).https_or_http().enable_http1();
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(builder.wrap_connector(connector));
    let config = StreamableHttpClientTransportConfig::with_uri(url);
    Ok(StreamableHttpClientTransport::with_client(Http { client, uri, headers, health }, config))
}

impl Http {
    async fn send_request(
        &self,
        method: Method,
        session: Option<&str>,
        headers: HashMap<HeaderName, HeaderValue>,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>, HttpError> {
        let mut request = Request::new(Full::from(body));
        (*request.method_mut(), *request.uri_mut()) = (method, self.uri.clone());
        let all = request.headers_mut();
        all.extend(self.headers.clone());
        all.extend(headers);
        all.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        all.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(session) = session {
            all.insert(SESSION, session.parse().map_err(io::Error::other)?);
        }
        Ok(self.client.request(request).await.map_err(|error| io::Error::other(describe_root_cause(&error)))?)
    }

    fn parse_events(&self, response: Response<Incoming>) -> Events {
        let health = Arc::clone(&self.health);
        let body = Limited::new(response.into_body(), MAX_MESSAGE_BYTES).map_err(io::Error::other);
        let admit = move |event: &Result<Sse, _>| {
            let size = event.as_ref().ok().and_then(|event| event.data.as_ref()).map_or(0, String::len);
            std::future::ready(health.charge_output(size + EVENT_COST))
        };
        SseStream::new(body).take_while(admit).boxed()
    }
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<Posted, HttpError> {
        let response =
            self.send_request(Method::POST, session.as_deref(), headers, serde_json::to_vec(&message)?).await?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from);
        let (status, new_session) = (response.status(), header(SESSION));
        let is_stream = header(CONTENT_TYPE.as_str()).is_some_and(|kind| kind.to_lowercase().starts_with(EVENTS));
        let id = match (status, message) {
            (StatusCode::NOT_FOUND, _) if session.is_some() => return Err(HttpError::SessionExpired),
            (_, JsonRpcMessage::Request(request)) => request.id,
            _ if status.is_success() => return Ok(Posted::Accepted),
            _ => return Err(io::Error::other(format!("it answered HTTP {status}")).into()),
        };
        if is_stream && status.is_success() {
            return Ok(Posted::Sse(self.parse_events(response), new_session));
        }
        let body = Limited::new(response.into_body(), MAX_MESSAGE_BYTES).collect().await;
        let body = body
            .map_err(|error| io::Error::other(format!("its answer was cut off, or over 4 MiB: {error}")))?
            .to_bytes();
        if !self.health.charge_output(body.len()) {
            return Err(HttpError::UnexpectedEndOfStream);
        }
        // An error from a proxy or gateway has no JSON-RPC id, and would leave its request waiting.
        let error = match serde_json::from_slice(&body) {
            Ok(ServerJsonRpcMessage::Error(error)) => error.error,
            Ok(message) if status.is_success() => return Ok(Posted::Json(message, new_session)),
            _ => {
                let (hint, body) = (get_status_hint(status), String::from_utf8_lossy(&body));
                ErrorData::internal_error(format!("it answered HTTP {status}{hint}: {:.300}", body.trim()), None)
            }
        };
        Ok(Posted::Json(ServerJsonRpcMessage::error(error, Some(id)), new_session))
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<(), HttpError> {
        self.send_request(Method::DELETE, Some(&session), headers, Vec::new()).await.map(drop)
    }

    /// Only resumes a response. A server gets no stream for unsolicited messages.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        mut headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<Events, HttpError> {
        let last_event =
            last_event.filter(|_| self.health.charge_output(EVENT_COST)).ok_or(HttpError::ServerDoesNotSupportSse)?;
        headers.insert(HeaderName::from_static("last-event-id"), last_event.parse().map_err(io::Error::other)?);
        let response = self.send_request(Method::GET, session.as_deref(), headers, Vec::new()).await?;
        if response.status().is_success() {
            Ok(self.parse_events(response))
        } else {
            Err(HttpError::ServerDoesNotSupportSse)
        }
    }
}

fn get_status_hint(status: StatusCode) -> &'static str {
    match status.as_u16() {
        200..=299 => " with no MCP message",
        300..=399 => " (redirects are not followed; use the final URL)",
        401 | 403 => " (put a token in its \"headers\"; Paddock does no OAuth)",
        _ => "",
    }
}
