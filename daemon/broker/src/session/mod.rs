//! The state of an open session.

pub mod catalog;
pub mod children;
pub mod jobs;
pub mod outputs;
pub mod table;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use paddock_messages::MeasureUsage;
use paddock_policy::Policy;
use paddock_proto::v1::{SessionInfo, Usage};

use crate::approvals::channel::ApprovalChannel;
use crate::approvals::grant::SessionGrants;
use crate::approvals::requester::{ApprovalRequester, Approvals};
use crate::checkpoints::Checkpoints;
use crate::network::Network;
use crate::runtime::lock;
use crate::session::catalog::Extensions;
use crate::session::children::{Child, Children};
use crate::session::jobs::Jobs;
use crate::session::outputs::Outputs;
use crate::session_context::SessionContext;

/// How long `ps` waits for a sandbox to report its usage.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Session {
    pub context: Arc<SessionContext>,
    pub goal: String,
    /// A directory that the client may offer to add.
    pub enclosing_repository: Option<std::path::PathBuf>,
    pub extensions: Extensions,
    pub children: Children,
    pub outputs: Outputs,
    pub checkpoints: Arc<Checkpoints>,
    pub jobs: Jobs,
    pub network: Arc<Network>,
    pub opened: Instant,
    approvals: Arc<Approvals>,
    session_grants: Arc<SessionGrants>,
    activity: Mutex<Activity>,
}

impl Deref for Session {
    type Target = SessionContext;

    fn deref(&self) -> &SessionContext {
        &self.context
    }
}

#[derive(Default)]
struct Activity {
    calls: u64,
    /// A summary of each running call, by its number.
    running: BTreeMap<u64, String>,
}

/// Lists a call in its session's activity until it is dropped.
pub struct ActiveCall {
    pub session: Arc<Session>,
    /// Starts at 1.
    pub number: u64,
}

impl Session {
    pub fn new(context: SessionContext, goal: String, network: Network, approvals: Arc<Approvals>) -> Self {
        let context = Arc::new(context);
        Self {
            checkpoints: Arc::new(Checkpoints::new(Arc::clone(&context))),
            context,
            goal,
            enclosing_repository: None,
            extensions: Extensions::default(),
            children: Children::default(),
            outputs: Outputs::default(),
            jobs: Jobs::default(),
            network: Arc::new(network),
            opened: Instant::now(),
            approvals,
            session_grants: Arc::default(),
            activity: Mutex::default(),
        }
    }

    pub fn create_requester(&self, call: u64, channel: ApprovalChannel) -> ApprovalRequester {
        ApprovalRequester {
            approvals: Arc::clone(&self.approvals),
            session_grants: Arc::clone(&self.session_grants),
            session: Arc::clone(&self.context),
            call,
            channel,
        }
    }

    pub fn begin_call(self: &Arc<Self>, tool: &str) -> ActiveCall {
        let mut activity = lock(&self.activity);
        activity.calls += 1;
        let turn = ActiveCall { session: Arc::clone(self), number: activity.calls };
        activity.running.insert(turn.number, truncate_summary(tool));
        turn
    }

    pub async fn describe(self: Arc<Self>) -> SessionInfo {
        let measure = async { self.send_control_request(MeasureUsage {}, Vec::new()).ok()?.receive_response().await };
        let usage = match tokio::time::timeout(MEASURE_TIMEOUT, measure).await.ok().flatten().map(|reply| reply.result)
        {
            Some(Ok(usage)) => Some(Usage {
                processes: usage.processes,
                memory_bytes: usage.memory,
                cpu_millis: usage.cpu.as_millis() as u64,
                scratch_bytes: usage.scratch,
            }),
            _ => None,
        };
        let activity = lock(&self.activity);
        SessionInfo {
            session_id: self.id.clone(),
            user: self.caller.account.name.clone(),
            uid: self.caller.account.uid,
            workspace: self.workspace.to_string_lossy().into(),
            age_seconds: self.opened.elapsed().as_secs(),
            calls: activity.calls,
            running: activity.running.values().cloned().chain(self.jobs.describe_running()).collect(),
            usage,
        }
    }
}

pub fn truncate_summary(text: &str) -> String {
    text.chars().take(200).collect()
}

impl ActiveCall {
    /// Sets the text that `ps` shows for this call.
    pub fn set_summary(&self, text: &str) {
        lock(&self.session.activity).running.insert(self.number, truncate_summary(text));
    }
}

impl Drop for ActiveCall {
    fn drop(&mut self) {
        lock(&self.session.activity).running.remove(&self.number);
    }
}

/// The session, and the sub-agent if any, in which a call is made.
#[derive(Clone)]
pub struct CallScope {
    pub session: Arc<Session>,
    pub child: Option<Arc<Child>>,
}

impl CallScope {
    /// A read-only child gets a read-only policy, so that tools need no special case for children.
    pub fn get_policy(&self) -> Arc<Policy> {
        let policy = self.session.get_policy();
        let now = self.child.as_ref().and_then(|child| policy.find_profile(&child.profile.name));
        match self.child.iter().map(|child| &child.profile).chain(now).find(|profile| profile.read_only) {
            Some(profile) if policy.admit_write().is_ok() => Arc::new(policy.to_read_only(&profile.rule)),
            _ => policy,
        }
    }
}
