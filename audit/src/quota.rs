//! Decides whether an account may append a record.
//!
//! An account's share equals the space that is left for the log, so it can occupy at most half of what it finds. Past
//! that it may add small records, up to a fraction of the remaining space. That overdraft also keeps an account with a
//! long history working when something else has filled the disk.

use std::collections::HashMap;
use std::fmt;

use crate::event::EventType;
use crate::usage::Owner;

const SMALL_RECORD_BYTES: u64 = 16 << 10;
const OVERDRAFT_DIVISOR: u64 = 4;
/// Records of what has already happened get a larger overdraft, so that an admitted call gets its result.
const OUTCOME_OVERDRAFT_DIVISOR: u64 = 2;
const OUTCOME_TYPES: &[EventType] =
    &[EventType::Result, EventType::JobStarted, EventType::JobEnded, EventType::Network, EventType::SessionClosed];
/// Only an administrator causes these.
const EXEMPT_TYPES: &[EventType] = &[EventType::PolicyLoaded, EventType::PolicyRejected];

/// The payload of the `io::Error` with which `Log::append` refuses an account's record.
#[derive(Debug)]
pub struct ShareExceeded {
    user: String,
    used_bytes: u64,
    share_bytes: u64,
    record_bytes: u64,
    allows_small_records: bool,
}

impl fmt::Display for ShareExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [used, share, record] =
            [self.used_bytes, self.share_bytes, self.record_bytes].map(|bytes| bytes.div_ceil(1024));
        write!(
            f,
            "the account {} has used its share of the audit log: it occupies {used} KiB, this record needs {record} KiB, \
             and the share is {share} KiB (the space left for the log). ",
            self.user
        )?;
        if self.allows_small_records {
            write!(f, "Calls with under {} KiB of arguments and scripts still run. ", SMALL_RECORD_BYTES >> 10)?;
        }
        write!(
            f,
            "To restore the share, free space on the daemon's state disk, or have audit.retention set or shortened"
        )
    }
}

impl std::error::Error for ShareExceeded {}

#[derive(Default)]
pub(crate) struct Quota {
    /// The bytes that each account has appended since it exceeded its share.
    overdrafts: HashMap<Owner, u64>,
}

impl Quota {
    pub fn admit_record(
        &mut self,
        owner: &Owner,
        event_type: EventType,
        record_bytes: u64,
        used_bytes: u64,
        available_bytes: u64,
    ) -> Result<(), ShareExceeded> {
        if EXEMPT_TYPES.contains(&event_type) {
            return Ok(());
        }
        if used_bytes + record_bytes <= available_bytes {
            self.overdrafts.remove(owner);
            return Ok(());
        }
        let overdraft = self.overdrafts.entry(owner.clone()).or_default();
        let is_outcome = OUTCOME_TYPES.contains(&event_type);
        let limit = available_bytes / if is_outcome { OUTCOME_OVERDRAFT_DIVISOR } else { OVERDRAFT_DIVISOR };
        // A session is needed to clean up, whatever the size of its policy.
        let has_allowed_size =
            record_bytes <= SMALL_RECORD_BYTES || is_outcome || event_type == EventType::SessionOpened;
        if has_allowed_size && *overdraft + record_bytes <= limit {
            *overdraft += record_bytes;
            return Ok(());
        }
        Err(ShareExceeded {
            user: owner.user.clone(),
            used_bytes,
            share_bytes: available_bytes,
            record_bytes,
            allows_small_records: *overdraft + SMALL_RECORD_BYTES <= available_bytes / OVERDRAFT_DIVISOR,
        })
    }
}
