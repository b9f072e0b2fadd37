//! Which memcached servers a URL names, and how to use them.

use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::keys;
use crate::net::{Address, tls::ClientTls};

const PORT: u16 = 11_211;

#[derive(Clone)]
pub struct MemcachedUrl {
    /// Their order decides which of them has a key.
    pub(super) servers: Vec<Address>,
    pub(super) prefix: String,
    pub(super) tls: Option<ClientTls>,
}

#[derive(Debug, thiserror::Error)]
pub enum MemcachedUrlError {
    #[error("expected memcached:// or memcacheds://, and then servers joined by commas: HOST:PORT or /PATH")]
    Servers,
    #[error("a login to memcached is not supported")]
    Login,
    #[error(
        "the options after `?` are prefix, and for memcacheds:// tls_ca, tls_cert, tls_key and tls_skip_hostname=true"
    )]
    UnknownOption,
    #[error("a prefix for memcached has no spaces, and at most {} bytes", keys::MAX_PREFIX_BYTES)]
    Prefix,
    #[error("TLS to memcached needs HOST:PORT, not a socket's path")]
    TlsOnSocket,
}

impl FromStr for MemcachedUrl {
    type Err = MemcachedUrlError;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = url.trim().split_once("://").ok_or(Self::Err::Servers)?;
        let mut tls = match &*scheme.to_ascii_lowercase() {
            "memcached" => None,
            "memcacheds" => Some(ClientTls::default()),
            _ => return Err(Self::Err::Servers),
        };
        let (servers, query) = rest.split_once('?').unwrap_or((rest, ""));
        if servers.contains('@') {
            return Err(Self::Err::Login);
        }
        let servers: Vec<_> =
            servers.split(',').map(address).collect::<Option<_>>().ok_or(Self::Err::Servers)?;
        let mut prefix = String::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').ok_or(Self::Err::UnknownOption)?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match (name, &mut tls) {
                ("prefix", _) => prefix = value,
                ("tls_ca", Some(tls)) => tls.ca = Some(value.into()),
                ("tls_cert", Some(tls)) => tls.cert = Some(value.into()),
                ("tls_key", Some(tls)) => tls.key = Some(value.into()),
                ("tls_skip_hostname", Some(tls)) => {
                    tls.skip_name = value.parse().or(Err(Self::Err::UnknownOption))?
                }
                _ => return Err(Self::Err::UnknownOption),
            }
        }
        if prefix.len() > keys::MAX_PREFIX_BYTES || !keys::is_legal(prefix.as_bytes()) {
            return Err(Self::Err::Prefix);
        }
        if tls.is_some() && servers.iter().any(|server| matches!(server, Address::Unix(_))) {
            return Err(Self::Err::TlsOnSocket);
        }
        Ok(Self { servers, prefix, tls })
    }
}

fn address(text: &str) -> Option<Address> {
    let text = text.trim().trim_end_matches('/');
    if text.starts_with('/') {
        return Some(Address::Unix((*percent_decode_str(text).decode_utf8().ok()?).into()));
    }
    Address::parse_tcp(text, Some(PORT))
}
