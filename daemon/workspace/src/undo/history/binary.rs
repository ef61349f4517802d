//! git's binary patch format.

use std::io::{self, Write};

use sha1::Sha1;

use crate::git::hash_blob;

const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const LENGTH_CHARACTERS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Writes both sides in full, so that the patch also applies in reverse. `None` is a file that does not exist.
pub fn write_binary_patch(output: &mut dyn Write, old: Option<&[u8]>, new: Option<&[u8]>) -> io::Result<()> {
    writeln!(output, "index {}..{}\nGIT binary patch", format_blob_id(old), format_blob_id(new))?;
    [new, old].into_iter().try_for_each(|side| write_literal(output, side.unwrap_or_default()))
}

fn format_blob_id(content: Option<&[u8]>) -> String {
    let Some(content) = content else { return "0".repeat(40) };
    hash_blob::<Sha1>(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn write_literal(output: &mut dyn Write, content: &[u8]) -> io::Result<()> {
    let mut text = format!("literal {}\n", content.len()).into_bytes();
    for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(LENGTH_CHARACTERS.len()) {
        text.push(LENGTH_CHARACTERS[line.len() - 1]);
        for group in line.chunks(4) {
            let mut word = [0; 4];
            word[..group.len()].copy_from_slice(group);
            text.extend(
                (0..5).rev().map(|exponent| BASE85[(u32::from_be_bytes(word) / 85u32.pow(exponent) % 85) as usize]),
            );
        }
        text.push(b'\n');
    }
    text.push(b'\n');
    output.write_all(&text)
}
