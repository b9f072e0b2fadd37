//! The batcher and a node's health, on paused time and against a server that the test plays.

use std::{io, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use redis::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    connection::{Connect, RedisConnection},
    error::{ErrorKind, ErrorReply, NodeError},
    health::NodeContext,
    job::{Job, JobError, JobResult, SendMode, Task},
    router::RedisNode,
};
use crate::net::Address;

const TIMEOUT: Duration = Duration::from_millis(250);

/// It answers each write with the next of `replies`, and is silent once they run out.
#[derive(Default)]
struct PlayedServer {
    replies: Mutex<Vec<&'static str>>,
    writes: Mutex<Vec<String>>,
    refuses_connections: bool,
}

impl Connect for Arc<PlayedServer> {
    fn connect<'a>(&'a self, _: &'a Address) -> BoxFuture<'a, Result<RedisConnection, NodeError>> {
        if self.refuses_connections {
            return Box::pin(async { Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()) });
        }
        let (ours, mut theirs) = duplex(1 << 20);
        let server = self.clone();
        tokio::spawn(async move {
            let mut bytes = Vec::with_capacity(1 << 16);
            while theirs.read_buf(&mut bytes).await.is_ok_and(|read| read > 0) {
                let words =
                    str::from_utf8(&bytes).unwrap().lines().filter(|line| !line.starts_with(['*', '$']));
                server.writes.lock().push(words.collect::<Vec<_>>().join(" "));
                bytes.clear();
                let reply = server.replies.lock().pop().unwrap_or_default();
                let _ = theirs.write_all(reply.as_bytes()).await;
            }
        });
        Box::pin(RedisConnection::over(ours))
    }
}

fn node_of(server: PlayedServer) -> (RedisNode, Arc<PlayedServer>) {
    let server = Arc::new(server);
    let context = NodeContext {
        connector: Box::new(server.clone()),
        timeout: TIMEOUT,
        is_cluster: false,
        by_slot: false.into(),
        scripts_are_optional: false,
        names: Default::default(),
        stats: Arc::default(),
        last_error: Mutex::default(),
        needs_check: Notify::new(),
    };
    (RedisNode::new(Address::tcp("redis", 6379), context.into()), server)
}

fn replying(replies: &[&'static str]) -> (RedisNode, Arc<PlayedServer>) {
    node_of(PlayedServer {
        replies: Mutex::new(replies.iter().rev().copied().collect()),
        ..Default::default()
    })
}

async fn increment(node: &RedisNode, key: &str, by: i64) -> JobResult {
    node.run(Job::on(key.into(), Task::Increment { by, expire_seconds: None }).into(), SendMode::Plain).await
}

#[tokio::test(start_paused = true)]
async fn jobs_that_arrive_together_share_a_write_and_on_one_key_a_command() {
    let (node, server) = replying(&[":16\r\n:2\r\n"]);
    let replies = join_all([("a", 1), ("b", 2), ("a", 5)].map(|(key, by)| increment(&node, key, by))).await;
    assert_eq!(Vec::from_iter(replies.into_iter().flatten()), [11, 2, 16].map(Value::Int));
    assert_eq!(*server.writes.lock(), ["INCRBY a 6 INCRBY b 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_down_after_three_timeouts_and_gets_no_job_twice() {
    let (node, server) = replying(&[":1\r\n"]);
    increment(&node, "a", 1).await.unwrap();
    for _ in 0..3 {
        assert!(node.health.is_up());
        // Jobs that fail in one stall are one failure.
        let replies = join_all([increment(&node, "a", 1), increment(&node, "b", 1)]).await;
        assert!(matches!(replies[..], [Err(JobError::Unknown), Err(JobError::Unknown)]));
    }
    let asked_at = Instant::now();
    assert!(matches!(increment(&node, "a", 1).await, Err(JobError::NotRun)));
    assert_eq!((asked_at.elapsed(), server.writes.lock().len()), (Duration::ZERO, 4));
    assert!(node.health.trouble().unwrap().cause.ends_with("no answer within 250ms"));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_found_no_connection_is_known_not_to_have_run() {
    let (node, _) = node_of(PlayedServer { refuses_connections: true, ..Default::default() });
    assert!(matches!(increment(&node, "a", 1).await, Err(JobError::NotRun)));
    assert!(!node.health.is_up());
}

#[tokio::test(start_paused = true)]
async fn a_full_server_is_in_trouble_but_still_asked_and_only_a_probe_ends_that() {
    let (node, _) = replying(&["-OOM command not allowed\r\n", ":1\r\n", "-READONLY replica\r\n"]);
    assert!(matches!(increment(&node, "a", 1).await, Err(JobError::NotRun)));
    increment(&node, "a", 1).await.unwrap();
    assert!(node.health.trouble().is_some_and(|trouble| trouble.needs_operator));
    node.health.recovered();
    assert!(node.health.is_proven(TIMEOUT));
    sleep(TIMEOUT).await;
    assert!(!node.health.is_proven(TIMEOUT));

    assert!(matches!(increment(&node, "a", 1).await, Err(JobError::NotRun)));
    assert!(!node.health.is_up());
}

#[test]
fn errors_are_told_apart_by_their_code_also_when_redis_6_wraps_them() {
    let wrapped =
        "Error running script (call to f_1): @user_script:9: @user_script: 9: -OOM command not allowed";
    for (code, details, kind, changed_nothing) in [
        ("ERR", wrapped, ErrorKind::Full, true),
        ("ERR", "Connection refused", ErrorKind::FailsCommand, true),
        ("ERR", "Connection timed out", ErrorKind::FailsCommand, false),
        ("ERR", "user_script:3: a key named OOM READONLY", ErrorKind::FailsCommand, false),
        (
            "NOPERM",
            "this user has no permissions to run the 'evalsha' command",
            ErrorKind::LacksPermission,
            true,
        ),
    ] {
        let reply = ErrorReply::new(code, Some(details));
        assert_eq!(
            (reply.changed_nothing(), NodeError::from(reply).kind()),
            (changed_nothing, kind),
            "{details}"
        );
    }
}
