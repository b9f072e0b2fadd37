//! One spelling for each thing in a request, so that no other spelling gives a client a fresh counter.

use std::{borrow::Cow, net::IpAddr};

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use memchr::{memchr, memchr2, memrchr};
use percent_encoding::{percent_decode, percent_encode_byte};

/// In capitals.
pub fn method(sent: &[u8]) -> Cow<'_, [u8]> {
    if sent.iter().any(u8::is_ascii_lowercase) { sent.to_ascii_uppercase().into() } else { sent.into() }
}

/// With no port, final dot or capitals. An IPv6 address keeps its brackets.
pub fn host(sent: &[u8]) -> Cow<'_, [u8]> {
    let sent = sent.trim_ascii();
    let end = if sent.starts_with(b"[") { memchr(b']', sent).map(|at| at + 1) } else { memchr(b':', sent) };
    let mut name = &sent[..end.unwrap_or(sent.len())];
    while let Some(shorter) = name.strip_suffix(b".") {
        name = shorter;
    }
    if name.iter().any(u8::is_ascii_uppercase) { name.to_ascii_lowercase().into() } else { name.into() }
}

/// An item of X-Forwarded-For, or a peer's address in a log, may have one.
pub fn without_port(address: &[u8]) -> &[u8] {
    if let Some(rest) = address.strip_prefix(b"[")
        && let Some(end) = memchr(b']', rest)
    {
        return &rest[..end];
    }
    match memchr(b':', address) {
        Some(colon) if !address[colon + 1..].contains(&b':') => &address[..colon],
        _ => address,
    }
}

/// The addresses in X-Forwarded-For, without their ports.
pub fn forwarded_addresses(header: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let items = header.split(|&byte| byte == b',');
    items.map(|item| without_port(item.trim_ascii())).filter(|address| !address.is_empty())
}

/// The last address in a CDN's header. CloudFront always adds a port, and gives IPv6 no brackets; for such a
/// header, `always_has_port` says that `2001:db8::1:443` is not itself the address.
pub fn address_in(header: &[u8], always_has_port: bool) -> Option<IpAddr> {
    let parse = |text: &[u8]| str::from_utf8(text).ok()?.parse::<IpAddr>().ok();
    let item = header.rsplit(|&byte| byte == b',').next()?.trim_ascii();
    let plain = || parse(without_port(item));
    let before_last_colon = || parse(&item[..memrchr(b':', item)?]);
    let address =
        if always_has_port { before_last_colon().or_else(plain) } else { plain().or_else(before_last_colon) };
    Some(address?.to_canonical())
}

/// The user in Basic credentials. It reads all that any common server lets in, such as too little or too much
/// padding, since a user whom we missed would be served without being counted.
pub fn basic_user(authorization: &[u8]) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
    let (scheme, rest) = authorization.trim_ascii().split_at_checked("basic".len())?;
    if !scheme.eq_ignore_ascii_case(b"basic") || !rest.first()?.is_ascii_whitespace() {
        return None;
    }
    let digit = |&byte: &u8| match byte {
        b'+' | b'-' => Some(b'+'),
        b'/' | b'_' => Some(b'/'),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    };
    let mut digits: Vec<u8> = rest.iter().take_while(|&&byte| byte != b'=').filter_map(digit).collect();
    // A last digit by itself holds no whole byte.
    if digits.len() % 4 == 1 {
        digits.pop();
    }
    let mut login = LENIENT.decode(digits).ok()?;
    login.truncate(memchr(b':', &login).unwrap_or(login.len()));
    Some(login)
}

/// What a request asks for: a path and a query.
pub struct Target<'a> {
    /// With no dot segments, doubled slashes or needless percent-encoding.
    pub path: Cow<'a, [u8]>,
    pub path_as_sent: &'a [u8],
    pub query: Option<&'a [u8]>,
    /// Whether servers disagree on which path is meant, so that it must never be exempt.
    pub is_ambiguous: bool,
}

impl<'a> Target<'a> {
    pub fn read(sent: &'a [u8]) -> Self {
        let sent = split_url(sent).map_or(sent, |(_, rest)| rest);
        let (path_as_sent, rest) = sent.split_at(memchr2(b'?', b'#', sent).unwrap_or(sent.len()));
        let query = rest.strip_prefix(b"?").and_then(|query| query.split(|&byte| byte == b'#').next());
        let has_fragment = rest.starts_with(b"#");
        if is_plain(path_as_sent) {
            return Self { path: path_as_sent.into(), path_as_sent, query, is_ambiguous: has_fragment };
        }
        let encoded = with_one_encoding(path_as_sent);
        let path = with_segments_resolved(&encoded);
        let has_doubtful_mark = (0..path.len()).any(|at| doubtful_mark(&path[at..]).is_some());
        let is_ambiguous = has_fragment || has_doubtful_mark || path != encoded;
        Self { path: path.into(), path_as_sent, query, is_ambiguous }
    }

    /// The path in its one spelling, and the query as it was sent.
    pub fn path_and_query(&self) -> Cow<'a, [u8]> {
        match self.query {
            Some(query) => [&self.path, &b"?"[..], query].concat().into(),
            None => self.path.clone(),
        }
    }

    /// The first value of a parameter that is not empty, decoded as a form's.
    pub fn parameter(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.query?.split(|&byte| byte == b'&').find_map(|pair| {
            let (key, value) = pair.split_at(memchr(b'=', pair)?);
            (value.len() > 1 && *form_decoded(key) == *name.as_bytes()).then(|| form_decoded(&value[1..]))
        })
    }

    /// The other paths that a server may take it for. A server resolves all dot segments, only those that are not
    /// encoded, or none. It may take an encoded slash or a backslash for a slash, and drop a segment's `;parameters`.
    pub fn other_readings(&self) -> Vec<Vec<u8>> {
        if !self.is_ambiguous {
            return Vec::new();
        }
        let as_sent = with_one_encoding(self.path_as_sent);
        let present = (0..as_sent.len()).filter_map(|at| doubtful_mark(&as_sent[at..]));
        let present = present.fold(0, |marks, mark| marks | mark as u8);
        let with_encoded_dots = with_one_encoding(&with_segments_resolved(self.path_as_sent));
        let mut paths = vec![as_sent, with_encoded_dots, self.path.to_vec()];
        paths.dedup();
        let mut readings = Vec::new();
        for path in &paths {
            for marks in (0..=present).filter(|marks| marks & !present == 0) {
                let mut read = with_marks_read(path, marks);
                let resolved = with_segments_resolved(&read);
                read.dedup_by(|byte, before| *byte == b'/' && *before == b'/');
                for reading in [resolved, read] {
                    if *reading != *self.path && !readings.contains(&reading) {
                        readings.push(reading);
                    }
                }
            }
        }
        readings
    }
}

/// The path for a server that takes these [`DoubtfulMark`]s for the end of a segment.
fn with_marks_read(path: &[u8], marks: u8) -> Vec<u8> {
    let mut read = Vec::with_capacity(path.len());
    let mut rest = path;
    while let Some(&byte) = rest.first() {
        let length = match doubtful_mark(rest).filter(|&mark| marks & mark as u8 != 0) {
            Some(DoubtfulMark::Slash | DoubtfulMark::Backslash) => {
                read.push(b'/');
                "%2F".len()
            }
            Some(DoubtfulMark::Parameters) => memchr(b'/', rest).unwrap_or(rest.len()),
            None => {
                read.push(byte);
                1
            }
        };
        rest = &rest[length..];
    }
    read
}

/// The host of a whole URL, and what follows it.
pub fn split_url(target: &[u8]) -> Option<(&[u8], &[u8])> {
    if target.starts_with(b"/") {
        return None;
    }
    let (scheme, rest) = target.split_at(memchr(b':', target)?);
    let rest = rest.strip_prefix(b"://").filter(|_| scheme.iter().all(u8::is_ascii_alphabetic))?;
    Some(rest.split_at(rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len())))
}

/// The bytes that need no percent-encoding in a segment, and that mean nothing special there.
const IS_PLAIN: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0_u8;
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric()
            || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'!' | b'$' | b'&'..=b',')
            || matches!(byte, b'=' | b':' | b'@' | b'[' | b']' | b'|');
        byte += 1;
    }
    table
};

/// Whether a path is certainly in its one spelling already, as nearly all are.
fn is_plain(path: &[u8]) -> bool {
    let is_plain_step = |&[before, byte]: &[u8; 2]| match byte {
        b'/' | b'.' => before != b'/',
        _ => IS_PLAIN[usize::from(byte)],
    };
    path.starts_with(b"/") && path.array_windows().all(is_plain_step)
}

/// Decodes what needs no encoding, and encodes the rest with capital digits.
fn with_one_encoding(path: &[u8]) -> Vec<u8> {
    let mut written = Vec::with_capacity(path.len());
    let mut rest = path;
    while let Some(&first) = rest.first() {
        let decoded = percent_encoded_byte(rest);
        let byte = decoded.unwrap_or(first);
        if IS_PLAIN[usize::from(byte)] || matches!(first, b'/' | b';') {
            written.push(byte);
        } else {
            written.extend(percent_encode_byte(byte).bytes());
        }
        rest = &rest[if decoded.is_some() { 3 } else { 1 }..];
    }
    written
}

fn percent_encoded_byte(text: &[u8]) -> Option<u8> {
    let &[b'%', high, low, ..] = text else { return None };
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

/// Drops empty segments and `.`, and with each `..` the segment before it. A final slash stays.
fn with_segments_resolved(path: &[u8]) -> Vec<u8> {
    let mut resolved = Vec::with_capacity(path.len() + 1);
    let mut ends_in_slash = true;
    for segment in path.split(|&byte| byte == b'/') {
        ends_in_slash = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            resolved.truncate(memrchr(b'/', &resolved).unwrap_or(0));
        } else if !ends_in_slash {
            resolved.push(b'/');
            resolved.extend(segment);
        }
    }
    if ends_in_slash {
        resolved.push(b'/');
    }
    resolved
}

/// What some servers take for a plain part of a segment, and others for its end. Each is one bit of a set.
#[derive(Clone, Copy)]
enum DoubtfulMark {
    Slash = 1,
    Backslash = 2,
    Parameters = 4,
}

/// The one that a piece of a path in its one spelling starts with.
fn doubtful_mark(text: &[u8]) -> Option<DoubtfulMark> {
    match text {
        [b'%', b'2', b'F', ..] => Some(DoubtfulMark::Slash),
        [b'%', b'5', b'C', ..] => Some(DoubtfulMark::Backslash),
        [b';', ..] | [b'%', b'3', b'B', ..] => Some(DoubtfulMark::Parameters),
        _ => None,
    }
}

fn form_decoded(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect::<Vec<_>>().into()
}
