//! Why certificates or keys cannot be used.

use std::{io, path::PathBuf, sync::Arc};

use rustls::{AlertDescription as Alert, OtherError, pki_types::pem};

pub(super) const MUST_BE_V3: &str = "must be X.509 v3: issue it again, with a subject alternative name";

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read certificates from {}", .0.display())]
    Certificates(PathBuf, #[source] pem::Error),
    #[error("{} holds no certificate in PEM form", .0.display())]
    NoCertificate(PathBuf),
    #[error("the certificate in {} {MUST_BE_V3}", .0.display())]
    TooOld(PathBuf),
    #[error("{} holds a broken certificate", .0.display())]
    Broken(PathBuf, #[source] rustls::Error),
    #[error("cannot read a private key from {}", .0.display())]
    Key(PathBuf, #[source] io::Error),
    #[error("cannot read a private key from {}: it must be an unencrypted PEM key, with no passphrase", .0.display())]
    KeyFormat(PathBuf),
    #[error("cannot use the key {} with {}", key.display(), cert.display())]
    Mismatch { cert: PathBuf, key: PathBuf, source: rustls::Error },
    #[error("a client certificate and its key must be given together")]
    HalfAnIdentity,
    #[error(transparent)]
    Library(#[from] rustls::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CertificateFault(String);

/// A `CertificateError` cannot carry a sentence to the log.
pub(super) fn refusal(sentence: String) -> rustls::Error {
    rustls::Error::Other(OtherError(Arc::new(CertificateFault(sentence))))
}

/// Whether a connection failed because one side refused the other's certificate.
pub fn is_about_a_certificate(error: &io::Error) -> bool {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented) => true,
        Some(rustls::Error::Other(OtherError(cause))) => cause.is::<CertificateFault>(),
        Some(rustls::Error::AlertReceived(alert)) => matches!(
            alert,
            Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRequired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate
        ),
        _ => false,
    }
}
