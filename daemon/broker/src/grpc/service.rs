//! The RPCs of `paddock.v1.Paddock`. Each passes its request to the layer below.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use paddock_proto::v1::paddock_server::Paddock;
use paddock_proto::v1::{
    AddCredentialRequest, AddCredentialResponse, ApprovalAnswer, AuditBatch, AuditQuery, AuditReport, CallEvent,
    CallRequest, CancelUndoRequest, CancelUndoResponse, ChangeReport, CheckpointEvent, CheckpointRequest, DiffEvent,
    DiffRequest, ExplainRequest, Explanation, KillSessionRequest, KillSessionResponse, ListApprovalsRequest,
    ListApprovalsResponse, ListExtensionsResponse, ListPortsRequest, ListPortsResponse, ListSessionsRequest,
    ListSessionsResponse, ListStorageRequest, ListStorageResponse, ListToolsRequest, ListToolsResponse,
    OpenSessionRequest, PortMapping, Preview, ProbeRequest, ProbeResponse, PublishPortRequest, ReloadPolicyRequest,
    ReloadPolicyResponse, RevokeApprovalsRequest, RevokeApprovalsResponse, SessionEvent, Start, UndoRequest,
    VerifyAuditRequest, WaitingRequest,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::admin::approvals::{answer_approval, list_approvals, revoke_approvals};
use crate::admin::audit::{read_audit, verify_audit};
use crate::admin::explain::explain_policy;
use crate::admin::sessions::{kill_sessions, list_sessions};
use crate::admin::storage::list_storage;
use crate::error::Result;
use crate::grpc::call_stream::serve_call_stream;
use crate::peer::Peer;
use crate::pipeline::preview::preview_call;
use crate::pipeline::requests::{Pipeline, start_baseline};
use crate::publish::PublishedPorts;
use crate::reload::Reloader;
use crate::session::CallScope;
use crate::session_manager::SessionManager;
use crate::tools::registry::list_tools;

type RpcResult<T> = Result<Response<T>, Status>;
type ResponseStream<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service {
    pub manager: Arc<SessionManager>,
    pub pipeline: Pipeline,
    pub reloader: Arc<Reloader>,
    pub published_ports: Arc<PublishedPorts>,
}

#[async_trait]
impl Paddock for Service {
    type OpenSessionStream = ResponseStream<SessionEvent>;
    type ReadAuditStream = ResponseStream<AuditBatch>;
    type CallStream = ResponseStream<CallEvent>;
    type CheckpointStream = ResponseStream<CheckpointEvent>;
    type DiffStream = ResponseStream<DiffEvent>;

    async fn open_session(&self, request: Request<OpenSessionRequest>) -> RpcResult<Self::OpenSessionStream> {
        let (peer, request) = split_request(request)?;
        Ok(convert_stream(ReceiverStream::new(self.manager.open_session(&peer, request).await?)))
    }

    async fn add_credential(&self, request: Request<AddCredentialRequest>) -> RpcResult<AddCredentialResponse> {
        let (peer, request) = split_request(request)?;
        let _count_guard = peer.quota.admit_call()?;
        let session = self.manager.sessions.get_own_session(&peer, &request.session_id)?;
        Ok(Response::new(session.network.add_credential(&session, request, self.manager.policy.is_binding()).await?))
    }

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> RpcResult<ListToolsResponse> {
        let (peer, request) = split_request(request)?;
        let scope = self.manager.sessions.find_scope(&peer, &request.session_id)?;
        Ok(Response::new(ListToolsResponse { tools: list_tools(&scope) }))
    }

    async fn get_instructions(&self, request: Request<ListToolsRequest>) -> RpcResult<paddock_proto::v1::Instructions> {
        let (peer, request) = split_request(request)?;
        let scope = self.manager.sessions.find_scope(&peer, &request.session_id)?;
        let text = crate::instructions::build_instructions(scope).await?;
        Ok(Response::new(paddock_proto::v1::Instructions { text }))
    }

    async fn list_extensions(&self, request: Request<ListToolsRequest>) -> RpcResult<ListExtensionsResponse> {
        let (peer, request) = split_request(request)?;
        let scope =
            CallScope { session: self.manager.sessions.get_own_session(&peer, &request.session_id)?, child: None };
        let extensions = scope.session.extensions.get_catalog().describe_entries(&list_tools(&scope));
        Ok(Response::new(ListExtensionsResponse { extensions }))
    }

    async fn call(&self, request: Request<Streaming<CallRequest>>) -> RpcResult<Self::CallStream> {
        let (peer, request) = split_request(request)?;
        Ok(convert_stream(ReceiverStream::new(serve_call_stream(&self.pipeline, &peer, request).await?)))
    }

    async fn preview_call(&self, request: Request<Start>) -> RpcResult<Preview> {
        let (peer, request) = split_request(request)?;
        let _count_guard = peer.quota.admit_call()?;
        let scope = self.manager.sessions.find_scope(&peer, &request.session_id)?;
        Ok(Response::new(preview_call(&scope, request).await?))
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> RpcResult<Explanation> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(explain_policy(&self.manager, &peer, request).await?))
    }

    async fn checkpoint(&self, request: Request<CheckpointRequest>) -> RpcResult<Self::CheckpointStream> {
        let (peer, request) = split_request(request)?;
        let session = self.manager.sessions.get_own_session(&peer, &request.session_id)?;
        Ok(convert_stream(ReceiverStream::new(start_baseline(&session))))
    }

    async fn diff(&self, request: Request<DiffRequest>) -> RpcResult<Self::DiffStream> {
        let (peer, request) = split_request(request)?;
        Ok(convert_stream(ReceiverStream::new(self.pipeline.start_diff(&peer, request)?)))
    }

    async fn undo(&self, request: Request<UndoRequest>) -> RpcResult<ChangeReport> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(self.pipeline.run_undo(&peer, request).await?))
    }

    async fn cancel_undo(&self, request: Request<CancelUndoRequest>) -> RpcResult<CancelUndoResponse> {
        let (peer, request) = split_request(request)?;
        self.pipeline.cancel_undo(&peer, &request.session_id)?;
        Ok(Response::new(CancelUndoResponse {}))
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> RpcResult<ProbeResponse> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(self.pipeline.run_probe(&peer, request).await?))
    }

    async fn publish_port(&self, request: Request<PublishPortRequest>) -> RpcResult<PortMapping> {
        let (peer, request) = split_request(request)?;
        let session = self.manager.sessions.get_own_session(&peer, &request.session_id)?;
        let (lifetime, mapping) = (&self.manager.lifetime, request.mapping.unwrap_or_default());
        Ok(Response::new(self.published_ports.publish_port(&peer, &session.context, lifetime, mapping)?))
    }

    async fn list_ports(&self, request: Request<ListPortsRequest>) -> RpcResult<ListPortsResponse> {
        let (peer, request) = split_request(request)?;
        let session = self.manager.sessions.get_own_session(&peer, &request.session_id)?;
        Ok(Response::new(self.published_ports.list_ports(&session).await?))
    }

    async fn list_approvals(&self, request: Request<ListApprovalsRequest>) -> RpcResult<ListApprovalsResponse> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(list_approvals(&self.manager.approvals, &peer, &request.user).await?))
    }

    async fn answer_approval(&self, request: Request<ApprovalAnswer>) -> RpcResult<WaitingRequest> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(answer_approval(&self.manager.approvals, &self.manager.policy, &peer, request).await?))
    }

    async fn revoke_approvals(&self, request: Request<RevokeApprovalsRequest>) -> RpcResult<RevokeApprovalsResponse> {
        let (peer, request) = split_request(request)?;
        let revoked = revoke_approvals(&self.manager.approvals, &self.manager.audit_log, &peer, request).await?;
        Ok(Response::new(RevokeApprovalsResponse { revoked }))
    }

    async fn reload_policy(&self, request: Request<ReloadPolicyRequest>) -> RpcResult<ReloadPolicyResponse> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(self.reloader.reload_on_request(&peer, request.user_policy).await?))
    }

    async fn read_audit(&self, request: Request<AuditQuery>) -> RpcResult<Self::ReadAuditStream> {
        let (peer, request) = split_request(request)?;
        let batches = read_audit(&self.manager.audit_log, &self.manager.lifetime, &peer, request).await?;
        Ok(convert_stream(ReceiverStream::new(batches)))
    }

    async fn verify_audit(&self, request: Request<VerifyAuditRequest>) -> RpcResult<AuditReport> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(verify_audit(&self.manager.audit_log, &peer, &request.heads).await?))
    }

    async fn list_storage(&self, request: Request<ListStorageRequest>) -> RpcResult<ListStorageResponse> {
        let (peer, request) = split_request(request)?;
        Ok(Response::new(list_storage(&self.manager.policy, &self.manager.sandboxes, &peer, request).await?))
    }

    async fn list_sessions(&self, request: Request<ListSessionsRequest>) -> RpcResult<ListSessionsResponse> {
        let (peer, request) = split_request(request)?;
        let sessions = list_sessions(&self.manager.sessions, &peer, &request.user).await?;
        Ok(Response::new(ListSessionsResponse { sessions }))
    }

    async fn kill_session(&self, request: Request<KillSessionRequest>) -> RpcResult<KillSessionResponse> {
        let (peer, request) = split_request(request)?;
        let session_ids = kill_sessions(&self.manager.sessions, &peer, request.target).await?;
        Ok(Response::new(KillSessionResponse { session_ids }))
    }
}

fn split_request<T>(request: Request<T>) -> Result<(Arc<Peer>, T), Status> {
    let peer = request.extensions().get().cloned().ok_or_else(|| Status::internal("the caller is unknown"))?;
    Ok((peer, request.into_inner()))
}

fn convert_stream<T: 'static>(
    stream: impl futures_util::Stream<Item = Result<T>> + Send + 'static,
) -> Response<ResponseStream<T>> {
    Response::new(stream.map(|item| item.map_err(Status::from)).boxed())
}
