//! Certificates and keys from files, for the connections that we make and those that we accept.

#[cfg(feature = "server")]
mod client_name;
mod error;
#[cfg(feature = "server")]
mod server;
mod server_check;
mod trusted;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig,
    client::danger::ServerCertVerifier,
    crypto::{CryptoProvider, ring},
    pki_types::{
        CertificateDer, PrivateKeyDer, ServerName,
        pem::{self, PemObject},
    },
};
use x509_parser::{parse_x509_certificate, x509::X509Version};

pub use self::error::{TlsError, is_about_a_certificate};
#[cfg(feature = "server")]
pub use self::server::{ServerTls, ServerTlsFiles};
use self::{server_check::ServerCheck, trusted::Trusted};

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which docs/security.md says")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| TlsError::Certificates(path.into(), error))?;
    if chain.is_empty() { Err(TlsError::NoCertificate(path.into())) } else { Ok(chain) }
}

/// A chain that we show, with our own certificate first.
fn own_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let chain = certificates(path)?;
    if is_before_v3(&chain[0]) { Err(TlsError::TooOld(path.into())) } else { Ok(chain) }
}

fn is_before_v3(certificate: &CertificateDer<'_>) -> bool {
    parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| parsed.version() != X509Version::V3)
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| match error {
        pem::Error::Io(cause) => TlsError::Key(path.into(), cause),
        _ => TlsError::KeyFormat(path.into()),
    })
}

/// How to check a server, and how to prove who we are to it.
#[derive(Clone, Default, PartialEq)]
pub struct ClientTls {
    /// Trusted instead of the system's authorities.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub skip_verify: bool,
    /// Still checks who signed the certificate.
    pub skip_name: bool,
}

impl ClientTls {
    /// `other_names` are accepted in a certificate, beside the name that is dialled.
    pub fn verifier(&self, other_names: &[String]) -> Result<Arc<dyn ServerCertVerifier>, TlsError> {
        let trusted = match &self.ca {
            _ if self.skip_verify => None,
            Some(ca) => Some(Trusted::in_file(ca)?),
            None => Some(Trusted::by_the_system()),
        };
        Ok(Arc::new(ServerCheck {
            trusted,
            skip_name: self.skip_name,
            other_names: other_names
                .iter()
                .filter_map(|name| ServerName::try_from(name.clone()).ok())
                .collect(),
            algorithms: provider().signature_verification_algorithms,
        }))
    }

    /// Reads the files anew, so that each connection has the current certificates.
    #[cfg(feature = "server")]
    pub fn config(&self) -> Result<ClientConfig, TlsError> {
        self.config_accepting(&[])
    }

    pub fn config_accepting(&self, other_names: &[String]) -> Result<ClientConfig, TlsError> {
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(self.verifier(other_names)?);
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => builder
                .with_client_auth_cert(own_chain(cert)?, private_key(key)?)
                .map_err(|source| TlsError::Mismatch { cert: cert.clone(), key: key.clone(), source }),
            (None, None) => Ok(builder.with_no_client_auth()),
            _ => Err(TlsError::HalfAnIdentity),
        }
    }
}
