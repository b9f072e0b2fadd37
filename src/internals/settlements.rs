//! Reservations and their settlements in any order, held against a plain account of what each team has used.

use std::{
    iter,
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

use crate::{Descriptor, Limiter, LimiterConfig, ManualClock, Rules, engine::descriptor::LEASE_KEY};

const LIMIT: u64 = 1_000;
const LEASE_SECONDS: u64 = 600;
const WINDOW_SECONDS: u64 = 3_600;
const TEAMS: [&str; 2] = ["ada", "bob"];

/// A window, a bucket and slots. The account is of the window.
const KEYS: [&str; 3] = ["w", "b", "s"];

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let limit = format!("unit: hour, requests_per_unit: {LIMIT}, reserve: true, lease: {LEASE_SECONDS}s");
    let rules = format!(
        "domain: d\ndescriptors:\n\
         - {{key: w, rate_limit: {{{limit}}}}}\n\
         - {{key: b, rate_limit: {{{limit}, algorithm: token_bucket}}}}\n\
         - {{key: s, rate_limit: {{algorithm: concurrency, max_in_flight: {LIMIT}}}}}"
    );
    Rules::from_yaml(&rules).expect("valid rules")
});

/// A step on each line, which is a word and numbers: `reserve TEAM ESTIMATE KEYS`, `settle TEAM COST CALL`,
/// `alter TEAM COST CALL PLACE`, `release CALL` or `wait SECONDS`.
pub fn settlements(input: &[u8]) -> bool {
    let mut account = Account::new();
    for line in String::from_utf8_lossy(input).lines() {
        let mut words = line.split(' ');
        let step = words.next();
        let [first, second, third, fourth] =
            [(); 4].map(|()| words.next().and_then(|word| word.parse::<u64>().ok()).unwrap_or(0));
        let team = first as usize % TEAMS.len();
        match step {
            Some("reserve") => account.reserve(team, second, 1 + third as usize % KEYS.len()),
            Some("settle") => account.settle(team, second, third),
            Some("alter") => account.settle_with_altered_token(team, second, third, fourth),
            Some("release") => account.release(first),
            Some("wait") => account.wait(first % (2 * WINDOW_SECONDS)),
            _ => {}
        }
        for team in 0..TEAMS.len() {
            let [window, bucket, _] = account.remaining(team);
            assert_eq!(window, LIMIT.saturating_sub(account.used[team]), "after `{line}`");
            assert!(bucket <= LIMIT, "a bucket holds more than its burst");
        }
    }
    !account.calls.is_empty()
}

struct Account {
    limiter: Limiter,
    clock: ManualClock,
    /// In seconds from the start of the first window.
    now: u64,
    /// By each team, in this window.
    used: [u64; TEAMS.len()],
    /// Those that have reserved.
    calls: Vec<Reservation>,
}

struct Reservation {
    token: String,
    team: usize,
    estimate: u64,
    made_at: u64,
    is_settled: bool,
}

impl Account {
    fn new() -> Self {
        let clock = ManualClock::new(UNIX_EPOCH + Duration::from_secs(500_000 * WINDOW_SECONDS));
        let limiter = Limiter::with_config(RULES.clone(), LimiterConfig::default().clock(clock.clone()));
        Self { limiter, clock, now: 0, used: Default::default(), calls: Vec::new() }
    }

    fn reserve(&mut self, team: usize, estimate: u64, keys: usize) {
        let verdict = self.limiter.check("d", &descriptors(team, estimate, None)[..keys]);
        let fits = self.used[team].saturating_add(estimate) <= LIMIT;
        assert!(fits || !verdict.admitted, "an estimate is admitted past the limit");
        assert_eq!(verdict.lease.is_some(), verdict.admitted && estimate > 0);
        if let Some(token) = verdict.lease {
            self.used[team] += estimate;
            self.calls.push(Reservation { token, team, estimate, made_at: self.now, is_settled: false });
        }
    }

    fn settle(&mut self, team: usize, cost: u64, call: u64) {
        let Some(place) = self.place_of(call) else { return };
        let before = self.remaining(team);
        self.send(team, cost, self.calls[place].token.as_bytes());
        let call = &mut self.calls[place];
        if call.team != team || call.is_settled || self.now >= call.made_at + LEASE_SECONDS {
            assert_eq!(self.remaining(team)[..2], before[..2], "a token that is not open has had an effect");
            return;
        }
        call.is_settled = true;
        if call.made_at / WINDOW_SECONDS == self.now / WINDOW_SECONDS {
            self.used[team] = (self.used[team] - call.estimate).saturating_add(cost);
        }
    }

    fn settle_with_altered_token(&self, team: usize, cost: u64, call: u64, place: u64) {
        let Some(call) = self.place_of(call) else { return };
        let mut token = self.calls[call].token.clone().into_bytes();
        let place = place as usize % token.len();
        token[place] = if token[place] == b'1' { b'A' } else { b'1' };
        let before = self.remaining(team);
        self.send(team, cost, &token);
        assert_eq!(self.remaining(team), before, "an altered token has had an effect");
    }

    fn release(&self, call: u64) {
        if let Some(place) = self.place_of(call) {
            self.limiter.release(&self.calls[place].token);
        }
    }

    fn wait(&mut self, seconds: u64) {
        if (self.now + seconds) / WINDOW_SECONDS > self.now / WINDOW_SECONDS {
            self.used = Default::default();
        }
        self.now += seconds;
        self.clock.advance(Duration::from_secs(seconds));
    }

    fn send(&self, team: usize, cost: u64, token: &[u8]) {
        let verdict = self.limiter.check("d", &descriptors(team, cost, Some(token)));
        assert!(verdict.admitted, "a settlement is refused");
    }

    fn place_of(&self, call: u64) -> Option<usize> {
        (call as usize).checked_rem(self.calls.len())
    }

    fn remaining(&self, team: usize) -> [u64; KEYS.len()] {
        descriptors(team, 0, None).map(|peek| self.limiter.check("d", &[peek]).remaining.expect("a limit"))
    }
}

fn descriptors(team: usize, hits: u64, token: Option<&[u8]>) -> [Descriptor; KEYS.len()] {
    KEYS.map(|key| {
        let lease = token.map(|token| (LEASE_KEY.as_bytes(), token));
        Descriptor::new(iter::once((key.as_bytes(), TEAMS[team].as_bytes())).chain(lease)).with_hits(hits)
    })
}
