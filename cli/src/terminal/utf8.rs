//! Decodes UTF-8 that arrives in chunks.

#[derive(Default)]
pub struct Utf8Decoder {
    /// A trailing sequence that the next chunk may complete.
    incomplete: Vec<u8>,
}

impl Utf8Decoder {
    /// Replaces invalid sequences with U+FFFD.
    pub fn decode(&mut self, chunk: &[u8]) -> String {
        let mut bytes = [&self.incomplete, chunk].concat();
        let incomplete_length = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.incomplete = bytes.split_off(bytes.len() - incomplete_length);
        String::from_utf8_lossy_owned(bytes)
    }

    pub fn finish(self) -> String {
        String::from_utf8_lossy_owned(self.incomplete)
    }
}
