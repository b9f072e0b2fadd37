//! A server under measurement, with its workload and the account of its verdicts.

use std::{env, fs, net::SocketAddr, path::Path, process::Command, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    Bench,
    harness::{
        client::{Client, Load, Outcome},
        drop_in::DropIn,
        http1::HttpClient,
        process::unused_address,
        request::DIGITS,
        server::{RULE_FILE, Server},
        topology::{Layout, Topology},
    },
    http::{Requests, Route},
    table::{Checks, Column, Figure},
    workload::{DOMAIN, Keys, Workload},
};

pub struct Contender {
    pub column: Column,
    pub server: Server,
    pub redis: Option<Topology>,
    pub workload: Workload,
    pub checks: Checks,
    client: Client,
    /// Where its calls go, in place of gRPC.
    route: Option<Route>,
}

impl Bench {
    /// Starts the build under measurement, and then the baseline if there is one.
    pub fn builds(&self, start: impl Fn(&Self) -> Result<Contender>) -> Result<Vec<Contender>> {
        [self].into_iter().chain(&self.baseline()).map(start).collect()
    }

    pub fn ours(&self, workload: Workload) -> Result<Contender> {
        self.ours_with(workload, &workload.rules(), &[])
    }

    pub fn ours_with(&self, workload: Workload, rules: &str, flags: &[&str]) -> Result<Contender> {
        let server = Server::ratelimitd(self.binary(), rules, flags, Some(self.cores.server))?;
        Contender::new(self.column, server, None, workload)
    }

    pub fn ours_with_overrides(&self, workload: Workload, count: u32) -> Result<Contender> {
        let admin = unused_address()?;
        let server =
            Server::ratelimitd_at(admin, self.binary(), &workload.rules(), &[], Some(self.cores.server))?;
        self.import_overrides(&server, admin, workload, count)?;
        Contender::new(self.column, server, None, workload)
    }

    /// The first `count` users each get a slightly higher limit.
    pub fn import_overrides(
        &self,
        server: &Server,
        admin: SocketAddr,
        workload: Workload,
        count: u32,
    ) -> Result<()> {
        let line = |user| {
            let entry = format!("user={user:0DIGITS$}");
            format!(
                "{}\n",
                json!({"domain": DOMAIN, "match": entry, "requests_per_unit": workload.limit + 1})
            )
        };
        let file = server.process.path("overrides");
        fs::write(&file, (0..count).map(line).collect::<String>())?;
        let mut import = Command::new(self.binary());
        let imported =
            import.args(["overrides", "import", "--admin", &admin.to_string()]).arg(file).output()?;
        ensure!(imported.status.success(), "{}", String::from_utf8_lossy(&imported.stderr));
        ensure!(server.metric("ratelimitd_overrides")? == u64::from(count), "some overrides are missing");
        Ok(())
    }

    pub fn ours_on_redis(&self, workload: Workload, flags: &[&str]) -> Result<Contender> {
        self.ours_on(Layout::Single, workload, flags)
    }

    pub fn ours_on(&self, layout: Layout, workload: Workload, flags: &[&str]) -> Result<Contender> {
        let redis = self.redis(layout)?;
        let store = redis.flags();
        let flags: Vec<_> = store.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        let ours = self.ours_with(workload, &workload.rules(), &flags)?;
        Ok(Contender { redis: Some(redis), ..ours })
    }

    pub fn ours_as_drop_in(&self, workload: Workload, layout: Layout) -> Result<Contender> {
        self.drop_in(self.column, self.binary(), workload, layout)
    }

    pub fn go(&self, workload: Workload, layout: Layout) -> Result<Option<Contender>> {
        self.options.go.as_ref().map(|binary| self.drop_in(Column::Go, binary, workload, layout)).transpose()
    }

    pub fn limitador(&self, workload: Workload) -> Result<Option<Contender>> {
        self.start_limitador(workload, false)
    }

    pub fn limitador_on_redis(&self, workload: Workload) -> Result<Option<Contender>> {
        self.start_limitador(workload, true)
    }

    /// Our transport, with a constant OK behind it.
    pub fn constant(&self) -> Result<Contender> {
        let server = Server::start(&env::current_exe()?, "", Some(self.cores.server), |command, grpc, _| {
            command.args(["--bench", "--serve-constant", &grpc.to_string()]);
        })?;
        Contender::new(Column::Ours, server, None, Workload { helpings: u64::MAX, ..Workload::SPREAD })
    }

    fn drop_in(
        &self,
        column: Column,
        binary: &Path,
        workload: Workload,
        layout: Layout,
    ) -> Result<Contender> {
        let redis = self.redis(layout)?;
        let variables = redis.variables("REDIS");
        let rules = workload.rules();
        let started = DropIn::start(binary, &[(RULE_FILE, &rules)], &variables, Some(self.cores.server))?;
        Contender::new(column, started.server, Some(redis), workload)
    }

    fn start_limitador(&self, workload: Workload, on_redis: bool) -> Result<Option<Contender>> {
        let Some(binary) = &self.options.peer else { return Ok(None) };
        let redis = on_redis.then(|| self.redis(Layout::Single)).transpose()?;
        let rules = workload.limitador_rules();
        let core = Some(self.cores.server);
        let server = Server::start(binary, &rules, core, |command, grpc, http| {
            command.args(["--rls-ip", &grpc.ip().to_string(), "--rls-port", &grpc.port().to_string()]);
            command.args(["--http-ip", &http.ip().to_string(), "--http-port", &http.port().to_string()]);
            match &redis {
                Some(redis) => command.args([RULE_FILE, "redis", &redis.servers[0].url()]),
                None => command.args([RULE_FILE, "memory"]),
            };
        })?;
        Contender::new(Column::Limitador, server, redis, workload).map(Some)
    }

    /// Beside the load, so that it works while the service does, as on a machine of its own.
    pub fn redis(&self, layout: Layout) -> Result<Topology> {
        Topology::start(layout, Some(self.cores.load))
    }
}

impl Contender {
    pub fn new(column: Column, server: Server, redis: Option<Topology>, workload: Workload) -> Result<Self> {
        let client = Client::connect(server.grpc)?;
        Ok(Self { column, client, route: None, server, redis, workload, checks: Checks::default() })
    }

    pub fn over_http(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    pub fn run(&mut self, load: Load) -> Result<Outcome> {
        self.run_other(self.workload, load)
    }

    pub fn run_other(&mut self, workload: Workload, load: Load) -> Result<Outcome> {
        let outcome = match self.route {
            // They are opened anew, since Limitador closes a connection that is quiet for 5 s.
            Some(route) => HttpClient::connect(self.server.http)?
                .run(load, &mut Requests::new(route, workload.calls()))?,
            None => self.client.run(load, &mut workload.calls())?,
        };
        self.checks += workload.check(&outcome);
        Ok(outcome)
    }

    pub fn run_during(&mut self, rate: f64, event: impl FnOnce(&Server) -> Result<()>) -> Result<Outcome> {
        let (outcome, ()) =
            self.client.run_during(rate, &mut self.workload.calls(), || event(&self.server))?;
        self.checks += self.workload.check(&outcome);
        Ok(outcome)
    }

    /// Uses each key once, so that the rounds find their counters; but for 15 s at most.
    pub fn warm_up(&mut self, bench: &Bench) -> Result<()> {
        // While the others started, the server may have closed connections that had made no call.
        self.client = Client::connect(self.server.grpc)?;
        let (keys, calls) = match self.workload.keys {
            Keys::Random(count) if count > 1 => (Keys::From(0), self.workload.calls_to_cover(count)),
            keys => (keys, 5_000),
        };
        let load = Load { calls, ..Load::closed(Duration::from_secs(15) / bench.options.shrink) };
        self.run_other(Workload { keys, ..self.workload }, load).map(drop)
    }

    /// Makes a counter for each of `keys`: as fast as it can, or at `rate` calls a second.
    pub fn fill(&mut self, keys: std::ops::Range<u32>, rate: Option<f64>) -> Result<Outcome> {
        let workload = Workload { keys: Keys::From(keys.start), ..Workload::FILL };
        let calls = workload.calls_to_cover(keys.end - keys.start);
        let outcome = self.run_other(workload, Load { rate, ..Load::calls(calls) })?;
        ensure!(outcome.calls() == calls, "only {} of {calls} calls were made in time", outcome.calls());
        Ok(outcome)
    }

    pub fn half_of_peak(&mut self, bench: &Bench) -> Result<f64> {
        Ok(self.run(Load::closed(4 * bench.options.round))?.per_second() / 2.0)
    }

    pub fn ensure_no_fallbacks(&self) -> Result<()> {
        let can_fall_back = self.redis.is_some() && matches!(self.column, Column::Ours | Column::Baseline);
        let fallbacks = if can_fall_back { self.server.fallbacks()? } else { 0 };
        ensure!(
            fallbacks == 0,
            "{} decided {fallbacks} calls without Redis, which would flatter the figure",
            self.column
        );
        Ok(())
    }

    pub fn counters(&self) -> Result<u64> {
        self.server.metric("ratelimitd_counters")
    }

    /// With the verdicts since the last figure.
    pub fn figure(&mut self, text: String) -> Figure {
        Figure { of: self.column, text, checks: std::mem::take(&mut self.checks) }
    }
}

/// Gives each contender a turn in every round, so that a machine's drift hits all alike.
pub fn alternate<T>(
    bench: &Bench,
    contenders: &mut [&mut Contender],
    mut measure: impl FnMut(&mut Contender) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    for _ in 0..bench.options.rounds {
        for (contender, rounds) in contenders.iter_mut().zip(&mut results) {
            rounds.push(measure(contender)?);
        }
    }
    Ok(results)
}
