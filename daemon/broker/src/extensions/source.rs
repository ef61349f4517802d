//! Helpers for reading an extension's files.

use std::io::Read;

use paddock_policy::Access;
use paddock_proto::v1::ExtensionSource;
use serde::Deserialize;

use crate::error::Result;

const MAX_TEXT_BYTES: usize = 1 << 20;

/// The access that a manifest or a server's entry asks for.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeclaredAccess {
    Read,
    Write,
}

impl From<DeclaredAccess> for Access {
    fn from(declared: DeclaredAccess) -> Self {
        match declared {
            DeclaredAccess::Read => Self::Read,
            DeclaredAccess::Write => Self::Write,
        }
    }
}

/// Returns a shell line that expands to exactly `words`.
pub fn quote_words(words: &[String]) -> String {
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default()
}

pub fn decode_file(content: &[u8]) -> String {
    let mut bytes = Vec::new();
    // Reading from memory cannot fail.
    let _ = paddock_messages::text::decode_text(content).read_to_end(&mut bytes);
    String::from_utf8_lossy_owned(bytes)
}

pub fn read_source_text(source: &ExtensionSource, name: &str) -> Result<String, String> {
    match source.files.iter().find(|file| file.path == name) {
        _ if !source.problem.is_empty() => Err(source.problem.clone()),
        Some(file) if file.content.len() <= MAX_TEXT_BYTES => Ok(decode_file(&file.content)),
        Some(_) => Err(format!("{} is larger than 1 MiB", if name.is_empty() { "it" } else { name })),
        None => Err(format!("it has no {name}")),
    }
}

pub fn get_directory_name(source: &ExtensionSource) -> &str {
    source.path.rsplit('/').next().unwrap_or_default()
}
