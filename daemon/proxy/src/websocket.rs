//! Relays a WebSocket (RFC 6455), and redacts the server's messages.

use std::io;

use hyper::header::{self, HeaderMap};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::redactor::Redactor;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
/// A longer frame is passed on in fragments.
const MAX_FRAGMENT_BYTES: u64 = 1 << 20;

pub fn is_requested(headers: &HeaderMap) -> bool {
    let protocols: Vec<_> = headers.get_all(header::UPGRADE).iter().collect();
    matches!(protocols[..], [protocol] if protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// An extension, such as compression, would hide a credential from `redactor`.
pub fn is_accepted(headers: &HeaderMap, redactor: &Redactor) -> bool {
    is_requested(headers) && (redactor.is_empty() || !headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS))
}

/// Returns when the server has closed its side.
pub async fn relay_frames(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    redactor: Redactor,
) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let send = async {
        let _ = tokio::io::copy(&mut from_client, &mut to_server).await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let receive = async {
        // Either ends with an error if the server closes without a TLS alert.
        let _ = match redactor.is_empty() {
            true => tokio::io::copy(&mut from_server, &mut to_client).await.map(drop),
            false => redact_frames(BufReader::new(from_server), &mut to_client, redactor).await,
        };
        to_client.shutdown().await
    };
    tokio::select! { result = send => result, result = receive => result }
}

/// Ends with an error, which is `UnexpectedEof` at the end of `from`.
async fn redact_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut redactor: Redactor,
) -> io::Result<()> {
    loop {
        let [mut flags, length] = from.read_u16().await?.to_be_bytes();
        let mut remaining = match length {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            _ => length.into(),
        };
        if flags & RESERVED != 0 || length & MASKED != 0 || flags & CONTROL != 0 && remaining > 125 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        loop {
            let mut payload = vec![0; remaining.min(MAX_FRAGMENT_BYTES) as usize];
            remaining -= from.read_exact(&mut payload).await? as u64;
            let fragment_flags = if remaining == 0 { flags } else { flags & !FINAL };
            let payload = match flags & CONTROL {
                0 => redactor.redact_chunk(&payload, fragment_flags & FINAL != 0),
                _ => redactor.redact_text(&payload),
            };
            to.write_all(&encode_frame(fragment_flags, &payload)).await?;
            to.flush().await?;
            if remaining == 0 {
                break;
            }
            // The opcode of a continuation is 0.
            flags &= FINAL;
        }
    }
}

fn encode_frame(flags: u8, payload: &[u8]) -> Vec<u8> {
    match payload.len() {
        length @ ..126 => [&[flags, length as u8], payload].concat(),
        length @ ..0x10000 => [&[flags, 126], &(length as u16).to_be_bytes(), payload].concat(),
        length => [&[flags, 127][..], &(length as u64).to_be_bytes(), payload].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redactor::Replacement;

    async fn redact(frames: &[(u8, &[u8])]) -> Vec<u8> {
        let (input, mut output) = (encode_frames(frames), Vec::new());
        let redactor = Redactor::new(vec![vec![Replacement::new(b"secret", b"x").into()]]);
        redact_frames(&*input, &mut output, redactor).await.unwrap_err();
        output
    }

    fn encode_frames(frames: &[(u8, &[u8])]) -> Vec<u8> {
        frames.iter().flat_map(|(flags, payload)| encode_frame(*flags, payload)).collect()
    }

    #[tokio::test]
    async fn a_credential_is_redacted_across_fragments_and_in_control_frames() {
        let output = redact(&[(0x01, b"a sec"), (0x89, b"secret"), (0x80, b"ret"), (0xc1, b"compressed")]).await;
        assert_eq!(output, encode_frames(&[(0x01, b"a "), (0x89, b"xxxxxx"), (0x80, b"xxxxxx")]));
    }

    #[tokio::test]
    async fn a_long_frame_becomes_fragments_of_one_message() {
        let payload = vec![0; MAX_FRAGMENT_BYTES as usize + 300];
        let (first, second) = payload.split_at(MAX_FRAGMENT_BYTES as usize);
        assert!(redact(&[(0x82, &payload)]).await == encode_frames(&[(0x02, first), (0x80, second)]));
    }
}
