//! Answers on their way out. The HTTP libraries queue what we give them for as long as the client does not
//! read, and drop it once it is written. So what an answer uses up is tied to its bytes.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};

use super::connections::{ConnectionActivity, Unwritten};

/// A slow client has the whole timeout for each piece of this size.
const PIECE_BYTES: usize = 64 << 10;

/// Bytes that keep a guard until they are dropped.
pub struct Outgoing<G> {
    data: Bytes,
    _guard: G,
}

impl<G: Send + 'static> Outgoing<G> {
    pub fn new(data: Bytes, guard: G) -> Self {
        Self { data, _guard: guard }
    }

    /// Costs an allocation.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl<G> AsRef<[u8]> for Outgoing<G> {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl<G> Buf for Outgoing<G> {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}

/// An HTTP answer that counts as unwritten on its connection, also while hyper has no room to ask for it.
pub struct TrackedBody {
    body: Body,
    rest: Bytes,
    activity: Arc<ConnectionActivity>,
    next_piece: Unwritten,
}

impl TrackedBody {
    pub fn new(body: Body, activity: Arc<ConnectionActivity>) -> Self {
        Self { body, rest: Bytes::new(), next_piece: activity.clone().begin_write(), activity }
    }
}

impl http_body::Body for TrackedBody {
    type Data = Outgoing<Unwritten>;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let Self { body, rest, activity, next_piece } = self.get_mut();
        if rest.is_empty() {
            let frame = ready!(Pin::new(body).poll_frame(context)).transpose()?;
            // None of our HTTP answers has trailers.
            let Some(data) = frame.and_then(|frame| frame.into_data().ok()) else { return Poll::Ready(None) };
            *rest = data;
        }
        let piece = rest.split_to(rest.len().min(PIECE_BYTES));
        *next_piece = activity.clone().begin_write();
        Poll::Ready(Some(Ok(Frame::data(Outgoing::new(piece, activity.clone().begin_write())))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|bytes| SizeHint::with_exact(bytes + self.rest.len() as u64)).unwrap_or_default()
    }
}
