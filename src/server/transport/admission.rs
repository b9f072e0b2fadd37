//! Admission control: limits on the number of calls in flight, their bytes, and the time they take to arrive.

use std::{
    cell::Cell,
    sync::atomic::{AtomicIsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;

/// Calls up to this size need no share of the bytes below, so large ones cannot crowd them out.
pub const SMALL_CALL_BYTES: usize = 4 << 10;
const LARGE_CALLS_BYTES: usize = 64 << 20;

thread_local! {
    /// How many of this thread's own permits are in use. A call never changes threads.
    static OWN_PERMITS: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug, thiserror::Error)]
pub enum AdmissionError {
    #[error("the body is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the body did not arrive within the limit of {0:?}")]
    TooSlow(Duration),
    #[error("the limit of {0} calls in flight is reached (--max-calls)")]
    NoPermit(usize),
    #[error("the limit of {LARGE_CALLS_BYTES} bytes for all large calls in flight is reached")]
    NoMemory,
    #[error("the body was cut short")]
    Broken,
    #[error("the body is not valid gzip")]
    NotGzip,
}

/// How long a body may be.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub bytes: usize,
    /// The length of the contents, as far as the start of the body tells.
    pub measure: fn(&[u8]) -> usize,
}

pub struct AdmissionControl {
    max_calls: usize,
    /// A thread uses these first, and so touches nothing shared until it has many calls in flight.
    permits_per_thread: usize,
    shared_permits: Capacity,
    large_bytes: Capacity,
    read_timeout: Duration,
}

impl AdmissionControl {
    pub fn new(max_calls: usize, read_timeout: Duration) -> Self {
        let shared_permits = Capacity::new(max_calls);
        let large_bytes = Capacity::new(LARGE_CALLS_BYTES);
        Self { max_calls, permits_per_thread: 0, shared_permits, large_bytes, read_timeout }
    }

    /// Sets a quarter of the permits aside for the threads. Only one instance may do so.
    pub fn spread_over(mut self, threads: usize) -> Self {
        self.permits_per_thread = self.max_calls / 4 / threads;
        self.shared_permits = Capacity::new(self.max_calls - self.permits_per_thread * threads);
        self
    }

    /// A port's limits last as long as the process, and so calls need not count references to them.
    pub fn leak(self) -> &'static Self {
        Box::leak(self.into())
    }

    /// How many answers a thread may make before it writes them, and so frees their permits.
    pub fn batch_size(&self) -> usize {
        self.permits_per_thread.max(1)
    }

    /// The whole body, and the permit to keep until the answer is written.
    pub async fn receive(
        &'static self,
        headers: &HeaderMap,
        mut body: impl Body<Data = Bytes> + Unpin,
        limit: BodyLimit,
    ) -> Result<(Bytes, Permit), AdmissionError> {
        let mut permit = self.permit()?;
        permit.grow(headers.values().map(|value| value.len()).sum())?;
        let start = next_data(&mut body).now_or_never().transpose()?.flatten().unwrap_or_default();
        permit.grow(start.len())?;
        // Nearly every call has come in one piece, and needs neither a copy nor a timer.
        if body.is_end_stream() && start.len() <= limit.bytes {
            return Ok((start, permit));
        }
        let mut whole = Vec::from(start);
        let rest = async {
            while (limit.measure)(&whole) <= limit.bytes {
                let Some(data) = next_data(&mut body).await? else { return Ok(()) };
                permit.grow(data.len())?;
                whole.extend_from_slice(&data);
            }
            Err(AdmissionError::TooLarge(limit.bytes))
        };
        Box::pin(tokio::time::timeout(self.read_timeout, rest))
            .await
            .or(Err(AdmissionError::TooSlow(self.read_timeout)))??;
        Ok((whole.into(), permit))
    }

    /// Takes one of this thread's own permits, or else a shared one.
    fn permit(&'static self) -> Result<Permit, AdmissionError> {
        let own = OWN_PERMITS.get() < self.permits_per_thread;
        if own {
            OWN_PERMITS.set(OWN_PERMITS.get() + 1);
        } else if !self.shared_permits.take(1) {
            return Err(AdmissionError::NoPermit(self.max_calls));
        }
        Ok(Permit { admission: self, own, bytes: 0 })
    }
}

async fn next_data(body: &mut (impl Body<Data = Bytes> + Unpin)) -> Result<Option<Bytes>, AdmissionError> {
    let frame = body.frame().await.transpose().or(Err(AdmissionError::Broken))?;
    Ok(frame.and_then(|frame| frame.into_data().ok()))
}

/// The right to be in flight, and to hold so many bytes.
pub struct Permit {
    admission: &'static AdmissionControl,
    own: bool,
    bytes: usize,
}

impl Permit {
    /// Counts the answer's bytes in place of the call's. One answer may be larger than what is left, so
    /// that a page of any size can be served.
    pub fn count_answer(&mut self, bytes: usize) -> Result<(), AdmissionError> {
        let before = excess(self.bytes);
        let after = excess(bytes);
        let capacity = &self.admission.large_bytes;
        if after < before {
            capacity.give(before - after);
        } else if after > before && !capacity.overdraw(after - before) {
            return Err(AdmissionError::NoMemory);
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Counts more bytes of the call, if there is room for them.
    pub fn grow(&mut self, bytes: usize) -> Result<(), AdmissionError> {
        let more = excess(self.bytes + bytes) - excess(self.bytes);
        if more > 0 && !self.admission.large_bytes.take(more) {
            return Err(AdmissionError::NoMemory);
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.own {
            OWN_PERMITS.set(OWN_PERMITS.get().saturating_sub(1));
        } else {
            self.admission.shared_permits.give(1);
        }
        if excess(self.bytes) > 0 {
            self.admission.large_bytes.give(excess(self.bytes));
        }
    }
}

/// The part of a call's bytes that needs room among the large calls.
fn excess(bytes: usize) -> usize {
    bytes.saturating_sub(SMALL_CALL_BYTES)
}

/// What is left of something that threads share.
struct Capacity(AtomicIsize);

impl Capacity {
    fn new(amount: usize) -> Self {
        Self(amount.cast_signed().into())
    }

    fn take(&self, amount: usize) -> bool {
        self.take_if(amount, |left| left >= amount.cast_signed())
    }

    /// Takes any amount, so long as something is left.
    fn overdraw(&self, amount: usize) -> bool {
        self.take_if(amount, |left| left > 0)
    }

    fn take_if(&self, amount: usize, is_enough: impl Fn(isize) -> bool) -> bool {
        self.0
            .fetch_update(Relaxed, Relaxed, |left| is_enough(left).then(|| left - amount.cast_signed()))
            .is_ok()
    }

    fn give(&self, amount: usize) {
        self.0.fetch_add(amount.cast_signed(), Relaxed);
    }
}
