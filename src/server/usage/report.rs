//! Reading the records that a question asks for, a few hundred at a time.

use std::{cell::LazyCell, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    UsagePeriod,
    in_force::{LimitsInForce, moved_end},
};
use crate::{
    engine::{
        clock::Moment, decision::ActiveRules, descriptor::notation, overrides::Conditions, rules::Rule,
    },
    server::decider::Decider,
    storage::usage::{Joined, Meter, Record, RecordReader, Span, Windows},
};

#[derive(Serialize, Deserialize)]
pub struct UsageRow {
    pub descriptor: String,
    pub limit: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub requests_per_unit: u64,
    pub used: u64,
    pub refused: u64,
    pub plan: Option<String>,
}

pub struct UsageQuestion {
    pub domain: String,
    pub limit: Option<String>,
    pub conditions: Conditions,
    pub period: UsagePeriod,
    /// Leaves out the rows up to the one that had this position.
    pub after: Option<String>,
}

pub struct UsageReport {
    /// Why it may lack hits. `None` if it is complete.
    pub incomplete: Option<String>,
    question: UsageQuestion,
    limits: LimitsInForce,
    now: Moment,
    /// `None` at the end.
    reader: Option<RecordReader>,
    /// The windows as they are stored, and then as the anchors in force have them.
    stored: Windows,
    in_force: Windows,
    /// How a wanted record starts, up to its first value and with it, if its first key is one that is asked for.
    shortcuts: Vec<(String, String)>,
    /// The key and the end of the last row of the page before.
    resumes_after: Option<(String, u64)>,
}

impl UsageRow {
    pub fn of(record: &Record) -> Self {
        let [_, descriptor, limit, _] = record.names();
        let totals = record.totals();
        Self {
            descriptor: descriptor.to_owned(),
            limit: limit.to_owned(),
            start: Moment::from_seconds(record.window.start).to_timestamp(),
            end: Moment::from_seconds(record.end).to_timestamp(),
            requests_per_unit: record.rate,
            used: totals.billed(),
            refused: totals.refused.max(0).unsigned_abs(),
            plan: Some(record.plan.clone()).filter(|plan| !plan.is_empty()),
        }
    }
}

/// `<key><second> <end>`. The next page reads this row's records again, since the next row starts where it ends.
fn position_of(Joined { record, stored_end }: &Joined) -> String {
    format!("{}{:011} {}", record.key, stored_end.saturating_sub(1), record.end)
}

impl UsageReport {
    /// Waits a moment for the replicas to report what they have served.
    pub async fn new(
        meter: &Arc<Meter>,
        decider: &'static Decider,
        question: UsageQuestion,
    ) -> anyhow::Result<Self> {
        let limits = LimitsInForce::new(decider);
        let domain = &question.domain;
        let prefix = format!("{}\t", notation::write_text(domain.as_bytes()));
        let start = |key: &[u8], value: &[u8]| format!("{prefix}{}", notation::write_whole_entry(key, value));
        let plain = question.conditions.texts().filter(|(key, _)| !is_repeated(&limits.rules, domain, key));
        let shortcuts = plain.map(|(key, value)| (start(key, b""), start(key, value))).collect();

        // The line feed comes next after the tab that ends the prefix.
        let mut reader = meter.reader(&prefix, &prefix.replace('\t', "\n"));
        let position = question.after.as_deref().and_then(|position| position.rsplit_once(' '));
        let resumes_after = position.and_then(|(read_from, end)| {
            reader.skip_to(read_from);
            Some((read_from[..=read_from.rfind('\t')?].to_owned(), end.parse().ok()?))
        });
        let span_at = |now| span_of(&question, &limits, now);
        let completeness = meter.completeness(span_at, resumes_after.is_some()).await?;
        Ok(Self {
            incomplete: completeness.warning,
            now: completeness.now,
            reader: Some(reader),
            stored: Windows::default(),
            in_force: Windows::default(),
            question,
            limits,
            shortcuts,
            resumes_after,
        })
    }

    /// The next rows, which may be none, each with its position. `None` at the end.
    pub async fn next_rows(&mut self) -> anyhow::Result<Option<Vec<(UsageRow, String)>>> {
        let Some(mut reader) = self.reader.take() else { return Ok(None) };
        let mut stored = Vec::new();
        if let Some(records) = reader.next().await? {
            if let Some(position) = records.last().and_then(|last| self.shortcut_from(&last.key)) {
                reader.skip_to(&position);
            }
            self.reader = Some(reader);
            for record in records {
                if self.is_of_wanted_counter(&record) {
                    self.stored.add(record.end, record, &mut stored);
                }
            }
        } else {
            self.stored.finish(&mut stored);
        }

        let mut windows = Vec::new();
        for Joined { mut record, stored_end } in stored {
            self.bring_up_to_date(&mut record);
            self.in_force.add(stored_end, record, &mut windows);
        }
        if self.reader.is_none() {
            self.in_force.finish(&mut windows);
        }
        let wanted = windows.iter().filter(|window| self.is_wanted_window(&window.record));
        Ok(Some(wanted.map(|window| (UsageRow::of(&window.record), position_of(window))).collect()))
    }

    /// Records sort by their first entry, so a question about one caller need not read the others.
    fn shortcut_from(&self, position: &str) -> Option<String> {
        let (key, wanted) = self.shortcuts.iter().find(|(key, _)| position.starts_with(key))?;
        if position < wanted.as_str() {
            return Some(wanted.clone());
        }
        // A value is followed by a tab or a comma, and both sort before the hyphen.
        (position >= format!("{wanted}-").as_str()).then(|| format!("{key}{}", char::MAX))
    }

    fn is_of_wanted_counter(&self, record: &Record) -> bool {
        let [_, descriptor, limit, _] = record.names();
        self.question.limit.as_ref().is_none_or(|wanted| wanted == limit)
            && self.question.conditions.hold_for(&notation::read(descriptor).unwrap_or_default().entries)
    }

    fn is_wanted_window(&self, record: &Record) -> bool {
        let was_given =
            self.resumes_after.as_ref().is_some_and(|(key, end)| *key == record.key && record.end <= *end);
        let is_kept = !record.is_past_retention(self.now.seconds());
        !was_given && is_kept && !record.is_empty() && self.question.period.asks_for(record, self.now)
    }

    /// A record is as its last call left it, and a plan or an anchor may have changed since.
    fn bring_up_to_date(&self, record: &mut Record) {
        let now = self.now.seconds();
        let may_change = now < record.end || now < record.window.next_end && self.limits.has_overrides();
        let Some((limit, plan)) = may_change.then(|| self.limits.of(record)).flatten() else { return };
        if let Some(end) = moved_end(record, &limit) {
            record.end = end.seconds();
            record.window.next_end = limit.period.window_end(end).seconds();
        }
        if now < record.end {
            record.rate = limit.rate;
            record.plan = plan;
        }
    }
}

/// The time in which the hits that a question asks about were served. Records that are missing cannot tell, so it
/// comes from the rules.
fn span_of(question: &UsageQuestion, limits: &LimitsInForce, now: Moment) -> Span {
    let has_anchors = LazyCell::new(|| limits.has_anchors_in(&question.domain));
    let rules = limits.rules.rules().iter().filter(|rule| *rule.domain == *question.domain);
    let metered = rules.flat_map(Rule::all_limits).filter(|it| it.metering.is_some());
    let asked = metered.filter(|it| question.limit.as_ref().is_none_or(|name| *name == it.name));
    let spans =
        asked.filter_map(|it| Some(question.period.span(&it.limit.as_ref()?.period, *has_anchors, now)));
    spans.reduce(|a, b| Span { from: a.from.min(b.from), until: a.until.max(b.until) }).unwrap_or(Span::ALL)
}

/// Whether a descriptor of this domain can have the key twice.
fn is_repeated(rules: &ActiveRules, domain: &str, key: &[u8]) -> bool {
    let has_key = |rule: &&Rule| *rule.domain == *domain && rule.key.as_bytes() == key;
    let parent = |rule: &&Rule| rule.parent().map(|parent| &rules.rules()[parent]);
    let mut with_key = rules.rules().iter().filter(has_key);
    with_key.any(|rule| std::iter::successors(parent(&rule), parent).any(|above| has_key(&above)))
}
