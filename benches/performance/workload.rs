//! Rules, the calls that are made against them, and the verdicts that those must get.

use std::{
    collections::{HashMap, VecDeque},
    fmt::Display,
    io::Write,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::{
    harness::{
        client::{Outcome, Traffic},
        request::{
            DIGITS, put_descriptor, put_domain, put_hits, put_path_and_user, put_request, put_token, token_in,
        },
    },
    table::Checks,
};

pub const DOMAIN: &str = "bench";
pub const SPREAD_KEYS: u32 = 100_000;
/// New counters in each call of [`Shape::Batch`].
pub const BATCH: u32 = 20;
const NAMES: [&str; 3] = ["user", "team", "path"];

/// Ordinary calls stay under their limit. One call in so many is instead a glutton's, which costs half
/// of the limit. So any run, however fast, has a known number of refusals.
const GLUTTON_EVERY: u64 = 100;
const ORDINARY: usize = 0;
const GLUTTON: usize = 1;
/// A reservation's hits, and those of its settlement.
const ESTIMATE: u32 = 10;
const COST: u32 = 4;
/// Each run has a new glutton, whose key is above all others.
static NEXT_GLUTTON: AtomicU32 = AtomicU32::new(4_000_000_000);

#[derive(Clone, Copy)]
pub enum Shape {
    /// So many descriptors, each with a rule of its own.
    Descriptors(usize),
    /// A rule for each of so many tenants, over which the calls spread.
    Tenants(u32),
    /// Many descriptors for one rule, to fill a store quickly.
    Batch,
    /// Patterns or regexes for `path`, over which the calls spread.
    Siblings(Siblings),
    /// A request that becomes two descriptors. The calls spread over so many routes.
    Request { routes: u32 },
    /// A team and a user in it. The users spread over so many teams, and the glutton has one to itself.
    Teams(u32),
    /// Each token is sent back in a call of its own: alone, or with its descriptor and a cost.
    Tokens { settles: bool },
}

#[derive(Clone, Copy)]
pub enum Keys {
    Random(u32),
    /// Each once, from this one up.
    From(u32),
    /// Every call is the glutton's, and costs one hit.
    Flood,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub algorithm: &'static str,
    pub limit: u32,
    pub unit: &'static str,
    pub shape: Shape,
    pub keys: Keys,
    /// Where the calls go. The rules are always for [`DOMAIN`].
    pub domain: &'static str,
    /// How many of a glutton's calls fit.
    pub helpings: u64,
    /// The domain's one rule, where the fields above cannot say it.
    pub rule: Option<&'static str>,
}

impl Workload {
    /// In a run, nothing of a year's limit expires or refills.
    pub const SPREAD: Self = Self {
        algorithm: "fixed_window",
        limit: 10_000,
        unit: "year",
        shape: Shape::Descriptors(1),
        keys: Keys::Random(SPREAD_KEYS),
        domain: DOMAIN,
        helpings: 2,
        rule: None,
    };
    pub const HOT: Self = Self { limit: 4_000_000_000, keys: Keys::Random(1), ..Self::SPREAD };
    pub const FLOOD: Self = Self { limit: 100, keys: Keys::Flood, helpings: 100, ..Self::SPREAD };
    pub const UNLIMITED: Self = Self { domain: "unknown", helpings: u64::MAX, ..Self::SPREAD };
    pub const FILL: Self = Self { shape: Shape::Batch, keys: Keys::From(0), ..Self::SPREAD };

    pub fn rules(&self) -> String {
        if let Some(rule) = self.rule {
            return format!("domain: {DOMAIN}\ndescriptors:\n- {rule}\n");
        }
        let Self { algorithm, limit, unit, .. } = self;
        // The Go service refuses the field.
        let algorithm =
            if *algorithm == "fixed_window" { String::new() } else { format!(", algorithm: {algorithm}") };
        let rule = |key| {
            format!("{{key: {key}, rate_limit: {{unit: {unit}, requests_per_unit: {limit}{algorithm}}}}}")
        };
        let tenant = |id| format!("{{key: tenant, value: '{id:0DIGITS$}', descriptors: [{}]}}", rule("user"));
        let rules: Vec<_> = match self.shape {
            Shape::Descriptors(count) => NAMES[..count].iter().map(|name| rule(name)).collect(),
            Shape::Tenants(count) => (0..count).map(tenant).collect(),
            Shape::Batch | Shape::Tokens { .. } => vec![rule("user")],
            Shape::Teams(_) => vec![format!("{{key: team, descriptors: [{}]}}", rule("user"))],
            Shape::Siblings(siblings) => siblings.rules(&rule("user")),
            Shape::Request { routes } => {
                let as_descriptors = Self { shape: Shape::Descriptors(2), ..*self };
                return as_descriptors.rules() + &requests_block(routes);
            }
        };
        format!("domain: {DOMAIN}\ndescriptors:\n- {}\n", rules.join("\n- "))
    }

    /// The same limits for Limitador, which has only a fixed window, and names a descriptor by its place.
    pub fn limitador_rules(&self) -> String {
        let rule = |place: usize, key: &str, condition: &str| {
            format!(
                "- {{namespace: {DOMAIN}, max_value: {}, seconds: 31536000, conditions: [{condition}], \
                 variables: ['descriptors[{place}].{key}']}}\n",
                self.limit
            )
        };
        let tenant = |id| rule(0, "user", &format!("\"descriptors[0].tenant == '{id:0DIGITS$}'\""));
        match self.shape {
            Shape::Descriptors(count) => (0..count).map(|place| rule(place, NAMES[place], "")).collect(),
            Shape::Tenants(count) => (0..count).map(tenant).collect(),
            Shape::Batch => (0..BATCH as usize).map(|place| rule(place, "user", "")).collect(),
            _ => unreachable!("Limitador is not measured on this shape"),
        }
    }

    /// The calls of one run.
    pub fn calls(self) -> Calls {
        let glutton = NEXT_GLUTTON.fetch_add(BATCH, Relaxed);
        Calls {
            workload: self,
            glutton,
            random: fastrand::Rng::with_seed(glutton.into()),
            made: 0,
            sent: 0,
            callers: HashMap::new(),
            tokens: VecDeque::new(),
        }
    }

    /// How many calls it takes to use so many keys once each.
    pub fn calls_to_cover(&self, keys: u32) -> u64 {
        let ordinary = u64::from(keys.div_ceil(self.keys_per_call()) * self.calls_per_request());
        ordinary + ordinary.div_ceil(GLUTTON_EVERY - 1)
    }

    pub fn check(&self, outcome: &Outcome) -> Checks {
        let ordinary = outcome.of(ORDINARY);
        let glutton = outcome.of(GLUTTON);
        let allowed = self.helpings.min(glutton.admitted + glutton.refused);
        Checks {
            admitted: ordinary.admitted + glutton.admitted,
            refused: ordinary.refused + glutton.refused,
            wrongly_admitted: glutton.admitted.saturating_sub(allowed),
            wrongly_refused: ordinary.refused + allowed.saturating_sub(glutton.admitted),
            errors: outcome.errors,
        }
    }

    pub fn calls_per_request(&self) -> u32 {
        if matches!(self.shape, Shape::Tokens { .. }) { 2 } else { 1 }
    }

    fn keys_per_call(&self) -> u32 {
        if matches!(self.shape, Shape::Batch) { BATCH } else { 1 }
    }
}

pub struct Calls {
    workload: Workload,
    glutton: u32,
    random: fastrand::Rng,
    made: u64,
    /// With those that send a token back.
    sent: u64,
    /// The keys of the calls that wait for a token, by their numbers.
    callers: HashMap<u64, u32>,
    /// Those that are still to be sent back, with their keys.
    tokens: VecDeque<(u32, Vec<u8>)>,
}

/// Who makes a call, and what it costs if it says so.
pub struct Caller {
    pub class: usize,
    pub key: u32,
    pub hits: Option<u32>,
}

impl Calls {
    pub fn next_caller(&mut self) -> Caller {
        let is_flood = matches!(self.workload.keys, Keys::Flood);
        let class = if is_flood || self.made.is_multiple_of(GLUTTON_EVERY) { GLUTTON } else { ORDINARY };
        self.made += 1;
        let key = if class == GLUTTON { self.glutton } else { self.next_key() };
        Caller { class, key, hits: (class == GLUTTON && !is_flood).then_some(self.workload.limit / 2) }
    }

    fn next_key(&mut self) -> u32 {
        let step = self.workload.keys_per_call();
        match &mut self.workload.keys {
            Keys::Random(count) => self.random.u32(..*count),
            Keys::From(next) => std::mem::replace(next, *next + step),
            Keys::Flood => self.glutton,
        }
    }
}

impl Traffic for Calls {
    fn next_call(&mut self, message: &mut Vec<u8>) -> usize {
        self.sent += 1;
        put_domain(message, self.workload.domain);
        let settles = matches!(self.workload.shape, Shape::Tokens { settles: true });
        if let Some((key, token)) = self.tokens.pop_front() {
            put_token(message, settles.then_some(key), &token);
            if settles {
                put_hits(message, COST);
            }
            return ORDINARY;
        }
        let Caller { class, key, hits } = self.next_caller();
        match self.workload.shape {
            Shape::Descriptors(count) => {
                NAMES[..count].iter().for_each(|name| put_descriptor(message, &[(name, key)]));
            }
            Shape::Tenants(count) => put_descriptor(message, &[("tenant", key % count), ("user", key)]),
            Shape::Batch => (key..key + BATCH).for_each(|key| put_descriptor(message, &[("user", key)])),
            Shape::Siblings(siblings) => {
                put_path_and_user(message, |text| siblings.put_value(text, key), key)
            }
            Shape::Request { routes } => put_request(message, |text| put_route(text, key % routes, key), key),
            Shape::Teams(count) => {
                let team = if class == GLUTTON { key } else { key % count };
                put_descriptor(message, &[("team", team), ("user", key)]);
            }
            Shape::Tokens { .. } => {
                put_descriptor(message, &[("user", key)]);
                self.callers.extend((class == ORDINARY).then_some((self.sent - 1, key)));
            }
        }
        if let Some(hits) = hits.or(settles.then_some(ESTIMATE)) {
            put_hits(message, hits);
        }
        class
    }

    fn reads_replies(&self) -> bool {
        matches!(self.workload.shape, Shape::Tokens { .. })
    }

    fn read_reply(&mut self, number: u64, reply: &[u8]) {
        if let Some((key, token)) = self.callers.remove(&number).zip(token_in(reply)) {
            self.tokens.push_back((key, token.to_vec()));
        }
    }
}

/// Many patterns or regexes for one key.
#[derive(Clone, Copy)]
pub struct Siblings {
    /// A rule's field and text, and a value for it. Each has its number in place of `#`.
    pub texts: [&'static str; 3],
    pub count: u32,
    pub matches: bool,
}

impl Siblings {
    /// Each has the rule `below` under it.
    fn rules(&self, below: &str) -> Vec<String> {
        let [field, text, _] = self.texts;
        let matcher = |number: u32| format!("{field}: '{}', ", text.replace('#', &format!("{number:04}")));
        let matchers = (0..self.count).map(matcher).chain((!self.matches).then(String::new));
        matchers.map(|matcher| format!("{{key: path, {matcher}descriptors: [{below}]}}")).collect()
    }

    fn put_value(&self, text: &mut Vec<u8>, key: u32) {
        let (start, end) = self.texts[2].split_once('#').expect("a place for the number");
        write!(text, "{start}{:04}{end}", key % self.count).expect("memory takes every write");
    }
}

fn requests_block(routes: u32) -> String {
    let mut block =
        b"requests:\n  descriptors: ['user={header.x-user}', 'team={client_ip}']\n  routes:".to_vec();
    for route in 0..routes {
        block.extend(b"\n    - cost: 1\n      path: ");
        put_route(&mut block, route, '*');
    }
    String::from_utf8(block).expect("only text was written")
}

/// A route's path, with this in the place of an id. They are plain paths, prefixes, and paths with an id inside.
fn put_route(text: &mut Vec<u8>, route: u32, id: impl Display) {
    match route % 3 {
        0 => write!(text, "/api/v1/report{route:04}"),
        1 => write!(text, "/api/v1/items{route:04}/{id}"),
        _ => write!(text, "/api/v1/users/{id}/list{route:04}"),
    }
    .expect("memory takes every write");
}
