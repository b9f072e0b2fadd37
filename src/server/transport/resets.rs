//! Freeing the slots of a call whose cancellation has crossed our answer on the wire.
//!
//! When its client hangs up, a gateway resets the call's stream and never reads the token. If we have answered
//! already, h2 ignores that reset, since the stream is closed. A peer that has read the whole answer sends none. So
//! the leases of recent answers are kept for a moment, and the incoming frames are watched for resets.

use std::{
    collections::BTreeMap,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep},
};

use super::{connections::ConnectionActivity, listener::Io};
use crate::server::decider::LeaseGuard;

/// Far above a round trip to a gateway.
const KEPT_FOR: Duration = Duration::from_secs(2);
/// As many as there can be calls in flight on a connection.
const MAX_KEPT: usize = 4_096;

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const RST_STREAM: u8 = 3;

/// The leases that one connection has just sent, by their stream.
#[derive(Default)]
pub(super) struct RecentLeases(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    by_stream: BTreeMap<u32, (Instant, Arc<LeaseGuard>)>,
    /// Whether a task is there to forget them.
    has_task: bool,
}

impl ConnectionActivity {
    /// Notes that a lease has been sent on this stream. The gateway will free it, unless it resets the stream.
    pub(super) fn hand_over(self: Arc<Self>, stream: u32, lease: Arc<LeaseGuard>) {
        lease.delivered();
        let mut recent = self.leases.0.lock();
        if recent.by_stream.len() >= MAX_KEPT {
            recent.by_stream.pop_first();
        }
        recent.by_stream.insert(stream, (Instant::now(), lease));
        if !recent.has_task {
            recent.has_task = true;
            drop(recent);
            tokio::spawn(async move { self.leases.forget_in_time().await });
        }
    }
}

impl RecentLeases {
    /// Forgets each lease once it is old, until none is left.
    async fn forget_in_time(&self) {
        loop {
            sleep(KEPT_FOR).await;
            let now = Instant::now();
            let mut recent = self.0.lock();
            recent.by_stream.retain(|_, (sent, _)| now < *sent + KEPT_FOR);
            if recent.by_stream.is_empty() {
                recent.has_task = false;
                return;
            }
        }
    }

    fn note_reset(&self, stream: u32) {
        let cancelled = self.0.lock().by_stream.remove(&stream);
        if let Some((_, lease)) = cancelled {
            lease.not_delivered();
        }
    }
}

/// Follows the frames in a connection's incoming bytes, however those are cut.
struct FrameScanner {
    /// What is left of the preface, or of the last frame's payload.
    to_skip: usize,
    /// The start of a head that was cut.
    head: [u8; FRAME_HEAD_BYTES],
    head_bytes: usize,
}

impl FrameScanner {
    fn new() -> Self {
        Self { to_skip: PREFACE_BYTES, head: [0; FRAME_HEAD_BYTES], head_bytes: 0 }
    }

    /// Reads the next bytes, and gives `on_reset` each stream that they reset.
    fn scan(&mut self, mut bytes: &[u8], mut on_reset: impl FnMut(u32)) {
        while bytes.len() > self.to_skip {
            bytes = &bytes[self.to_skip..];
            self.to_skip = 0;
            let Some([l0, l1, l2, kind, _flags, s0, s1, s2, s3]) = self.next_head(&mut bytes) else { return };
            self.to_skip = u32::from_be_bytes([0, l0, l1, l2]) as usize;
            if kind == RST_STREAM {
                // The top bit is reserved.
                on_reset(u32::from_be_bytes([s0 & 0x7f, s1, s2, s3]));
            }
        }
        self.to_skip -= bytes.len();
    }

    /// Takes a frame's head off `bytes`. `None` if they end before it does.
    #[inline]
    fn next_head(&mut self, bytes: &mut &[u8]) -> Option<[u8; FRAME_HEAD_BYTES]> {
        if self.head_bytes == 0
            && let Some((head, rest)) = bytes.split_first_chunk()
        {
            *bytes = rest;
            return Some(*head);
        }
        let (part, rest) = bytes.split_at(bytes.len().min(FRAME_HEAD_BYTES - self.head_bytes));
        *bytes = rest;
        self.head[self.head_bytes..][..part.len()].copy_from_slice(part);
        self.head_bytes = (self.head_bytes + part.len()) % FRAME_HEAD_BYTES;
        (self.head_bytes == 0).then_some(self.head)
    }
}

/// A connection's bytes, passed on unchanged.
pub(super) struct WatchedIo {
    io: Io,
    scanner: FrameScanner,
    activity: Arc<ConnectionActivity>,
}

impl WatchedIo {
    pub fn new(io: Io, activity: Arc<ConnectionActivity>) -> Self {
        Self { io, scanner: FrameScanner::new(), activity }
    }
}

impl AsyncRead for WatchedIo {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, scanner, activity } = self.get_mut();
        let before = buffer.filled().len();
        ready!(Pin::new(io).poll_read(context, buffer))?;
        scanner.scan(&buffer.filled()[before..], |stream| activity.leases.note_reset(stream));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedIo {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, 0], &stream.to_be_bytes(), payload].concat()
    }

    #[test]
    fn resets_are_found_however_the_bytes_are_cut_and_never_in_a_payload() {
        let reset = |stream| frame(RST_STREAM, stream, &[0, 0, 0, 8]);
        let bytes = [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            frame(4, 0, &[]),
            reset(1),
            frame(0, 3, &reset(3).repeat(30)),
            reset(0x8000_0005),
            reset(70_001),
        ]
        .concat();
        for size in 1..=bytes.len() {
            let mut scanner = FrameScanner::new();
            let mut found = Vec::new();
            for piece in bytes.chunks(size) {
                scanner.scan(piece, |stream| found.push(stream));
            }
            assert_eq!(found, [1, 5, 70_001], "in pieces of {size}");
        }
    }
}
