//! Starting and stopping the queue's deliveries.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    server::{
        decider::Decider,
        queue::{Dispatcher, Queue, QueueMetrics},
        settings::Settings,
        telemetry::Metrics,
    },
    storage::Storage,
};

pub struct Deliveries {
    pub queue: Option<Queue>,
    stop: CancellationToken,
    running: TaskTracker,
}

impl Deliveries {
    pub fn start(
        settings: &Settings,
        storage: &Storage,
        decider: &'static Decider,
        metrics: &Metrics,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Self> {
        let queue = Queue::open(
            &settings.queue,
            settings.usage.events_webhook(),
            storage,
            QueueMetrics::register(metrics),
        )?;
        let stop = CancellationToken::new();
        let running = TaskTracker::new();
        if let Some(queue) = queue.clone() {
            decider.use_queue(Arc::new(queue.clone()));
            tasks.spawn(running.track_future(Dispatcher { queue, decider }.run(stop.clone())));
        }
        running.close();
        Ok(Self { queue, stop, running })
    }

    /// Gives those that are under way a moment, so that they need not be made again.
    pub async fn finish(self) {
        self.stop.cancel();
        self.running.wait().await;
    }
}
