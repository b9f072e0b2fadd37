//! A Redis behind a relay for each replica, and what befalls it in each round.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::{
    harness::{process::unused_address, redis::Redis},
    relay::Relay,
    traffic::{Fault, ROUND, Round},
};

/// Too late for a call with Envoy's default deadline, and well within `--redis-timeout`.
const SLOW_REPLY: Duration = Duration::from_millis(50);
/// While the relays flap, so that each cut loses the replies of scripts that have run.
const HELD_REPLY: Duration = Duration::from_millis(5);
const FLAPPING: Duration = Duration::from_secs(4);
const OUTAGE: Duration = Duration::from_secs(1);

pub struct FaultyRedis {
    address: SocketAddr,
    server: Option<Redis>,
    relays: Vec<Relay>,
}

impl FaultyRedis {
    pub fn start(replicas: usize) -> Result<Self> {
        let address = unused_address()?;
        let relays = (0..replicas).map(|_| Relay::to(address)).collect();
        Ok(Self { address, server: Some(Redis::start(address, None)?), relays })
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn relay_urls(&self) -> impl Iterator<Item = String> {
        self.relays.iter().map(Relay::url)
    }

    /// Returns when all is well again. For a slow round, it returns the longest round trip.
    pub fn disturb(&mut self, round: &Round) -> Result<Duration> {
        let mut rng = Rng::with_seed(round.number.into());
        let mut round_trip = Duration::ZERO;
        match round.fault {
            Fault::None => {}
            Fault::Slow => round_trip = self.slow_down()?,
            Fault::Flapping => self.flap(&mut rng),
            Fault::Restart => {
                // From one restart to the next, callers are caught with more or less of their limit used.
                thread::sleep(Duration::from_millis(rng.u64(100..1_500)));
                self.server = None;
                thread::sleep(OUTAGE);
                self.server = Some(Redis::start(self.address, None)?);
            }
            Fault::Eviction => {
                thread::sleep(Duration::from_millis(rng.u64(100..2_500)));
                self.evict(&mut rng)?;
            }
        }
        self.mend();
        Ok(round_trip)
    }

    pub fn cut_off(&self, replica: usize) {
        self.relays[replica].cut();
    }

    pub fn mend(&self) {
        self.relays.iter().for_each(|relay| relay.delay(Duration::ZERO));
    }

    fn evict(&self, rng: &mut Rng) -> Result<()> {
        let server = self.server.as_ref().context("Redis is not running")?;
        let mut keys: Vec<Vec<u8>> = server.ask(&["KEYS", "*"])?;
        rng.shuffle(&mut keys);
        keys.truncate(keys.len().div_ceil(2));
        Ok(redis::cmd("DEL").arg(keys).exec(&mut server.connect()?)?)
    }

    fn slow_down(&self) -> Result<Duration> {
        let started = Instant::now();
        let mut longest = Duration::ZERO;
        let mut connection = redis::Client::open(self.relays[0].url())?.get_connection()?;
        self.relays.iter().for_each(|relay| relay.delay(SLOW_REPLY));
        while started.elapsed() < ROUND {
            let sent = Instant::now();
            redis::cmd("PING").exec(&mut connection)?;
            longest = longest.max(sent.elapsed());
        }
        Ok(longest)
    }

    /// Each relay goes its own way, so Redis is gone now for one replica and now for all.
    fn flap(&self, rng: &mut Rng) {
        let started = Instant::now();
        while started.elapsed() < FLAPPING {
            for relay in &self.relays {
                if rng.u8(..3) == 0 { relay.cut() } else { relay.delay(HELD_REPLY) }
            }
            thread::sleep(Duration::from_millis(rng.u64(20..400)));
        }
    }
}
