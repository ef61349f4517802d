//! Object IDs as text.

pub fn format_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns `None` for an empty `text` too.
pub fn parse_hex(text: &[u8]) -> Option<Vec<u8>> {
    let (pairs @ [_, ..], []) = text.as_chunks() else { return None };
    let parse_digit = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    pairs.iter().map(|&[high, low]| Some(parse_digit(high)? << 4 | parse_digit(low)?)).collect()
}
