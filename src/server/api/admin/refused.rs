//! `/api/refused`: the callers that were refused most.

use std::{
    cmp::Reverse,
    collections::{HashMap, hash_map::Entry},
    slice,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::replica::{ListQuery, Replica, Window};
use crate::{
    engine::{clock, descriptor::notation},
    server::status::{
        activity::{EventCounts, HOUR, RECENT, REFUSED, RefusingLimit, add_counts, total},
        fleet::{CallerView, Coverage, RefusedCaller, RefusedSection, Section, Sections},
    },
};

pub(super) const DEFAULT_TOP: usize = 20;
const MAX_RULES: usize = 100;

/// While the summaries of many replicas are added up.
const MAX_CALLERS: usize = 20_000;

#[derive(Serialize, Deserialize)]
pub struct RefusedList {
    /// Those that pass the filter, listed or not.
    pub matching: usize,
    pub callers: Vec<Refused>,
    pub rules: Vec<RefusingRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Coverage>,
}

#[derive(Serialize, Deserialize)]
pub struct Refused {
    #[serde(flatten)]
    pub caller: CallerView,
    /// The rule that it reaches now.
    pub rule: Option<String>,
    pub counted_as: Option<String>,
    /// In the last five minutes.
    #[serde(flatten)]
    pub recent: Refusals,
    pub last_hour: Refusals,
    pub limit: Option<RefusingLimit>,
    pub blocked: bool,
    /// Whether a block caused its latest refusal, and none applies to it now.
    #[serde(default)]
    pub block_ended: bool,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Refusals {
    pub refused: u64,
    pub shadowed: u64,
}

#[derive(Serialize, Deserialize)]
pub struct RefusingRule {
    domain: String,
    rule: Option<String>,
    callers: usize,
    #[serde(flatten)]
    refusals: Refusals,
}

impl From<EventCounts> for Refusals {
    fn from([refused, shadowed]: EventCounts) -> Self {
        Self { refused, shadowed }
    }
}

/// A domain, and a rule's path.
type RuleKey = (String, Option<String>);

/// The callers that a request asks for, of one replica or of several.
struct CallerSum<'a> {
    listing: &'a ListQuery,
    callers: HashMap<(String, String), RefusedCaller>,
    totals: HashMap<RuleKey, EventCounts>,
}

impl Window {
    fn choose(self, recent: EventCounts, hour: EventCounts) -> EventCounts {
        if self == Self::Hour { hour } else { recent }
    }

    fn of(self, caller: &RefusedCaller) -> EventCounts {
        self.choose(caller.recent, caller.hour)
    }
}

impl CallerSum<'_> {
    fn is_wanted(&self, RefusedCaller { caller, rule, counted_as, limit, .. }: &RefusedCaller) -> bool {
        let others = [rule.as_ref(), counted_as.as_ref(), limit.as_ref().map(|limit| &limit.description)];
        let texts = [&caller.domain, &caller.descriptor].into_iter().chain(others.into_iter().flatten());
        self.listing.allows_domain(&caller.domain)
            && (self.listing.rule.is_none() || self.listing.rule == *rule)
            && self.listing.finds(texts.map(String::as_str))
    }

    /// `silence` is the age of the section. That of a replica that has stopped grows no older by itself.
    fn add(&mut self, section: RefusedSection, silence: Duration) {
        let window = self.listing.window;
        let now = clock::wall().to_timestamp();
        let is_over = |age: Duration, minutes: u64| age.as_secs() > 60 * minutes;
        for mut caller in section.callers {
            let age = Duration::try_from(now.duration_since(caller.last_at)).unwrap_or_default();
            if is_over(age, RECENT) {
                caller.recent = [0; 2];
            }
            if !is_over(age, HOUR) && window.of(&caller) != [0; 2] && self.is_wanted(&caller) {
                self.add_caller(caller);
            }
        }
        for rule in section.rules {
            let recent = if is_over(silence, RECENT) { [0; 2] } else { rule.recent };
            add_counts(
                self.totals.entry((rule.domain, rule.rule)).or_default(),
                window.choose(recent, rule.hour),
            );
        }
        if self.callers.len() > MAX_CALLERS {
            let mut all: Vec<_> = self.callers.drain().map(|(_, caller)| caller).collect();
            keep_evenly(&mut all, window, MAX_CALLERS / 2);
            all.into_iter().for_each(|caller| self.add_caller(caller));
        }
    }

    fn add_caller(&mut self, mut new: RefusedCaller) {
        // A block is about one caller, and not about its pool.
        let pool = new.counted_as.as_ref().filter(|_| new.limit.is_some());
        match self.callers.entry((new.caller.domain.clone(), pool.unwrap_or(&new.caller.descriptor).clone()))
        {
            Entry::Vacant(entry) => drop(entry.insert(new)),
            Entry::Occupied(entry) => {
                let sum = entry.into_mut();
                let weight = |caller: &RefusedCaller| (caller.hour[REFUSED] > 0, caller.last_at);
                if weight(&new) > weight(sum) {
                    sum.limit = new.limit.take();
                }
                add_counts(&mut sum.recent, new.recent);
                add_counts(&mut sum.hour, new.hour);
                (sum.first_at, sum.last_at) = (sum.first_at.min(new.first_at), sum.last_at.max(new.last_at));
            }
        }
    }

    fn rules(&self) -> Vec<RefusingRule> {
        let mut sums = HashMap::<RuleKey, (usize, EventCounts)>::new();
        for caller in self.callers.values() {
            let (callers, counts) =
                sums.entry((caller.caller.domain.clone(), caller.rule.clone())).or_default();
            *callers += 1;
            add_counts(counts, self.listing.window.of(caller));
        }
        let rows = sums.into_iter().map(|(key, (callers, counts))| {
            // After a reload, callers may reach another rule than the one that refused them.
            let all = self.totals.get(&key).copied().unwrap_or_default();
            let counts = [0, 1].map(|column| counts[column].max(all[column]));
            (Reverse(total(counts)), key, callers, counts)
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable();
        let rows = rows.into_iter().take(MAX_RULES);
        rows.map(|(_, (domain, rule), callers, counts)| RefusingRule {
            domain,
            rule,
            callers,
            refusals: counts.into(),
        })
        .collect()
    }
}

fn sort(callers: &mut [RefusedCaller], window: Window) {
    fn rank(it: &RefusedCaller, window: Window) -> impl Ord {
        (Reverse(total(window.of(it))), &it.caller.domain, &it.caller.descriptor)
    }
    callers.sort_unstable_by(|a, b| rank(a, window).cmp(&rank(b, window)));
}

/// Keeps each rule's most refused, then each rule's second, and so on.
fn keep_evenly(callers: &mut Vec<RefusedCaller>, window: Window, most: usize) {
    sort(callers, window);
    let mut taken = HashMap::<RuleKey, usize>::new();
    let placed = callers.drain(..).map(|caller| {
        let count = taken.entry((caller.caller.domain.clone(), caller.rule.clone())).or_default();
        *count += 1;
        (*count, caller)
    });
    let mut placed: Vec<_> = placed.collect();
    placed.sort_by_key(|(place, _)| *place);
    callers.extend(placed.into_iter().take(most).map(|(_, caller)| caller));
}

impl Replica {
    pub(super) fn refused(&self, listing: &ListQuery, sections: Sections<RefusedSection>) -> RefusedList {
        let mut sum = CallerSum { listing, callers: HashMap::new(), totals: HashMap::new() };
        if sections.this.is_some() {
            sum.add(RefusedSection::of(&self.fleet.this, usize::MAX), Duration::ZERO);
        }
        let fleet = sections.read_others(|member, section| sum.add(section, member.silence));
        let matching = sum.callers.len();
        let rules = sum.rules();
        let top = listing.top.unwrap_or(DEFAULT_TOP);
        let mut callers: Vec<_> = sum.callers.into_values().collect();
        if listing.by_rule {
            keep_evenly(&mut callers, listing.window, top.saturating_add(listing.offset));
        }
        sort(&mut callers, listing.window);
        let callers = callers.into_iter().skip(listing.offset).take(top).map(|it| self.refused_row(it));
        RefusedList { matching, callers: callers.collect(), rules, fleet }
    }

    fn refused_row(&self, caller: RefusedCaller) -> Refused {
        let RefusedCaller { caller, rule, counted_as, limit, recent, hour, first_at, last_at } = caller;
        let recent = recent.into();
        let last_hour = hour.into();
        let blocked = limit.is_none();
        let block_ended = blocked && self.is_unblocked(&caller);
        Refused {
            caller,
            rule,
            counted_as,
            recent,
            last_hour,
            limit,
            blocked,
            block_ended,
            first_at,
            last_at,
        }
    }

    /// `false` if that is unknown, as for a descriptor that was cut short.
    fn is_unblocked(&self, CallerView { domain, descriptor, truncated }: &CallerView) -> bool {
        let rules = self.decider.rules();
        let call = notation::read_call(domain, slice::from_ref(descriptor));
        !truncated && call.is_ok_and(|call| !self.decider.matches(&rules, &call, None).is_blocked())
    }
}
