//! Opening the ports, and what each of them serves.

use std::{future, num::NonZeroUsize, sync::Arc, thread, time::Duration};

use axum::Router;
use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    net::tls::ServerTls,
    server::{
        api::{
            Health, JsonGuard, LoadShedder,
            forward_auth::AuthRoute,
            grpc::Grpc,
            http::{self, DecisionRoutes, HttpRoutes},
            json::JsonRoute,
            rlqs_route,
        },
        decider::Decider,
        rlqs::Rlqs,
        settings::{Credential, Endpoint, ListenSettings},
        tasks::Tasks,
        telemetry::Metrics,
        transport::{self, AdmissionControl, Drain, Lifetime, Listener, ListenerConfig, Workers},
    },
};

pub struct Ports<'a> {
    pub settings: &'a ListenSettings,
    pub decider: &'static Decider,
    pub health: &'a Health,
    pub metrics: &'a Arc<Metrics>,
    pub admin: Router,
    pub admin_tls: Option<Arc<ServerTls>>,
    pub rlqs: Rlqs,
    pub shadow_mode: bool,
}

impl Ports<'_> {
    /// Opens the ports. Returns the drain that closes them, and the number of threads that serve calls.
    pub fn open(self, tasks: &Tasks) -> anyhow::Result<(Drain, usize)> {
        let Self { settings, decider, health, metrics, admin, admin_tls, rlqs, shadow_mode } = self;
        let cores = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = settings.threads.map_or_else(cores, usize::from);
        let tls = settings.guard.tls()?;
        let guard = JsonGuard::new(&settings.guard)?;
        tasks.spawn("JSON token", Credential::watch(guard.token()));

        let lifetime =
            Lifetime { idle: settings.idle_timeout, max_age: Duration::ZERO, age_grace: Duration::ZERO };
        let max_connections = connections_per_port(settings, threads);
        let reuse_port = settings.reuse_port;
        if reuse_port {
            ensure_distinct(settings)?;
        }
        let plain = ListenerConfig { max_connections, lifetime, reuse_port, tls: None };
        let max_age = settings.max_connection_age;
        let age_grace = settings.max_connection_age_grace;
        let grpc_config = ListenerConfig {
            max_connections,
            lifetime: Lifetime { max_age, age_grace, ..lifetime },
            reuse_port,
            tls: tls.clone(),
        };
        let grpc_port = Listener::bind("grpc", &settings.grpc, grpc_config)?;

        let drain = Drain::default();
        let mut listeners = Vec::new();
        let workers = Workers::start(threads)?;
        workers.run_on_each(move || decider.store().connect_this_thread());
        // One for each port, so that a flood on one takes nothing from another.
        let admission = || AdmissionControl::new(settings.max_calls as usize, lifetime.read_timeout());
        let probes = http::health_routes(health, &settings.metrics_path);
        let decisions: &DecisionRoutes = Box::leak(Box::new(DecisionRoutes {
            json: JsonRoute { decider, guard: guard.clone(), admission: admission().leak(), shadow_mode },
            auth: AuthRoute { decider, guard, admission: admission().leak(), shadow_mode },
            metrics_path: settings.metrics.is_none().then(|| settings.metrics_path.clone()),
        }));
        let public = probes.clone().merge(decisions.auth.limits_route());
        let scrapes = http::metrics_route(&settings.metrics_path, metrics.clone(), admission());
        let mut http_ports =
            vec![("admin", settings.admin, http::bounded(admin, admission()), Workers::current())];
        let http_workers = workers.for_another_port();
        match settings.metrics {
            Some(address) => http_ports.extend([
                ("http", settings.http, public, http_workers),
                ("metrics", address, scrapes.merge(probes), Workers::current()),
            ]),
            None => http_ports.push(("http", settings.http, public.merge(scrapes), http_workers)),
        }
        for (name, address, others, workers) in http_ports {
            let routes = HttpRoutes { decisions: (name == "http").then_some(decisions), others };
            let config =
                ListenerConfig { tls: admin_tls.clone().filter(|_| name == "admin"), ..plain.clone() };
            let port = Listener::bind(name, &Endpoint::Tcp(address), config)?;
            let listener = port.serve(workers, &drain, move |io, activity| {
                let routes = routes.clone();
                transport::http::connection(move |request| routes.answer(request), io, activity)
            })?;
            listeners.push((name, listener.boxed()));
        }

        let shedder = LoadShedder::new(admission().spread_over(threads), shadow_mode, metrics);
        let other_services = vec![health.grpc_route(), rlqs_route(rlqs)];
        let grpc = Grpc::new(decider, shedder, other_services)?;
        let listener = grpc_port.serve(workers, &drain, move |io, activity| grpc.connection(io, activity))?;
        listeners.push(("grpc", listener.boxed()));
        // Only now, so that a start that fails has served no call. The drain ends a listener, which is no death.
        for (name, listener) in listeners {
            tasks.spawn(name, listener.then(|()| future::pending()));
        }
        for tls in tls.into_iter().chain(admin_tls) {
            tasks.spawn("certificates", tls.watch());
        }
        Ok((drain, threads))
    }
}

/// With `--reuse-port`, the kernel would let two of our own listeners take turns at one port.
fn ensure_distinct(settings: &ListenSettings) -> anyhow::Result<()> {
    let grpc = if let Endpoint::Tcp(address) = settings.grpc { Some(address) } else { None };
    let all = [
        ("grpc", grpc),
        ("admin", Some(settings.admin)),
        ("http", Some(settings.http)),
        ("metrics", settings.metrics),
    ];
    let fixed: Vec<_> = all
        .into_iter()
        .filter_map(|(name, address)| Some((name, address.filter(|it| it.port() != 0)?)))
        .collect();
    for (index, (name, address)) in fixed.iter().enumerate() {
        for (other, taken) in fixed[..index].iter().filter(|(_, taken)| taken.port() == address.port()) {
            let overlaps =
                taken.ip() == address.ip() || taken.ip().is_unspecified() || address.ip().is_unspecified();
            anyhow::ensure!(
                !overlaps,
                "cannot listen on {address}, which --{other} has (choose another address with --{name})"
            );
        }
    }
    Ok(())
}

/// Raises our limit on open files as far as we may, and keeps each port to a share of it, so that a flood
/// on one leaves descriptors for the others, for Redis and for rule files.
fn connections_per_port(settings: &ListenSettings, threads: usize) -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where it fails, the old limit stands and is read below.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);

    let for_ourselves = (128 + 8 * threads as u64).min(open_files / 2);
    let ports = 3 + u64::from(settings.metrics.is_some());
    // Each port may hold as many again that were evicted and are closing.
    let affordable = ((open_files - for_ourselves) / (2 * ports)).max(1);
    affordable.min(settings.max_connections.into()) as usize
}
