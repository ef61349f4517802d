//! Converts an MCP tool result to text for a model.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

const UNKNOWN: &str = "[content of an unknown kind]";

pub fn format_result(result: CallToolResult) -> String {
    let has_text = result.content.iter().any(|block| block.as_text().is_some());
    let structured = result.structured_content.filter(|_| !has_text).map(|value| value.to_string());
    let text = result.content.into_iter().map(format_block).chain(structured).collect::<Vec<_>>().join("\n");
    if text.is_empty() { "[no output]".into() } else { text }
}

fn format_block(block: ContentBlock) -> String {
    let binary = |what: &str, base64: &str| format!("[{what:.200} of about {} bytes, not shown]", base64.len() / 4 * 3);
    match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(image) => binary(&image.mime_type, &image.data),
        ContentBlock::Audio(audio) => binary(&audio.mime_type, &audio.data),
        ContentBlock::ResourceLink(link) => format!("[{}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[{uri}]\n{text}"),
            ResourceContents::BlobResourceContents { uri, blob, .. } => binary(&uri, &blob),
            _ => UNKNOWN.into(),
        },
        _ => UNKNOWN.into(),
    }
}
