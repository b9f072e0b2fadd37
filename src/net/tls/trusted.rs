//! The certificates that an operator trusts.

use std::path::Path;

use rustls::{
    CertificateError, Error, RootCertStore,
    pki_types::{CertificateDer, UnixTime},
};
use x509_parser::parse_x509_certificate;

use super::{
    certificates,
    error::{MUST_BE_V3, TlsError, refusal},
    is_before_v3,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Server,
    #[cfg(feature = "server")]
    Client,
}

#[derive(Debug)]
pub(super) struct Trusted {
    pub roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Trusted {
    pub fn in_file(path: &Path) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        let certificates = certificates(path)?;
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(|error| TlsError::Broken(path.into(), error))?;
        }
        Ok(Self { roots, certificates })
    }

    pub fn by_the_system() -> Self {
        let mut roots = RootCertStore::empty();
        let certificates = rustls_native_certs::load_native_certs().certs;
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { roots, certificates }
    }

    /// As in Go, a certificate that is itself trusted needs no signer. rustls's `check_chain` would refuse the
    /// one that `openssl req -x509` makes, because it is marked as an authority.
    pub fn check(
        &self,
        peer: Peer,
        leaf: &CertificateDer<'_>,
        now: UnixTime,
        check_chain: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let whose = if peer == Peer::Server { "server" } else { "client" };
        let refuse = |fault: &str| Err(refusal(format!("the {whose}'s certificate {fault}")));
        if is_before_v3(leaf) {
            return refuse(MUST_BE_V3);
        }
        let Ok((_, parsed)) = parse_x509_certificate(leaf) else { return check_chain() };
        if !self.certificates.iter().any(|trusted| trusted.as_ref() == leaf.as_ref()) {
            return if parsed.is_ca() {
                refuse(
                    "is marked as an authority (CA:TRUE), and is not itself among the trusted certificates",
                )
            } else {
                check_chain()
            };
        }
        let now = now.as_secs() as i64;
        let validity = parsed.validity();
        let purposes = parsed.extended_key_usage().or(Err(CertificateError::BadEncoding))?;
        let has_purpose = purposes.map(|extension| extension.value).is_none_or(|purposes| {
            purposes.any || if peer == Peer::Server { purposes.server_auth } else { purposes.client_auth }
        });
        if now < validity.not_before.timestamp() {
            refuse("is not valid yet")
        } else if now > validity.not_after.timestamp() {
            refuse("has expired")
        } else if !has_purpose {
            refuse(&format!("lacks {whose} authentication among its extended key usages"))
        } else {
            Ok(())
        }
    }
}
