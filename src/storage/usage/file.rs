//! The ledger in the state folder or, without one, in memory. It has one shard, and one process, so it needs no roster.

use std::{ops::Bound::Excluded, sync::Arc, time::Duration};

use futures_util::FutureExt;
use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};

use super::{
    events::Alert,
    ledger::{
        ALERTS_AT_ONCE, Batch, Entry, Item, Ledger, Page, READ_AT_ONCE, Range, Receipt, Reply, Verdict,
    },
    record::{FOLDED, Mark, Part, Record, WriterId, expiry_after},
    roster::{Loss, Roster},
    version_1,
};
use crate::{
    engine::{
        budget::{Account, Size},
        checks::Owner,
        clock::{self, Moment},
    },
    storage::{FileFormat, StateFile},
};

pub static FORMAT: FileFormat =
    FileFormat { name: "usage.redb", version: 2, tables: &[&FIELDS], upgrade: Some(upgrade) };

/// The fields that `ledger.rs` describes. `N` has the number of records, and `N<group>` that of a group's.
const FIELDS: TableDefinition<&str, &str> = TableDefinition::new("fields");

/// The writer of the records that were version 1.
pub const VERSION_1: WriterId = 1;

/// Version 1 wrote no expiry, so such a record follows the present retention.
const NO_EXPIRY: &str = "00000000000";

/// Each batch waits for the disk once.
const BATCH_SIZE: usize = 5_000;

type Fields<'a> = Table<'a, &'static str, &'static str>;

#[derive(Clone)]
pub struct FileLedger {
    pub file: StateFile,
    pub retention: Duration,
    /// If the file is kept in memory.
    pub account: Option<Arc<Account>>,
}

fn upgrade(transaction: &WriteTransaction, _version: u64) -> anyhow::Result<()> {
    let [records, events] = ["records", "events"].map(TableDefinition::<&str, ()>::new);
    let mut fields = transaction.open_table(FIELDS)?;
    for line in transaction.open_table(records)?.iter()? {
        if let Some(record) = version_1::record(line?.0.value(), VERSION_1) {
            fields.insert(&*record.field(), &*record.value())?;
            count(&mut fields, &record, 1)?;
        }
    }
    for line in transaction.open_table(events)?.iter()? {
        if let Some((record, alert)) = version_1::event(line?.0.value(), VERSION_1) {
            let record = Record { expires: expiry_after(0, Duration::MAX), ..record };
            add_alerts(&mut fields, &record, &Alert::encode_all(&[alert]))?;
        }
    }
    transaction.delete_table(records)?;
    transaction.delete_table(events)?;
    transaction.delete_table(TableDefinition::<(), u64>::new("last_batch"))?;
    Ok(())
}

fn get(
    fields: &impl ReadableTable<&'static str, &'static str>,
    field: &str,
) -> anyhow::Result<Option<String>> {
    Ok(fields.get(field)?.map(|value| value.value().to_owned()))
}

fn number(fields: &impl ReadableTable<&'static str, &'static str>, field: &str) -> anyhow::Result<u64> {
    Ok(get(fields, field)?.and_then(|text| text.parse().ok()).unwrap_or(0))
}

fn group_of(record: &Record) -> String {
    format!("N{:04x}", record.group())
}

fn count(fields: &mut Fields<'_>, record: &Record, change: i64) -> anyhow::Result<()> {
    for field in ["N", &group_of(record)] {
        let count = number(fields, field)?.saturating_add_signed(change);
        fields.insert(field, &*count.to_string())?;
    }
    Ok(())
}

fn add_alerts(fields: &mut Fields<'_>, record: &Record, alerts: &str) -> anyhow::Result<()> {
    let Part { writer, version, .. } = record.parts[0];
    for alert in alerts.split_whitespace() {
        let field = format!("e{} {alert}", &record.field()[1..]);
        fields.insert(&*field, &*format!("{:011} {writer:016x} {version}", record.expires))?;
    }
    Ok(())
}

/// Sums the parts of the writers that have left, so that a record does not grow with every restart.
fn fold(fields: &Fields<'_>, record: &mut Record) -> anyhow::Result<()> {
    let mut folded = Part { writer: FOLDED, ..Part::default() };
    let parts = std::mem::take(&mut record.parts);
    for part in &parts {
        if part.writer <= VERSION_1 || fields.get(&*format!("d{:016x}", part.writer))?.is_some() {
            folded.totals.add(part.totals);
        } else {
            record.parts.push(*part);
        }
    }
    if record.parts.len() < parts.len() {
        record.parts.push(folded);
    }
    Ok(())
}

/// What a record takes in memory, with the database's spare room.
fn size_of(record: &Record) -> Size {
    Size::one(3 * (record.key.len() + 150))
}

impl FileLedger {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> Reply<'static, T> {
        let ledger = self.clone();
        self.file.off_thread(move |_| work(&ledger)).boxed()
    }

    /// The first entries between two fields. Blocks.
    pub fn entries(&self, after: &str, before: &str, most: usize) -> anyhow::Result<Vec<Entry>> {
        self.file.read(|transaction| {
            let fields = transaction.open_table(FIELDS)?;
            let mut entries = Vec::new();
            for entry in fields.range((Excluded(after), Excluded(before)))?.take(most) {
                let (field, value) = entry?;
                entries.push((field.value().to_owned(), self.with_expiry(field.value(), value.value())));
            }
            Ok(entries)
        })
    }

    fn with_expiry(&self, field: &str, value: &str) -> String {
        let end = || field.rsplit_once('\t')?.1.parse().ok();
        match value.strip_prefix(NO_EXPIRY).zip(end()) {
            Some((rest, end)) => format!("{:011}{rest}", expiry_after(end, self.retention)),
            None => value.to_owned(),
        }
    }

    /// The twin of `has_room` in `usage.lua`.
    fn has_room(&self, fields: &Fields<'_>, record: &Record, most: u64) -> anyhow::Result<bool> {
        if self.account.as_ref().is_some_and(|it| !it.has_room(Owner(record.group()), size_of(record))) {
            return Ok(false);
        }
        let records = number(fields, "N")?;
        if records < most || records >= 2 * most {
            return Ok(records < most);
        }
        let [first, last] = ["", "~"].map(|end| format!("r{}{end}", record.key));
        Ok(2 * number(fields, &group_of(record))? < most || fields.range(&*first..&*last)?.next().is_some())
    }

    /// False if there is no room for it.
    fn merge(&self, fields: &mut Fields<'_>, item: &Item, most: u64) -> anyhow::Result<bool> {
        let Some(new) = Record::decode(&item.field, &item.value) else { return Ok(true) };
        let stored = get(fields, &item.field)?.and_then(|value| Record::decode(&item.field, &value));
        let merged = if let Some(mut record) = stored {
            if record.parts.iter().all(|part| part.writer != new.parts[0].writer) {
                fold(fields, &mut record)?;
            }
            record.merge(new.clone());
            record
        } else if self.has_room(fields, &new, most)? {
            count(fields, &new, 1)?;
            if let Some(account) = &self.account {
                account.replace(Owner(new.group()), Size::default(), size_of(&new));
            }
            new.clone()
        } else {
            return Ok(false);
        };
        fields.insert(&*item.field, &*merged.value())?;
        add_alerts(fields, &new, &item.alerts)?;
        Ok(true)
    }

    fn put_now(&self, batch: &Batch) -> anyhow::Result<Receipt> {
        let [left, lost] = ['d', 'l'].map(|kind| format!("{kind}{:016x}", batch.writer));
        let loss = batch.loss.as_ref().map(|loss| loss.to_string());
        let (has_left, stored_loss) = self.file.read(|transaction| {
            let fields = transaction.open_table(FIELDS)?;
            Ok((get(&fields, &left)?.is_some(), get(&fields, &lost)?))
        })?;
        let has_same_loss = stored_loss.as_deref().and_then(|value| value.get(12..)) == loss.as_deref();
        let mut refused = Vec::new();
        if !has_left && (!batch.items.is_empty() || !has_same_loss || batch.leaving.is_some()) {
            self.file.write(|transaction| {
                let mut fields = transaction.open_table(FIELDS)?;
                for (place, item) in batch.items.iter().enumerate() {
                    if !self.merge(&mut fields, item, batch.max_records)? {
                        refused.push(place);
                    }
                }
                let expires = format!("{:011}", batch.expires);
                if let Some(loss) = &loss {
                    fields.insert(&*lost, &*format!("{expires} {loss}"))?;
                }
                if batch.leaving.is_some() && refused.is_empty() {
                    fields.insert(&*left, &*expires)?;
                }
                Ok(())
            })?;
        }
        let has_left = has_left || batch.leaving.is_some() && refused.is_empty();
        let verdict = if has_left { Verdict::Left } else { Verdict::Stored };
        Ok(Receipt {
            verdict,
            sequence: 0,
            roster: Roster { now: clock::now(), ..Roster::default() },
            refused,
        })
    }

    /// The hits that damage to the file has cost, if it has.
    pub fn damage(&self) -> anyhow::Result<Option<Loss>> {
        let cause = format!("{} was damaged, and some of its records are lost", FORMAT.name);
        Ok(self.file.lost_rows_at()?.map(|until| Loss { from: Moment::default(), until, cause }))
    }

    fn sweep_now(&self, after: &str, now: Moment) -> anyhow::Result<Option<String>> {
        let entries = self.entries(after, "~", READ_AT_ONCE)?;
        let has_expired = |value: &str| {
            value.get(..11).and_then(|it| it.parse().ok()).is_some_and(|at: u64| at < now.seconds())
        };
        let expired: Vec<_> = entries.iter().filter(|(_, value)| has_expired(value)).collect();
        if !expired.is_empty() {
            self.file.write(|transaction| {
                let mut fields = transaction.open_table(FIELDS)?;
                for (field, value) in expired {
                    fields.remove(&**field)?;
                    let Some(record) = Record::decode(field, value) else { continue };
                    count(&mut fields, &record, -1)?;
                    if let Some(account) = &self.account {
                        account.replace(Owner(record.group()), size_of(&record), Size::default());
                    }
                }
                Ok(())
            })?;
        }
        Ok(entries.get(READ_AT_ONCE - 1).map(|(field, _)| field.clone()))
    }
}

impl Ledger for FileLedger {
    fn is_shared(&self) -> bool {
        false
    }

    fn shards(&self) -> usize {
        1
    }

    fn width(&self) -> usize {
        1
    }

    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    fn put<'a>(&'a self, _shard: usize, batch: &'a Batch) -> Reply<'a, Receipt> {
        let batch = batch.clone();
        self.run(move |ledger| ledger.put_now(&batch))
    }

    fn read(&self, _shard: usize, range: Range) -> Reply<'_, Page> {
        self.run(move |ledger| {
            let mut entries = ledger.entries(&range.after, &range.before, range.most)?;
            if range.after == "l" {
                entries.extend(ledger.damage()?.map(|loss| ("l".to_owned(), format!("{NO_EXPIRY} {loss}"))));
            }
            let records = ledger.file.read(|transaction| number(&transaction.open_table(FIELDS)?, "N"))?;
            Ok(Page { entries, roster: Roster { now: clock::now(), records, ..Roster::default() } })
        })
    }

    fn sweep(&self, _shard: usize, after: String, now: Moment) -> Reply<'_, Option<String>> {
        self.run(move |ledger| ledger.sweep_now(&after, now))
    }

    fn claim_alerts(&self, _shard: usize, _claimer: WriterId) -> Reply<'_, Vec<Entry>> {
        self.run(|ledger| ledger.entries("e", "f", ALERTS_AT_ONCE))
    }

    fn finish_alert(&self, _shard: usize, alert: Entry, field: String, marks: Vec<Mark>) -> Reply<'_, ()> {
        self.run(move |ledger| {
            ledger.file.write(|transaction| {
                let mut fields = transaction.open_table(FIELDS)?;
                if get(&fields, &alert.0)? == Some(alert.1) {
                    fields.remove(&*alert.0)?;
                }
                if let Some(mut record) =
                    get(&fields, &field)?.and_then(|value| Record::decode(&field, &value))
                {
                    record.add_marks(&marks);
                    fields.insert(&*field, &*record.value())?;
                }
                Ok(())
            })
        })
    }
}
