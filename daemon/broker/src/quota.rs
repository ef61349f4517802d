//! Per-account limits on connections, sessions, calls and requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use nix::unistd::Uid;
use paddock_policy::Limits;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::error::{BrokerError, Result};
use crate::identity::Caller;
use crate::lifetime::{Gauge, GaugeGuard, Lifetime, STOPPING};
use crate::runtime::lock;
use crate::undo_locks::UndoLocks;

const MAX_DNS_LOOKUPS: usize = 8;

pub struct Quotas {
    /// For an account whose policy has not been resolved yet.
    default_limits: Limits,
    quotas: Mutex<HashMap<Uid, Arc<AccountQuota>>>,
}

/// One account's limits and current usage.
pub struct AccountQuota {
    pub connections: TaskTracker,
    sessions: Gauge,
    queued_sessions: TaskTracker,
    /// Held by the first queued session. tokio grants it in FIFO order.
    queue_head: tokio::sync::Mutex<()>,
    pub calls: TaskTracker,
    network_connections: TaskTracker,
    /// Limits concurrent DNS lookups.
    pub dns_lookups: Arc<tokio::sync::Semaphore>,
    limits: Mutex<Limits>,
    /// The token bucket for requests, and the time of its last refill.
    credit: Mutex<(f64, Instant)>,
    /// The bytes that in-flight requests may still reserve.
    pub request_memory: Arc<tokio::sync::Semaphore>,
    /// The last name service result, and when it was resolved.
    pub caller: Mutex<Option<(Arc<Caller>, Instant)>>,
    pub undo_locks: UndoLocks,
}

impl Quotas {
    pub fn new(default_limits: Limits) -> Self {
        Self { default_limits, quotas: Mutex::default() }
    }

    pub fn get_quota(&self, uid: Uid) -> Arc<AccountQuota> {
        let new = || AccountQuota {
            connections: TaskTracker::new(),
            sessions: Gauge::default(),
            queued_sessions: TaskTracker::new(),
            queue_head: Default::default(),
            calls: TaskTracker::new(),
            network_connections: TaskTracker::new(),
            dns_lookups: Arc::new(tokio::sync::Semaphore::new(MAX_DNS_LOOKUPS)),
            limits: Mutex::new(self.default_limits.clone()),
            credit: Mutex::new((f64::MAX, Instant::now())),
            request_memory: Arc::new(tokio::sync::Semaphore::new(4 * paddock_proto::MAX_MESSAGE_BYTES)),
            caller: Mutex::default(),
            undo_locks: UndoLocks::default(),
        };
        Arc::clone(lock(&self.quotas).entry(uid).or_insert_with(|| Arc::new(new())))
    }
}

impl AccountQuota {
    pub fn get_limits(&self) -> Limits {
        lock(&self.limits).clone()
    }

    pub fn set_limits(&self, limits: &Limits) {
        lock(&self.limits).clone_from(limits);
        // A raised limit admits queued sessions.
        self.sessions.notify_subscribers();
    }

    pub fn admit_request(&self) -> Result<()> {
        let rate = lock(&self.limits).requests_per_second as f64;
        let (credit, as_of) = &mut *lock(&self.credit);
        let now = Instant::now();
        *credit = (*credit + rate * (now - std::mem::replace(as_of, now)).as_secs_f64()).min(rate);
        if *credit < 1.0 {
            let message = format!("your account is over limits.requests_per_second ({rate}); slow down");
            return Err(BrokerError::ResourceExhausted(message));
        }
        *credit -= 1.0;
        Ok(())
    }

    /// Fails with `SessionLimit` if the session must go through `wait_for_session_slot`.
    pub fn admit_session(&self) -> Result<GaugeGuard> {
        let max = lock(&self.limits).sessions;
        if self.queued_sessions.is_empty() && (self.sessions.count() as u64) < max {
            return Ok(self.sessions.increment());
        }
        Err(BrokerError::SessionLimit(max))
    }

    /// Queues for at most `limits.session_wait`. Dropping the future leaves the queue.
    pub async fn wait_for_session_slot(&self, lifetime: &Lifetime) -> Result<GaugeGuard> {
        let Limits { sessions, session_wait, connections, .. } = self.get_limits();
        let refuse = |detail: String| {
            let limit = BrokerError::SessionLimit(sessions);
            BrokerError::ResourceExhausted(format!("{limit}, and {detail}; see `paddock ps`"))
        };
        // Each queued session occupies a connection, and `paddock kill` needs one too.
        let max_queued = connections - connections / 4;
        if self.queued_sessions.len() as u64 >= max_queued {
            return Err(refuse(format!("{max_queued} are queued, which is three quarters of limits.connections")));
        }
        let _count_guard = self.queued_sessions.token();
        let acquire = async {
            let _head = self.queue_head.lock().await;
            let _ = self.sessions.subscribe().wait_for(|count| (*count as u64) < lock(&self.limits).sessions).await;
            self.sessions.increment()
        };
        tokio::select! {
            biased;
            () = lifetime.shutdown.cancelled() => Err(BrokerError::Unavailable(STOPPING.into())),
            slot = acquire => Ok(slot),
            () = tokio::time::sleep(session_wait) => {
                Err(refuse(format!("no slot became free within limits.session_wait ({session_wait:?})")))
            }
        }
    }

    pub fn admit_call(&self) -> Result<TaskTrackerToken> {
        acquire_slot(&self.calls, lock(&self.limits).jobs, "calls and jobs running", "jobs")
    }

    pub fn admit_network_connection(&self) -> Result<TaskTrackerToken> {
        let max = lock(&self.limits).network_connections;
        acquire_slot(&self.network_connections, max, "network connections open", "network_connections")
    }
}

fn acquire_slot(tracker: &TaskTracker, max: u64, things: &str, key: &str) -> Result<TaskTrackerToken> {
    if (tracker.len() as u64) < max {
        return Ok(tracker.token());
    }
    let message = format!("your account has {max} {things}, which is all that limits.{key} allows; see `paddock ps`");
    Err(BrokerError::ResourceExhausted(message))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn create_quotas(limits: &str) -> Quotas {
        let document = paddock_policy::Document::parse("policy", format!("[limits]\n{limits}").as_bytes()).unwrap();
        let policy = paddock_policy::Policy::resolve(&[document], &[], &paddock_policy::Account::anonymous()).unwrap();
        Quotas::new(policy.limits().clone())
    }

    #[test]
    fn session_limit_is_per_account_and_released_on_drop() {
        let quotas = create_quotas("sessions = 1");
        let admit_session = |uid| quotas.get_quota(Uid::from_raw(uid)).admit_session();
        let first = admit_session(1000).unwrap();
        assert!(matches!(admit_session(1000), Err(BrokerError::SessionLimit(1))));
        assert!(admit_session(1001).is_ok());
        drop(first);
        assert!(admit_session(1000).is_ok());
    }

    #[tokio::test]
    async fn session_queue_is_fifo_bounded_and_cancellable() {
        let quota = create_quotas("sessions = 1\nconnections = 4").get_quota(Uid::from_raw(1000));
        let (lifetime, open) = (Lifetime::default(), quota.admit_session().unwrap());
        let [mut cancelled, mut second, mut third] = [(); 3].map(|()| Box::pin(quota.wait_for_session_slot(&lifetime)));
        for waiter in [&mut cancelled, &mut second, &mut third] {
            assert!(waiter.now_or_never().is_none());
        }
        let refusal = quota.wait_for_session_slot(&lifetime).await.err().unwrap();
        assert!(refusal.to_string().contains("3 are queued"), "{refusal}");

        drop((cancelled, open));
        assert!(quota.admit_session().is_err() && (&mut third).now_or_never().is_none());
        let _second = second.await.unwrap();
        assert!((&mut third).now_or_never().is_none());
        quota.set_limits(&Limits { sessions: 2, ..quota.get_limits() });
        assert!(third.await.is_ok());
    }

    #[test]
    fn lowered_limit_counts_running_calls() {
        let quota = create_quotas("jobs = 5").get_quota(Uid::from_raw(1000));
        let _running = [quota.admit_call().unwrap(), quota.admit_call().unwrap()];
        quota.set_limits(&Limits { jobs: 2, ..quota.get_limits() });
        assert!(quota.admit_call().unwrap_err().to_string().contains("limits.jobs"));
    }

    #[test]
    fn request_burst_is_limited_to_the_rate_and_refills() {
        let quota = create_quotas("").get_quota(Uid::from_raw(1000));
        quota.set_limits(&Limits { requests_per_second: 2, ..quota.get_limits() });
        let count_admitted = || (0..10).filter(|_| quota.admit_request().is_ok()).count();
        assert_eq!(count_admitted(), 2);
        lock(&quota.credit).1 -= std::time::Duration::from_secs(5);
        assert_eq!(count_admitted(), 2);
    }
}
