//! The session's certificate authority. Its key exists only in this process.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::ring::sign::any_ecdsa_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;

/// A wildcard admits any number of hosts.
const MAX_CACHED_HOSTS: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: Mutex<HashMap<String, Arc<CertifiedKey>>>,
}

impl Authority {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Paddock session CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        // Python 3.13 rejects an authority without key usages.
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, issued: Mutex::default() })
    }

    /// In DER.
    pub fn get_certificate(&self) -> &[u8] {
        self.issuer.der()
    }

    pub fn issue_certificate(&self, host: &str) -> io::Result<Arc<CertifiedKey>> {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(certified) = issued.get(host) {
            return Ok(Arc::clone(certified));
        }
        let mut params = CertificateParams::new([host.to_owned()]).map_err(io::Error::other)?;
        params.distinguished_name.push(DnType::CommonName, "Paddock proxy");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 requires this too.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(io::Error::other)?;
        let key = any_ecdsa_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into())).map_err(io::Error::other)?;
        let certified = Arc::new(CertifiedKey::new(vec![certificate.der().clone()], key));
        if issued.len() == MAX_CACHED_HOSTS {
            issued.clear();
        }
        issued.insert(host.into(), Arc::clone(&certified));
        Ok(certified)
    }
}
