//! A JSON Lines file with mode 0600. Writes are unbuffered, so a killed run loses no line.

use std::{
    cell::OnceCell,
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use paddock_client::{dirs, escape};
use serde::Serialize;

use crate::error::{Error, Result};

pub struct JsonLinesFile {
    pub path: PathBuf,
    /// Created with the first line.
    file: OnceCell<File>,
}

impl JsonLinesFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: OnceCell::new() }
    }

    pub fn append_line(&self, value: &impl Serialize) -> Result<()> {
        self.write_line(value).map_err(|error| Error::from_write(&self.path, error))
    }

    fn write_line(&self, value: &impl Serialize) -> io::Result<()> {
        let line = escape::to_json_line(value)?;
        let mut file = match self.file.get() {
            Some(file) => file,
            None => {
                self.path.parent().map_or(Ok(()), dirs::create_private_directory)?;
                let file = File::options().append(true).create_new(true).mode(0o600).open(&self.path)?;
                self.file.get_or_init(|| file)
            }
        };
        // Truncate a partial write, as on a full disk, which would corrupt the next line too.
        let length = file.metadata()?.len();
        file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(length)))
    }
}
