//! Replaces credentials in a stream of bytes, without changing its length.

use std::sync::Arc;

use memchr::memmem::Finder;

pub struct Replacement {
    finder: Finder<'static>,
    /// As long as the finder's needle.
    substitute: Vec<u8>,
}

impl Replacement {
    /// `to` is repeated or truncated to the length of `from`.
    pub fn new(from: &[u8], to: &[u8]) -> Self {
        Self {
            finder: Finder::new(from).into_owned(),
            substitute: to.iter().copied().cycle().take(from.len()).collect(),
        }
    }
}

/// Has one stage for each credential. A stage sees only what the earlier ones have redacted.
#[derive(Clone)]
pub struct Redactor(Vec<Stage>);

#[derive(Clone)]
struct Stage {
    replacements: Vec<Arc<Replacement>>,
    /// Whether each byte can be part of a credential.
    alphabet: [bool; 256],
    withheld: Vec<u8>,
}

impl Redactor {
    pub fn new(stages: Vec<Vec<Arc<Replacement>>>) -> Self {
        let create_stage = |replacements: Vec<Arc<Replacement>>| {
            let mut alphabet = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
            let needles = replacements.iter().flat_map(|replacement| replacement.finder.needle());
            needles.chain(b"-._~+/=").for_each(|byte| alphabet[usize::from(*byte)] = true);
            Stage { replacements, alphabet, withheld: Vec::new() }
        };
        Self(stages.into_iter().map(create_stage).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_withheld_bytes(&self) -> bool {
        self.0.iter().any(|stage| !stage.withheld.is_empty())
    }

    /// Redacts a complete text that is no part of the stream.
    pub fn redact_text(&self, text: &[u8]) -> Vec<u8> {
        let mut text = text.to_vec();
        self.0.iter().for_each(|stage| stage.replace_all(&mut text));
        text
    }

    /// Returns the bytes that are safe to send. Unless `is_last`, a trailing word is withheld until the next chunk.
    pub fn redact_chunk(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let mut output = None;
        for stage in &mut self.0 {
            output = Some(stage.redact_chunk(output.as_deref().unwrap_or(chunk), is_last));
        }
        output.unwrap_or_else(|| chunk.to_vec())
    }
}

impl Stage {
    fn replace_all(&self, text: &mut [u8]) {
        for Replacement { finder, substitute } in self.replacements.iter().map(Arc::as_ref) {
            let mut start = 0;
            while let Some(offset) = finder.find(&text[start..]) {
                text[start + offset..][..substitute.len()].copy_from_slice(substitute);
                start += offset + substitute.len();
            }
        }
    }

    fn redact_chunk(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let mut text = [&self.withheld, chunk].concat();
        self.replace_all(&mut text);
        // Withholding only a real prefix of the credential would let the chunk sizes confirm a guess, byte by byte.
        let max_length = self.replacements.iter().map(|it| it.substitute.len()).max().filter(|_| !is_last).unwrap_or(0);
        let word = text.iter().rev().take(max_length).take_while(|byte| self.alphabet[usize::from(**byte)]);
        self.withheld = text.split_off(text.len() - word.count());
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_redactor(values: &[&str]) -> Redactor {
        Redactor::new(values.iter().map(|value| vec![Replacement::new(value.as_bytes(), b"x").into()]).collect())
    }

    #[test]
    fn a_complete_line_is_not_delayed_and_a_guess_changes_no_chunk_size() {
        let redact = |text: &str| create_redactor(&["secret"]).redact_chunk(text.as_bytes(), false);
        assert_eq!(redact("data: secret secret\n\n"), b"data: xxxxxx xxxxxx\n\n");
        assert_eq!([redact("a sec"), redact("a abc")], [b"a "; 2]);
    }

    #[test]
    fn a_later_credential_cannot_match_a_part_of_an_earlier_one() {
        let mut redactor = create_redactor(&["secret-value", "Bearer secret"]);
        let chunks = b"Bearer secret-value\n".iter().map(|byte| redactor.redact_chunk(&[*byte], *byte == b'\n'));
        assert_eq!(chunks.collect::<Vec<_>>().concat(), b"Bearer xxxxxxxxxxxx\n");
    }
}
