//! Detects whether another session wrote to the workspace concurrently.

use std::io;
use std::os::unix::fs::FileExt;

use super::lock::LockFile;
use super::log::generate_random_id;

/// Each writer holds a shared lock on one file, and overwrites it with a random ID when it registers.
pub struct WriterRegistration {
    file: LockFile,
    writer_id: [u8; 8],
    was_first: bool,
}

impl WriterRegistration {
    pub(super) fn register(file: LockFile) -> io::Result<Self> {
        let writer_id = generate_random_id().to_le_bytes();
        let was_first = file.try_lock().is_ok();
        file.lock_shared()?;
        file.write_all_at(&writer_id, 0)?;
        Ok(Self { file, writer_id, was_first })
    }

    pub fn was_only_writer(&self) -> bool {
        let mut last_writer_id = [0; 8];
        self.was_first && self.file.read_exact_at(&mut last_writer_id, 0).is_ok() && last_writer_id == self.writer_id
    }
}
