//! Variables that only tune the Go service.

use super::translation::Translation;

/// Why they are not needed, and their names.
const UNNEEDED: &[(&str, &[&str])] = &[
    (
        "calls to Redis are batched on shared connections",
        &[
            "REDIS_POOL_SIZE",
            "REDIS_POOL_ON_EMPTY_BEHAVIOR",
            "REDIS_PIPELINE_WINDOW",
            "REDIS_PIPELINE_LIMIT",
            "REDIS_CLUSTER_PIPELINE_PARALLELISM",
            "REDIS_PERSECOND_POOL_SIZE",
            "REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR",
            "REDIS_PERSECOND_PIPELINE_WINDOW",
            "REDIS_PERSECOND_PIPELINE_LIMIT",
            "REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM",
        ],
    ),
    (
        "calls are decided locally until Redis answers",
        &["REDIS_STARTUP_INITIAL_INTERVAL", "REDIS_STARTUP_MAX_INTERVAL", "REDIS_STARTUP_MAX_ELAPSED_TIME"],
    ),
    (
        "no call waits for a connection to Redis for longer than --redis-timeout",
        &["REDIS_TIMEOUT", "REDIS_PERSECOND_TIMEOUT"],
    ),
    ("a Redis that refuses writes is always dialled again", &["REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR"]),
    (
        "they only tune the Go service",
        &[
            "EXPIRATION_JITTER_MAX_SECONDS",
            "LOCAL_CACHE_SIZE_IN_BYTES",
            "GOSTATS_FLUSH_INTERVAL_SECONDS",
            "GOSTATS_LOGGING_SINK_DISABLED",
        ],
    ),
    (
        "pauses between xDS connections always double and have jitter",
        &[
            "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL",
            "XDS_CLIENT_BACKOFF_RANDOM_FACTOR",
            "XDS_CLIENT_BACKOFF_JITTER",
        ],
    ),
];

pub fn map(go: &mut Translation) {
    for (reason, names) in UNNEEDED {
        go.when(false, reason, |go| names.iter().for_each(|name| drop(go.text(name))));
    }
}
