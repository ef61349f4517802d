//! Child sessions: sub-agents that share their parent's sandbox, restricted by a profile.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use paddock_audit::event::SubAgent;
use paddock_policy::{Access, Action, Decision, EmptyWorkspace, Policy, Profile, SubAgentProfile};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use crate::runtime::lock;

/// In a child's id, separates the session id from the number of the call that started the child.
pub const SEPARATOR: char = '.';

#[derive(Default)]
pub struct Children {
    children_by_id: Mutex<HashMap<String, Weak<Child>>>,
    /// Held by the one child that may write.
    pub writer_lock: Arc<tokio::sync::Mutex<()>>,
}

pub struct Child {
    pub id: String,
    /// The profile when the child started. `read_only` is its effective access.
    pub profile: Profile,
    task: String,
    /// Cancelled when the call that the child lives for ends.
    pub cancellation: CancellationToken,
    /// The child's calls share this guard, so the next writer also waits for them.
    _writer_guard: Option<OwnedMutexGuard<()>>,
}

impl Children {
    /// The child lives until the guard is dropped.
    pub fn add_child(
        &self,
        (session, call): (&str, u64),
        profile: Profile,
        task: String,
        writer_lock: Option<OwnedMutexGuard<()>>,
    ) -> (Arc<Child>, tokio_util::sync::DropGuard) {
        let cancellation = CancellationToken::new();
        let guard = cancellation.clone().drop_guard();
        let child = Arc::new(Child {
            id: format!("{session}{SEPARATOR}{call}"),
            profile,
            task,
            cancellation,
            _writer_guard: writer_lock,
        });
        let mut children_by_id = lock(&self.children_by_id);
        children_by_id.retain(|_, child| child.strong_count() > 0);
        children_by_id.insert(child.id.clone(), Arc::downgrade(&child));
        (child, guard)
    }

    pub fn find(&self, id: &str) -> Option<Arc<Child>> {
        lock(&self.children_by_id).get(id).and_then(Weak::upgrade).filter(|child| !child.cancellation.is_cancelled())
    }
}

impl Child {
    /// Returns the profile and the number of the call that started the child, such as "code#3".
    pub fn format_label(&self) -> String {
        format!("{}#{}", self.profile.name, self.id.rsplit(SEPARATOR).next().unwrap_or_default())
    }

    /// Returns `action` as performed by this sub-agent's call of `tool`.
    pub fn restrict_action(&self, tool: &str, action: Action) -> Action {
        let profile = SubAgentProfile::Initial(self.profile.clone());
        Action::InSubAgent { profile, tool: tool.into(), action: Box::new(action) }
    }

    pub fn has_tool(&self, policy: &Policy, tool: &str) -> bool {
        let action = self.restrict_action(tool, Action::AccessWorkspace(Access::Read));
        policy.authorize(&action, &mut EmptyWorkspace(Path::new("/"))).decision != Decision::Deny
    }

    pub fn describe_for_audit(&self) -> SubAgent {
        SubAgent { id: self.id.clone(), profile: self.profile.name.clone(), task: self.task.clone() }
    }
}
