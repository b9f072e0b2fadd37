//! Admitting only the clients whose certificate has a certain subject alternative name.

use std::{net::IpAddr, sync::Arc};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::{
    error::refusal,
    trusted::{Peer, Trusted},
};

#[derive(Debug)]
pub(super) struct NamedClients {
    pub trusted: Trusted,
    pub chain: Arc<dyn ClientCertVerifier>,
    /// `None` admits any name.
    pub name: Option<String>,
}

impl ClientCertVerifier for NamedClients {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let check_chain = || self.chain.verify_client_cert(leaf, intermediates, now).map(drop);
        self.trusted.check(Peer::Client, leaf, now, check_chain)?;
        let verified = ClientCertVerified::assertion();
        let Some(wanted) = &self.name else { return Ok(verified) };
        let (_, leaf) = parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let names = leaf.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)?;
        let mut names = names.iter().flat_map(|extension| &extension.value.general_names);
        if names.any(|name| covers(name, wanted)) {
            Ok(verified)
        } else {
            Err(refusal(format!(
                "the client's certificate lacks the subject alternative name {wanted}, which --tls-client-san requires"
            )))
        }
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        signed: &[u8],
        leaf: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls12_signature(signed, leaf, proof)
    }

    fn verify_tls13_signature(
        &self,
        signed: &[u8],
        leaf: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls13_signature(signed, leaf, proof)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain.supported_verify_schemes()
    }
}

/// rustls's own check knows no URIs, and refuses a wildcard as short as Envoy Gateway's
/// `*.envoy-gateway-system`.
fn covers(name: &GeneralName<'_>, wanted: &str) -> bool {
    match (name, wanted.trim_matches(['[', ']']).parse()) {
        (GeneralName::IPAddress(octets), Ok(IpAddr::V4(address))) => *octets == address.octets(),
        (GeneralName::IPAddress(octets), Ok(IpAddr::V6(address))) => *octets == address.octets(),
        (GeneralName::URI(uri), Err(_)) => *uri == wanted,
        (GeneralName::DNSName(pattern), Err(_)) if !wanted.contains(':') => {
            let host = wanted.strip_suffix('.').unwrap_or(wanted);
            match (pattern.strip_prefix("*."), host.split_once('.')) {
                (Some(parent), Some((_, rest))) => parent.eq_ignore_ascii_case(rest),
                _ => pattern.eq_ignore_ascii_case(host),
            }
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::{GeneralName::*, covers};

    #[test]
    fn names_match_as_they_do_in_go() {
        for (name, wanted, expected) in [
            (DNSName("envoy.example"), "Envoy.Example.", true),
            (DNSName("envoy.example"), "a.envoy.example", false),
            (DNSName("envoy.example"), "*.example", false),
            (DNSName("*.gateways"), "envoy.gateways", true),
            (DNSName("*.gateways"), "*.gateways", true),
            (DNSName("*.gateways"), "gateways", false),
            (DNSName("*.gateways"), "a.b.gateways", false),
            (DNSName("*.local/a"), "spiffe://cluster.local/a", false),
            (DNSName("10.0.0.1"), "10.0.0.1", false),
            (IPAddress(&[10, 0, 0, 1]), "10.0.0.1", true),
            (IPAddress(&[10, 0, 0, 1]), "10.0.0.2", false),
            (URI("spiffe://cluster.local/a"), "spiffe://cluster.local/a", true),
            (URI("spiffe://cluster.local/ab"), "spiffe://cluster.local/a", false),
        ] {
            assert_eq!(covers(&name, wanted), expected, "{name:?} for {wanted}");
        }
    }
}
