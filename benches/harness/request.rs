//! Writes a `RateLimitRequest` field by field, without allocating.

use prost::encoding::{bytes, decode_varint, encode_varint};

const FIRST_FIELD: u8 = 1 << 3 | 2;
const SECOND_FIELD: u8 = 2 << 3 | 2;
const HITS_ADDEND: u8 = 3 << 3;

/// Every value is a number of this many digits.
pub const DIGITS: usize = 10;

pub fn put_domain(message: &mut Vec<u8>, domain: &str) {
    put_field(message, FIRST_FIELD, |text| text.extend(domain.as_bytes()));
}

pub fn put_descriptor(message: &mut Vec<u8>, entries: &[(&str, u32)]) {
    put_field(message, SECOND_FIELD, |descriptor| {
        for &(key, value) in entries {
            put_entry(descriptor, key, |text| text.extend(digits(value)));
        }
    });
}

/// A descriptor that ends in a token, which frees slots and settles reservations.
pub fn put_token(message: &mut Vec<u8>, user: Option<u32>, token: &[u8]) {
    let mut descriptor = Vec::new();
    if let Some(user) = user {
        put_entry(&mut descriptor, "user", |text| text.extend(digits(user)));
    }
    put_entry(&mut descriptor, "ratelimitd.lease", |text| text.extend(token));
    bytes::encode(2, &descriptor, message);
}

/// The field `lease` of a reply's metadata.
pub fn token_in(reply: &[u8]) -> Option<&[u8]> {
    const KEY: &[u8] = b"\x05lease";
    let mut rest = &reply[reply.windows(KEY.len()).position(|bytes| bytes == KEY)? + KEY.len()..];
    // The value and the text in it each have a tag and a length.
    let [.., length] = [(); 4].map(|()| decode_varint(&mut rest));
    rest.get(..length.ok()? as usize)
}

pub fn put_path_and_user(message: &mut Vec<u8>, path: impl FnOnce(&mut Vec<u8>), user: u32) {
    put_field(message, SECOND_FIELD, |descriptor| {
        put_entry(descriptor, "path", path);
        put_entry(descriptor, "user", |text| text.extend(digits(user)));
    });
}

/// A GET as Envoy sends it, in which the caller's address and its header `x-user` are the same number.
pub fn put_request(message: &mut Vec<u8>, path: impl FnOnce(&mut Vec<u8>), caller: u32) {
    // Its length takes two bytes.
    message.extend([SECOND_FIELD, 0, 0]);
    let start = message.len();
    let list = "method,host,path,remote_address,header.x-user";
    for (key, value) in [("ratelimitd.request", list), ("method", "GET"), ("host", "api.example.com")] {
        put_entry(message, key, |text| text.extend(value.as_bytes()));
    }
    put_entry(message, "path", path);
    for key in ["remote_address", "header.x-user"] {
        put_entry(message, key, |text| text.extend(digits(caller)));
    }
    let length = message.len() - start;
    message[start - 2..start].copy_from_slice(&[length as u8 | 0x80, (length >> 7) as u8]);
}

fn put_entry(descriptor: &mut Vec<u8>, key: &str, value: impl FnOnce(&mut Vec<u8>)) {
    put_field(descriptor, FIRST_FIELD, |entry| {
        put_field(entry, FIRST_FIELD, |text| text.extend(key.as_bytes()));
        put_field(entry, SECOND_FIELD, value);
    });
}

pub fn put_hits(message: &mut Vec<u8>, hits: u32) {
    message.push(HITS_ADDEND);
    encode_varint(hits.into(), message);
}

fn put_field(message: &mut Vec<u8>, tag: u8, contents: impl FnOnce(&mut Vec<u8>)) {
    message.extend([tag, 0]);
    let start = message.len();
    contents(message);
    message[start - 1] = i8::try_from(message.len() - start).expect("a length that fits one byte") as u8;
}

fn digits(mut value: u32) -> [u8; DIGITS] {
    let mut text = [b'0'; DIGITS];
    for digit in text.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    text
}
