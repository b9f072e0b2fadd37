//! The one message of a call or of its answer, as gRPC frames it. Decisions skip tonic's generated service,
//! which is made for streams and costs more.

use std::io::Read;

use bytes::{Buf, BufMut, Bytes};
use flate2::bufread::MultiGzDecoder;
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use tonic::Status;

use crate::{
    engine::descriptor::Request,
    server::{
        messages::{MAX_CALL_BYTES, PREFIX_BYTES, RateLimitRequest, TooLarge},
        transport::admission::{AdmissionError, BodyLimit, Permit},
    },
};

const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

const COMPRESSED: u8 = 1;
const STEP_BYTES: u64 = 64 << 10;

pub(super) const LIMIT: BodyLimit = BodyLimit {
    bytes: MAX_CALL_BYTES,
    measure: |start| announced_length(start).unwrap_or(0).max(start.len().saturating_sub(PREFIX_BYTES)),
};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Admission(#[from] AdmissionError),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error(transparent)]
    Malformed(#[from] Status),
}

/// Unpacks and decodes a call's body, within the limits on its size.
pub(super) fn read_request(
    headers: &HeaderMap,
    body: Bytes,
    permit: &mut Permit,
) -> Result<Request, ReadError> {
    let message = first_message(headers, unpack(headers, body, permit)?)?;
    RateLimitRequest::check_size(&message)?;
    Ok(RateLimitRequest::decode(message).map_err(|error| Status::invalid_argument(error.to_string()))?.into())
}

/// The body as it would be without gzip. One with any other encoding stays as it is.
#[inline]
fn unpack(headers: &HeaderMap, body: Bytes, permit: &mut Permit) -> Result<Bytes, AdmissionError> {
    match body.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[COMPRESSED, ..], packed)) if headers.get(ENCODING).is_some_and(|name| name == "gzip") => {
            unpack_message(packed, permit)
        }
        _ => Ok(body),
    }
}

/// Unpacks step by step, so that the limits on a call's size see what it holds.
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

/// The length that the message's prefix gives.
fn announced_length(body: &[u8]) -> Option<usize> {
    body.get(1..PREFIX_BYTES).map(|mut length| length.get_u32() as usize)
}

/// Cuts the first message, still encoded, out of a body that has been unpacked.
fn first_message(headers: &HeaderMap, mut body: Bytes) -> Result<Bytes, ReadError> {
    match announced_length(&body) {
        None => Err(Status::internal("the call has no message").into()),
        Some(length) if length > MAX_CALL_BYTES => Err(AdmissionError::TooLarge(MAX_CALL_BYTES).into()),
        Some(_) if body[0] != 0 => Err(unknown_compression(headers.get(ENCODING)).into()),
        Some(length) if PREFIX_BYTES + length > body.len() => {
            Err(Status::internal("the call's message is cut short").into())
        }
        Some(length) => {
            body.advance(PREFIX_BYTES);
            body.truncate(length);
            Ok(body)
        }
    }
}

#[cold]
fn unknown_compression(encoding: Option<&HeaderValue>) -> Status {
    if encoding.is_none_or(|encoding| encoding == "identity") {
        return Status::internal("the call's message is marked as compressed, but has no `grpc-encoding`");
    }
    let mut status = Status::unimplemented("a call can be compressed only with gzip");
    status.metadata_mut().insert("grpc-accept-encoding", "gzip,identity".parse().expect("it is ASCII"));
    status
}

/// Encodes a message behind its prefix.
pub(super) fn framed(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(length as u32);
    message.encode(&mut framed).expect("a vector grows as needed");
    framed.into()
}
