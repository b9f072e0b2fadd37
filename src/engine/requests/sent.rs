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

/// The keys of a request's entries that have a meaning of their own.
pub mod key {
    pub const METHOD: &str = "method";
    pub const HOST: &str = "host";
    pub const PATH: &str = "path";
    pub const REMOTE_ADDRESS: &str = "remote_address";
    pub const AUTHORIZATION: &str = "header.authorization";
    pub const FORWARDED_FOR: &str = "header.x-forwarded-for";

    /// A gateway always sends these, so that a new route needs no change to it.
    pub const ALWAYS_SENT: [&str; 4] = [METHOD, HOST, PATH, REMOTE_ADDRESS];
}

impl Descriptor {
    /// Whether it stands for a request.
    #[inline]
    pub(crate) fn is_request(&self) -> bool {
        self.entries.first().is_some_and(|entry| entry.key == REQUEST_KEY)
    }

    /// For a request that has ended, the descriptor that frees its slots.
    pub(crate) fn release_of_request(&self) -> Option<Self> {
        let token = self.entries.iter().find(|entry| entry.key == LEASE_KEY)?;
        Some(Self { entries: vec![token.clone()], ..Self::default() })
    }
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
        let found = self.entries.iter().find(|entry| is_key(&entry.key, key) && !entry.value.is_empty())?;
        Some(&found.value)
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
    sent.len() == key.len()
        && (sent == key.as_bytes()
            || key.starts_with(HEADER_PREFIX) && sent.eq_ignore_ascii_case(key.as_bytes()))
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
