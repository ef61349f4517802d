//! Filters a sandboxed program's escape sequences, so that it can only draw on the user's terminal.
//!
//! Terminals also have sequences that access the clipboard, transfer files, print, or report the title as input. Only
//! complete, validated sequences pass, so the terminal never parses a partial one.

use std::{collections::BTreeMap, mem};

use crate::terminal::utf8::Utf8Decoder;

const ESC: char = '\x1b';
const BELL: char = '\x07';
const MAX_SEQUENCE_BYTES: usize = 4096;

/// Allowed OSC commands: the title, hyperlinks and shell prompt markers.
const ALLOWED_OSC_COMMANDS: &[&str] = &["0", "1", "2", "8", "133"];
/// Allowed OSC queries: the foreground, background and cursor colours.
const ALLOWED_OSC_QUERIES: &[&str] = &["10;?", "11;?", "12;?"];
/// The size in pixels or characters, and saving or restoring the title.
const WINDOW_OPERATIONS: &[&str] = &["14", "16", "18", "22", "23"];

/// DEC private modes that are restored at exit, grouped by their default state: cursor keys, autowrap, cursor
/// visibility, the alternate screen, mouse and focus reporting, bracketed paste and synchronized output.
const RESTORED_MODES: &[(bool, &[u16])] =
    &[(true, &[7, 25]), (false, &[1, 47, 1047, 1049, 9, 1000, 1002, 1003, 1004, 1006, 2004, 2026])];

#[derive(Default)]
pub struct SequenceFilter {
    decoder: Utf8Decoder,
    /// An escape sequence that has not ended yet.
    sequence: String,
    modes: BTreeMap<u16, bool>,
    is_styled: bool,
    /// The depth of the kitty keyboard protocol stack.
    keyboard_stack_depth: usize,
}

impl SequenceFilter {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let mut output = String::with_capacity(bytes.len());
        self.decoder.decode(bytes).chars().for_each(|c| self.process_character(c, &mut output));
        output
    }

    /// Returns the sequences that restore the modes that the program left changed.
    pub fn finish(self) -> String {
        let defaults = RESTORED_MODES.iter().flat_map(|(is_on, modes)| modes.iter().map(move |mode| (mode, is_on)));
        let changed = defaults.filter(|(mode, is_on)| self.modes.get(mode).is_some_and(|now| now != *is_on));
        let modes: String =
            changed.map(|(mode, is_on)| format!("\x1b[?{mode}{}", if *is_on { 'h' } else { 'l' })).collect();
        "\x1b[<u".repeat(self.keyboard_stack_depth) + &modes + if self.is_styled { "\x1b[m" } else { "" }
    }

    fn process_character(&mut self, c: char, output: &mut String) {
        let is_string = matches!(self.sequence.as_bytes(), [_, b']' | b'P' | b'X' | b'^' | b'_' | b'k', ..]);
        let is_control_sequence = self.sequence.starts_with("\x1b[");
        match c {
            // C1 control characters, and ENQ, which requests the answerback message.
            '\u{80}'..='\u{9f}' | '\x05' => {}
            ESC | BELL if is_string => {
                let string = mem::take(&mut self.sequence);
                if string.len() < MAX_SEQUENCE_BYTES && string.strip_prefix("\x1b]").is_some_and(is_allowed_osc) {
                    output.extend([string.as_str(), if c == BELL { "\x07" } else { "\x1b\\" }]);
                }
                self.sequence.extend((c == ESC).then_some(ESC));
            }
            ESC => self.sequence = ESC.into(),
            _ if self.sequence.is_empty() => output.push(c),
            // An unterminated control string discards only the rest of its line.
            _ if c.is_control() => {
                self.sequence.clear();
                output.push(c);
            }
            _ if self.sequence.len() >= MAX_SEQUENCE_BYTES => {}
            _ if is_string => self.sequence.push(c),
            '[' | ']' | 'P' | 'X' | '^' | '_' | 'k' if self.sequence.len() == 1 => self.sequence.push(c),
            ' '..='/' => self.sequence.push(c),
            '0'..='?' if is_control_sequence => self.sequence.push(c),
            _ => {
                let sequence = mem::take(&mut self.sequence);
                let is_allowed = match sequence.strip_prefix("\x1b[") {
                    Some(parameters) => self.track_control_sequence(parameters, c),
                    // ST was already emitted or dropped with its control string.
                    None => c != '\\',
                };
                if is_allowed && c.is_ascii() {
                    output.push_str(&sequence);
                    output.push(c);
                }
            }
        }
    }

    /// Tracks the state that a CSI sequence changes. Returns false if the sequence must be dropped.
    fn track_control_sequence(&mut self, parameters: &str, last: char) -> bool {
        match (last, parameters.split_at_checked(1).unwrap_or_default()) {
            ('i', _) => return false,
            ('t', _) => return parameters.split(';').next().is_some_and(|first| WINDOW_OPERATIONS.contains(&first)),
            ('h' | 'l', ("?", modes)) => {
                self.modes.extend(modes.split(';').flat_map(str::parse).map(|mode: u16| (mode, last == 'h')))
            }
            ('m', _) => self.is_styled = !matches!(parameters, "" | "0" | "00"),
            ('u', (">", _)) => self.keyboard_stack_depth = (self.keyboard_stack_depth + 1).min(16),
            ('u', ("<", _)) => self.keyboard_stack_depth = self.keyboard_stack_depth.saturating_sub(1),
            _ => {}
        }
        true
    }
}

fn is_allowed_osc(command: &str) -> bool {
    ALLOWED_OSC_QUERIES.contains(&command)
        || command.split_once(';').is_some_and(|(number, _)| ALLOWED_OSC_COMMANDS.contains(&number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_filtered(input: &str, expected: &str) {
        for size in 1..=input.len() {
            let mut filter = SequenceFilter::default();
            let output: String = input.as_bytes().chunks(size).map(|chunk| filter.push(chunk)).collect();
            assert_eq!(output + &filter.finish(), expected, "in pieces of {size}");
        }
    }

    #[test]
    fn drawing_passes_unchanged() {
        for text in [
            "語\r\n\t\x08\x07\x1b[2J\x1b[10;20H\x1b[38:5:8mgrey\x1b[0m\x1b[6n\x1b[2 q\x1b[18t",
            "\x1b[?1049h\x1b(0q\x1b(B\x1b7\x1b8\x1bM\x1b=\x1b[?1049l",
            "\x1b]0;a title\x07\x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\\x1b]11;?\x07",
        ] {
            assert_filtered(text, text);
        }
    }

    #[test]
    fn non_drawing_sequences_are_dropped() {
        for sequence in [
            "\x1b]52;c;eA==\x07",
            "\x1b]52;c;?\x1b\\",
            "\x1b]1337;File=:eA==\x07",
            "\x1bP$qm\x1b\\",
            "\x1b_Ga=T;eA==\x1b\\",
            "\x1bkname\x1b\\",
            "\x1b[21t\x1b[021t\x1b[8;1;1t\x1b[5i\x05\u{9d}",
            "\x1b\x1b]52;c;eA==\x07",
            "\x1b\u{9c}]52;c;eA==\x07",
        ] {
            assert_filtered(&format!("a{sequence}b"), "ab");
        }
        assert_filtered("a\x1b]52;never closed\nb", "a\nb");
    }

    #[test]
    fn changed_modes_are_restored() {
        let input = "\x1b[?1049h\x1b[?25l\x1b[?1000;2004h\x1b[?2004l\x1b[>1u\x1b[31m";
        assert_filtered(input, &format!("{input}\x1b[<u\x1b[?25h\x1b[?1049l\x1b[?1000l\x1b[m"));
    }
}
