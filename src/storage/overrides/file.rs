//! Overrides in the state folder or, without one, in memory.

use std::sync::Arc;

use redb::{ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction};

use super::{Precondition, sync::apply};
use crate::{
    engine::{
        clock,
        clock::Moment,
        overrides::{
            OverrideCause, OverrideChange, OverrideTable, OverrideWrite,
            record::{MAX_WRITES, OverrideRecord},
        },
    },
    storage::{FileFormat, StateFile, Storage},
};

const FORMAT: FileFormat =
    FileFormat { name: "overrides.redb", version: 1, tables: &[&RECORDS, &WRITES], upgrade: None };

/// By id: when it was written, and its value.
pub(super) const RECORDS: TableDefinition<&str, (u64, &str)> = TableDefinition::new("records");
const WRITES: TableDefinition<u64, &str> = TableDefinition::new("writes");

/// Every method blocks.
pub struct OverrideFile {
    file: StateFile,
    table: Arc<OverrideTable>,
}

impl OverrideFile {
    pub fn load(storage: &Storage, table: Arc<OverrideTable>) -> anyhow::Result<Self> {
        let file = storage.file(&FORMAT)?;
        apply_all(&table, file.read(read_records)?);
        Ok(Self { file, table })
    }

    /// Returns when each change was written, unless it had nothing to remove. Without a `token`, it is not put on
    /// record.
    pub fn write(
        &mut self,
        changes: &[OverrideChange],
        token: Option<&str>,
        precondition: &Precondition,
    ) -> Result<Vec<Option<Moment>>, OverrideCause> {
        precondition.check(&self.table, changes, clock::now())?;
        self.table.check_room(changes)?;
        let table = self.table.clone();
        let stored = self.file.write(|transaction| store(transaction, &table, changes, token));
        let records = stored.map_err(OverrideCause::File)?;
        let times = records.iter().map(|record| Some(record.as_ref()?.written)).collect();
        for record in records.into_iter().flatten() {
            let removed = record.value.is_empty().then(|| record.id.clone());
            table.apply(record);
            removed.inspect(|id| table.forget(id));
        }
        Ok(times)
    }

    /// Removes those that ended a while ago.
    pub fn expire(&mut self) -> Result<(), OverrideCause> {
        let ended = self.table.long_ended(clock::settled());
        let removals: Vec<_> = ended.iter().map(|active| (active.id.clone(), None)).collect();
        if removals.is_empty() {
            Ok(())
        } else {
            self.write(&removals, None, &Precondition::default()).map(drop)
        }
    }

    /// Newest first.
    pub fn writes(&mut self, before: Moment, most: usize) -> anyhow::Result<Vec<OverrideWrite>> {
        self.file.read(|transaction| {
            let mut writes = Vec::new();
            for row in transaction.open_table(WRITES)?.range(..before.0)?.rev().take(most) {
                writes.extend(OverrideWrite::decode(row?.1.value()));
            }
            Ok(writes)
        })
    }
}

/// The file, as a replica finds it that now has a Redis.
pub struct OverridesToMove {
    pub file: StateFile,
    pub records: Vec<OverrideRecord>,
    /// The record of writes, each by its time.
    pub writes: Vec<(u64, String)>,
}

impl OverridesToMove {
    /// Gives them to the table, so that they apply even while Redis is down. `None` if there is no such file.
    pub fn load(storage: &Storage, table: &OverrideTable) -> anyhow::Result<Option<Self>> {
        if !storage.has_file(&FORMAT) {
            return Ok(None);
        }
        let file = storage.file(&FORMAT)?;
        apply_all(table, file.read(read_records)?);
        let records = file.read(read_records)?;
        let writes = file.read(|transaction| {
            let mut writes = Vec::new();
            for row in transaction.open_table(WRITES)?.iter()? {
                let (time, text) = row?;
                writes.push((time.value(), text.value().to_owned()));
            }
            Ok(writes)
        })?;
        Ok(Some(Self { file, records, writes }))
    }
}

pub(super) fn read_records(transaction: &ReadTransaction) -> anyhow::Result<Vec<OverrideRecord>> {
    let mut records = Vec::new();
    for row in transaction.open_table(RECORDS)?.iter()? {
        let (id, stored) = row?;
        let (written, value) = stored.value();
        records.push(OverrideRecord { id: id.value().into(), written: Moment(written), value: value.into() });
    }
    Ok(records)
}

pub(super) fn apply_all(table: &OverrideTable, records: Vec<OverrideRecord>) {
    for record in records {
        apply(table, record);
    }
}

fn store(
    transaction: &WriteTransaction,
    table: &OverrideTable,
    changes: &[OverrideChange],
    token: Option<&str>,
) -> anyhow::Result<Vec<Option<OverrideRecord>>> {
    let mut records = transaction.open_table(RECORDS)?;
    let mut writes = transaction.open_table(WRITES)?;
    let last_write = writes.last()?.map_or(0, |(time, _)| time.value());
    let first = clock::now().max(table.newest().plus(1)).0.max(last_write + 1);
    let mut stored = Vec::new();
    for (time, change) in (first..).zip(changes) {
        let id = &*change.0;
        let value = table.value_of(change, Moment(time));
        let old = if value.is_empty() { records.remove(id)? } else { records.insert(id, (time, &*value))? };
        let old = old.map(|old| old.value().1.to_owned()).unwrap_or_default();
        let is_change = !(old.is_empty() && value.is_empty());
        if let Some(token) = token.filter(|_| is_change) {
            writes.insert(time, &*format!("{time}\n{id}\n{token}\n{old}\n{value}"))?;
        }
        stored.push(is_change.then(|| OverrideRecord { id: id.to_owned(), written: Moment(time), value }));
    }
    while writes.len()? > MAX_WRITES {
        writes.pop_first()?;
    }
    Ok(stored)
}
