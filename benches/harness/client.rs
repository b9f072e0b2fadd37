//! The load generator: one thread, a few connections, and a count of every answer.

use std::{
    net::SocketAddr,
    panic,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    TIMEOUT,
    connection::{Call, Connection},
    os,
};

const CONNECTIONS: usize = 4;
const CLOSED_LOOP_CALLS: usize = 32;
/// On each connection. Calls that are due beyond this wait here, and the wait counts as latency.
const OPEN_LOOP_CALLS: usize = 1_024;
/// A server that says nothing for this long has hung.
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// Sending stops after `duration` or `calls`, whichever comes first.
#[derive(Clone, Copy)]
pub struct Load {
    /// Calls a second, whatever the server does. Without it, each answer makes way for a call.
    pub rate: Option<f64>,
    pub duration: Duration,
    pub calls: u64,
    /// What the server is told; a later answer is still awaited.
    pub deadline: Duration,
}

impl Load {
    pub fn closed(duration: Duration) -> Self {
        Self { rate: None, duration, calls: 100_000_000, deadline: Duration::from_secs(20) }
    }

    pub fn open(rate: f64, duration: Duration) -> Self {
        Self { rate: Some(rate), ..Self::closed(duration) }
    }

    pub fn calls(calls: u64) -> Self {
        Self { calls, ..Self::closed(TIMEOUT) }
    }
}

pub trait Traffic: Send {
    /// Writes a request, and returns the class under which to count its verdict.
    fn next_call(&mut self, message: &mut Vec<u8>) -> usize;

    fn reads_replies(&self) -> bool {
        false
    }

    /// Takes the reply to the call with this number. They count from 0.
    fn read_reply(&mut self, _number: u64, _reply: &[u8]) {}
}

#[derive(Clone, Copy, Default)]
pub struct Verdicts {
    pub admitted: u64,
    pub refused: u64,
}

#[derive(Default)]
pub struct Outcome {
    by_class: Vec<Verdicts>,
    /// Calls that ended without a verdict.
    pub errors: u64,
    /// In an open loop: from when each call was due, in the order of the answers.
    pub latencies: Vec<Duration>,
    pub elapsed: Duration,
}

impl Outcome {
    pub fn count(&mut self, class: usize, verdict: Option<bool>) {
        if self.by_class.len() <= class {
            self.by_class.resize(class + 1, Verdicts::default());
        }
        match verdict {
            Some(true) => self.by_class[class].admitted += 1,
            Some(false) => self.by_class[class].refused += 1,
            None => self.errors += 1,
        }
    }

    pub fn of(&self, class: usize) -> Verdicts {
        self.by_class.get(class).copied().unwrap_or_default()
    }

    pub fn calls(&self) -> u64 {
        self.errors + self.by_class.iter().map(|class| class.admitted + class.refused).sum::<u64>()
    }

    pub fn per_second(&self) -> f64 {
        self.calls() as f64 / self.elapsed.as_secs_f64()
    }
}

pub struct Client {
    connections: Vec<Connection>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self { connections: (0..CONNECTIONS).map(|_| Connection::open(address)).collect::<Result<_>>()? })
    }

    pub fn run(&mut self, load: Load, traffic: &mut impl Traffic) -> Result<Outcome> {
        // In a thread of its own, since servers would inherit the main one's sharpened timers.
        thread::scope(|scope| join(scope.spawn(|| self.drive(load, traffic, &AtomicBool::new(false)))))
    }

    /// Sends `rate` calls a second for as long as `event` takes.
    pub fn run_during<T>(
        &mut self,
        rate: f64,
        traffic: &mut impl Traffic,
        event: impl FnOnce() -> Result<T>,
    ) -> Result<(Outcome, T)> {
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            let load = scope.spawn(|| self.drive(Load::open(rate, 2 * TIMEOUT), traffic, &stop));
            let happened = event();
            stop.store(true, Relaxed);
            Ok((join(load)?, happened?))
        })
    }

    fn drive(&mut self, load: Load, traffic: &mut impl Traffic, stop: &AtomicBool) -> Result<Outcome> {
        os::sharpen_timers()?;
        self.connections.iter_mut().for_each(|connection| connection.set_deadline(load.deadline));
        let max_in_flight = if load.rate.is_some() { OPEN_LOOP_CALLS } else { CLOSED_LOOP_CALLS };
        let mut outcome = Outcome::default();
        let mut message = Vec::new();
        let mut sent = 0;
        let mut turn = 0;
        let started = Instant::now();
        let mut end = started + load.duration;
        let mut last_heard = started;
        loop {
            let now = Instant::now();
            if stop.load(Relaxed) {
                end = end.min(now);
            }
            let due = |sent| {
                let due = load.rate.map_or(now, |rate| started + Duration::from_secs_f64(sent as f64 / rate));
                (sent < load.calls && due < end).then_some(due)
            };
            while let Some(due) = due(sent).filter(|&due| due <= now)
                && let Some(free) = (turn..turn + CONNECTIONS)
                    .map(|index| index % CONNECTIONS)
                    .find(|&index| self.connections[index].has_room(max_in_flight))
            {
                message.clear();
                let class = traffic.next_call(&mut message);
                self.connections[free].send(&message, Call::new(class, sent, due, traffic.reads_replies()));
                (sent, turn) = (sent + 1, free + 1);
            }
            if due(sent).is_none() && self.connections.iter().all(|connection| connection.in_flight() == 0) {
                return Ok(Outcome { elapsed: started.elapsed(), ..outcome });
            }
            let wake = due(sent).filter(|&due| due > now).unwrap_or(now + Duration::from_secs(1));
            if self.exchange(wake, load.rate.is_some(), traffic, &mut outcome)? {
                last_heard = now;
            }
            ensure!(now - last_heard < MAX_SILENCE, "the server has not answered for {MAX_SILENCE:?}");
        }
    }

    /// Writes what is queued, and reads what arrives first. Returns whether anything did by `wake`.
    fn exchange(
        &mut self,
        wake: Instant,
        is_timed: bool,
        traffic: &mut impl Traffic,
        outcome: &mut Outcome,
    ) -> Result<bool> {
        self.connections.iter_mut().try_for_each(Connection::flush)?;
        let mut sockets: [_; CONNECTIONS] = std::array::from_fn(|index| self.connections[index].interest());
        os::poll(&mut sockets, wake.saturating_duration_since(Instant::now()))?;
        let mut heard = false;
        for (connection, socket) in self.connections.iter_mut().zip(sockets) {
            if socket.revents & !libc::POLLOUT != 0 {
                heard = true;
                connection.receive(&mut |call, verdict| {
                    outcome.count(call.class, verdict);
                    if let Some(body) = &call.body {
                        traffic.read_reply(call.number, body);
                    }
                    if is_timed {
                        outcome.latencies.push(call.due.elapsed());
                    }
                })?;
            }
        }
        Ok(heard)
    }
}

pub fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
