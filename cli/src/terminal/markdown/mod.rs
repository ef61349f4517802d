//! Renders Markdown while it streams.
//!
//! Each chunk causes the current block to be parsed again. The terminal is never redrawn, so only the prefix whose
//! style later chunks cannot change is printed.

mod style;
mod table;
mod wrap;

use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag};

use self::{
    style::{SourceEvent, StyledSource, find_line_start},
    table::Table,
    wrap::WordWrapper,
};

/// The maximum number of bytes that are withheld for an incomplete word, or for a delimiter that is not yet closed.
const MAX_LOOKAHEAD_BYTES: usize = 300;

/// The buffer is parsed again once it has grown by 1/N, which keeps the total work linear for a very long block.
const REPARSE_GROWTH_DIVISOR: usize = 256;

#[derive(Default)]
pub struct MarkdownRenderer {
    /// The source from the start of the current block.
    buffer: String,
    /// The length of the prefix of `buffer` that has been rendered.
    rendered_length: usize,
    unparsed_length: usize,
    columns: Option<usize>,
    wrapper: WordWrapper,
}

impl MarkdownRenderer {
    /// Wraps prose to `columns`, if the terminal's width is known.
    pub fn new(columns: Option<usize>) -> Self {
        Self { columns, wrapper: WordWrapper::new(columns), ..Self::default() }
    }

    /// Returns the escaped, styled text that can be printed now.
    pub fn push(&mut self, chunk: &str) -> String {
        self.buffer += chunk;
        self.unparsed_length += chunk.len();
        if self.unparsed_length < self.buffer.len() / REPARSE_GROWTH_DIVISOR {
            return String::new();
        }
        self.render(false)
    }

    /// Returns all text that was withheld.
    pub fn finish(mut self) -> String {
        self.render(true) + &self.wrapper.end_line()
    }

    fn render(&mut self, is_final: bool) -> String {
        let mut buffer = std::mem::take(&mut self.buffer);
        let source = if is_final { &buffer } else { trim_incomplete_word(&buffer, self.rendered_length) };
        let events: Vec<_> = Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter().collect();
        let mut styled = StyledSource::new(source, &events);
        let end = if is_final { source.len() } else { find_stable_end(&styled, &events).max(self.rendered_length) };

        let mut output = String::new();
        for (index, (_, range)) in events.iter().enumerate() {
            if (self.rendered_length..end).contains(&range.start)
                && let Some(table) = Table::parse(&events[index..], &mut styled)
            {
                output += &self.render_lines(&styled, self.rendered_length..table.range.start);
                output += &(self.wrapper.end_line() + &table.render(self.columns));
                self.rendered_length = table.range.end;
            }
        }
        let end = end.max(self.rendered_length);
        output += &self.render_lines(&styled, self.rendered_length..end);

        let block_start = find_line_start(source, find_block_start(&events, end));
        buffer.drain(..block_start);
        (self.buffer, self.rendered_length, self.unparsed_length) = (buffer, end - block_start, 0);
        output
    }

    fn render_lines(&mut self, styled: &StyledSource, range: Range<usize>) -> String {
        let (mut output, mut start) = (String::new(), range.start);
        for line in styled.source[range].split_inclusive('\n') {
            let content = line.strip_suffix('\n').map_or(line, |line| line.trim_suffix('\r'));
            let text = styled.render(start..start + content.len());
            output += &if styled.styles[start].is_preformatted { text } else { self.wrapper.push(&text) };
            if content.len() < line.len() {
                output += &(self.wrapper.end_line() + "\n");
            }
            start += line.len();
        }
        output
    }
}

/// Removes the last word, whose delimiters may still grow. Scripts without spaces may be cut after any character.
fn trim_incomplete_word(buffer: &str, min_length: usize) -> &str {
    let length = buffer.trim_end_matches(|c: char| c.is_ascii() && c != ' ' && c != '\n').len();
    let max_withheld = buffer.floor_char_boundary(buffer.len().saturating_sub(MAX_LOOKAHEAD_BYTES));
    &buffer[..length.max(max_withheld).max(min_length)]
}

/// Returns the length of the prefix of the source whose rendering does not depend on later input.
fn find_stable_end(styled: &StyledSource, events: &[SourceEvent]) -> usize {
    let source = styled.source;
    let is_prose = |index: usize| styled.styles.get(index).is_some_and(|style| !style.is_preformatted);
    let is_in_last_paragraph = |index: usize| source[index..].lines().skip(1).all(|line| !line.trim().is_empty());
    let last_line = find_line_start(source, source.len());
    let previous_line = find_line_start(source, last_line.saturating_sub(1));

    // Up to its first letter, a line may still become a list item, a thematic break or a code fence.
    let has_no_text =
        source.len() - last_line < MAX_LOOKAHEAD_BYTES && !source[last_line..].contains(char::is_alphabetic);
    let mut end = if has_no_text { last_line } else { source.len() };
    // A table header is recognized only when the next line is complete.
    for line in [previous_line, last_line] {
        if is_prose(line) && source[line..].trim_start_matches(' ').starts_with('|') {
            end = end.min(line);
        }
    }
    for (event, range) in events {
        match event {
            // Column widths depend on every row.
            Event::Start(Tag::Table(_)) if !source[range.end..].contains('\n') => end = end.min(range.start),
            // The parser reports a delimiter as text until it is closed.
            Event::Text(_) if is_prose(range.start) => {
                let is_opening = |&index: &usize| {
                    source.len() - index <= MAX_LOOKAHEAD_BYTES
                        && (source[index..].starts_with('`') || !source[index + 1..].starts_with(char::is_whitespace))
                        && is_in_last_paragraph(index)
                };
                let mut delimiters =
                    source[range.clone()].match_indices(['*', '`']).map(|(index, _)| range.start + index);
                end = delimiters.find(is_opening).map_or(end, |index| end.min(index));
            }
            _ => {}
        }
    }
    end
}

/// Returns the start of the last top-level block that begins before `limit`. Parsing can restart there.
fn find_block_start(events: &[SourceEvent], limit: usize) -> usize {
    let mut block = 0..0;
    for (_, range) in events.iter().filter(|(event, range)| matches!(event, Event::Start(_)) && range.start < limit) {
        if range.start >= block.end {
            block = range.clone();
        }
    }
    block.start
}

#[cfg(test)]
mod tests {
    use super::{style::*, *};

    fn render_in_chunks(text: &str, chunk_size: usize, columns: Option<usize>) -> String {
        let mut renderer = MarkdownRenderer::new(columns);
        let characters: Vec<_> = text.chars().collect();
        let chunks = characters.chunks(chunk_size).map(|chunk| renderer.push(&String::from_iter(chunk)));
        chunks.collect::<String>() + &renderer.finish()
    }

    /// Replaces SGR sequences with brackets such as `b<bold>`, and merges adjacent runs of one style.
    fn format_styles(output: &str) -> String {
        let names = [(BOLD, "b<"), (DIM, "d<"), (ITALIC, "i<"), (CYAN, "c<"), (RESET, ">")];
        let output = names.iter().fold(output.to_owned(), |output, (code, name)| output.replace(code, name));
        output.replace(">b<", "").replace(">c<", "").replace(">d<", "").replace(">i<", "")
    }

    #[track_caller]
    fn assert_rendered(text: &str, columns: Option<usize>, expected: &str) {
        for chunk_size in 1..=text.len() {
            assert_eq!(format_styles(&render_in_chunks(text, chunk_size, columns)), expected, "chunks of {chunk_size}");
        }
    }

    #[test]
    fn output_does_not_depend_on_chunk_size() {
        for (text, expected) in [
            ("Use **bold** or *this* or `a*b*c`.", "Use b<bold> or i<this> or c<a*b*c>."),
            ("## A title\r\n- one\n  * two 語\n", "b<A title>\n• one\n  • two 語\n"),
            ("```py\n# x = *a*\n```\nafter", "d<```py>\nc<# x = *a*>\nd<```>\nafter"),
            ("2*3*4, a * b * c, src/**/*.py, *args, `open", "2*3*4, a * b * c, src/**/*.py, *args, `open"),
            ("#!/bin/sh\n-\n__init__ ``a`b``", "#!/bin/sh\n-\n__init__ c<a`b>"),
            ("a \x1b[2K\rb `\x07`", r"a \u{1b}[2K\rb c<\u{7}>"),
            ("**two\nlines**\n\n> a quote\n", "b<two>\nb<lines>\n\n▎i< a quote>\n"),
            ("1. a\n\n   ```\n   - b\n\n   ```\n2. c", "1. a\n\nd<   ```>\nd<   - b>\n\nd<   ```>\n2. c"),
            ("[a](https://example.org) <b>&#27;</b>", "[a](https://example.org) <b>&#27;</b>"),
        ] {
            assert_rendered(text, None, expected);
        }
    }

    #[test]
    fn a_table_is_aligned_or_becomes_records() {
        let table = "Sizes:\n\n| Name | Size |\n|---|--:|\n| `a` | 1 |\n| 語語語 | \x07 |\n\nDone.";
        let aligned = "Sizes:\n\nb<Name>   │  b<Size>\n───────┼──────\nc<a>      │     1\n語語語 │ \\u{7}\n\nDone.";
        assert_rendered(table, Some(14), aligned);
        let records = "Sizes:\n\nb<Name>: c<a>\nb<Size>: 1\n\nb<Name>: 語語語\nb<Size>: \\u{7}\n\nDone.";
        assert_rendered(table, Some(13), records);
        assert_rendered("| a |\n|---|\n| b | excess |\n", None, "b<| a |>\n|---|\n| b | excess |\n");
    }

    #[test]
    fn paragraphs_and_code_blocks_are_printed_before_they_end() {
        assert_eq!(MarkdownRenderer::default().push("It is **bo"), "It is ");
        assert_eq!(format_styles(&MarkdownRenderer::default().push("```\n*a\nb c")), "d<```>\nc<*a>\nc<b >");
        let unclosed = format!("*a {}", "word ".repeat(100));
        assert_eq!(MarkdownRenderer::default().push(&unclosed), unclosed);
    }

    #[test]
    fn deep_nesting_is_printed_unstyled() {
        let output = MarkdownRenderer::default().push(&format!("{} a\n", ">".repeat(50_000)));
        assert_eq!((output.matches('▎').count(), output.matches('>').count()), (32, 50_000 - 32));
    }

    #[test]
    fn random_input_keeps_every_letter_and_passes_no_control_character() {
        let tokens =
            ["x", "語", " ", "    ", "\t", "\n", "\n\n", "\r", "\x1b", "*", "**", "`", "```", "- ", "> ", "# "];
        let tokens = [&tokens[..], &["|", "\n|-|\n", "|x|x|\n|-|-|\n", "1. ", "[", "]", ":", "<", "\\", "="]].concat();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String = (0..random.usize(..30)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            let output = format_styles(&render_in_chunks(&text, random.usize(1..20), Some(200)));
            assert!(!output.contains(['\x1b', '\r']), "{text:?}");
            assert_eq!(output.matches(['x', '語']).count(), text.matches(['x', '語']).count(), "{text:?}");
        }
    }
}
