//! Checking the token that a request carries.

use http::{HeaderMap, header::AUTHORIZATION};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::server::settings::Credential;

pub fn has_token(headers: &HeaderMap, token: &Credential) -> bool {
    carries(headers, &token.current())
}

pub fn carries(headers: &HeaderMap, token: &str) -> bool {
    let sent = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    sent.is_some_and(|(scheme, sent)| scheme.eq_ignore_ascii_case("bearer") && are_same(sent, token))
}

pub fn is_token(sent: &str, token: &Credential) -> bool {
    are_same(sent, &token.current())
}

/// Digests are compared, so that the time this takes does not tell the token's length either.
fn are_same(sent: &str, token: &str) -> bool {
    let [sent, wanted]: [[u8; 32]; 2] = [sent.trim(), token].map(|it| Sha256::digest(it).into());
    sent.ct_eq(&wanted).into()
}
