//! Applies a new policy to the daemon and to every open session atomically.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use paddock_audit::event::{Event, Identity, PolicyLoaded, PolicyRejected};
use paddock_ipc::{ResultExt, launcher};
use paddock_policy::{Account, Policy, SourceFile, check_files, check_patterns};
use paddock_proto::v1::{PolicySource, ReloadPolicyResponse};
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{BrokerError, Result};
use crate::peer::Peer;
use crate::policy_store::{parse_policy_source, validate_policy};
use crate::runtime::run_blocking;
use crate::session_manager::{SessionManager, reapply_policy};

const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// How long the files must stay unchanged, and how often that is tried.
const STABLE_INTERVAL: Duration = Duration::from_millis(100);
const MAX_READ_ATTEMPTS: usize = 10;

pub struct Reloader {
    /// The channel to the launcher, which reads the policy files. The mutex serializes reloads.
    launcher: tokio::sync::Mutex<Arc<UnixStream>>,
    manager: Arc<SessionManager>,
}

impl Reloader {
    pub fn new(launcher: UnixStream, manager: Arc<SessionManager>) -> Self {
        Self { launcher: Arc::new(launcher).into(), manager }
    }

    pub fn reload_on_sighup(self: Arc<Self>) -> Result<()> {
        let mut hangup = signal(SignalKind::hangup()).context("listen for signals")?;
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                if self.manager.policy.is_binding() {
                    // `reload` logs and audits the outcome.
                    let _ = self.reload(&Identity::default(), Some("SIGHUP".into()), None).await;
                }
            }
        });
        Ok(())
    }

    pub async fn reload_on_request(
        &self,
        peer: &Peer,
        user_policy: Option<PolicySource>,
    ) -> Result<ReloadPolicyResponse> {
        if !peer.is_admin {
            return Err(BrokerError::PermissionDenied("only root can reload the daemon's policy".into()));
        }
        let Account { name, uid, .. } = &peer.get_caller().await?.account;
        self.reload(&Identity::for_account(name, *uid), None, user_policy).await
    }

    /// A daemon without its own policy applies `user_policy` instead, as the user layer of every session.
    async fn reload(
        &self,
        requester: &Identity,
        reason: Option<String>,
        user_policy: Option<PolicySource>,
    ) -> Result<ReloadPolicyResponse> {
        let (manager, launcher_guard) = (&self.manager, self.launcher.lock().await);
        let (launcher, is_binding) = (Arc::clone(&launcher_guard), manager.policy.is_binding());
        let load = run_blocking(move || {
            let documents = match is_binding {
                true => check_files(Vec::new(), read_stable_files(&launcher)?.into_iter().map(Ok))?,
                false => user_policy.iter().map(parse_policy_source).collect::<Result<_>>()?,
            };
            check_patterns(&documents, &[], &Account::anonymous())?;
            Result::Ok((
                validate_policy(&documents)?,
                Policy::resolve(&documents, &[], &Account::anonymous())?,
                documents,
            ))
        });
        let hung = || Ok(Err(BrokerError::FailedPrecondition("the policy's files did not answer in time".into())));
        let loaded = tokio::time::timeout(READ_TIMEOUT, load).await.unwrap_or_else(|_| hung())?;
        let ((tests, warnings), policy, documents) = loaded.map_err(|failure: BrokerError| {
            let message = format!("the last good policy stays in force: {failure}");
            tracing::error!("{message}");
            let rejected = PolicyRejected { reason: reason.clone(), text: failure.to_string() };
            manager.audit_log.record_or_warn(requester, Event::PolicyRejected(rejected));
            BrokerError::FailedPrecondition(message)
        })?;

        let files: Vec<_> = documents.iter().map(|document| document.name().to_owned()).collect();
        let loaded = PolicyLoaded { reason, policy: policy.hash(), files: files.clone() };
        // A full disk must not keep an admin from tightening the policy.
        manager.audit_log.record_or_warn(requester, Event::PolicyLoaded(loaded));
        // Nothing is awaited from here on, so no call sees one session changed and another not.
        manager.audit_log.configure(&policy);
        let previous = manager.policy.for_account(&Account::anonymous()).ok().filter(|_| is_binding);
        let removed_rules = previous.map_or_default(|previous| policy.describe_removed_rules(&previous));
        removed_rules.iter().for_each(|warning| tracing::warn!("{warning}"));
        let user = (!is_binding).then(|| documents.clone());
        if is_binding {
            manager.policy.replace(documents);
        }
        let sessions = manager.sessions.list_all();
        let ended = sessions.iter().filter(|session| !reapply_policy(&manager.policy, session, user.as_deref()));
        let ended_sessions: Vec<_> = ended.map(|session| session.id.clone()).collect();
        tracing::info!("reloaded the policy ({}), which ended {} sessions", policy.hash(), ended_sessions.len());
        Ok(ReloadPolicyResponse {
            policy_hash: policy.hash(),
            files,
            tests: tests as u32,
            warnings: warnings.iter().map(ToString::to_string).chain(removed_rules).collect(),
            kept_sessions: (sessions.len() - ended_sessions.len()) as u32,
            ended_sessions,
        })
    }
}

/// A file that is being written is often valid TOML without its last rules, so two reads must agree.
fn read_stable_files(launcher: &UnixStream) -> Result<Vec<SourceFile>> {
    let mut previous = launcher::request_policy(launcher)?;
    for _ in 0..MAX_READ_ATTEMPTS {
        std::thread::sleep(STABLE_INTERVAL);
        let current = launcher::request_policy(launcher)?;
        if current == previous {
            return Ok(current);
        }
        previous = current;
    }
    Err(BrokerError::InvalidArgument(
        "the policy's files are still being written; reload when they are complete".into(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn policy_that_fails_its_own_test_is_rejected() {
        let validate = |expected: &str| {
            let text = format!("commands.deny = ['ls']\n[[test]]\ncommand = 'ls'\nexpect = '{expected}'");
            validate_policy(&[paddock_policy::Document::parse("policy", text.as_bytes()).unwrap()])
                .map(|(test_count, _)| test_count)
        };
        assert_eq!(validate("deny").unwrap(), 1);
        assert!(validate("allow").unwrap_err().to_string().contains("fails 1 of its tests"));
    }
}
