//! Reads the request that a proxy describes into the descriptor that Envoy would send for it.

use std::borrow::Cow;

use bytes::BytesMut;
use http::{HeaderValue, header::HOST, request::Parts};
use ipnet::IpNet;

use crate::engine::{
    descriptor::{Descriptor, Entry},
    requests::{ALL_HEADERS, HEADER_PREFIX, REQUEST_KEY, Requests, key, spelling},
};

const FORWARDED_FOR: &str = "x-forwarded-for";

/// Room for the keys and values of a usual request, which share one allocation.
const USUAL_BYTES: usize = 256;

pub struct ForwardedRequest<'a> {
    pub head: &'a Parts,
    /// What follows `/auth/DOMAIN`, with the query.
    pub own_path: &'a str,
    /// How many addresses at the end of X-Forwarded-For are those of our own proxies.
    pub trusted_hops: usize,
    /// The networks of such proxies before those.
    pub trusted_proxies: &'a [IpNet],
}

impl ForwardedRequest<'_> {
    /// It has only the fields that `requests` need. If a route hands requests on, it has all, so that its cost does
    /// not grow with the number of domains.
    pub fn descriptor(&self, requests: &Requests) -> Descriptor {
        if requests.targets().next().is_some() {
            let standard = || key::ALWAYS_SENT.into_iter().filter(|key| self.is_sent(key));
            let list = standard().chain([ALL_HEADERS]).collect::<Vec<_>>().join(",");
            let headers: Vec<_> =
                self.head.headers.keys().map(|name| [HEADER_PREFIX, name.as_str()].concat()).collect();
            return self.with_fields(
                &list,
                standard().map(|key| -> &str { key }).chain(headers.iter().map(String::as_str)),
            );
        }
        let list: Cow<'_, str> = if requests.needed_keys().all(|key| self.is_sent(key)) {
            requests.field_list().into()
        } else {
            requests.needed_keys().filter(|key| self.is_sent(key)).collect::<Vec<_>>().join(",").into()
        };
        self.with_fields(&list, requests.needed_keys())
    }

    fn with_fields<'k>(&self, list: &str, keys: impl Iterator<Item = &'k str>) -> Descriptor {
        let mut buffer = BytesMut::with_capacity(USUAL_BYTES);
        let mut copy = |bytes: &[u8]| {
            buffer.extend_from_slice(bytes);
            buffer.split().freeze()
        };
        let mut entries = vec![Entry { key: REQUEST_KEY.into(), value: copy(list.as_bytes()) }];
        for key in keys {
            if let Some(value) = self.field(key) {
                entries.push(Entry { key: copy(key.as_bytes()), value: copy(&value) });
            }
        }
        Descriptor { entries, ..Descriptor::default() }
    }

    /// Whether the proxy is set up to send a field. None can send a verified claim, or a value of the body.
    fn is_sent(&self, key: &str) -> bool {
        match key {
            key::REMOTE_ADDRESS => self.addresses().next().is_some(),
            _ => key.starts_with(HEADER_PREFIX) || key::ALWAYS_SENT.contains(&key),
        }
    }

    fn field(&self, key: &str) -> Option<Cow<'_, [u8]>> {
        Some(match key {
            key::METHOD => {
                self.set_by_proxy("x-forwarded-method").unwrap_or(self.head.method.as_str().as_bytes()).into()
            }
            key::HOST => self.host()?.into(),
            key::PATH => self.path(),
            key::REMOTE_ADDRESS => self.client_ip()?.into(),
            key::FORWARDED_FOR => Vec::from_iter(self.lines(FORWARDED_FOR)).join(&b", "[..]).into(),
            _ => self.lines(key.strip_prefix(HEADER_PREFIX)?).next()?.into(),
        })
    }

    /// A header's lines that are not empty.
    fn lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> + use<'_> {
        self.head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes).filter(|line| !line.is_empty())
    }

    /// A proxy that keeps the client's line puts its own after it.
    fn set_by_proxy(&self, name: &str) -> Option<&[u8]> {
        self.lines(name).next_back()
    }

    fn addresses(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.lines(FORWARDED_FOR).flat_map(spelling::forwarded_addresses)
    }

    /// The last address that is not one of our own proxies', or the first if all are.
    fn client_ip(&self) -> Option<&[u8]> {
        let is_trusted = |text: &[u8]| {
            let holds_it =
                |network: &IpNet| spelling::address_in(text, false).is_some_and(|it| network.contains(&it));
            self.trusted_proxies.iter().any(holds_it)
        };
        let client = self.addresses().rev().skip(self.trusted_hops).find(|address| !is_trusted(address));
        client.or_else(|| self.addresses().next())
    }

    fn host(&self) -> Option<&[u8]> {
        let own = || {
            self.lines(HOST.as_str()).next().or(self.head.uri.authority().map(|it| it.as_str().as_bytes()))
        };
        self.set_by_proxy("x-forwarded-host").or_else(own)
    }

    fn path(&self) -> Cow<'_, [u8]> {
        match self.set_by_proxy("x-forwarded-uri") {
            Some(path) => path.into(),
            None if self.own_path.starts_with('/') => self.own_path.as_bytes().into(),
            None => format!("/{}", self.own_path).into_bytes().into(),
        }
    }
}
