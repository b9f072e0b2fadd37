//! What many simulated gateways cost the quota service, and its Redis.

use std::{
    collections::HashMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{future::try_join_all, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    sync::mpsc,
    time::{interval, sleep_until},
};
use tonic::transport::Channel;

use self::generated::envoy::{
    service::rate_limit_quota::v3::{
        BucketId, RateLimitQuotaUsageReports, bucket_id::BucketEntry,
        rate_limit_quota_response::bucket_action::BucketAction,
        rate_limit_quota_service_client::RateLimitQuotaServiceClient,
        rate_limit_quota_usage_reports::BucketQuotaUsage,
    },
    r#type::v3::rate_limit_strategy::Strategy,
};
use crate::{
    Bench,
    harness::{MIB, process::unused_address, redis::Redis, server::Server},
    table::{Checks, Row, grouped},
};

#[allow(clippy::all, dead_code, reason = "it is generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

const BUCKETS: u32 = 100;
const REPORT_SECONDS: u32 = 5;
const REPORT_INTERVAL: Duration = Duration::from_secs(REPORT_SECONDS as u64);
/// A limit allows this many a second for each gateway that shares it. They ask for up to four times as many.
const RATE_PER_GATEWAY: u32 = 50;

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    last_report: Instant,
}

/// The shares that one gateway ends with, in requests a second, by tenant.
type Shares = HashMap<Bytes, f64>;

pub fn many_gateways(bench: &Bench) -> Result<Vec<Row>> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let gateways = bench.scaled(1_000);
    [(gateways, false), (gateways, true), (1, true)]
        .into_iter()
        .map(|(sharing, on_redis)| measure(bench, gateways, sharing, on_redis))
        .collect()
}

/// Each limit is divided among `sharing` gateways.
fn measure(bench: &Bench, gateways: u32, sharing: u32, on_redis: bool) -> Result<Row> {
    let limit = RATE_PER_GATEWAY * sharing;
    let rules = format!(
        "{{domain: d, descriptors: [{{key: tenant, rate_limit: {{unit: second, requests_per_unit: {limit}}}}}]}}"
    );
    let redis = on_redis.then(|| Redis::start(unused_address()?, Some(bench.cores.load))).transpose()?;
    let store = redis.as_ref().map_or("memory".to_owned(), Redis::url);
    let flags = ["--store", &store, "--redis-timeout", "10s"];
    let server = Server::ratelimitd(bench.binary(), &rules, &flags, Some(bench.cores.server))?;
    let empty = server.process.resident_bytes()?;

    let start = Instant::now();
    let length = (bench.options.round * bench.options.rounds).max(REPORT_INTERVAL);
    let settled = start + 3 * REPORT_INTERVAL;
    let schedule = Schedule { start, last_report: settled + length };
    let cpu_at = async |time: Instant| -> Result<[Duration; 2]> {
        sleep_until(time.into()).await;
        let redis = redis.as_ref().map(|redis| redis.process.cpu_time()).transpose()?;
        Ok([server.process.cpu_time()?, redis.unwrap_or_default()])
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (ended, before, after) = runtime.block_on(async {
        let spawn = |number| tokio::spawn(gateway(server.grpc, number, gateways, sharing, schedule));
        let all = async { Ok(try_join_all((0..gateways).map(spawn)).await?) };
        tokio::try_join!(all, cpu_at(settled), cpu_at(schedule.last_report))
    })?;

    let mut checks = Checks::default();
    let mut sums = Shares::new();
    for gateway in ended {
        let (shares, reported) = gateway?;
        checks += Checks { errors: u64::from(BUCKETS) - shares.len() as u64, ..reported };
        shares.into_iter().for_each(|(tenant, share)| *sums.entry(tenant).or_default() += share);
    }
    let parts = || sums.values().map(|sum| sum / f64::from(limit));
    checks.wrongly_admitted += parts().filter(|&part| part > 1.000_001).count() as u64;
    checks.wrongly_refused += parts().filter(|&part| part < 0.9).count() as u64;
    checks.errors += server.metric("ratelimitd_quota_lease_errors_total")?;

    let [ours, of_redis] = [0, 1].map(|it| 100.0 * (after[it] - before[it]).div_duration_f64(length));
    let memory = (server.process.peak_resident_bytes()? - empty) / MIB;
    let mut text = format!("{ours:.1}% of a core, {memory:.0} MiB");
    text.extend(on_redis.then(|| format!("; Redis {of_redis:.1}% of a core")));
    let limits = grouped(gateways / sharing * BUCKETS);
    let store = if on_redis { "Redis" } else { "memory" };
    let work =
        format!("{} gateways with {BUCKETS} quota buckets each, {limits} limits, {store}", grouped(gateways));
    Ok(Row::new(work, text, checks, "one core"))
}

/// Reports as Envoy does, and then listens until the shares have stopped changing.
async fn gateway(
    service: SocketAddr,
    number: u32,
    gateways: u32,
    sharing: u32,
    schedule: Schedule,
) -> Result<(Shares, Checks)> {
    sleep_until((schedule.start + REPORT_INTERVAL * number / gateways).into()).await;
    let channel = Channel::from_shared(format!("http://{service}"))?.connect().await?;
    let (reports, mut to_send) = mpsc::unbounded_channel();
    let to_send = stream::poll_fn(move |context| to_send.poll_recv(context));
    let mut responses =
        RateLimitQuotaServiceClient::new(channel).stream_rate_limit_quotas(to_send).await?.into_inner();

    let mut random = fastrand::Rng::with_seed(number.into());
    let tenant =
        |bucket| (Bytes::from(format!("t{}-{bucket}", number / sharing)), random.u32(..4 * RATE_PER_GATEWAY));
    let demands: Vec<_> = (0..BUCKETS).map(tenant).collect();
    let mut shares = Shares::new();
    let mut checks = Checks::default();
    let mut ticks = interval(REPORT_INTERVAL);
    let mut seconds = 0;
    loop {
        tokio::select! {
            _ = ticks.tick(), if Instant::now() < schedule.last_report => {
                let usage = |(tenant, demand): &(Bytes, u32)| {
                    let asked = f64::from(demand * seconds) * (0.9 + 0.2 * random.f64());
                    let allowed = asked.min(shares.get(tenant).unwrap_or(&0.0) * f64::from(seconds)) as u64;
                    let denied = asked as u64 - allowed;
                    checks += Checks { admitted: allowed, refused: denied, ..Checks::default() };
                    BucketQuotaUsage {
                        bucket_id: Some(BucketId { bucket: vec![BucketEntry { key: "tenant".into(), value: tenant.clone() }] }),
                        time_elapsed: Some(prost_types::Duration { seconds: seconds.into(), nanos: 0 }),
                        num_requests_allowed: allowed,
                        num_requests_denied: denied,
                    }
                };
                let bucket_quota_usages = demands.iter().map(usage).collect();
                reports.send(RateLimitQuotaUsageReports { domain: "d".into(), bucket_quota_usages })?;
                seconds = REPORT_SECONDS;
            }
            response = responses.message() => {
                let Some(response) = response? else { anyhow::bail!("the service ended a stream") };
                for action in response.bucket_action {
                    let tenant = action.bucket_id.unwrap_or_default().bucket.remove(0).value;
                    shares.insert(tenant, action.bucket_action.and_then(rate_of).unwrap_or(0.0));
                }
            }
            () = sleep_until((schedule.last_report + 2 * REPORT_INTERVAL).into()) => {
                // The stream stays open, or its share would go to gateways that are still listening.
                tokio::spawn(async move {
                    let _open = (reports, responses);
                    std::future::pending::<()>().await
                });
                return Ok((shares, checks));
            }
        }
    }
}

fn rate_of(action: BucketAction) -> Option<f64> {
    let BucketAction::QuotaAssignmentAction(assignment) = action else { return None };
    let Strategy::TokenBucket(bucket) = assignment.rate_limit_strategy?.strategy? else { return None };
    Some(f64::from(bucket.tokens_per_fill?) / bucket.fill_interval?.seconds as f64)
}
