//! Replaces the occurrences of a text, and changes no other byte.
//!
//! A model always reads and writes `\n`, so matching treats CRLF as LF, and new lines take the line ending of the lines
//! that they replace. An `old_text` with explicit carriage returns is matched literally first.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;

use crate::files::text::{count_common_affixes, count_newlines};

const MAX_LISTED_MATCHES: usize = 10;

/// The same insertion in place of each of several ranges of a file.
pub struct Splice {
    /// Sorted, and not overlapping.
    pub ranges: Vec<Range<usize>>,
    pub inserted: Vec<u8>,
    /// The offset of the first match, which can precede the first range.
    pub first_match: usize,
    /// Whether the line endings in `inserted` are written as they are.
    is_literal: bool,
}

/// The text has no match, or more than one.
#[derive(Debug)]
pub struct Mismatch {
    pub count: usize,
    /// The starting lines of the first `MAX_LISTED_MATCHES` matches.
    pub lines: Vec<usize>,
}

impl Splice {
    /// `old` must not be empty. Unless `replaces_all` is true, it must match exactly once.
    pub fn find(content: &[u8], old: &str, new: &str, replaces_all: bool) -> Result<Self, Mismatch> {
        let (old, mut new) = (old.as_bytes(), Cow::Borrowed(new.as_bytes()));
        if old.contains(&b'\r') {
            if let Ok(offsets) = find_matches(content, old, replaces_all) {
                let ranges = offsets.iter().map(|offset| *offset..offset + old.len()).collect();
                return Ok(Self { ranges, inserted: new.into(), first_match: offsets[0], is_literal: true });
            }
            new = convert_crlf_to_lf(&new).into_owned().into();
        }
        let old = convert_crlf_to_lf(old);
        let offsets = find_matches(&convert_crlf_to_lf(content), &old, replaces_all)?;

        // The common prefix and suffix of `old` and `new` are not rewritten, which preserves mixed line endings.
        let (prefix_length, mut suffix_length) = count_common_affixes(&old, &new);
        if new[..new.len() - suffix_length].ends_with(b"\r") {
            suffix_length = suffix_length.saturating_sub(1);
        }
        // Maps ascending offsets in the converted text to offsets in `content`, never between a CR and its LF.
        let (mut carriage_returns, mut removed_count) = (memmem::find_iter(content, b"\r\n").peekable(), 0);
        let mut map_offset = |offset: usize| {
            while carriage_returns.next_if(|index| *index < offset + removed_count).is_some() {
                removed_count += 1;
            }
            offset + removed_count
        };
        let first_match = map_offset(offsets[0]);
        let map_range = |offset| map_offset(offset + prefix_length)..map_offset(offset + old.len() - suffix_length);
        let inserted = new[prefix_length..new.len() - suffix_length].to_vec();
        Ok(Self { ranges: offsets.into_iter().map(map_range).collect(), inserted, first_match, is_literal: false })
    }

    pub fn apply(&self, content: &[u8]) -> Vec<u8> {
        let is_crlf = |newline: usize| content[..newline].ends_with(b"\r");
        let is_last_ending_crlf = memchr::memrchr(b'\n', content).is_some_and(is_crlf);
        let mut newlines = memchr::memchr_iter(b'\n', content).peekable();
        let mut output = Vec::with_capacity(content.len() + self.inserted.len());
        let mut copied = 0;
        for &Range { start, end } in &self.ranges {
            output.extend_from_slice(&content[copied..start]);
            copied = end;
            while newlines.next_if(|newline| *newline < start).is_some() {}
            let mut crlf = is_last_ending_crlf;
            for piece in self.inserted.split_inclusive(|byte| *byte == b'\n') {
                // The ending of each replaced line in turn, and then that of the line in which the range ends.
                let ending = newlines.next_if(|newline| *newline < end).or(newlines.peek().copied());
                crlf = ending.map_or(crlf, is_crlf);
                match piece.strip_suffix(b"\n") {
                    Some(text) if crlf && !self.is_literal && !text.ends_with(b"\r") => {
                        output.extend(text.iter().chain(b"\r\n"));
                    }
                    _ => output.extend_from_slice(piece),
                }
            }
        }
        output.extend_from_slice(&content[copied..]);
        output
    }
}

fn convert_crlf_to_lf(text: &[u8]) -> Cow<'_, [u8]> {
    let mut output = Vec::new();
    let mut copied = 0;
    for cr in memmem::find_iter(text, b"\r\n") {
        output.extend_from_slice(&text[copied..cr]);
        copied = cr + 1;
    }
    if copied == 0 {
        return text.into();
    }
    output.extend_from_slice(&text[copied..]);
    output.into()
}

/// Returns the offsets of at least one match: those that do not overlap if `accepts_many` is true, or else the only one.
fn find_matches(content: &[u8], needle: &[u8], accepts_many: bool) -> Result<Vec<usize>, Mismatch> {
    let mut matches = find_occurrences(content, needle);
    let offsets: Vec<_> = match accepts_many {
        true => memmem::find_iter(content, needle).collect(),
        false => matches.by_ref().take(MAX_LISTED_MATCHES).collect(),
    };
    if offsets.len() == 1 || accepts_many && !offsets.is_empty() {
        return Ok(offsets);
    }
    let lines = offsets.iter().map(|offset| 1 + count_newlines(&content[..*offset])).collect();
    Err(Mismatch { count: offsets.len() + matches.count(), lines })
}

/// Every match, overlapping ones too: `aa` is in `aaa` twice.
fn find_occurrences<'a>(content: &'a [u8], needle: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    let finder = memmem::Finder::new(needle);
    let mut gap = usize::MAX;
    std::iter::successors(finder.find(content), move |&last| {
        // In a run of overlapping matches only the new bytes need comparing, which keeps the count linear.
        let is_overlapping_match =
            gap < needle.len() && content[last + needle.len()..].starts_with(&needle[needle.len() - gap..]);
        if !is_overlapping_match {
            gap = 1 + finder.find(&content[last + 1..])?;
        }
        Some(last + gap)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replace(content: &str, old: &str, new: &str, replaces_all: bool) -> Result<String, Mismatch> {
        let splice = Splice::find(content.as_bytes(), old, new, replaces_all)?;
        Ok(String::from_utf8(splice.apply(content.as_bytes())).unwrap())
    }

    fn generate_text(random: &mut fastrand::Rng, pieces: &[&str], max: usize) -> String {
        (0..random.usize(1..=max)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    }

    #[test]
    fn preserves_line_endings() {
        for (content, old, new, expected) in [
            ("a\r\nb\r\n", "a\nb", "a\nc", "a\r\nc\r\n"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\r\nb\r\n", "a", "x\ny", "x\r\ny\r\nb\r\n"),
            ("a\r\nb\r\n", "\nb", "", "a\r\n"),
            ("a\r\nb\r\n", "a\n", "x\r\n", "x\r\nb\r\n"),
            ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "1\n2\n3\n4", "1\r\n2\n3\r\n4\n"),
            ("a\r\nb\nc\r\n", "a\nb\nc\n", "a\nc\n", "a\r\nc\r\n"),
            ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
            ("a\nb\n", "a\r\nb", "a\r\nc\r\nd", "a\nc\nd\n"),
        ] {
            assert_eq!(replace(content, old, new, false).unwrap(), expected, "{old:?} to {new:?} in {content:?}");
        }
    }

    #[test]
    fn find_occurrences_agrees_with_naive_search() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let content = generate_text(&mut random, &["a", "a", "ab", "b"], 30);
            let needle = generate_text(&mut random, &["a", "a", "ab", "b"], 5);
            let expected: Vec<_> =
                (0..content.len()).filter(|offset| content[*offset..].starts_with(&needle)).collect();
            assert_eq!(find_occurrences(content.as_bytes(), needle.as_bytes()).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn crlf_and_lf_files_get_the_same_edit() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let [content, old, new] = [12, 4, 4].map(|max| generate_text(&mut random, &["a", "b", "é", "\n"], max));
            let content = format!("first\n{content}");
            let replaces_all = random.bool();
            let crlf_result = replace(&content.replace('\n', "\r\n"), &old, &new, replaces_all);
            match replace(&content, &old, &new, replaces_all) {
                Ok(edited) => {
                    let expected = content.replace(&old, &new);
                    assert_eq!(edited, expected);
                    assert_eq!(crlf_result.unwrap(), expected.replace('\n', "\r\n"));
                }
                Err(mismatch) => assert_eq!(crlf_result.err().unwrap().lines, mismatch.lines),
            }
        }
    }
}
