//! One gateway's stream: reports in, assignments out.

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, future::join_all};
use indexmap::IndexMap;
use tokio::{
    sync::{mpsc, oneshot},
    task::yield_now,
    time::{sleep_until, timeout},
};
use tonic::{Code, Status};
use tracing::warn;

use super::{
    bucket::RlqsBucket,
    context::RlqsContext,
    demand::ReportedUsage,
    inbox::{ShareInbox, ShareUpdate, ShareUpdates},
    messages,
    messages::{Assignment, BucketKey, MAX_ID_BYTES},
};
use crate::{
    engine::descriptor::Escaped,
    server::{
        messages::rlqs::{QuotaResponse, UsageReports},
        telemetry::logs::Throttle,
    },
};

/// A gateway is gone after so many missed reports. Envoy reports every 5 s.
const MISSED_REPORTS: u32 = 4;
const USUAL_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(120);

const MAX_DOMAIN_BYTES: usize = 4 << 10;

/// So many are evaluated together, and then the thread's calls get their turn.
const BUCKETS_AT_ONCE: usize = 64;
const RESPONSE_BYTES: usize = 512 << 10;
/// About what an action takes beside its bucket's id.
const ACTION_BYTES: usize = 32;

/// Limits that keep changing are looked at again no more often than this.
const BETWEEN_REFRESHES: Duration = Duration::from_millis(500);

pub type Responses = mpsc::Sender<Result<QuotaResponse, Status>>;

pub struct RlqsStream {
    context: Arc<RlqsContext>,
    responses: Responses,
    inbox: Arc<ShareInbox>,
    domain: Bytes,
    buckets: HashMap<BucketKey, RlqsBucket>,
    /// The next response.
    actions: IndexMap<BucketKey, Assignment>,
    silence_allowed: Duration,
    next_sweep: Instant,
}

impl RlqsStream {
    pub fn new(context: Arc<RlqsContext>, responses: Responses) -> Self {
        Self {
            context,
            responses,
            inbox: Arc::default(),
            domain: Bytes::new(),
            buckets: HashMap::new(),
            actions: IndexMap::new(),
            silence_allowed: USUAL_INTERVAL * MISSED_REPORTS,
            next_sweep: Instant::now(),
        }
    }

    pub async fn run(mut self, reports: impl Stream<Item = Result<UsageReports, Status>> + Unpin) {
        let ended = self.serve(reports).await;
        let releases = self.buckets.values().flat_map(|bucket| bucket.releases(ended.is_err())).collect();
        self.tell_coordinator(releases).await;
        if let Err(status) = ended {
            let _ = timeout(self.silence_allowed, self.responses.send(Err(status))).await;
        }
    }

    /// Ends well only if the gateway says that it has finished.
    async fn serve(
        &mut self,
        mut reports: impl Stream<Item = Result<UsageReports, Status>> + Unpin,
    ) -> Result<(), Status> {
        static FAILURES: Throttle = Throttle::new();
        let mut limits_changed = self.context.limits_changed.subscribe();
        let mut heard_at = Instant::now();
        let mut next_refresh = Instant::now();
        let mut has_finished = false;
        // This wakes the coordinator, which then follows the limits for us.
        self.tell_coordinator(Vec::new()).await;
        while !has_finished || self.buckets.values().any(|bucket| bucket.sent.is_none()) {
            let refresh = async {
                sleep_until(next_refresh.into()).await;
                limits_changed.changed().await
            };
            tokio::select! {
                biased;
                () = self.responses.closed() => return Err(Status::cancelled("the gateway has gone")),
                Ok(()) = refresh => {
                    let all = self.buckets.keys().map(|key| (key.clone(), None)).collect();
                    self.evaluate(all).await;
                    next_refresh = Instant::now() + BETWEEN_REFRESHES;
                }
                message = reports.next(), if !has_finished => match message {
                    Some(Ok(message)) => {
                        self.take_reports(message).await?;
                        heard_at = Instant::now();
                    }
                    Some(Err(status)) => {
                        if is_refusal(&status) && FAILURES.allows() {
                            warn!(error = status.message(), "a gateway's quota report was refused");
                        }
                        return Err(status);
                    }
                    None => has_finished = true,
                },
                () = self.inbox.has_news.notified() => self.take_shares(),
                () = sleep_until((heard_at + self.silence_allowed).into()) => {
                    return Err(Status::unavailable(format!("no report came for {:?}", self.silence_allowed)));
                }
            }
            self.respond().await?;
        }
        Ok(())
    }

    async fn take_reports(&mut self, message: UsageReports) -> Result<(), Status> {
        self.set_domain(&message.domain)?;
        let mut reports = IndexMap::<_, Option<ReportedUsage>>::new();
        for (key, usage) in message.bucket_quota_usages.into_iter().filter_map(messages::read_usage) {
            let interval = usage.elapsed.min(LONGEST_INTERVAL);
            self.silence_allowed = self.silence_allowed.max(interval * MISSED_REPORTS);
            let sum = reports.entry(key).or_default();
            *sum = Some(sum.unwrap_or_default().plus(usage));
        }
        self.evaluate(reports.into_iter().collect()).await;
        Ok(())
    }

    fn set_domain(&mut self, domain: &[u8]) -> Result<(), Status> {
        let cause = match (self.domain.is_empty(), domain.len()) {
            (true, 0) => "a stream's first report needs a domain".to_owned(),
            (true, 1..=MAX_DOMAIN_BYTES) => {
                self.domain = Bytes::copy_from_slice(domain);
                return Ok(());
            }
            (true, _) => format!("the domain is longer than {MAX_DOMAIN_BYTES} bytes"),
            (false, length) if length == 0 || *self.domain == *domain => return Ok(()),
            (false, _) => {
                format!("this stream is for the domain {}; open one for each", Escaped(&self.domain))
            }
        };
        Err(Status::invalid_argument(cause))
    }

    /// A bucket that comes with a report is always answered, and any other only if its assignment changes.
    async fn evaluate(&mut self, buckets: Vec<(BucketKey, Option<ReportedUsage>)>) {
        let mut updates = Vec::new();
        for part in buckets.chunks(BUCKETS_AT_ONCE) {
            let mut taken: Vec<_> =
                part.iter().map(|(key, report)| (self.take_bucket(key, report), *report)).collect();
            let evaluations = taken
                .iter_mut()
                .map(|(bucket, report)| bucket.evaluate(&self.context, &self.domain, *report));
            updates.extend(join_all(evaluations).await.into_iter().flatten());
            for (bucket, _) in taken {
                self.put_back(bucket, &mut updates);
            }
            yield_now().await;
        }
        self.abandon_unreported(&mut updates);
        if !updates.is_empty() {
            self.tell_coordinator(updates).await;
        }
        self.take_shares();
        buckets.iter().for_each(|(key, report)| self.assign(key, report.is_some()));
    }

    fn take_bucket(&mut self, key: &BucketKey, report: &Option<ReportedUsage>) -> RlqsBucket {
        let expires = Instant::now() + self.silence_allowed;
        let Some(mut bucket) = self.buckets.remove(key) else { return RlqsBucket::new(key.clone(), expires) };
        if report.is_some() {
            bucket.expires = expires;
        }
        bucket
    }

    fn put_back(&mut self, bucket: RlqsBucket, updates: &mut Vec<ShareUpdate>) {
        static FULL: Throttle = Throttle::new();
        static NOT_TEXT: Throttle = Throttle::new();
        static TOO_LONG: Throttle = Throttle::new();
        if !bucket.is_tracked() {
            self.context.counts.untracked_buckets.increment();
            if !bucket.key.is_text() {
                if NOT_TEXT.allows() {
                    warn!("a quota bucket's id is not UTF-8, so its gateway cannot be told to limit it");
                }
                return;
            }
            if bucket.key.is_too_long() {
                if TOO_LONG.allows() {
                    warn!(
                        limit = MAX_ID_BYTES,
                        "a quota bucket's id has too many bytes, so it is not limited"
                    );
                }
                self.actions.insert(bucket.key, Assignment::Abandon);
                return;
            }
            if FULL.allows() {
                warn!(
                    "a rule's quota buckets fill its part of --max-memory or --max-quota-buckets, \
                     so its new ones are denied if they need a share"
                );
            }
        }
        if bucket.is_idle() {
            updates.extend(bucket.releases(false));
            self.actions.insert(bucket.key, Assignment::Abandon);
        } else if bucket.is_tracked() {
            self.buckets.insert(bucket.key.clone(), bucket);
        } else {
            self.actions.extend(bucket.assignment().map(|assignment| (bucket.key, assignment)));
        }
    }

    fn abandon_unreported(&mut self, updates: &mut Vec<ShareUpdate>) {
        let now = Instant::now();
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + USUAL_INTERVAL;
        for (key, bucket) in self.buckets.extract_if(|_, bucket| bucket.expires <= now) {
            updates.extend(bucket.releases(false));
            self.actions.insert(key, Assignment::Abandon);
        }
        self.buckets.shrink_to(2 * self.buckets.len());
    }

    async fn tell_coordinator(&self, updates: Vec<ShareUpdate>) {
        let (done, finished) = oneshot::channel();
        let _ = self.context.coordinator.send(ShareUpdates { inbox: self.inbox.clone(), updates, done });
        let _ = finished.await;
    }

    fn take_shares(&mut self) {
        let shares = self.inbox.take();
        for (holder, (key, rate)) in &shares {
            self.buckets.get_mut(key).into_iter().for_each(|bucket| bucket.set_share(*holder, *rate));
        }
        shares.values().for_each(|(key, _)| self.assign(key, false));
    }

    fn assign(&mut self, key: &BucketKey, even_if_unchanged: bool) {
        let Some(bucket) = self.buckets.get_mut(key) else { return };
        let Some(assignment) = bucket.assignment() else { return };
        if bucket.sent.replace(assignment) != Some(assignment) || even_if_unchanged {
            self.actions.insert(key.clone(), assignment);
        }
    }

    /// Envoy copies all of its buckets for each response, so actions are sent together.
    async fn respond(&mut self) -> Result<(), Status> {
        let mut actions = mem::take(&mut self.actions).into_iter().peekable();
        while actions.peek().is_some() {
            let mut response = QuotaResponse::default();
            let mut bytes = 0;
            while let Some((key, assignment)) = actions.next_if(|_| bytes < RESPONSE_BYTES) {
                bytes += key.bytes() + ACTION_BYTES;
                response.bucket_action.push(key.action(assignment));
            }
            let sent = timeout(self.silence_allowed, self.responses.send(Ok(response))).await;
            sent.ok()
                .and_then(Result::ok)
                .ok_or_else(|| Status::unavailable("assignments are not being read"))?;
        }
        Ok(())
    }
}

/// Whether we ended the stream because of a message, and it did not simply break.
fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::Unimplemented)
}
