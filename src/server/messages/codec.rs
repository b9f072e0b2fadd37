//! Protobuf for tonic, and the limits on what a call may hold.

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use tonic::{
    Status,
    codec::{BufferSettings, DecodeBuf},
};
use tonic_prost::ProstEncoder;

use super::RateLimitRequest;

/// A flag and a length come before each gRPC message.
pub const PREFIX_BYTES: usize = 5;

pub const MAX_CALL_BYTES: usize = 16 << 20;
const MAX_DESCRIPTORS: usize = 4_096;
const MAX_ENTRIES: usize = 65_536;

/// Most messages take under a hundred bytes; tonic would set 8 KiB aside for each.
const BUFFER_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("the call has {found} {what}; the limit is {limit}")]
pub struct TooLarge {
    what: &'static str,
    found: usize,
    limit: usize,
}

impl TooLarge {
    pub(super) fn check(descriptors: usize, entries: usize) -> Result<(), Self> {
        Self::at_most("descriptors", descriptors, MAX_DESCRIPTORS)?;
        Self::at_most("entries", entries, MAX_ENTRIES)
    }

    fn at_most(what: &'static str, found: usize, limit: usize) -> Result<(), Self> {
        if found > limit { Err(Self { what, found, limit }) } else { Ok(()) }
    }
}

impl RateLimitRequest {
    /// Counts descriptors and entries before memory is spent on decoding them.
    pub fn check_size(encoded: &[u8]) -> Result<(), TooLarge> {
        // A `Vec<()>` counts without allocating, and a field that is not repeated merges all of
        // its occurrences into one.
        #[derive(Message)]
        struct CountedDescriptors(#[prost(message, repeated, tag = "2")] Vec<()>);
        #[derive(Message)]
        struct MergedDescriptors(#[prost(message, required, tag = "2")] MergedEntries);
        #[derive(Clone, Message)]
        struct MergedEntries(#[prost(message, repeated, tag = "1")] Vec<()>);

        if encoded.len() <= 2 * MAX_DESCRIPTORS {
            return Ok(());
        }
        // What was counted before a malformed part stands; the real decoder reports that part.
        let mut descriptors = CountedDescriptors::default();
        let mut merged = MergedDescriptors::default();
        let _ = (descriptors.merge(encoded), merged.merge(encoded));
        TooLarge::check(descriptors.0.len(), merged.0.0.len())
    }
}

pub struct Codec<Out, In>(PhantomData<(Out, In)>);

impl<Out, In> Default for Codec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + Send + 'static, In: Message + Default + Send + 'static> tonic::codec::Codec
    for Codec<Out, In>
{
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = MessageDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(small_buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        MessageDecoder(PhantomData)
    }
}

pub struct MessageDecoder<In>(PhantomData<In>);

impl<In: Message + Default + Send + 'static> tonic::codec::Decoder for MessageDecoder<In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        // As `Bytes`, so that the fields share it and are not copied.
        let encoded = buffer.copy_to_bytes(buffer.remaining());
        In::decode(encoded).map(Some).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

fn small_buffers() -> BufferSettings {
    BufferSettings::new(BUFFER_BYTES, 32 << 10)
}
