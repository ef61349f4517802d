//! Overwrites the `:authority` of each request on its way in.
//!
//! Over a Unix socket, the gRPC libraries of Python, C++, Java and Swift put the socket's path there. That is no host
//! name, so the h2 crate resets the stream before any code of ours sees it. The daemon has no use for the value, and
//! writes `x`s over it in place. The value keeps its length, or shrinks if it was Huffman-coded, so the server's header
//! table never drops an entry that the client's still has. Nothing is buffered, and h2 still checks all that it did.

const PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
const PRIORITY_BYTES: usize = 5;

// Frame types and flags (RFC 9113, section 6).
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

// The header's name, and its index in the static table (RFC 7541, appendix A).
const NAME: &[u8] = b":authority";
const INDEX: usize = 1;

/// Tracks the HTTP/2 frames of one connection.
pub struct AuthorityRewriter {
    head: Vec<u8>,
    /// This and the next three fields describe the rest of the current frame, in wire order.
    has_pad_length: bool,
    before_fields: usize,
    of_fields: usize,
    padding: usize,
    fields: Fields,
}

impl AuthorityRewriter {
    pub fn new() -> Self {
        let fields = Fields::default();
        Self { head: Vec::new(), has_pad_length: false, before_fields: PREFACE_BYTES, of_fields: 0, padding: 0, fields }
    }

    /// Rewrites `bytes` in place. Pass the client's bytes in order, in chunks of any size.
    pub fn rewrite_bytes(&mut self, bytes: &mut [u8]) {
        let mut at = 0;
        while let Some(byte) = bytes.get_mut(at) {
            if std::mem::take(&mut self.has_pad_length) {
                self.padding = usize::from(*byte).min(self.of_fields);
                self.of_fields -= self.padding;
            } else if self.before_fields > 0 {
                let skipped = self.before_fields.min(bytes.len() - at);
                self.before_fields -= skipped;
                at += skipped - 1;
            } else if self.of_fields > 0 {
                self.of_fields -= 1;
                self.fields.process_byte(byte);
            } else if self.padding > 0 {
                self.padding -= 1;
            } else {
                self.head.push(*byte);
                self.begin_frame();
            }
            at += 1;
        }
    }

    fn begin_frame(&mut self) {
        let Ok([a, b, c, kind, flags, ..]) = <[u8; HEAD_BYTES]>::try_from(self.head.as_slice()) else { return };
        self.head.clear();
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        self.has_pad_length = kind == HEADERS && flags & PADDED != 0;
        self.before_fields = match kind {
            HEADERS if flags & PRIORITY != 0 => PRIORITY_BYTES,
            HEADERS | CONTINUATION => 0,
            _ => length,
        };
        self.of_fields = length.saturating_sub(self.before_fields + usize::from(self.has_pad_length));
    }
}

/// Tracks HPACK header fields (RFC 7541, section 6). A field, a literal name and a literal value each start with an
/// integer.
#[derive(Default)]
struct Fields {
    part: Part,
    /// The field's first byte, which encodes its representation.
    first: u8,
    /// An incomplete integer, and the bit shift of its next byte.
    number: Option<(usize, u32)>,
    /// The remaining bytes of the name or the value.
    left: usize,
    is_authority: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Index,
    Name,
    Value,
}

impl Fields {
    fn process_byte(&mut self, byte: &mut u8) {
        if self.left > 0 {
            match self.part {
                Part::Name => self.is_authority &= NAME.iter().nth_back(self.left - 1) == Some(byte),
                _ if self.is_authority => *byte = b'x',
                _ => {}
            }
            self.left -= 1;
        } else {
            let Some(number) = self.decode_integer(byte) else { return };
            match self.part {
                // An indexed field, or a dynamic table size update.
                Part::Index if matches!(self.first, 0x80.. | 0x20..0x40) => return,
                Part::Index => {
                    (self.is_authority, self.part) =
                        (number == INDEX, if number == 0 { Part::Name } else { Part::Value });
                    return;
                }
                Part::Name => (self.is_authority, self.left) = (number == NAME.len(), number),
                Part::Value => self.left = number,
            }
        }
        if self.left == 0 {
            self.part = if self.part == Part::Name { Part::Value } else { Part::Index };
        }
    }

    /// Returns the integer if `byte` is its last byte.
    fn decode_integer(&mut self, byte: &mut u8) -> Option<usize> {
        if let Some((sum, shift)) = self.number.take() {
            let sum = sum.saturating_add(usize::from(*byte & 0x7f).unbounded_shl(shift));
            self.number = (*byte >= 0x80).then_some((sum, shift.saturating_add(7)));
            return self.number.is_none().then_some(sum);
        }
        let mask = match (self.part, *byte) {
            (Part::Index, ..0x20) => 0x0f,
            (Part::Index, 0x20..0x40) => 0x1f,
            (Part::Index, 0x40..0x80) => 0x3f,
            _ => 0x7f,
        };
        match self.part {
            Part::Index => self.first = *byte,
            // Clears the Huffman flag, because the `x`s are literal.
            Part::Value if self.is_authority => *byte &= mask,
            _ => {}
        }
        self.number = (*byte & mask == mask).then_some((mask.into(), 0));
        self.number.is_none().then_some((*byte & mask).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// Every encoding of the header, among similar bytes that must not change. `value` starts with its length.
    fn encode_connection(value: &[u8]) -> Vec<u8> {
        let others: &[u8] =
            b"\x3f\xe1\x1f\x83\xff\x01\x44\x02/a\x40\x0a:authoritx\x02\x41\x01\x0f\x10\x01/\x00\x01a\x00";
        let fields = [others, b"\x41", value, others, b"\x01", value, b"\x40\x0a:authority", value, others].concat();
        let (start, end) = fields.split_at(others.len() + 3);
        [
            vec![b'P'; PREFACE_BYTES],
            encode_frame(HEADERS, 0, &fields),
            encode_frame(0, PADDED, b"\x41\x02/a"),
            encode_frame(4, 0, b""),
            encode_frame(HEADERS, PADDED | PRIORITY, &[b"\x03\x41\x03///", start, b"\x41\x01/"].concat()),
            encode_frame(CONTINUATION, 0, end),
        ]
        .concat()
    }

    #[test]
    fn only_the_authority_changes_however_it_is_coded_and_split() {
        let long = |letter| [[0x7f, 73].as_slice(), &[letter; 200]].concat();
        for (sent, seen) in [
            (b"\x03/a%".into(), b"\x03xxx".into()),
            (b"\x82\x60\x7f".into(), b"\x02xx".into()),
            (long(b'/'), long(b'x')),
        ] {
            let (sent, seen): (Vec<u8>, Vec<u8>) = (sent, seen);
            for size in [1, 2, 3, 7, 10_000] {
                let (mut bytes, mut rewriter) = (encode_connection(&sent), AuthorityRewriter::new());
                bytes.chunks_mut(size).for_each(|chunk| rewriter.rewrite_bytes(chunk));
                assert_eq!(bytes, encode_connection(&seen));
            }
        }
    }

    #[test]
    fn arbitrary_payload_does_not_alter_the_next_frame() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let payload: Vec<u8> =
                (0..random.usize(6..60)).map(|_| random.choice([0, 1, 0x41, 0x7f, 0xff]).unwrap()).collect();
            let data = encode_frame(0, 0, &payload);
            let mut bytes = [&[0; PREFACE_BYTES], &*encode_frame(HEADERS, random.u8(..), &payload), &data].concat();
            AuthorityRewriter::new().rewrite_bytes(&mut bytes);
            assert!(bytes.ends_with(&data));
        }
    }
}
