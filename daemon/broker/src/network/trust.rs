//! Root certificates: those that the daemon verifies servers against, and the trust stores of a sandbox.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use paddock_messages::TrustFiles;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_bytes::ByteBuf;

const MAX_CA_FILE_BYTES: u64 = 4 << 20;

/// In DER. The first use blocks.
static SYSTEM_ROOTS: LazyLock<Vec<ByteBuf>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs.iter().map(|root| root.to_vec().into()).collect());

/// Returns the system's roots, and those in `ca_file`. Blocks.
pub fn load_roots(ca_file: Option<File>) -> Result<Vec<ByteBuf>, String> {
    let mut roots = SYSTEM_ROOTS.clone();
    let Some(file) = ca_file else { return Ok(roots) };
    let mut content = Vec::new();
    file.take(MAX_CA_FILE_BYTES).read_to_end(&mut content).map_err(|error| error.to_string())?;
    for certificate in CertificateDer::pem_slice_iter(content.trim_prefix("\u{feff}".as_bytes())) {
        roots.push(certificate.map_err(|_| "it is not valid PEM")?.to_vec().into());
    }
    if roots.len() == SYSTEM_ROOTS.len() { Err("it has no certificate in PEM format".into()) } else { Ok(roots) }
}

/// The stores hold the system's roots too, for the hosts that are not intercepted.
pub fn build_trust_files(authority: &ByteBuf) -> TrustFiles {
    let roots: Vec<_> = [authority].into_iter().chain(&*SYSTEM_ROOTS).collect();
    TrustFiles {
        authority: encode_pem(authority).into(),
        bundle: roots.iter().flat_map(|root| encode_pem(root)).collect::<Vec<_>>().into(),
        key_store: encode_java_key_store(&roots).into(),
    }
}

fn encode_pem(certificate: &[u8]) -> Vec<u8> {
    let lines: String = certificate.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n").into()
}

/// The JKS format of `sun.security.provider.JavaKeyStore`, which every JDK reads, with the default password.
fn encode_java_key_store(certificates: &[&ByteBuf]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let encode_string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(encode_string(&format!("root{index}")));
        // The creation time.
        store.extend(0_u64.to_be_bytes());
        store.extend(encode_string("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.iter());
    }
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
    [&store, checksum.as_ref()].concat()
}
