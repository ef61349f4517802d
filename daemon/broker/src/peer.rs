//! The account at the other end of a client's connection.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use paddock_ipc::Credentials;

use crate::error::{BrokerError, Result};
use crate::identity::{Caller, resolve_caller, resolve_user};
use crate::quota::AccountQuota;
use crate::runtime::{lock, run_blocking};

/// How long name service results are cached, since the service may be slow.
const NAME_CACHE_TTL: Duration = Duration::from_secs(30);

pub struct Peer {
    pub credentials: Credentials,
    pub quota: Arc<AccountQuota>,
    pub account_name: tokio::sync::OnceCell<String>,
    /// Passed to the launcher, which reads the peer credentials itself.
    pub connection: OwnedFd,
    /// If set, every request on this connection fails with this error.
    pub refusal: Option<BrokerError>,
    /// Whether the account is root, or the one account that the daemon serves.
    pub is_admin: bool,
}

impl Peer {
    pub async fn get_caller(&self) -> Result<Arc<Caller>> {
        let cached = lock(&self.quota.caller).clone();
        let cached =
            cached.filter(|(caller, since)| caller.credentials == self.credentials && since.elapsed() < NAME_CACHE_TTL);
        if let Some((caller, _)) = cached {
            // The uid may have been reassigned, so each connection checks the name once.
            let uid = self.credentials.uid;
            let look_up_name = || async { Ok::<_, BrokerError>(run_blocking(move || resolve_user(uid)).await??.0) };
            if *self.account_name.get_or_try_init(look_up_name).await? == caller.account.name {
                return Ok(caller);
            }
        }
        let credentials = self.credentials.clone();
        let caller = Arc::new(run_blocking(move || resolve_caller(credentials)).await??);
        *lock(&self.quota.caller) = Some((Arc::clone(&caller), Instant::now()));
        Ok(caller)
    }
}
