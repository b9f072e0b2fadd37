//! Unpacks a gRPC call that was sent with gzip, so that the limits on a call's size see what it holds.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::{HeaderMap, HeaderName};

use super::admission::{AdmissionError, Permit};
use crate::server::messages::{MAX_CALL_BYTES, PREFIX_BYTES};

pub const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

const COMPRESSED: u8 = 1;
const STEP_BYTES: u64 = 64 << 10;

/// The body as it would be without gzip. One with any other encoding stays as it is.
#[inline]
pub fn unpack(headers: &HeaderMap, body: Bytes, permit: &mut Permit) -> Result<Bytes, AdmissionError> {
    match body.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[COMPRESSED, ..], packed)) if headers.get(ENCODING).is_some_and(|name| name == "gzip") => {
            unpack_message(packed, permit)
        }
        _ => Ok(body),
    }
}

fn unpack_message(packed: &[u8], permit: &mut Permit) -> Result<Bytes, AdmissionError> {
    let mut decoder = MultiGzDecoder::new(packed);
    let mut framed = vec![0; PREFIX_BYTES];
    loop {
        let added =
            (&mut decoder).take(STEP_BYTES).read_to_end(&mut framed).or(Err(AdmissionError::NotGzip))?;
        let length = framed.len() - PREFIX_BYTES;
        if length > MAX_CALL_BYTES {
            return Err(AdmissionError::TooLarge(MAX_CALL_BYTES));
        }
        permit.grow(added)?;
        if added == 0 {
            framed[1..PREFIX_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
            return Ok(framed.into());
        }
    }
}
