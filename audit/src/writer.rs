//! Appending, rotation and retention. A record is written completely, in one call, or not at all.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::{AtFlags, OFlags, StatxFlags};

use crate::chain::Head;
use crate::directory::{Directory, format_file_name};
use crate::entry::Entry;
use crate::event::{Event, EventType, Identity, LogExpired, LogStarted, Text};
use crate::quota::Quota;
use crate::recovery::{RecoveredState, recover_log};
use crate::space::Space;
use crate::usage::{Owner, Usage};

/// With a retention, a file is rotated at this age, so that an idle log expires too.
const MAX_FILE_AGE: Duration = Duration::from_secs(24 * 60 * 60);
/// The largest script or goal fits, even if redaction has lengthened it.
const MAX_TEXT_BYTES: usize = 4 << 20;
const RETAINED_BUFFER_BYTES: usize = 64 << 10;

pub struct Log {
    directory: Directory,
    writer: Mutex<Writer>,
}

struct Writer {
    file: Arc<File>,
    file_number: u64,
    /// The length of the complete lines. After a failed write the file can be longer.
    size: u64,
    has_partial_write: bool,
    is_synced: bool,
    start_time: Timestamp,
    head: Head,
    /// The texts that the current file holds.
    texts: HashSet<(Option<Owner>, blake3::Hash)>,
    space: Space,
    usage: Usage,
    quota: Quota,
    buffer: Vec<u8>,
    rotate_size: u64,
    retention: Option<Duration>,
}

impl Log {
    /// The caller must ensure that no other process writes to `directory`. Succeeds on a full disk.
    pub fn open(directory: Directory) -> io::Result<Self> {
        let RecoveredState { head, file, partial_line } = recover_log(&directory)?;
        let usage = Usage::load(&directory)?;
        let (file_number, file) = file.map_or_else(|| create_file(&directory, head), Ok)?;
        let size = file.metadata()?.len();
        let mut writer = Writer {
            size,
            space: Space::reserve(&file, size),
            file: Arc::new(file),
            file_number,
            has_partial_write: false,
            is_synced: false,
            start_time: directory.read_start_time(file_number).unwrap_or_else(Timestamp::now),
            head,
            texts: HashSet::new(),
            usage,
            quota: Quota::default(),
            buffer: Vec::new(),
            rotate_size: u64::MAX,
            retention: None,
        };
        ignore_full_disk(writer.write_header())?;
        let log = Self { directory, writer: Mutex::new(writer) };
        if !partial_line.is_empty() {
            ignore_full_disk(log.append(&Entry::encode_recovery(&partial_line)))?;
        }
        Ok(log)
    }

    pub fn configure(&self, rotate_size: u64, retention: Option<Duration>) {
        let mut writer = self.lock_writer();
        (writer.rotate_size, writer.retention) = (rotate_size, retention);
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn head(&self) -> Head {
        self.lock_writer().head
    }

    /// Returns how many bytes of the log `owner`'s records occupy.
    pub fn get_usage(&self, owner: &Owner) -> u64 {
        self.lock_writer().usage.get_total(owner)
    }

    /// Appends `entry`, preceded by those of its texts that the current file does not yet hold for its account. Both
    /// count toward the account's share; past it, the error holds a `ShareExceeded`.
    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let writer = &mut *self.lock_writer();
        writer.remove_partial_write()?;
        // Records that are appended to a deleted file would be lost.
        if writer.is_deleted()? || writer.is_rotation_due() {
            writer.rotate(&self.directory)?;
        }
        writer.write_header()?;
        let (mut head, now, mut new_texts) = (writer.head, Timestamp::now(), Vec::new());
        writer.buffer.clear();
        let owner = Owner::find_in_json(entry.as_bytes());
        for content in entry.texts.iter().filter(|content| content.len() <= MAX_TEXT_BYTES) {
            let key = (owner.clone(), blake3::hash(content));
            if !writer.texts.contains(&key) && !new_texts.contains(&key) {
                let identity = owner.as_ref().map_or_default(|owner| Identity::for_account(&owner.user, owner.uid));
                let text = Entry::encode_verbatim(&identity, &Event::Text(Text::new(content, &key.1)));
                head.append_line(&mut writer.buffer, now, &text)?;
                new_texts.push(key);
            }
        }
        head.append_line(&mut writer.buffer, now, entry)?;
        let admitted = writer.admit_buffer(owner.as_ref(), entry.event_type);
        let written = admitted.and_then(|()| writer.write_buffer(head, owner));
        writer.buffer.clear();
        writer.buffer.shrink_to(RETAINED_BUFFER_BYTES);
        written.map(|()| writer.texts.extend(new_texts))
    }

    /// Flushes every appended record to disk.
    pub fn sync(&self) -> io::Result<()> {
        let mut writer = self.lock_writer();
        writer.usage.save_caches(&self.directory);
        let unsynced = (!std::mem::replace(&mut writer.is_synced, true)).then(|| Arc::clone(&writer.file));
        drop(writer);
        let synced = unsynced.map_or(Ok(()), |file| file.sync_data().and_then(|()| self.directory.sync()));
        synced.inspect_err(|_| self.lock_writer().is_synced = false)
    }

    /// Deletes the files whose records are all older than the retention, after it has written a `log_expired` record.
    pub fn expire(&self, now: Timestamp) -> io::Result<()> {
        let mut writer = self.lock_writer();
        writer.usage.remove_deleted_files(&self.directory)?;
        let Some(retention) = writer.retention else { return Ok(()) };
        let is_older = |time: Timestamp, max_age| {
            Duration::try_from(now.duration_since(time)).is_ok_and(|actual| actual > max_age)
        };
        if writer.size > 0 && is_older(writer.start_time, retention.min(MAX_FILE_AGE)) {
            writer.remove_partial_write().and_then(|()| writer.rotate(&self.directory))?;
        }
        drop(writer);
        let files = self.directory.list_files()?;
        let has_expired =
            |pair: &&[u64]| self.directory.read_start_time(pair[1]).is_some_and(|end| is_older(end, retention));
        let (expired, kept) = files.split_at(files.windows(2).take_while(has_expired).count());
        let (Some(_), Some(&kept_from)) = (expired.first(), kept.first()) else { return Ok(()) };
        let files = expired.iter().map(|number| format_file_name(*number)).collect();
        let event = Event::LogExpired(LogExpired { files, kept_from });
        self.append(&Entry::encode_verbatim(&Identity::default(), &event))?;
        self.sync()?;
        expired.iter().try_for_each(|number| self.directory.remove_file(*number))?;
        self.lock_writer().usage.remove_deleted_files(&self.directory)
    }

    fn lock_writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    /// Avoids `fstat`: after a file's times are read, the next write needs a slower, fine-grained timestamp.
    fn is_deleted(&self) -> io::Result<bool> {
        Ok(rustix::fs::statx(&self.file, c"", AtFlags::EMPTY_PATH, StatxFlags::NLINK)?.stx_nlink == 0)
    }

    fn remove_partial_write(&mut self) -> io::Result<()> {
        if self.has_partial_write {
            // Truncation also releases the reserve.
            self.file.set_len(self.size)?;
            self.has_partial_write = false;
            self.refresh_space();
        }
        Ok(())
    }

    fn refresh_space(&mut self) {
        self.space = Space::reserve(&self.file, self.size);
    }

    /// On a full disk the current file keeps growing, since it holds the reserve.
    fn is_rotation_due(&mut self) -> bool {
        self.size >= self.rotate_size && {
            self.refresh_space();
            self.space.can_reserve_again()
        }
    }

    fn admit_buffer(&mut self, owner: Option<&Owner>, event_type: EventType) -> io::Result<()> {
        let length = self.buffer.len() as u64;
        if self.space.is_stale(self.size + length) {
            self.refresh_space();
        }
        let Some(owner) = owner else { return Ok(()) };
        let used_bytes = self.usage.get_total(owner);
        if used_bytes + length > self.space.get_available_bytes(self.size) {
            // Space may have been freed since the last measurement.
            self.refresh_space();
        }
        let admitted =
            self.quota.admit_record(owner, event_type, length, used_bytes, self.space.get_available_bytes(self.size));
        admitted.map_err(|refusal| io::Error::new(io::ErrorKind::QuotaExceeded, refusal))
    }

    /// Appends `buffer`, whose last record is `head`.
    fn write_buffer(&mut self, head: Head, owner: Option<Owner>) -> io::Result<()> {
        if let Err(error) = (&*self.file).write_all(&self.buffer) {
            self.has_partial_write = true;
            // If this fails too, the next append tries again.
            let _ = self.remove_partial_write();
            return Err(error);
        }
        let length = self.buffer.len() as u64;
        (self.head, self.size, self.is_synced) = (head, self.size + length, false);
        self.usage.add_bytes(self.file_number, owner, length);
        Ok(())
    }

    /// Writes the `log_started` record if the file is empty.
    fn write_header(&mut self) -> io::Result<()> {
        if self.size > 0 {
            return Ok(());
        }
        let mut head = self.head;
        let event = Event::LogStarted(LogStarted { previous: head.hash.to_string() });
        self.buffer.clear();
        self.start_time = Timestamp::now();
        head.append_line(&mut self.buffer, self.start_time, &Entry::encode_verbatim(&Identity::default(), &event))?;
        self.write_buffer(head, None)
    }

    fn rotate(&mut self, directory: &Directory) -> io::Result<()> {
        self.file.sync_data()?;
        let (file_number, file) = create_file(directory, self.head)?;
        // The new file takes what is free first, so that the log is never without a reserve if that can be avoided.
        Space::reserve(&file, 0);
        let _ = self.file.set_len(self.size);
        (self.file_number, self.file, self.size) = (file_number, Arc::new(file), 0);
        self.refresh_space();
        self.texts.clear();
        self.write_header()
    }
}

/// Creates the file for the records after `head`, and returns it with its number.
fn create_file(directory: &Directory, head: Head) -> io::Result<(u64, File)> {
    let file_number = head.seq.saturating_add(1);
    directory.remove_usage_cache(file_number);
    Ok((
        file_number,
        directory.open_file(file_number, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL)?,
    ))
}

/// For a record whose loss must not keep the daemon from starting.
pub fn ignore_full_disk(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => Ok(()),
        other => other,
    }
}
