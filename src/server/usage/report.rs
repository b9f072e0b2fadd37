//! Reading the records that a question asks for, a few hundred at a time.

use std::{str::FromStr, sync::Arc};

use anyhow::Context;

use super::{
    UsageMeter,
    in_force::{LimitsInForce, moved_end},
    record::{UsageRecord, UsageRow},
    usage_store::READ_AT_ONCE,
};
use crate::{
    engine::{
        clock, clock::Moment, decision::ActiveRules, descriptor::notation, overrides::Conditions, rules::Rule,
    },
    server::decider::Decider,
};

#[derive(Clone, Copy)]
pub enum UsagePeriod {
    Current,
    /// The window just before the current one, if it has a record.
    Previous,
    /// The window that holds this second.
    At(u64),
    All,
}

impl FromStr for UsagePeriod {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const EXPECTED: &str =
            "`period` must be current, previous, all, or a time such as 2026-03-15T00:00:00Z";
        Ok(match text {
            "current" => Self::Current,
            "previous" => Self::Previous,
            "all" => Self::All,
            _ => Self::At(text.parse().ok().and_then(Moment::from_timestamp).context(EXPECTED)?.seconds()),
        })
    }
}

pub struct UsageReport {
    meter: Arc<UsageMeter>,
    limits: LimitsInForce,
    limit: Option<String>,
    conditions: Conditions,
    period: UsagePeriod,
    now: u64,
    /// How every record of the domain starts.
    prefix: String,
    /// How a wanted record starts, up to its first value and with it, if its first key is one that is asked for.
    shortcuts: Vec<(String, String)>,
    /// What has been read sorts before this. `None` at the end.
    position: Option<String>,
}

impl UsageReport {
    pub fn new(
        meter: Arc<UsageMeter>,
        decider: &'static Decider,
        domain: &str,
        limit: Option<String>,
        conditions: Conditions,
        period: UsagePeriod,
    ) -> Self {
        let limits = LimitsInForce::new(decider);
        let prefix = format!("{}\t", notation::write_text(domain.as_bytes()));
        let start = |key: &[u8], value: &[u8]| format!("{prefix}{}", notation::write_whole_entry(key, value));
        let plain = conditions.texts().filter(|(key, _)| !is_repeated(&limits.rules, domain, key));
        let shortcuts = plain.map(|(key, value)| (start(key, b""), start(key, value))).collect();
        let position = Some(prefix.clone());
        let now = clock::now().seconds();
        Self { meter, limits, limit, conditions, period, now, prefix, shortcuts, position }
    }

    /// Whether the records outlive the process.
    pub fn is_durable(&self) -> bool {
        self.meter.is_durable
    }

    /// Leaves out the rows up to the one that had this position.
    pub fn resume(&mut self, position: String) {
        self.position = Some(position.max(self.prefix.clone()));
    }

    /// The next rows, which may be none, each with its position. `None` at the end.
    pub async fn next_rows(&mut self) -> anyhow::Result<Option<Vec<(UsageRow, String)>>> {
        // The line feed comes next after the tab that ends the prefix.
        let before = self.prefix.replace('\t', "\n");
        let Some(after) = self.position.take().filter(|after| *after < before) else { return Ok(None) };
        let lines = self.meter.store.read(after, before).await?;
        let position = |record: &UsageRecord| UsageRecord::bound(&record.key, record.end);
        self.position = lines.get(READ_AT_ONCE - 1).map(|last| {
            self.skip_from(UsageRecord::decode(last).as_ref().map_or_else(|| last.clone(), position))
        });
        let records = lines.iter().filter_map(|line| UsageRecord::decode(line));
        Ok(Some(records.filter_map(|record| Some((self.row(record.clone())?, position(&record)))).collect()))
    }

    /// Records sort by their first entry, so a question about one caller need not read the others.
    fn skip_from(&self, position: String) -> String {
        match self.shortcuts.iter().find(|(key, _)| position.starts_with(key)) {
            Some((_, wanted)) if position < *wanted => wanted.clone(),
            // A value is followed by a tab or a comma, and both sort before the hyphen.
            Some((key, wanted)) if position >= format!("{wanted}-") => format!("{key}{}", char::MAX),
            _ => position,
        }
    }

    fn row(&self, mut record: UsageRecord) -> Option<UsageRow> {
        let [_, descriptor, limit] = record.names();
        let descriptor = notation::read(descriptor).unwrap_or_default();
        if self.limit.as_ref().is_some_and(|wanted| wanted != limit)
            || !self.conditions.hold_for(&descriptor.entries)
        {
            return None;
        }
        if self.now < record.end || self.now < record.next_end && self.limits.has_overrides() {
            self.bring_up_to_date(&mut record);
        }
        let is_wanted = match self.period {
            UsagePeriod::Current => self.now < record.end,
            UsagePeriod::Previous => (record.end..record.next_end).contains(&self.now),
            UsagePeriod::At(time) => (record.start..record.end).contains(&time),
            UsagePeriod::All => true,
        };
        (is_wanted && record.end >= self.meter.oldest_kept()).then(|| record.row())
    }

    fn bring_up_to_date(&self, record: &mut UsageRecord) {
        let Some(limit) = self.limits.of(record) else { return };
        if let Some(end) = moved_end(record, &limit) {
            (record.end, record.next_end) = (end.seconds(), limit.period.window_end(end).seconds());
        }
        if self.now < record.end {
            record.rate = limit.rate;
        }
    }
}

/// Whether a descriptor of this domain can have the key twice.
fn is_repeated(rules: &ActiveRules, domain: &str, key: &[u8]) -> bool {
    let has_key = |rule: &&Rule| *rule.domain == *domain && rule.key.as_bytes() == key;
    let parent = |rule: &&Rule| rule.parent().map(|parent| &rules.rules()[parent]);
    let mut with_key = rules.rules().iter().filter(has_key);
    with_key.any(|rule| std::iter::successors(parent(&rule), parent).any(|above| has_key(&above)))
}
