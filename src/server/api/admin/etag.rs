//! An override's `ETag`, which is when it was written, and the headers that name one.

use http::{
    HeaderMap, HeaderName,
    header::{ETAG, IF_MATCH, IF_NONE_MATCH},
};

use crate::{
    engine::clock::Moment,
    storage::overrides::{Precondition, Versions},
};

pub type EtagHeader = [(HeaderName, String); 1];

pub fn header(written: Moment) -> EtagHeader {
    [(ETAG, format!("\"{}\"", written.0))]
}

pub fn precondition_in(headers: &HeaderMap) -> Precondition {
    Precondition {
        if_match: versions_in(headers, IF_MATCH),
        if_none_match: versions_in(headers, IF_NONE_MATCH),
        ..Precondition::default()
    }
}

/// A tag that is not ours matches nothing. One may have lost its quotes in a shell, or been made weak by a proxy.
fn versions_in(headers: &HeaderMap, name: HeaderName) -> Option<Versions> {
    headers.get(&name)?;
    let mut listed = Vec::new();
    for tag in headers.get_all(name).iter().flat_map(|value| value.to_str().unwrap_or_default().split(',')) {
        match tag.trim() {
            "*" => return Some(Versions::Any),
            tag => listed.extend(tag.trim_start_matches("W/").trim_matches('"').parse().map(Moment)),
        }
    }
    Some(Versions::Listed(listed))
}
