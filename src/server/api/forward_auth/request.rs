//! Makes a call of the request that a proxy describes. A field's bytes only ever become part of one value.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderValue,
    header::{AUTHORIZATION, HOST},
    request::Parts,
};
use tracing::warn;

use crate::{
    engine::{
        descriptor::{Descriptor, Entry, Piece},
        rules::{ForwardAuth, RequestField, without_port},
    },
    server::telemetry::logs::Throttle,
};

pub struct ForwardedRequest<'a> {
    pub head: &'a Parts,
    /// What follows `/auth/DOMAIN`, with the query.
    pub own_path: &'a str,
    pub config: &'a ForwardAuth,
}

impl ForwardedRequest<'_> {
    /// Those that have all their fields.
    pub fn descriptors(&self) -> Vec<Descriptor> {
        let entry =
            |(key, value): &(Bytes, Vec<_>)| Some(Entry { key: key.clone(), value: self.value(value)? });
        let descriptor = |entries: &Vec<_>| {
            Some(Descriptor {
                entries: entries.iter().map(entry).collect::<Option<_>>()?,
                ..Descriptor::default()
            })
        };
        self.config.descriptors.iter().filter_map(descriptor).collect()
    }

    fn value(&self, pieces: &[Piece<RequestField>]) -> Option<Bytes> {
        let mut value = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Text(text) => value.extend_from_slice(text),
                Piece::Field(field) => {
                    value.extend_from_slice(&self.field(field).filter(|it| !it.is_empty())?)
                }
            }
        }
        Some(value.into())
    }

    fn field(&self, field: &RequestField) -> Option<Cow<'_, [u8]>> {
        Some(match field {
            RequestField::ClientIp => self.client_ip()?.into(),
            RequestField::Method => {
                self.set_by_proxy("x-forwarded-method").unwrap_or(self.head.method.as_str().as_bytes()).into()
            }
            RequestField::Host => self.host()?.to_ascii_lowercase().into(),
            RequestField::Path => self.path(),
            RequestField::PathWithoutQuery => self.path().split(|&byte| byte == b'?').next()?.to_vec().into(),
            RequestField::User => self.basic_user()?.into(),
            RequestField::ForwardedFor => {
                Vec::from_iter(self.lines("x-forwarded-for")).join(&b", "[..]).into()
            }
            RequestField::FirstForwardedIp => self.addresses().next()?.into(),
            // Applications read the first line. If the others counted, each would give a fresh counter.
            RequestField::Header(name) => self.lines(name).next()?.into(),
            RequestField::Absent => return None,
        })
    }

    /// Those that are not empty.
    fn lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> + use<'_> {
        self.head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes).filter(|line| !line.is_empty())
    }

    /// A proxy that keeps the client's line puts its own after it.
    fn set_by_proxy(&self, name: &str) -> Option<&[u8]> {
        self.lines(name).next_back()
    }

    fn addresses(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let items = self.lines("x-forwarded-for").flat_map(|line| line.split(|&byte| byte == b','));
        items.map(|item| without_port(item.trim_ascii())).filter(|address| !address.is_empty())
    }

    /// A request that came by fewer proxies than usual is counted under its first address.
    fn client_ip(&self) -> Option<&[u8]> {
        static MISSING: Throttle = Throttle::new();
        let address = self.addresses().rev().take(self.config.trusted_hops + 1).last();
        if address.is_none() && MISSING.allows() {
            warn!(
                "a request to /auth has no X-Forwarded-For, so limits on {{client_ip}} do not apply; have the proxy send it"
            );
        }
        address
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

    fn basic_user(&self) -> Option<Vec<u8>> {
        let (scheme, encoded) = self.head.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let login =
            BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        Some(login.split(|&byte| byte == b':').next()?.to_vec())
    }
}
