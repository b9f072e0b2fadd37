//! A request as a gateway sends it: one descriptor, whose entries are the request's fields.

use std::cell::OnceCell;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;

use super::spelling::{self, Target};
use crate::engine::descriptor::{Descriptor, Entry, LEASE_KEY, notation};

/// The first key of a descriptor that stands for a request. Its value lists the fields that the gateway sends.
pub const REQUEST_KEY: &str = "ratelimitd.request";

/// In place of that list, from a caller who gives every field that the request has.
pub const ALL_FIELDS: &str = "*";

/// An item of that list, from a caller who gives every header.
pub const ALL_HEADERS: &str = "header.*";

/// Starts the name of a field that is a request's header.
pub const HEADER_PREFIX: &str = "header.";

/// Starts the name of a field that is known only when the request has ended.
pub const RESPONSE_PREFIX: &str = "response.";

/// Envoy's `response.code_details` for a response that the upstream sent to its end.
const WHOLE_RESPONSE: &[u8] = b"via_upstream";

/// The keys of a request's entries that have a meaning of their own.
pub mod key {
    pub const METHOD: &str = "method";
    pub const HOST: &str = "host";
    pub const PATH: &str = "path";
    pub const REMOTE_ADDRESS: &str = "remote_address";
    pub const AUTHORIZATION: &str = "header.authorization";
    pub const FORWARDED_FOR: &str = "header.x-forwarded-for";
    pub const STATUS: &str = "response.status";
    pub const CODE_DETAILS: &str = "response.code_details";
    /// Marks the call that a gateway makes when the request has ended.
    pub const ENDED: &str = "ratelimitd.ended";
    /// Marks a request whose body the gateway could not read.
    pub const UNREADABLE: &str = "ratelimitd.unreadable";

    /// Stands before a header's key, for all of its values with commas between them.
    pub const JOINED_PREFIX: &str = "ratelimitd.joined.";
    /// Its value is a field that the rules need and the gateway does not send, in the list of what is unmatched.
    pub const NOT_SENT: &str = "ratelimitd.not_sent";

    /// A gateway always sends these, so that a new route needs no change to it.
    pub const ALWAYS_SENT: [&str; 4] = [METHOD, HOST, PATH, REMOTE_ADDRESS];
}

/// Takes what is said about a request's end off it. Returns the request with that, if there was any.
pub fn split_off_end(request: &mut Descriptor) -> Option<Descriptor> {
    let ended = (request.is_request() && request.has_ended()).then(|| request.clone())?;
    request.entries.retain(|entry| !is_of_the_end(entry));
    Some(ended)
}

impl Descriptor {
    /// Whether it stands for a request.
    #[inline]
    pub(crate) fn is_request(&self) -> bool {
        self.entries.first().is_some_and(|entry| entry.key == REQUEST_KEY)
    }

    /// For a request, whether this is the gateway's second call about it.
    pub(crate) fn has_ended(&self) -> bool {
        self.entries.iter().any(is_of_the_end)
    }

    /// For a request that has ended, the descriptor that frees its slots.
    pub(crate) fn release_of_request(&self) -> Option<Self> {
        let token = self.entries.iter().find(|entry| entry.key == LEASE_KEY)?;
        Some(Self { entries: vec![token.clone()], ..Self::default() })
    }
}

fn is_of_the_end(entry: &Entry) -> bool {
    entry.key == LEASE_KEY || entry.key == key::ENDED || entry.key.starts_with(RESPONSE_PREFIX.as_bytes())
}

/// Reads the entries of a descriptor that stands for a request.
pub(super) struct SentRequest<'a> {
    entries: &'a [Entry],
    target: OnceCell<Option<Target<'a>>>,
}

impl<'a> SentRequest<'a> {
    pub fn new(descriptor: &'a Descriptor) -> Self {
        Self { entries: &descriptor.entries, target: OnceCell::new() }
    }

    /// The first value under this key that is not empty. Applications read the first of two headers, and if the
    /// other counted, it would give a fresh counter.
    pub fn get(&self, key: &str) -> Option<&'a [u8]> {
        let found = self.entries.iter().find(|entry| is_key(&entry.key, key) && !entry.value.is_empty());
        found.map(|entry| &entry.value[..]).or_else(|| self.first_of_joined(key))
    }

    /// Envoy can send only a header's first value, which may be empty, or all of them as one.
    fn first_of_joined(&self, key: &str) -> Option<&'a [u8]> {
        let is_joined = |entry: &&Entry| {
            entry.key.strip_prefix(key::JOINED_PREFIX.as_bytes()).is_some_and(|rest| is_key(rest, key))
        };
        let values = self.entries.iter().find(is_joined)?.value.split(|&byte| byte == b',');
        values.map(<[u8]>::trim_ascii).find(|value| !value.is_empty())
    }

    /// A request with one of these methods has no body, though a gateway may fail to read it all the same.
    pub fn has_unreadable_body(&self) -> bool {
        let has_no_body = |method| matches!(&*spelling::method(method), b"GET" | b"HEAD" | b"OPTIONS");
        self.get(key::UNREADABLE).is_some() && !self.get(key::METHOD).is_some_and(has_no_body)
    }

    pub fn status(&self) -> Option<u16> {
        let digits = self.get(key::STATUS)?.trim_ascii().split(|&byte| byte == b'.').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    }

    /// Whether the client left, or the upstream broke off.
    pub fn was_cut_short(&self) -> bool {
        self.get(key::CODE_DETAILS).is_some_and(|details| details != WHOLE_RESPONSE)
    }

    pub fn target(&self) -> Option<&Target<'a>> {
        self.target.get_or_init(|| self.get(key::PATH).map(Target::read)).as_ref()
    }
}

/// A request's method and path in their one spelling, to show.
pub fn line_of(request: &Descriptor) -> String {
    let request = SentRequest::new(request);
    let method = request.get(key::METHOD).map(spelling::method);
    let path = request.target().map(|target| target.path.clone());
    let words: Vec<_> =
        [method, path].into_iter().flatten().map(|it| notation::write_short_text(&it)).collect();
    if words.is_empty() { "a request".to_owned() } else { words.join(" ") }
}

/// Whether a caller's text names the field `key`. Only a header's name may be in any case.
pub fn is_key(sent: &[u8], key: &str) -> bool {
    let is_header = || key.strip_prefix(RESPONSE_PREFIX).unwrap_or(key).starts_with(HEADER_PREFIX);
    sent.len() == key.len()
        && (sent == key.as_bytes() || sent.eq_ignore_ascii_case(key.as_bytes()) && is_header())
}

/// An HTTP request, which a domain's `requests` turn into descriptors. Give it the fields that they use.
///
/// ```
/// use ratelimitd::HttpRequest;
///
/// let request = HttpRequest::new("GET", "/search?q=tea").client_ip("192.0.2.1").header("x-org", "acme");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct HttpRequest(pub(crate) Descriptor);

impl HttpRequest {
    /// `path` is as the client wrote it, with its query.
    pub fn new(method: impl AsRef<[u8]>, path: impl AsRef<[u8]>) -> Self {
        Self(Descriptor::new([(REQUEST_KEY, ALL_FIELDS)])).with(key::METHOD, method).with(key::PATH, path)
    }

    /// Sets the host that the request is for.
    pub fn host(self, host: impl AsRef<[u8]>) -> Self {
        self.with(key::HOST, host)
    }

    /// Sets the client's address.
    pub fn client_ip(self, address: impl AsRef<[u8]>) -> Self {
        self.with(key::REMOTE_ADDRESS, address)
    }

    /// Adds a header. Of two with the same name, the first that is not empty counts.
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        if name.eq_ignore_ascii_case(key::HOST) {
            return self.host(value);
        }
        self.with(&[HEADER_PREFIX, name].concat(), value)
    }

    /// Sets `jwt.NAME` to a claim of a token that you have verified.
    pub fn claim(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.with(&["jwt.", name].concat(), value)
    }

    /// Sets `body.PATH` to a value that you have read from the request's body.
    pub fn body_value(self, path: &str, value: impl AsRef<[u8]>) -> Self {
        self.with(&["body.", path].concat(), value)
    }

    /// Makes it the report of the request's end. To check that settles the request, and frees its slots. `lease` is
    /// that of the verdict that admitted it.
    ///
    /// ```
    /// use ratelimitd::{HttpRequest, Limiter, Rules};
    ///
    /// let limiter = Limiter::new(Rules::from_yaml(
    ///     "
    /// domain: llm
    /// requests: {descriptors: [{descriptor: team=all, estimate: 500, cost: {response.body.usage.total_tokens: 1}}]}
    /// descriptors: [{key: team, rate_limit: {unit: week, requests_per_unit: 1000, reserve: true}}]",
    /// )?);
    /// let request = HttpRequest::new("POST", "/v1/chat");
    /// let lease = limiter.check_request("llm", &request).lease;
    /// let end = request.clone().ended(lease.as_deref(), 200).response_body_value("usage.total_tokens", "120");
    /// let _ = limiter.check_request("llm", &end);
    /// assert_eq!(limiter.check_request("llm", &request).remaining, Some(380));
    /// # Ok::<(), ratelimitd::RulesError>(())
    /// ```
    pub fn ended(self, lease: Option<&str>, status: u16) -> Self {
        let request = self.with(key::STATUS, status.to_string());
        lease.into_iter().fold(request, |request, lease| request.with(LEASE_KEY, lease))
    }

    /// Sets `response.header.NAME`, for a request that has [`ended`](Self::ended).
    pub fn response_header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.with(&[RESPONSE_PREFIX, HEADER_PREFIX, name].concat(), value)
    }

    /// Sets `response.body.PATH`, for a request that has [`ended`](Self::ended).
    pub fn response_body_value(self, path: &str, value: impl AsRef<[u8]>) -> Self {
        self.with(&[RESPONSE_PREFIX, "body.", path].concat(), value)
    }

    pub(crate) fn with(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        let key = Bytes::copy_from_slice(key.as_bytes());
        self.0.entries.push(Entry { key, value: Bytes::copy_from_slice(value.as_ref()) });
        self
    }

    /// The `Authorization` of a user with no password, for where only the name is known.
    pub(crate) fn basic_credentials(user: &[u8]) -> String {
        format!("Basic {}", BASE64_STANDARD.encode([user, b":"].concat()))
    }
}
