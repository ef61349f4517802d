//! Maps the events of pulldown-cmark to a style for each byte of the source.
//!
//! The source is styled in place instead of being regenerated from the events, so only delimiters are removed: link
//! targets, HTML and unrecognized syntax remain visible.

use std::ops::Range;

use paddock_client::escape;
use pulldown_cmark::{Event, Tag};

pub const BOLD: &str = "\x1b[1m";
pub const DIM: &str = "\x1b[2m";
pub const ITALIC: &str = "\x1b[3m";
pub const CYAN: &str = "\x1b[36m";
pub const RESET: &str = "\x1b[0m";

/// Each nesting level updates its whole range, so unbounded depth would take quadratic time.
const MAX_STYLED_DEPTH: usize = 32;

pub type SourceEvent<'a> = (Event<'a>, Range<usize>);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Style {
    pub is_bold: bool,
    is_italic: bool,
    is_code: bool,
    /// Part of a code block. Such lines are not wrapped, so that they can be copied.
    pub is_preformatted: bool,
    /// Printed instead of the byte. Empty for a delimiter.
    replacement: Option<&'static str>,
}

pub struct StyledSource<'a> {
    pub source: &'a str,
    /// One entry per byte of `source`.
    pub styles: Vec<Style>,
}

impl<'a> StyledSource<'a> {
    pub fn new(source: &'a str, events: &[SourceEvent]) -> Self {
        let mut styled = Self { source, styles: vec![Style::default(); source.len()] };
        let mut depth = 0;
        for (event, range) in events {
            match event {
                Event::Start(_) => depth += 1,
                Event::End(_) => depth -= 1,
                _ => {}
            }
            if depth <= MAX_STYLED_DEPTH {
                styled.apply_event(event, range.clone());
            }
        }
        styled
    }

    fn apply_event(&mut self, event: &Event, range: Range<usize>) {
        let (start, text) = (range.start, &self.source[range.clone()]);
        match event {
            // The text of a setext heading is printed before its underline arrives, so it is not styled.
            Event::Start(Tag::Heading { .. }) if text.lines().count() == 1 => {
                self.update(range, |style| style.is_bold = true);
                let marker_length = text.len() - text.trim_start_matches('#').trim_start_matches(' ').len();
                self.replace(start..start + marker_length, "");
            }
            Event::Start(Tag::Strong) if self.is_intended_emphasis(&range) => {
                self.hide_delimiters(&range, 2);
                self.update(range, |style| style.is_bold = true);
            }
            Event::Start(Tag::Emphasis) if self.is_intended_emphasis(&range) => {
                self.hide_delimiters(&range, 1);
                self.update(range, |style| style.is_italic = true);
            }
            Event::Code(_) => {
                self.hide_delimiters(&range, text.len() - text.trim_start_matches('`').len());
                self.update(range, |style| style.is_code = true);
            }
            Event::Start(Tag::CodeBlock(_)) => {
                self.update(find_line_start(self.source, start)..range.end, |style| style.is_preformatted = true);
            }
            Event::Text(_) => self.update(range, |style| style.is_code = style.is_preformatted),
            Event::Start(Tag::Item) => {
                let item = text.trim_start();
                if item.starts_with(['-', '*', '+']) && item[1..].starts_with(' ') {
                    self.replace(range.end - item.len()..range.end - item.len() + 1, "•");
                }
            }
            Event::Start(Tag::BlockQuote(_)) => {
                self.update(range, |style| style.is_italic = true);
                // Nested quotes come later, and each replaces the first marker that is left on a line.
                let line_starts = text.match_indices('\n').map(|(index, _)| start + index + 1);
                for line_start in [start].into_iter().chain(line_starts) {
                    let is_marker = |&index: &usize| self.source.as_bytes()[index] == b'>';
                    let marker = (line_start..start + text.len()).find(|&index| {
                        self.source.as_bytes()[index] != b' ' && self.styles[index].replacement.is_none()
                    });
                    if let Some(index) = marker.filter(is_marker) {
                        self.replace(index..index + 1, "▎");
                    }
                }
            }
            _ => {}
        }
    }

    /// False for what CommonMark parses as emphasis in `__init__`, `2*3*4` and `**/*.py`.
    fn is_intended_emphasis(&self, range: &Range<usize>) -> bool {
        let text = &self.source[range.clone()];
        text.starts_with('*')
            && !text.trim_start_matches('*').starts_with(['/', '.'])
            && !self.source[..range.start].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
    }

    fn hide_delimiters(&mut self, range: &Range<usize>, length: usize) {
        self.replace(range.start..range.start + length, "");
        self.replace(range.end - length..range.end, "");
    }

    fn replace(&mut self, range: Range<usize>, replacement: &'static str) {
        self.update(range, |style| style.replacement = Some(replacement));
    }

    pub fn update(&mut self, range: Range<usize>, change: impl FnMut(&mut Style)) {
        self.styles[range].iter_mut().for_each(change);
    }

    /// Returns the escaped text of `range`, which must not span lines, with its SGR sequences.
    pub fn render(&self, range: Range<usize>) -> String {
        let characters = self.source[range.clone()].char_indices();
        let characters: Vec<_> = characters.map(|(index, c)| (self.styles[range.start + index], c)).collect();
        let render_run = |run: &[(Style, char)]| {
            let style = run[0].0;
            if let Some(replacement) = style.replacement {
                return replacement.repeat(run.len());
            }
            let text = escape::text(&run.iter().map(|(_, c)| c).collect::<String>());
            let is_dim = style.is_preformatted && !style.is_code;
            let attributes = [(style.is_bold, BOLD), (style.is_italic, ITALIC), (style.is_code, CYAN), (is_dim, DIM)];
            let prefix: String = attributes.into_iter().filter_map(|(is_set, code)| is_set.then_some(code)).collect();
            if prefix.is_empty() { text } else { prefix + &text + RESET }
        };
        characters.chunk_by(|a, b| a.0 == b.0).map(render_run).collect()
    }
}

pub fn find_line_start(source: &str, index: usize) -> usize {
    source[..index].rfind('\n').map_or(0, |newline| newline + 1)
}
