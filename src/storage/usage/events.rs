//! Threshold events.
//!
//! A writer that sees a counter at a threshold raises an alert, which is stored with the hit itself. Whoever claims it
//! makes an event for each percentage that the window has no mark for yet, and then adds the marks.
//!
//! ```text
//! field  e<the record's key and end> <rate>,<count>,<is marked>,<percent>/<percent>…
//! value  <expires> <writer> <version>
//! ```

use std::time::Duration;

use tokio::time::timeout;

use super::{
    ledger::{ALERTS_AT_ONCE, Entry, Range},
    meter::Meter,
    reading::Windows,
    record::{Mark, Record, field_of, hex_digest, period_of},
};

/// How soon alerts that another replica has left are noticed.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A tally keeps those of its last few limits.
const MAX_ALERTS: usize = 24;

/// Far more than one counter has within three periods.
const MAX_RECORDS_READ: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub rate: u64,
    /// The counter that has reached the percentages. It is 0 if the counter lacks some hits, so that only the
    /// record can tell which are reached.
    pub count: u64,
    pub percents: Vec<u64>,
    /// Whether the record has the marks although the events are still to be made, as in version 1.
    pub is_marked: bool,
}

pub struct UsageEvent {
    /// The same whichever replica makes it.
    pub id: String,
    pub percent: u64,
    pub used: u64,
    /// With the limit that the percentage is of.
    pub record: Record,
}

impl Alert {
    /// Adds to a tally's alerts those that a call gives rise to. Returns whether they must be sent.
    pub fn raise(
        alerts: &mut Vec<Self>,
        rate: u64,
        notify_at: &[u64],
        count: Option<u64>,
        is_all_in_counter: bool,
    ) -> bool {
        if notify_at.is_empty() {
            return false;
        }
        let count = count.unwrap_or(0);
        let is_raised = |percent| {
            alerts.iter().any(|it| it.rate == rate && it.count > 0 && it.percents.contains(&percent))
        };
        let is_new = |percent: &u64| Mark { rate, percent: *percent }.hits() <= count && !is_raised(*percent);
        let percents: Vec<_> = notify_at.iter().copied().filter(is_new).collect();
        let is_any_open = notify_at.iter().any(|percent| !is_raised(*percent) && !percents.contains(percent));
        let has_reached = !percents.is_empty();
        if has_reached {
            alerts.push(Self { rate, count, percents, is_marked: false });
        }
        let asks_record = !is_all_in_counter && is_any_open;
        if asks_record
            && !alerts.iter().any(|it| it.rate == rate && it.count == 0 && it.percents == notify_at)
        {
            alerts.retain(|alert| alert.count > 0);
            alerts.push(Self { rate, count: 0, percents: notify_at.to_vec(), is_marked: false });
        }
        alerts.drain(..alerts.len().saturating_sub(MAX_ALERTS));
        has_reached || asks_record
    }

    pub fn decode(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        let [rate, count, is_marked] = [(); 3].map(|()| fields.next()?.parse::<u64>().ok());
        let percents =
            fields.next()?.split('/').map(|percent| percent.parse().ok()).collect::<Option<_>>()?;
        Some(Self { rate: rate?, count: count?, percents, is_marked: is_marked? == 1 })
    }

    /// With spaces between them.
    pub fn encode_all(alerts: &[Self]) -> String {
        let encode = |Self { rate, count, percents, is_marked }: &Self| {
            let percents: Vec<_> = percents.iter().map(u64::to_string).collect();
            format!("{rate},{count},{},{}", u8::from(*is_marked), percents.join("/"))
        };
        alerts.iter().map(encode).collect::<Vec<_>>().join(" ")
    }

    /// The key and the end of its record, and the alert.
    pub fn of_field(field: &str) -> Option<(&str, u64, Self)> {
        let (record, alert) = field.strip_prefix('e')?.rsplit_once(' ')?;
        let (key, end) = record.split_at(record.rfind('\t')? + 1);
        Some((key, end.parse().ok()?, Self::decode(alert)?))
    }

    fn events(&self, record: &Record) -> Vec<UsageEvent> {
        let rate = self.rate;
        let used = if self.count > 0 { self.count } else { record.totals().billed() };
        let is_due = |mark: Mark| self.is_marked || mark.hits() <= used && !record.marks.contains(&mark);
        let event = |percent| {
            // A new anchor moves a window's end, but not its start.
            let id = hex_digest(format!("{}{} {rate} {percent}", record.key, record.window.start).as_bytes());
            UsageEvent { id, percent, used, record: Record { rate, ..record.clone() } }
        };
        self.percents.iter().copied().filter(|&percent| is_due(Mark { rate, percent })).map(event).collect()
    }
}

impl Meter {
    /// Gives `keep` each event that is due, in each counter's order. One that it fails to keep comes again later.
    pub async fn hand_over_events<F>(&self, keep: impl Fn(UsageEvent) -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let claimer = self.claimer;
        for shard in 0..self.ledger.shards() {
            loop {
                let mut alerts = self.ledger.claim_alerts(shard, claimer).await?;
                let count = alerts.len();
                alerts.sort_by_cached_key(|(field, _)| {
                    Alert::of_field(field).map(|(_, end, it)| (end, it.count))
                });
                for alert in alerts {
                    self.hand_over(shard, alert, &keep).await?;
                }
                if count < ALERTS_AT_ONCE {
                    if count > 0 {
                        // Once there are none, this lets go of the claim.
                        self.ledger.claim_alerts(shard, claimer).await?;
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    async fn hand_over<F>(
        &self,
        shard: usize,
        entry: Entry,
        keep: &impl Fn(UsageEvent) -> F,
    ) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let mut marks = Vec::new();
        let mut field = String::from("r");
        if let Some((key, end, alert)) = Alert::of_field(&entry.0) {
            field = field_of(key, end);
            for event in self.window_of(shard, key, end).await?.iter().flat_map(|record| alert.events(record))
            {
                marks.push(Mark { rate: alert.rate, percent: event.percent });
                keep(event).await?;
            }
        }
        self.ledger.finish_alert(shard, entry, field, marks).await
    }

    /// The record that ends then, joined with the others of its window.
    async fn window_of(&self, shard: usize, key: &str, end: u64) -> anyhow::Result<Option<Record>> {
        let (period, _) = period_of(key);
        let range = Range {
            after: field_of(key, end.saturating_sub(2 * period + 1)),
            before: field_of(key, end + 2 * period + 1),
            most: MAX_RECORDS_READ,
            wants_writers: false,
        };
        let entries = self.ledger.read(shard, range).await?.entries;
        let records: Vec<_> =
            entries.iter().filter_map(|(field, value)| Record::decode(field, value)).collect();
        let Some(first) = records.iter().find(|record| record.end == end).map(|record| record.first) else {
            return Ok(None);
        };
        // Windows do not overlap, so it is the last one that had begun by the record's first hit.
        Ok(Windows::of(records).into_iter().map(|it| it.record).rfind(|window| window.first <= first))
    }

    /// Ends when there may be new alerts.
    pub async fn wait_for_alerts(&self) {
        let _ = timeout(POLL_INTERVAL, self.new_alerts.notified()).await;
    }
}
