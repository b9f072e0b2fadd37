//! A counter's name, on which all replicas and releases agree. Queues are filed under it, and a store may
//! build its keys on it. Released names never change: docs/redis.md describes them.

use std::io::Write;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use sha2::{Digest, Sha256};

use super::{Checks, Key, LimitRequest, Secret};
use crate::engine::{
    algorithm::{Algorithm, Unit},
    clock::Moment,
    descriptor::{Part, Pooling},
};

pub const VERSION_PREFIX: &str = "rl1:";

/// A longer subject, or limit's name, is replaced by its hash.
const MAX_TEXT_BYTES: usize = 200;

/// What has a meaning in a name, or would trouble a terminal. Bytes above ASCII are always escaped.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'%')
    .add(b'{')
    .add(b'}')
    .add(b',')
    .add(b'=')
    .add(b'~')
    .add(b'#')
    .add(b'"')
    .add(b'\\');

/// Other keys are named by adding a colon and a word to a counter's name.
const ESCAPED_IN_LIMIT_NAME: &AsciiSet = &ESCAPED.add(b':');

impl Checks<'_> {
    /// The name of a check's counter. It is printable ASCII, and has no space.
    pub fn counter_name(&self, check: usize) -> String {
        let mut name = Vec::new();
        let request = &self.list[check].request;
        write_name(&mut name, self.domain_of(request), request);
        String::from_utf8_lossy(&name).into_owned()
    }
}

impl LimitRequest<'_> {
    /// Whether envoyproxy/ratelimit could have this limit, so that one of its keys can hold the count.
    pub fn fits_go_key(&self) -> bool {
        let period = &self.limit.period;
        self.limit.algorithm == Algorithm::FixedWindow
            && self.sole_limit
            && !self.dry_run
            && self.count_by.is_none()
            && !self.has_restrictions()
            // A queue's receipt lies beside the native key.
            && !self.enqueue
            && period.multiplier() == 1
            && !period.is_lifetime()
            && period.timezone_name().is_none_or(|zone| zone == "UTC" && period.unit() == Unit::Month)
            && self.subject.iter().all(|part| matches!(part.pooling, Pooling::None | Pooling::Pattern))
    }
}

impl Secret {
    /// A lease's token has only the names of its counters, so their keys come from those.
    pub fn concurrency_key(&self, domain: &[u8], request: &LimitRequest<'_>) -> Key {
        let mut name = Vec::new();
        write_name(&mut name, domain, request);
        self.key_of_name(&name)
    }
}

/// Whether a name that a caller sent can only be that of a counter of requests in flight.
pub fn is_concurrency_name(name: &str) -> bool {
    let is_text =
        |text: &str| text.len() <= MAX_TEXT_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic());
    let parts = name.strip_prefix(VERSION_PREFIX).and_then(|rest| rest.strip_prefix('{')?.split_once('}'));
    let Some((subject, rest)) =
        parts.and_then(|(subject, rest)| Some((subject, rest.strip_prefix(":cc:0")?)))
    else {
        return false;
    };
    let rest = rest.strip_prefix(":dry").unwrap_or(rest);
    let limit_name = rest.strip_prefix(":name=").filter(|text| is_text(text) && !text.contains(':'));
    is_text(subject) && (rest.is_empty() || limit_name.is_some())
}

/// Appends `rl1:{<domain>,<key>=<value>,…}:<algorithm>:<period>[:<zone>][:dry][:name=<name>]`. The braces
/// keep the counters of the same entries on one shard.
pub fn write_name(name: &mut Vec<u8>, domain: &[u8], request: &LimitRequest<'_>) {
    name.extend_from_slice(VERSION_PREFIX.as_bytes());
    name.push(b'{');
    let start = name.len();
    match request.count_by {
        Some(count_by) => write_subject(name, domain, count_by.parts(request.subject)),
        None => write_subject(name, domain, request.subject.iter()),
    }
    shorten(name, start);
    let algorithm = match request.limit.algorithm {
        Algorithm::FixedWindow => "fw",
        Algorithm::SlidingWindowLog => "sl",
        Algorithm::SlidingWindowCounter => "sc",
        Algorithm::TokenBucket => "tb",
        Algorithm::LeakyBucket => "lb",
        Algorithm::Concurrency => "cc",
    };
    let period = &request.limit.period;
    let _ =
        write!(name, "}}:{algorithm}:{}", if request.limit.is_concurrency() { 0 } else { period.seconds() });
    for suffix in period.timezone_name().into_iter().chain(request.dry_run.then_some("dry")) {
        let _ = write!(name, ":{suffix}");
    }
    if let Some(count_by) = request.count_by {
        name.extend_from_slice(b":name=");
        let start = name.len();
        let _ = write!(name, "{}", percent_encode(count_by.name.as_bytes(), ESCAPED_IN_LIMIT_NAME));
        shorten(name, start);
    }
}

/// The key that envoyproxy/ratelimit uses, if it could have this limit.
pub fn go_key(prefix: &str, domain: &[u8], request: &LimitRequest<'_>, now: Moment) -> Option<Vec<u8>> {
    let period = &request.limit.period;
    if !request.fits_go_key() {
        return None;
    }
    let mut key = [prefix.as_bytes(), domain, b"_"].concat();
    for part in request.subject {
        key.extend_from_slice(&[part.key, b"_", &part.value, b"_"].concat());
    }
    let _ = write!(key, "{}", period.window_start(now).seconds());
    Some(key)
}

fn shorten(name: &mut Vec<u8>, start: usize) {
    if name.len() - start > MAX_TEXT_BYTES {
        let hash = Sha256::digest(&name[start..]);
        name.truncate(start);
        name.push(b'#');
        hash.iter().for_each(|byte| drop(write!(name, "{byte:02x}")));
    }
}

fn write_subject<'a>(name: &mut Vec<u8>, domain: &[u8], subject: impl Iterator<Item = &'a Part<'a>>) {
    let mut write = |separator: &str, text: &[u8]| {
        name.extend_from_slice(separator.as_bytes());
        percent_encode(text, ESCAPED).for_each(|piece| name.extend_from_slice(piece.as_bytes()));
    };
    write("", domain);
    for part in subject {
        let separator = match part.pooling {
            Pooling::None => "=",
            Pooling::Network => "~net=",
            Pooling::Pattern => "~pattern=",
            Pooling::Regex => "~regex=",
            Pooling::Cidr => "~cidr=",
        };
        write(",", part.key);
        write(separator, &part.value);
    }
}
