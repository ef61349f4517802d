//! The gRPC transport. No other module uses tonic.

pub mod admission;
pub mod authority;
pub mod call_stream;
pub mod listener;
pub mod service;
pub mod status;

use std::os::unix::net::UnixListener;

use paddock_ipc::ResultExt;
use paddock_proto::v1::paddock_server::PaddockServer;
use paddock_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tonic::transport::Server;

use crate::error::Result;
use crate::grpc::admission::AdmissionControl;
use crate::grpc::listener::{Acceptor, accept_connections};
use crate::grpc::service::Service;

/// HTTP/2 flow control windows, for one stream and for one connection.
const STREAM_WINDOW: u32 = 1 << 20;

const CONNECTION_WINDOW: u32 = 4 << 20;

const MAX_STREAMS: u32 = 1024;

pub async fn spawn_server(listener: UnixListener, acceptor: Acceptor, service: Service) -> Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<PaddockServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let paddock = PaddockServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(MAX_STREAMS)
        .max_frame_size(STREAM_WINDOW)
        .add_service(AdmissionControl(paddock))
        .add_service(AdmissionControl(health_service))
        .add_service(AdmissionControl(reflection().build_v1().context("serve reflection")?))
        .add_service(AdmissionControl(reflection().build_v1alpha().context("serve reflection")?))
        .serve_with_incoming(accept_connections(listener, acceptor).context("listen")?);
    tokio::spawn(server);

    Ok(())
}
