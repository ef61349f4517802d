//! Lets an account read its own records, and an admin read and verify them all.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_audit::{Directory, Filter, Owner, Reader};
use paddock_proto::v1::{AuditBatch, AuditQuery, AuditReport};
use tokio::sync::{Semaphore, mpsc};

use crate::audit_log::AuditLog;
use crate::error::{BrokerError, Result};
use crate::identity::resolve_caller;
use crate::lifetime::Lifetime;
use crate::peer::Peer;
use crate::runtime::run_blocking;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
const MAX_WORD_BYTES: usize = 4096;
const MAX_TYPES: usize = 64;

/// Limits concurrent log readers, which leaves CPUs and threads for calls.
static READER_SLOTS: Semaphore = Semaphore::const_new(4);

type Batches = mpsc::Sender<Result<AuditBatch>>;

pub async fn read_audit(
    audit_log: &AuditLog,
    lifetime: &Arc<Lifetime>,
    peer: &Peer,
    query: AuditQuery,
) -> Result<mpsc::Receiver<Result<AuditBatch>>> {
    let AuditQuery { user, session, decision, path, host, text_hash, types, follow, .. } = &query;
    let longest = [user, session, decision, path, host, text_hash].into_iter().chain(types).map(String::len).max();
    if types.len() > MAX_TYPES || longest > Some(MAX_WORD_BYTES) {
        return Err(BrokerError::InvalidArgument("a filter is longer than 4 KiB, or there are over 64 types".into()));
    }
    // Bypasses the name cache, because the uid may have just been reassigned.
    let credentials = peer.credentials.clone();
    let own = run_blocking(move || resolve_caller(credentials)).await??.account;
    let owner = (!peer.is_admin).then(|| Owner { uid: own.uid, user: own.name.clone() });
    if owner.is_some() && !user.is_empty() && *user != own.name && user.parse() != Ok(own.uid) {
        return Err(BrokerError::PermissionDenied("only root can read another account's records".into()));
    }
    let (count_guard, follow) = (peer.quota.admit_call()?, *follow);
    let (directory, lifetime) = (audit_log.get_directory(), Arc::clone(lifetime));
    let (batches, stream) = mpsc::channel(2);
    tokio::spawn(async move {
        let sent = tokio::select! {
            sent = send_batches(directory, &lifetime, Filter::new(query, owner), follow, &batches) => sent,
            () = batches.closed() => Ok(()),
        };
        drop(count_guard);
        if let Err(error) = sent {
            let _ = batches.send(Err(error)).await;
        }
    });
    Ok(stream)
}

async fn send_batches(
    directory: Directory,
    lifetime: &Lifetime,
    filter: Filter,
    follow: bool,
    batches: &Batches,
) -> Result<()> {
    let mut state = (Reader::new(directory, filter.since()), filter);
    loop {
        let (slot, read) = (READER_SLOTS.acquire().await, move || {
            let (reader, filter) = &mut state;
            let select = |batch: paddock_audit::Batch| AuditBatch {
                lines: filter.select_lines(&batch.lines).into(),
                starts_file: batch.starts_file.is_some(),
            };
            (reader.read_batch().map(|batch| batch.map(select)), state)
        });
        let batch;
        (batch, state) = run_blocking(read).await?;
        drop(slot);
        match batch.map_err(convert_read_error)? {
            Some(batch) if batch.lines.is_empty() && !batch.starts_file => {}
            Some(batch) => drop(batches.send(Ok(batch)).await),
            None if follow => {
                lifetime.ensure_running()?;
                tokio::time::sleep(FOLLOW_INTERVAL).await;
            }
            None => return Ok(()),
        }
    }
}

pub async fn verify_audit(audit_log: &AuditLog, peer: &Peer, heads: &[String]) -> Result<AuditReport> {
    if !peer.is_admin {
        return Err(BrokerError::PermissionDenied(
            "only root can verify the log, since it holds every account's records".into(),
        ));
    }
    let heads = heads.iter().map(blake3::Hash::from_hex).collect::<Result<Vec<_>, _>>();
    let mut heads =
        heads.map_err(|_| BrokerError::InvalidArgument("a head is a hash of 64 hexadecimal digits".into()))?;
    // The in-memory head detects truncation of the files.
    heads.push(audit_log.get_head().hash);
    let directory = audit_log.get_directory();
    run_blocking(move || paddock_audit::verify_chain(&directory, &heads)).await?.map_err(convert_read_error)
}

fn convert_read_error(error: io::Error) -> BrokerError {
    BrokerError::Internal(format!("cannot read the audit log: {error}"))
}
