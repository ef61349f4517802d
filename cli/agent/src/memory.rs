//! Reads the workspace's memory file (AGENTS.md) through the daemon.

use paddock_client::{Cancellation, Session};
use paddock_proto::{
    MEMORY_FILES,
    v1::{ErrorCode, Page},
};
use serde_json::json;

use crate::error::Result;

/// Paging stops after this size. The text then ends with the daemon's note on how to read the rest.
const PAGING_LIMIT_BYTES: usize = 32 << 10;

pub struct Memory {
    pub file: &'static str,
    pub text: String,
}

impl Memory {
    /// The inner error is the reason why an existing file could not be read.
    pub async fn read(session: &Session, cancellation: &Cancellation) -> Result<Result<Option<Self>, String>> {
        'files: for file in MEMORY_FILES {
            let (mut text, mut offset) = (String::new(), 1);
            loop {
                let result = session
                    .call_internal_tool("read_file", json!({"path": file, "offset": offset}), cancellation)
                    .await?;
                match result.error {
                    ErrorCode::Unspecified => {}
                    ErrorCode::NotFound => continue 'files,
                    _ => return Ok(Err(result.text)),
                }
                let Page { content_bytes, next_offset } =
                    result.page.unwrap_or(Page { content_bytes: u64::MAX, next_offset: 0 });
                let content = result.text.get(..content_bytes as usize).unwrap_or(&result.text);
                if next_offset > offset && content.ends_with('\n') && text.len() < PAGING_LIMIT_BYTES {
                    (text, offset) = (text + content, next_offset);
                } else {
                    text += if next_offset == 0 { content } else { &result.text };
                    return Ok(Ok((!text.is_empty()).then_some(Self { file, text })));
                }
            }
        }
        Ok(Ok(None))
    }
}
