//! HTTP/2 for the gRPC port, straight on h2. hyper would add a task state machine, a second body
//! type and several header passes to every call, and nothing that gRPC needs.

use std::{
    collections::VecDeque,
    future::{self, poll_fn},
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use h2::{
    Reason, RecvStream, SendStream,
    server::{self, SendResponse},
};
use http::{HeaderMap, HeaderValue, Request, Response, header::CONTENT_TYPE};
use http_body::{Body, Frame};
use tonic::{Status, metadata::GRPC_CONTENT_TYPE};

use super::{
    admission::Permit,
    connections::{ConnectionActivity, Unwritten},
    lifetime::Connection,
    listener::Io,
    outgoing::Outgoing,
    resets::WatchedIo,
};
use crate::server::decider::LeaseGuard;

/// Envoy opens another connection when one has this many calls in flight.
const MAX_CALLS: u32 = 4_096;
const MAX_RESETS: usize = 65_536;
/// Envoy passes on a client's tracing headers, and allows it 60 KiB of them.
const MAX_HEADER_BYTES: u32 = 128 << 10;
const USUAL_BATCH: usize = 64;
const WINDOW_BYTES: u32 = 1 << 20;
/// What h2 takes a small frame to cost while it waits to be read.
const FRAME_OVERHEAD_BYTES: usize = 256;

type AnswerData = Outgoing<(Unwritten, Option<Permit>)>;

pub enum GrpcAnswer {
    Message(GrpcMessage),
    Stream(Box<Response<tonic::body::Body>>),
}

/// One message, and then the status OK.
pub struct GrpcMessage {
    pub bytes: Bytes,
    /// It is kept until the message is written.
    pub permit: Option<Permit>,
    pub lease: Option<Arc<LeaseGuard>>,
}

impl From<Response<tonic::body::Body>> for GrpcAnswer {
    fn from(response: Response<tonic::body::Body>) -> Self {
        Self::Stream(response.into())
    }
}

enum Stage {
    Handshake(server::Handshake<WatchedIo, AnswerData>),
    Serving(server::Connection<WatchedIo, AnswerData>),
}

/// Ends when the connection does. `answer` is run for each call, in a task of its own if it has to wait.
pub struct Http2<F> {
    stage: Stage,
    closing: bool,
    activity: Arc<ConnectionActivity>,
    batch_size: usize,
    arrived: VecDeque<(Request<RecvStream>, SendResponse<AnswerData>)>,
    decided: Vec<(GrpcMessage, SendResponse<AnswerData>)>,
    answer: F,
}

impl<F> Http2<F> {
    /// Answers are written after each `batch_size` of them at the latest.
    pub fn new(io: Io, activity: Arc<ConnectionActivity>, batch_size: usize, answer: F) -> Self {
        debug_assert!(batch_size > 0, "with empty batches no call would be answered");
        let handshake = server::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_concurrent_streams(MAX_CALLS)
            .max_header_list_size(MAX_HEADER_BYTES)
            // When we stall, calls pile up and Envoy resets each that timed out. That is no attack.
            .data_frame_budget(MAX_RESETS * FRAME_OVERHEAD_BYTES)
            .max_pending_accept_reset_streams(MAX_RESETS)
            // Nor is the rest of a call that we refused early, and these add up over a connection's life.
            .max_local_error_reset_streams(Some(MAX_RESETS))
            .handshake(WatchedIo::new(io, activity.clone()));
        Self {
            stage: Stage::Handshake(handshake),
            closing: false,
            activity,
            batch_size,
            arrived: VecDeque::new(),
            decided: Vec::new(),
            answer,
        }
    }
}

impl<F, Reply> Http2<F>
where
    F: FnMut(Request<Incoming>) -> Reply,
    Reply: Future<Output = GrpcAnswer> + Send + 'static,
{
    /// Writes what is waiting, and takes in all calls that have come. Ready once the connection is over.
    fn exchange(&mut self, context: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        loop {
            let connection = match &mut self.stage {
                Stage::Serving(connection) => connection,
                Stage::Handshake(handshake) => {
                    self.stage = Stage::Serving(ready!(Pin::new(handshake).poll(context))?);
                    continue;
                }
            };
            if mem::take(&mut self.closing) {
                connection.graceful_shutdown();
            }
            match ready!(connection.poll_accept(context)).transpose()? {
                Some(call) => self.arrived.push_back(call),
                None => return Poll::Ready(Ok(())),
            }
        }
    }

    /// Decides a batch of the calls that have arrived, and queues their answers.
    ///
    /// Most calls are decided when first polled, and so need no task. All are decided before any is sent, since
    /// the code for both together does not fit the processor's cache.
    fn answer_batch(&mut self) {
        for (request, respond) in self.arrived.drain(..self.arrived.len().min(self.batch_size)) {
            let mut reply = Box::pin((self.answer)(request.map(Incoming)));
            // A panic here would end the connection's task. Dropping the call resets only its stream.
            let first_poll =
                AssertUnwindSafe(|| reply.as_mut().poll(&mut Context::from_waker(Waker::noop())));
            match catch_unwind(first_poll) {
                Ok(Poll::Ready(GrpcAnswer::Message(message))) => self.decided.push((message, respond)),
                Ok(Poll::Ready(stream)) => {
                    drop(tokio::spawn(send(future::ready(stream), respond, self.activity.clone())))
                }
                Ok(Poll::Pending) => drop(tokio::spawn(send(reply, respond, self.activity.clone()))),
                Err(_) => {}
            }
        }
        for (message, mut respond) in self.decided.drain(..) {
            // An error means that the caller has gone.
            let _ = send_message(message, &mut respond, self.activity.clone());
        }
    }

    /// Answers all that have arrived, and writes after each batch. Ready if the connection ends meanwhile.
    fn answer_arrived(&mut self, context: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        self.answer_batch();
        while let (false, Stage::Serving(connection)) = (self.arrived.is_empty(), &mut self.stage) {
            if let Poll::Ready(ended) = connection.poll_closed(context) {
                return Poll::Ready(ended);
            }
            self.answer_batch();
        }
        self.arrived.shrink_to(USUAL_BATCH);
        self.decided.shrink_to(USUAL_BATCH);
        self.exchange(context)
    }
}

impl<F, Reply> Future for Http2<F>
where
    F: FnMut(Request<Incoming>) -> Reply + Unpin,
    Reply: Future<Output = GrpcAnswer> + Send + 'static,
{
    type Output = Result<(), h2::Error>;

    /// One batch of calls, and one write for all of its answers. Then other connections get their turn.
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let mut ending = this.exchange(context);
        if ending.is_pending() && !this.arrived.is_empty() {
            ending = this.answer_arrived(context);
        }
        if !this.arrived.is_empty() {
            context.waker().wake_by_ref();
        }
        ending
    }
}

impl<F> Connection for Http2<F>
where
    Self: Future<Output = Result<(), h2::Error>> + Unpin,
{
    type Error = h2::Error;

    fn close_gracefully(self: Pin<&mut Self>) {
        self.get_mut().closing = true;
    }
}

/// Waits for an answer and sends it, unless the caller cancels first.
async fn send(
    mut reply: impl Future<Output = GrpcAnswer> + Unpin,
    mut respond: SendResponse<AnswerData>,
    activity: Arc<ConnectionActivity>,
) -> Result<(), h2::Error> {
    let answer =
        poll_fn(|context| unless_reset(Pin::new(&mut reply).poll(context), || respond.poll_reset(context)));
    match answer.await? {
        GrpcAnswer::Message(message) => send_message(message, &mut respond, activity),
        GrpcAnswer::Stream(response) => Box::pin(send_stream(response, &mut respond, activity)).await,
    }
}

/// Queues the head, the message and the trailers. The connection writes them.
fn send_message(
    GrpcMessage { bytes, permit, lease }: GrpcMessage,
    respond: &mut SendResponse<AnswerData>,
    activity: Arc<ConnectionActivity>,
) -> Result<(), h2::Error> {
    let mut head = Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    let mut stream = respond.send_response(head, false)?;
    let handover = lease.map(|lease| (activity.clone(), lease));
    stream.send_data(Outgoing::new(bytes, (activity.begin_write(), permit)), false)?;
    if let Some((activity, lease)) = handover {
        activity.hand_over(stream.stream_id().as_u32(), lease);
    }
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
    stream.send_trailers(trailers)
}

/// Sends a streamed answer frame by frame, as fast as the client reads it.
async fn send_stream(
    response: Box<Response<tonic::body::Body>>,
    respond: &mut SendResponse<AnswerData>,
    activity: Arc<ConnectionActivity>,
) -> Result<(), h2::Error> {
    let (head, mut body) = response.into_parts();
    let ended = body.is_end_stream();
    let mut stream = respond.send_response(Response::from_parts(head, ()), ended)?;
    if ended {
        return Ok(());
    }
    let outgoing = |data| Outgoing::new(data, (activity.clone().begin_write(), None));
    let mut is_first = true;
    loop {
        let next = |context: &mut Context<'_>| {
            unless_reset(Pin::new(&mut body).poll_frame(context), || stream.poll_reset(context))
        };
        let Some(frame) = poll_fn(next).await? else {
            return stream.send_data(outgoing(Bytes::new()), true);
        };
        match frame.map_err(|_| Reason::INTERNAL_ERROR)?.into_data() {
            Ok(data) => {
                if !mem::take(&mut is_first) {
                    wait_for_window(&mut stream).await?;
                }
                stream.send_data(outgoing(data), false)?;
            }
            Err(frame) => return stream.send_trailers(frame.into_trailers().unwrap_or_default()),
        }
    }
}

/// Checks for a reset only when there is something to wait for, which spares most calls a lock.
fn unless_reset<T>(
    polled: Poll<T>,
    poll_reset: impl FnOnce() -> Poll<Result<Reason, h2::Error>>,
) -> Poll<Result<T, h2::Error>> {
    match polled {
        Poll::Ready(value) => Poll::Ready(Ok(value)),
        Poll::Pending => poll_reset().map(|reset| Err(reset.map_or_else(|error| error, h2::Error::from))),
    }
}

/// Keeps a stream of messages from piling up for a client that does not read them.
async fn wait_for_window(stream: &mut SendStream<AnswerData>) -> Result<(), h2::Error> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|context| stream.poll_capacity(context)).await.ok_or(Reason::CANCEL)??;
    }
    Ok(())
}

/// A call's body.
pub struct Incoming(RecvStream);

impl Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let data = ready!(self.0.poll_data(context)).transpose()?;
        Poll::Ready(
            data.map(|data| self.0.flow_control().release_capacity(data.len()).map(|()| Frame::data(data))),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
