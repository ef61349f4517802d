//! The path of each request on a connection: check, authorize, insert credentials, send, redact.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use crate::broker::BrokerClient;
use crate::credential::{BoundCredential, insert_credentials};
use crate::protocol::Report;
use crate::redactor::Redactor;
use crate::request::{self, Destination, Rejection};
use crate::response::{Body, create_text_response, redact_response};
use crate::websocket;

pub enum RequestSender {
    Http1(Mutex<http1::SendRequest<Incoming>>),
    Http2(http2::SendRequest<Incoming>),
    /// Why there is no connection to the server.
    Failed(String),
}

pub struct Exchange {
    destination: Destination,
    credentials: Vec<BoundCredential>,
    broker: BrokerClient,
    sender: RequestSender,
    is_upgrading: AtomicBool,
    /// The client's and the server's side of an accepted WebSocket.
    upgrade: OnceLock<(OnUpgrade, OnUpgrade, Redactor)>,
}

impl Exchange {
    pub fn new(
        destination: Destination,
        credentials: Vec<BoundCredential>,
        broker: BrokerClient,
        sender: RequestSender,
    ) -> Self {
        Self { destination, credentials, broker, sender, is_upgrading: false.into(), upgrade: OnceLock::new() }
    }

    /// An error closes the client's connection or stream, as the server has closed the proxy's. Clients retry on that.
    pub async fn handle_request(self: Arc<Self>, mut request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let mut summary = request::summarize(&request);
        let is_http2 = matches!(self.sender, RequestSender::Http2(_));
        let prepared = request::normalize(&mut request, &self.destination, is_http2)
            .and_then(|()| insert_credentials(request.headers_mut(), &self.credentials, self.destination.is_tls));
        let (insertion, refusal_status) = match prepared {
            Ok(insertion) => (Some(insertion), StatusCode::FORBIDDEN),
            Err(Rejection { status, reason }) => {
                summary.defect = Some(reason);
                (None, status)
            }
        };
        summary.placeholders = insertion.as_ref().map_or_default(|insertion| insertion.placeholders.clone());
        let redactor = match (self.broker.send_report(Report::Request(summary)).await, insertion) {
            (Ok(()), Some(insertion)) => insertion.redactor,
            (verdict, _) => return Ok(create_text_response(refusal_status, &verdict.err().unwrap_or_default())),
        };

        let has_body = request.method() != Method::HEAD;
        let client_upgrade = websocket::is_requested(request.headers()).then(|| hyper::upgrade::on(&mut request));
        self.is_upgrading.store(client_upgrade.is_some(), Ordering::Relaxed);
        let mut response = match &self.sender {
            RequestSender::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await?
            }
            RequestSender::Http2(sender) => sender.clone().send_request(request).await?,
            RequestSender::Failed(reason) => return Ok(self.report_failure(reason).await),
        };
        match (response.status() == StatusCode::SWITCHING_PROTOCOLS, client_upgrade) {
            (false, _) => self.is_upgrading.store(false, Ordering::Relaxed),
            (true, Some(client)) if websocket::is_accepted(response.headers(), &redactor) => {
                self.upgrade.get_or_init(|| (client, hyper::upgrade::on(&mut response), redactor.clone()));
            }
            (true, _) => return Ok(self.report_failure("it switched to a protocol that was not requested").await),
        }
        match redact_response(response, redactor, has_body) {
            Ok(response) => Ok(response),
            Err(reason) => Ok(self.report_failure(reason).await),
        }
    }

    async fn report_failure(&self, reason: &str) -> Response<Body> {
        let message = format!("The request to {} failed: {reason}.", self.destination);
        let _ = self.broker.send_report(Report::Failed(message.clone())).await;
        create_text_response(StatusCode::BAD_GATEWAY, &message)
    }

    pub fn is_upgrading(&self) -> bool {
        self.is_upgrading.load(Ordering::Relaxed)
    }

    /// Returns at once if no WebSocket was accepted.
    pub async fn relay_upgraded_connection(&self) -> io::Result<()> {
        let Some((client, server, redactor)) = self.upgrade.get().cloned() else { return Ok(()) };
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        websocket::relay_frames(TokioIo::new(client), TokioIo::new(server), redactor).await
    }
}
