//! What a descriptor can take from a line.

use super::row::{COLUMNS, Column, LogRow, present, rsplit_once, split_once};
use crate::engine::requests::{HEADER_PREFIX, spelling::without_port};

#[derive(Clone, Copy)]
pub enum LogField {
    Standard(fn(&LogRow) -> Option<&[u8]>),
    /// A JSON field, by its place among those that are asked for by name.
    Named(usize),
    /// The client's address, behind so many proxies of our own.
    ClientBehind(usize),
}

pub const STANDARD: [(&str, LogField); 12] = [
    ("client_ip", LogField::Standard(client_ip)),
    ("method", LogField::Standard(|row| row.get(Column::Method).or_else(|| Some(request_line(row)?.0)))),
    ("path", LogField::Standard(path)),
    ("path_without_query", LogField::Standard(|row| path(row)?.split(|&byte| byte == b'?').next())),
    ("protocol", LogField::Standard(|row| row.get(Column::Protocol).or_else(|| request_line(row)?.2))),
    ("status", LogField::Standard(|row| row.get(Column::Status))),
    ("user_agent", LogField::Standard(|row| row.get(Column::UserAgent))),
    ("host", LogField::Standard(host)),
    ("referer", LogField::Standard(|row| row.get(Column::Referer))),
    ("user", LogField::Standard(|row| row.get(Column::User))),
    ("forwarded_for", LogField::Standard(|row| row.get(Column::ForwardedFor))),
    ("first_forwarded_ip", LogField::Standard(|row| address(forwarded(row)?.next()?))),
];

impl LogField {
    pub fn standard(name: &str, trusted_hops: usize) -> Option<Self> {
        let name = match name.strip_prefix(HEADER_PREFIX).map(str::to_ascii_lowercase).as_deref() {
            None if name == "client_ip" && trusted_hops > 0 => return Some(Self::ClientBehind(trusted_hops)),
            Some("user-agent") => "user_agent",
            Some("referer") => "referer",
            Some("host") => "host",
            Some("x-forwarded-for") => "forwarded_for",
            _ => name,
        };
        STANDARD.iter().find(|(known, _)| *known == name).map(|(_, field)| *field)
    }

    pub fn of(self, row: &LogRow) -> Option<&[u8]> {
        match self {
            Self::Standard(read) => read(row),
            Self::Named(place) => row.cell(COLUMNS + place),
            Self::ClientBehind(hops) => client_behind(row, hops),
        }
    }
}

/// The last of X-Forwarded-For is the one that Envoy trusts: the client can make up the others.
fn client_ip(row: &LogRow) -> Option<&[u8]> {
    // Traefik logs all of a trusted X-Forwarded-For in the client's place.
    address(row.get(Column::Peer).or(row.get(Column::ForwardedFor))?.rsplit(|&byte| byte == b',').next()?)
}

/// A proxy adds its peer to X-Forwarded-For, and logs the header from before or after that.
fn client_behind(row: &LogRow, hops: usize) -> Option<&[u8]> {
    let peer = client_ip(row)?;
    let mut earlier = forwarded(row).into_iter().flatten().filter_map(address).rev().peekable();
    earlier.next_if_eq(&peer);
    earlier.take(hops).last().or(Some(peer))
}

fn forwarded(row: &LogRow) -> Option<impl DoubleEndedIterator<Item = &[u8]>> {
    Some(row.get(Column::ForwardedFor)?.split(|&byte| byte == b','))
}

fn address(text: &[u8]) -> Option<&[u8]> {
    present(without_port(text.trim_ascii()))
}

fn path(row: &LogRow) -> Option<&[u8]> {
    let target = target(row)?;
    Some(split_url(target).map_or(target, |(_, path)| path))
}

fn host(row: &LogRow) -> Option<&[u8]> {
    row.get(Column::Host).or_else(|| {
        let (host, _) = split_url(target(row)?)?;
        // A load balancer writes the port even where the client did not.
        present(host.strip_suffix(b":443").or(host.strip_suffix(b":80")).unwrap_or(host))
    })
}

/// The host and the path of a whole URL, which load balancers log.
fn split_url(target: &[u8]) -> Option<(&[u8], &[u8])> {
    let schemes = [&b"http://"[..], b"https://", b"ws://", b"wss://"];
    let rest = schemes.iter().find_map(|scheme| target.strip_prefix(*scheme))?;
    Some(memchr::memchr(b'/', rest).map_or((rest, b"/"), |at| rest.split_at(at)))
}

fn target(row: &LogRow) -> Option<&[u8]> {
    // Beside nginx's `request`, its `uri` lacks the query.
    request_line(row).and_then(|(_, path, _)| present(path)).or_else(|| row.get(Column::Path))
}

type RequestLine<'a> = (&'a [u8], &'a [u8], Option<&'a [u8]>);

/// The method, path and protocol. `None` for what is not HTTP, such as a TLS handshake.
fn request_line(row: &LogRow) -> Option<RequestLine<'_>> {
    let (method, rest) = split_once(row.get(Column::RequestLine)?, b" ")?;
    if !method.first()?.is_ascii_alphabetic() || !method.iter().all(u8::is_ascii_graphic) {
        return None;
    }
    Some(match rsplit_once(rest, b" ") {
        Some((path, protocol)) if protocol.starts_with(b"HTTP/") || protocol == b"-" => {
            (method, path, present(protocol))
        }
        _ => (method, rest, None),
    })
}
