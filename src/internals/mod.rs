//! Ways in for the benchmarks and fuzz targets. Unstable: anything here may change in any release.

pub mod inputs;
#[cfg(test)]
mod mutations;
mod settlements;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use clap::{Args, Command, FromArgMatches};
use futures_util::FutureExt;
use prost::Message;

use crate::{
    engine::{
        clock,
        clock::Moment,
        rules::{Files, Options},
    },
    server::{
        api::{
            Health, LoadShedder,
            grpc::{Decide, Grpc},
        },
        app::Observers,
        decider::{Answer, Call, DecideError, Decider, Origin, Parts, answers},
        messages,
        messages::Code,
        settings::{Endpoint, Settings},
        tasks::Tasks,
        telemetry::Metrics,
        transport::{AdmissionControl, Drain, Lifetime, Listener, ListenerConfig, Workers},
    },
    store,
    store::MemoryStore,
};

/// Decoding, deciding in memory and encoding, with no transport.
#[derive(Clone)]
pub struct DecisionPath(Arc<Decider>);

impl DecisionPath {
    /// Panics unless the rules are valid.
    pub fn new(rules_yaml: &str) -> Self {
        Self::with_flags(rules_yaml, &[])
    }

    /// Panics unless the rules and the flags are valid, and the store is in memory.
    pub fn with_flags(rules_yaml: &str, flags: &[&str]) -> Self {
        let settings = settings(flags);
        let metrics = Metrics::default();
        let observers = Observers::start(&settings, &metrics, &Tasks::default()).expect("observers start");
        let config = settings.store.config().expect("a valid store");
        let (store, _) = store::open(&config).now_or_never().and_then(Result::ok).expect("a memory store");
        let parts = Parts {
            store,
            capabilities: config.capabilities(),
            overrides: Arc::default(),
            queue: None,
            meter: None,
            writers: answers::writers(&settings.answers),
            observers: observers.list,
        };
        let decider = Decider::new(parts, &settings.decision, &metrics);
        let loaded = Files::of(&[("rules.yaml", rules_yaml)]).compile(Options::default());
        decider.install(loaded.expect("valid rules").rules);
        Self(decider.into())
    }

    /// Whether the call is admitted; `None` if it is not a valid call. Delays are not waited for.
    pub fn decide(&self, encoded_request: Bytes) -> Option<bool> {
        self.decide_at(encoded_request, None)
    }

    /// Likewise, at so many microseconds since 1970.
    pub fn decide_at(&self, encoded_request: Bytes, time: Option<u64>) -> Option<bool> {
        messages::RateLimitRequest::check_size(&encoded_request).ok()?;
        let mut call = Call::live(
            messages::RateLimitRequest::decode(encoded_request).ok()?.into(),
            Origin::Grpc,
            Default::default(),
        );
        let response = self.0.decide(&mut call, time.map(Moment)).now_or_never()?.ok()?.response;
        std::hint::black_box(response.encode_to_vec());
        Some(response.overall_code() == Code::Ok)
    }
}

/// The number of rules in a file, or the report on it.
pub fn load_rules(file: &[u8]) -> Result<usize, String> {
    let loaded = Files::of(&[("rules.yaml", file)])
        .compile(Options::default())
        .map_err(|problems| problems.to_string())?;
    std::hint::black_box(loaded.warnings.to_string());
    Ok(loaded.rules.rules().len())
}

/// Reads a snapshot, sweeps it, and writes it again; `None` if it is refused.
pub fn reload_snapshot(file: &[u8], max_counters: usize) -> Option<Vec<u8>> {
    let (store, saved_at) =
        MemoryStore::read_snapshot(file, max_counters, &Default::default(), Moment(0)).ok()?;
    store.sweep_at(saved_at);
    let mut written = Vec::new();
    store.write_snapshot(&mut written, clock::now()).expect("memory takes every write");
    Some(written)
}

/// Answers OK to every call, on one thread, through the same transport as the real service.
pub fn serve_constant(address: SocketAddr) -> ! {
    let serve = async {
        let listen = settings(&[]).listen;
        let lifetime =
            Lifetime { idle: listen.idle_timeout, max_age: Duration::ZERO, age_grace: Duration::ZERO };
        let config = ListenerConfig {
            max_connections: listen.max_connections as usize,
            lifetime,
            reuse_port: false,
            tls: None,
        };
        let admission =
            AdmissionControl::new(listen.max_calls as usize, lifetime.read_timeout()).spread_over(1);
        let shedder = LoadShedder::new(admission, false, &Metrics::default());
        let grpc = Grpc::new(Constant, shedder, vec![Health::ready().await.grpc_route()])?;
        let port = Listener::bind("grpc", &Endpoint::Tcp(address), config)?;
        port.serve(Workers::start(1)?, &Drain::default(), move |io, activity| grpc.connection(io, activity))?
            .await;
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    panic!("the constant service has stopped: {:?}", runtime.block_on(serve))
}

#[derive(Clone, Copy)]
struct Constant;

impl Decide for Constant {
    async fn answer(self, _: Call) -> Result<Answer, DecideError> {
        Ok(messages::Response { overall_code: Code::Ok.into(), ..Default::default() }.into())
    }
}

fn settings(flags: &[&str]) -> Settings {
    let matches =
        Settings::augment_args(Command::new("internals").no_binary_name(true)).get_matches_from(flags);
    Settings::from_arg_matches(&matches).expect("valid flags")
}
