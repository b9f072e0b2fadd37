//! Cuts a gateway's reports into parts of a bounded size, as they arrive.
//!
//! Envoy reports all of its buckets in one message, and forgets one only when we abandon it. So a report that
//! is refused for its size would only grow, and none is. Any run of a message's fields is a message too.

use std::mem;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::Status;
use tracing::warn;

use crate::server::{messages::PREFIX_BYTES, telemetry::logs::Throttle};

/// Each part is answered by itself, and Envoy copies all of its buckets for each answer, so parts are large.
/// The usage of one bucket that is larger still is passed over.
const MAX_PART_BYTES: usize = 1 << 20;

/// Every stream may have parts of this size. For more, all streams draw on [`LARGE_PARTS`].
const SMALL_PART_BYTES: usize = 64 << 10;

static LARGE_PARTS: Semaphore = Semaphore::const_new(32 << 20);

const MAX_VARINT_BYTES: usize = 10;

#[derive(Default)]
pub struct ReportSplitter {
    unread: BytesMut,
    /// How much of the current report is neither in a part nor passed over. `None` between reports.
    rest_of_report: Option<usize>,
    /// How many bytes are still to be passed over.
    to_skip: usize,
    /// Whole fields.
    part: BytesMut,
    /// For the largest part so far, since tonic's buffer does not shrink.
    permit: Option<SemaphorePermit<'static>>,
}

impl ReportSplitter {
    pub fn push(&mut self, data: &[u8]) {
        self.unread.extend_from_slice(data);
    }

    pub fn is_between_reports(&self) -> bool {
        self.rest_of_report.is_none() && self.unread.is_empty()
    }

    /// The next part, as a gRPC message. `None` until more is pushed.
    pub fn next_part(&mut self) -> Result<Option<Bytes>, Status> {
        static TOO_LARGE: Throttle = Throttle::new();
        loop {
            let skipped = self.to_skip.min(self.unread.len());
            self.unread.advance(skipped);
            self.to_skip -= skipped;
            if self.to_skip > 0 {
                return Ok(None);
            }
            let Some(rest) = self.rest_of_report()? else { return Ok(None) };
            if rest == 0 {
                self.rest_of_report = None;
                return Ok(Some(self.take_part()));
            }
            let arrived = &self.unread[..rest.min(self.unread.len())];
            let size = match field_size(arrived)? {
                Some(size) if size <= rest => size,
                None if arrived.len() < rest => return Ok(None),
                _ => return Err(malformed()),
            };
            if self.has_room_for(self.part.len() + size) {
                let Some(field) = self.unread.get(..size) else { return Ok(None) };
                self.part.extend_from_slice(field);
            } else if !self.part.is_empty() {
                return Ok(Some(self.take_part()));
            } else if TOO_LARGE.allows() {
                warn!(bytes = size, "a quota bucket's id is too long to be read, so it is not limited");
            }
            self.to_skip = size;
            self.rest_of_report = Some(rest - size);
        }
    }

    /// Between reports, it reads the next one's prefix if that has arrived.
    fn rest_of_report(&mut self) -> Result<Option<usize>, Status> {
        if self.rest_of_report.is_none() && self.unread.len() >= PREFIX_BYTES {
            if self.unread.get_u8() != 0 {
                return Err(Status::unimplemented("a quota report cannot be compressed"));
            }
            self.rest_of_report = Some(self.unread.get_u32() as usize);
        }
        Ok(self.rest_of_report)
    }

    fn has_room_for(&mut self, bytes: usize) -> bool {
        if bytes > MAX_PART_BYTES {
            return false;
        }
        let held = self.permit.as_ref().map_or(0, SemaphorePermit::num_permits);
        let lacking = bytes.saturating_sub(SMALL_PART_BYTES + held);
        if lacking == 0 {
            return true;
        }
        let Ok(mut permit) = LARGE_PARTS.try_acquire_many(lacking as u32) else { return false };
        if let Some(earlier) = self.permit.take() {
            permit.merge(earlier);
        }
        self.permit = Some(permit);
        true
    }

    fn take_part(&mut self) -> Bytes {
        let part = mem::take(&mut self.part);
        let mut message = BytesMut::with_capacity(PREFIX_BYTES + part.len());
        message.put_u8(0);
        message.put_u32(part.len() as u32);
        message.put(part);
        message.freeze()
    }
}

fn malformed() -> Status {
    Status::invalid_argument("a quota report is not valid protobuf")
}

/// The size of the field that `bytes` starts with. `None` if they end before that can be told.
fn field_size(bytes: &[u8]) -> Result<Option<usize>, Status> {
    let Some((key, key_size)) = varint(bytes)? else { return Ok(None) };
    let value_size = match key & 0b111 {
        0 => varint(&bytes[key_size..])?.map(|(_, size)| size),
        1 => Some(8),
        2 => varint(&bytes[key_size..])?.map(|(length, size)| length.saturating_add(size)),
        5 => Some(4),
        _ => return Err(malformed()),
    };
    Ok(value_size.map(|size| size.saturating_add(key_size)))
}

/// The number that `bytes` starts with, and its size. `None` if they end before it does.
fn varint(bytes: &[u8]) -> Result<Option<(usize, usize)>, Status> {
    match bytes.iter().take(MAX_VARINT_BYTES).position(|byte| *byte < 0x80) {
        Some(last) => Ok(Some((prost::decode_length_delimiter(bytes).map_err(|_| malformed())?, last + 1))),
        None if bytes.len() < MAX_VARINT_BYTES => Ok(None),
        None => Err(malformed()),
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::server::messages::rlqs::{BucketEntry, BucketId, BucketQuotaUsage, UsageReports};

    fn usage(id_bytes: usize) -> BucketQuotaUsage {
        let entry = BucketEntry { key: "k".into(), value: vec![b'x'; id_bytes].into() };
        BucketQuotaUsage { bucket_id: Some(BucketId { bucket: vec![entry] }), ..Default::default() }
    }

    fn framed(message: &[u8]) -> Vec<u8> {
        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
    }

    #[test]
    fn the_parts_hold_every_bucket_that_fits_one_however_the_bytes_arrive() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut sizes: Vec<_> = (0..200).map(|_| random.usize(..30_000)).collect();
        sizes.insert(77, MAX_PART_BYTES);
        let bucket_quota_usages = sizes.iter().copied().map(usage).collect();
        let report = UsageReports { domain: "shop".into(), bucket_quota_usages };
        let sent = [framed(&report.encode_to_vec()), framed(&[])].concat();

        let mut splitter = ReportSplitter::default();
        let mut received = UsageReports::default();
        let mut unsent = &sent[..];
        while !unsent.is_empty() {
            let most = if random.bool() { 4 } else { 9_000 };
            splitter.push(unsent.split_off(..random.usize(1..most).min(unsent.len())).unwrap());
            while let Some(part) = splitter.next_part().unwrap() {
                assert!(part.len() <= PREFIX_BYTES + MAX_PART_BYTES && part == framed(&part[PREFIX_BYTES..]));
                received.merge(&part[PREFIX_BYTES..]).unwrap();
            }
            assert!(splitter.unread.len() < 40_000);
        }
        let mut expected = report;
        expected.bucket_quota_usages.remove(77);
        assert!(received == expected && splitter.is_between_reports());
    }

    #[test]
    fn what_is_no_protobuf_is_refused() {
        for bytes in [&[0x12, 5, 0][..], &[0x12], &[0x13, 0], &[0xff; 11]] {
            let mut splitter = ReportSplitter::default();
            splitter.push(&framed(bytes));
            assert!(splitter.next_part().is_err(), "{bytes:?}");
        }
    }
}
