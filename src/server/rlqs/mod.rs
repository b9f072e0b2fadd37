//! Envoy's quota service: gateways report their usage, and decide alone from the shares that we assign.
//!
//! Each `stream` matches its `bucket`s against the rules and charges the longer limits. It asks the `coordinator`
//! for a share of each shorter one, which `shares` divides. With Redis, a replica hands out only its `allotment`.

mod allotment;
mod bucket;
mod context;
mod coordinator;
mod demand;
mod inbox;
mod messages;
mod record;
mod redis;
mod share;
mod shares;
mod stream;

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream::BoxStream};
use tokio::sync::{mpsc, watch};
use tonic::Status;
use tracing::warn;

use self::{
    context::{RlqsContext, RlqsCounts, StreamPermits},
    coordinator::Coordinator,
    redis::RedisAllotments,
    stream::RlqsStream,
};
use crate::{
    engine::budget::MemoryBudget,
    server::{
        decider::Decider,
        messages::rlqs::{QuotaResponse, UsageReports},
        settings::Settings,
        status::activity::Activity,
        tasks::Tasks,
        telemetry::{Metrics, logs::Throttle},
    },
    storage::Storage,
};

pub type Assignments = BoxStream<'static, Result<QuotaResponse, Status>>;

#[derive(Clone)]
pub struct Rlqs(Arc<RlqsContext>);

impl Rlqs {
    pub fn start(
        settings: &Settings,
        storage: &Storage,
        budget: &MemoryBudget,
        decider: &'static Decider,
        activity: Arc<Activity>,
        metrics: &Metrics,
        tasks: &Tasks,
    ) -> Self {
        let (coordinator, from_streams) = mpsc::unbounded_channel();
        let context = Arc::new(RlqsContext {
            decider,
            activity,
            policy: settings.decision.policy(),
            streams: StreamPermits::new(settings.listen.max_connections),
            buckets: budget.account("quota_buckets", settings.listen.max_quota_buckets as usize),
            counts: RlqsCounts::default(),
            coordinator,
            limits_changed: watch::Sender::new(()),
        });
        context.register(metrics);
        let redis = storage.redis.clone().map(RedisAllotments::new);
        tasks.spawn("quota shares", Coordinator::new(context.clone(), redis).run(from_streams));
        Self(context)
    }

    /// Serves one gateway's stream, in a task on this thread.
    pub fn open(
        &self,
        reports: impl Stream<Item = Result<UsageReports, Status>> + Send + Unpin + 'static,
    ) -> Result<Assignments, Status> {
        static FULL: Throttle = Throttle::new();
        let Some(permit) = self.0.streams.take() else {
            let limit = self.0.streams.size;
            self.0.counts.refused_streams.increment();
            if FULL.allows() {
                warn!(limit, "as many quota streams are open as --max-connections, so new ones are refused");
            }
            return Err(Status::resource_exhausted(format!("the limit of {limit} quota streams is reached")));
        };
        let (responses, mut to_send) = mpsc::channel(1);
        let stream = RlqsStream::new(self.0.clone(), responses);
        tokio::spawn(async move {
            stream.run(reports).await;
            drop(permit);
        });
        Ok(futures_util::stream::poll_fn(move |context| to_send.poll_recv(context)).boxed())
    }
}
