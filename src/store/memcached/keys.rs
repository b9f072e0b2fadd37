//! The keys of counters in memcached. Released keys never change: see docs/memcached.md.

use std::io::Write;

use sha2::{Digest, Sha256};

use crate::engine::{
    checks::{LimitRequest, name},
    clock::Moment,
};

const MAX_KEY_BYTES: usize = 250;
/// Leaves room for a hashed key.
pub const MAX_PREFIX_BYTES: usize = 150;

pub fn is_legal(key: &[u8]) -> bool {
    key.len() <= MAX_KEY_BYTES && key.iter().all(|&byte| byte > b' ' && byte != 0x7f)
}

/// The Go service does not count a caller whose key memcached would refuse. We count it under a hash.
pub fn counter(prefix: &str, domain: &[u8], request: &LimitRequest<'_>, now: Moment) -> Vec<u8> {
    name::go_key(prefix, domain, request, now).filter(|key| is_legal(key)).unwrap_or_else(|| {
        let mut name = Vec::new();
        let mut key = [prefix, name::VERSION_PREFIX].concat().into_bytes();
        name::write_name(&mut name, domain, request);
        Sha256::digest(name).iter().for_each(|byte| drop(write!(key, "{byte:02x}")));
        let _ = write!(key, ":{}", request.limit.period.window_start(now).seconds());
        key
    })
}

pub fn probe(prefix: &str) -> Vec<u8> {
    [prefix, name::VERSION_PREFIX, "probe"].concat().into_bytes()
}

/// As the Go service's client chooses.
pub fn server_of(key: &[u8], servers: usize) -> usize {
    crc32fast::hash(key) as usize % servers
}
