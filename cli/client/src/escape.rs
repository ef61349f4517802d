//! Escapes the characters in untrusted text that a terminal would interpret.

/// Control characters, bidirectional formatting characters, and line and paragraph separators.
fn is_terminal_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_characters(text: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if !needs_escape(c) => escaped.push(c),
            '\n' | '\r' | '\t' => escaped.extend(c.escape_default()),
            _ => escaped.extend(c.escape_unicode()),
        }
    }
    escaped
}

/// Escapes multi-line text. Preserves newlines and tabs.
pub fn text(text: &str) -> String {
    escape_characters(&text.replace("\r\n", "\n"), |c| is_terminal_control(c) && c != '\n' && c != '\t')
}

/// Escapes `text` to one line in which every character is visible, including zero-width characters and non-ASCII
/// spaces.
pub fn line(text: &str) -> String {
    // Hangul fillers and the blank Braille pattern count as printable but render as blanks.
    let is_blank = |c| matches!(c, '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}');
    escape_characters(text, |c| is_terminal_control(c) || is_blank(c) || (!c.is_ascii() && c.escape_debug().len() > 1))
}

/// Escapes serialized JSON without changing its value. JSON itself escapes only the ASCII control characters.
pub fn json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_terminal_control(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Serializes `value` as one newline-terminated line of JSON that is safe to display in a terminal.
pub fn to_json_line(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(json(&serde_json::to_string(value)?) + "\n")
}

/// Truncates `text` to `max` characters, and appends an ellipsis if any were removed.
pub fn truncate(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_preserves_layout_and_escapes_controls() {
        assert_eq!(text("a\tb\r\n語👩‍🔬\n"), "a\tb\n語👩‍🔬\n");
        assert_eq!(text("\x1b[2K\rx\u{9b}\u{202e}\x7f"), r"\u{1b}[2K\rx\u{9b}\u{202e}\u{7f}");
    }

    #[test]
    fn invisible_characters_are_escaped() {
        assert_eq!(line("é 'a\"\\\u{200b}\u{a0}\u{e0041}\r\n"), r#"é 'a"\\u{200b}\u{a0}\u{e0041}\r\n"#);
    }

    #[test]
    fn escaped_json_has_the_same_value() {
        let value = "\x1b\u{9b}\u{202e}語";
        let escaped = json(&serde_json::to_string(value).unwrap());
        assert_eq!(escaped, r#""\u001b\u009b\u202e語""#);
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), value);
    }
}
