//! The entry points of the pipeline: tool calls, diff, undo and probes.

use std::sync::Arc;
use std::time::Instant;

use paddock_audit::event;
use paddock_messages::undo::{AddedDirectoryState, UndoOptions};
use paddock_proto::v1::diff_event::Event;
use paddock_proto::v1::{
    CallEvent, ChangeReport, CheckpointEvent, DiffEvent, DiffRequest, ErrorCode, ProbeRequest, ProbeResponse, Start,
    UndoRequest,
};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::audit_log::CallRecord;
use crate::error::{BrokerError, Result};
use crate::lifetime::Lifetime;
use crate::peer::Peer;
use crate::pipeline::checkout::update_stale_files;
use crate::pipeline::input::check_bounds;
use crate::pipeline::result::record_history_result;
use crate::pipeline::{run_call, run_operation};
use crate::process::bulk_connections::BulkConnections;
use crate::process::client::{CallChannel, RequestStream};
use crate::sandbox_client::connection::create_socket_pair;
use crate::session::table::SessionTable;
use crate::session::{CallScope, Session};
use crate::tools::context::CallContext;
use crate::tools::history::HistoryQuery;

/// A command blocks while this many events are unread.
const EVENT_CHANNEL_CAPACITY: usize = 4;
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Pipeline {
    pub sessions: Arc<SessionTable>,
    pub lifetime: Arc<Lifetime>,
    pub bulk_connections: Arc<BulkConnections>,
}

impl Pipeline {
    /// Spawns a call and returns its events. The task outlives a client that disconnects, in order to record the result.
    pub fn spawn_call(
        &self,
        peer: &Peer,
        start: Start,
        requests: RequestStream,
    ) -> Result<mpsc::Receiver<Result<CallEvent>>> {
        check_bounds(&start)?;
        let count_guard = self.admit_call(peer)?;
        let scope = self.sessions.find_scope(peer, &start.session_id)?;
        let (events, stream) = mpsc::channel(EVENT_CHANNEL_CAPACITY);
        let record = event::Call {
            client_call_id: start.client_call_id.clone(),
            turn: Some(start.turn.into()),
            step: Some(start.step.into()),
            goal: if start.goal.is_empty() { &scope.session.goal } else { &start.goal }.clone(),
            sub_agent: scope.child.as_ref().map(|child| child.describe_for_audit()),
            protections: scope.session.get_protections().into(),
            output_files: start.output_files.clone(),
            ..event::Call::default()
        };
        let client = CallChannel::new(requests, events, scope.child.as_ref().map(|child| child.cancellation.clone()));
        let (pipeline, mut call) = (self.clone(), self.create_context(scope, start, client, record.clone()));
        tokio::spawn(async move {
            let result = match run_call(&mut call).await {
                Ok(result) if call.has_stale_files => {
                    let (session, child, turn) = (Arc::clone(&call.session), call.child.clone(), call.start.turn);
                    let create_call = |start, client| {
                        let scope = CallScope { session: Arc::clone(&session), child: child.clone() };
                        pipeline.create_context(scope, Start { turn, ..start }, client, record.clone())
                    };
                    Ok(Box::pin(update_stale_files(&mut call, result, &create_call)).await)
                }
                result => result,
            };
            // Releases the session and the quota first, because the client may be slow to read the result.
            let client = { call }.client;
            drop(count_guard);
            client.finish(result).await;
        });
        Ok(stream)
    }

    pub fn start_diff(&self, peer: &Peer, request: DiffRequest) -> Result<mpsc::Receiver<Result<DiffEvent>>> {
        let pair = (!request.without_patch).then(create_socket_pair).transpose();
        let (local_end, remote_end) =
            pair.map_err(|error| BrokerError::Internal(format!("cannot make a socket: {error}")))?.unzip();
        let (events, stream) = mpsc::channel(EVENT_CHANNEL_CAPACITY);
        let send = async |events: &mpsc::Sender<_>, event: Result<Event>| {
            events.send(event.map(|event| DiffEvent { event: Some(event) })).await.is_ok()
        };
        let query = HistoryQuery {
            selection: request.selection.unwrap_or_default(),
            undo: None,
            patch_socket: remote_end,
            path_prefix: request.path_prefix,
        };
        let report = self.prepare_history_query(peer, &request.session_id, query, CancellationToken::new())?;
        tokio::spawn(async move {
            // If the client disconnects, dropping the socket ends the diff.
            let relay = async {
                let Some(mut patch) = local_end else { return };
                loop {
                    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                    let is_read = patch.read_buf(&mut chunk).await.is_ok_and(|count| count > 0);
                    if !(is_read && send(&events, Ok(Event::Patch(chunk.into()))).await) {
                        return;
                    }
                }
            };
            let ((), report) = tokio::join!(relay, report);
            send(&events, report.map(Event::Report)).await;
        });
        Ok(stream)
    }

    pub async fn run_undo(&self, peer: &Peer, request: UndoRequest) -> Result<ChangeReport> {
        let added_directories = match request.added_directories_restored {
            None => AddedDirectoryState::Pending,
            Some(true) => AddedDirectoryState::Restored,
            Some(false) => AddedDirectoryState::Incomplete,
        };
        let UndoRequest { dry_run, unattributed, skip, .. } = request;
        let undo = Some(UndoOptions { dry_run, unattributed, skip, added_directories });
        let selection = request.selection.unwrap_or_default();
        let query = HistoryQuery { selection, undo, patch_socket: None, path_prefix: String::new() };
        let cancellation = self.sessions.get_own_session(peer, &request.session_id)?.checkpoints.create_undo_token();
        // If the client disconnects, the undo stops, and a separate task records its result.
        let _cancel_on_drop = cancellation.clone().drop_guard();
        let task = tokio::spawn(self.prepare_history_query(peer, &request.session_id, query, cancellation)?);
        match task.await.map_err(|error| BrokerError::Internal(error.to_string()))? {
            Err(BrokerError::CallFailed(ErrorCode::Cancelled, _)) => {
                Ok(ChangeReport { interrupted: true, ..ChangeReport::default() })
            }
            report => report,
        }
    }

    pub fn cancel_undo(&self, peer: &Peer, session_id: &str) -> Result<()> {
        self.sessions.get_own_session(peer, session_id).map(|session| session.checkpoints.cancel_undos())
    }

    pub async fn run_probe(&self, peer: &Peer, request: ProbeRequest) -> Result<ProbeResponse> {
        let _count_guard = peer.quota.admit_call()?;
        let mut call = self.create_detached_context(self.sessions.get_own_session(peer, &request.session_id)?, "probe");
        match run_operation(&mut call, Box::new(request)).await {
            Err(BrokerError::Denied(obstacle)) => Ok(ProbeResponse { succeeded: false, obstacle }),
            result => result,
        }
    }

    /// Admits `query`, and returns the future that runs it.
    fn prepare_history_query(
        &self,
        peer: &Peer,
        session_id: &str,
        query: HistoryQuery,
        cancellation: CancellationToken,
    ) -> Result<impl Future<Output = Result<ChangeReport>> + use<>> {
        let count_guard = self.admit_call(peer)?;
        let session = self.sessions.get_own_session(peer, session_id)?;
        let policy = session.get_policy();
        if !policy.undo().enabled {
            let rule = policy.get_setting_rule("undo", "enabled");
            return Err(BrokerError::FailedPrecondition(format!(
                "there is no journal, because undo.enabled is false ({rule})"
            )));
        }
        query.validate()?;
        let mut call = self.create_detached_context(session, if query.undo.is_some() { "undo" } else { "diff" });
        call.client = CallChannel::detached().with_cancellation(cancellation);
        Ok(async move {
            let (_count_guard, access) = (count_guard, query.get_access());
            let report = run_operation(&mut call, Box::new(query)).await;
            record_history_result(&mut call, &report, access);
            report
        })
    }

    fn admit_call(&self, peer: &Peer) -> Result<[TaskTrackerToken; 2]> {
        self.lifetime.ensure_running()?;
        Ok([peer.quota.admit_call()?, self.lifetime.calls.token()])
    }

    fn create_detached_context(&self, session: Arc<Session>, tool: &str) -> Box<CallContext> {
        let start = Start { tool: tool.into(), ..Start::default() };
        self.create_context(CallScope { session, child: None }, start, CallChannel::detached(), event::Call::default())
    }

    fn create_context(
        &self,
        scope: CallScope,
        start: Start,
        client: CallChannel,
        record: event::Call,
    ) -> Box<CallContext> {
        let (policy, CallScope { session, child }) = (scope.get_policy(), scope);
        let active_call = session.begin_call(&start.tool);
        let record =
            event::Call { tool: start.tool.clone(), workspace: session.workspace.to_string_lossy().into(), ..record };
        let identity = session.identity.with_call(active_call.number);
        Box::new(CallContext {
            record: CallRecord::new(Arc::clone(&session.audit_log), identity, Arc::clone(&policy), record),
            session,
            child,
            policy,
            active_call,
            start,
            client,
            has_input: false,
            has_stale_files: false,
            variables: Default::default(),
            write_lock: None,
            start_time: Instant::now(),
            lifetime: Arc::clone(&self.lifetime),
            bulk_connections: Arc::clone(&self.bulk_connections),
        })
    }
}

/// Starts building the session's baseline, and returns its progress.
pub fn start_baseline(session: &Session) -> mpsc::Receiver<Result<CheckpointEvent>> {
    let (events, stream) = mpsc::channel(1);
    let policy = session.get_policy();
    if policy.undo().enabled && policy.admit_write().is_ok() {
        let mut progress = session.checkpoints.prepare_baseline();
        tokio::spawn(async move {
            while progress.has_changed().is_ok() && progress.changed().await.is_ok() {
                // A slow client misses some progress events.
                let _ = events.try_send(Ok(progress.borrow_and_update().clone()));
            }
        });
    }
    stream
}
