//! The copy, in the state folder, of the overrides in Redis. A replica starts from it while Redis is down, and
//! puts it back if Redis has lost them.

use std::sync::Arc;

use redb::{ReadableTable, TableDefinition};

use super::{
    file::{RECORDS, apply_all, read_records},
    sync::{CopyState, Unsaved},
};
use crate::{
    engine::{clock, clock::Moment, overrides::OverrideTable},
    storage::{FileFormat, StateFile, Storage},
};

const FORMAT: FileFormat =
    FileFormat { name: "overrides-copy.redb", version: 1, tables: &[&RECORDS, &AGREED], upgrade: None };

/// One row, once the copy has been complete: the name of its Redis, the cursor at which it agreed with that, and
/// when the row was written.
const AGREED: TableDefinition<(), (&str, u64, u64)> = TableDefinition::new("agreed");

/// Every method blocks.
pub struct OverrideCopy {
    file: StateFile,
    table: Arc<OverrideTable>,
    redis_name: String,
}

impl OverrideCopy {
    /// Gives the table the copy's records.
    pub fn load(
        storage: &Storage,
        table: Arc<OverrideTable>,
        redis_name: &str,
    ) -> anyhow::Result<(Self, CopyState)> {
        let file = storage.file(&FORMAT)?;
        apply_all(&table, file.read(read_records)?);
        let lost_rows_at = file.lost_rows_at()?;
        let state = file.read(|transaction| {
            let agreed = transaction.open_table(AGREED)?;
            let Some(row) = agreed.get(())? else { return Ok(CopyState::default()) };
            let (name, agreed_at, saved_at) = row.value();
            let is_complete = lost_rows_at < Some(Moment(saved_at));
            Ok(CopyState { agreed_at, is_complete, is_foreign: name != redis_name })
        })?;
        Ok((Self { file, table, redis_name: redis_name.to_owned() }, state))
    }

    /// Writes what the table now holds of these ids.
    pub fn save(&self, unsaved: &Unsaved) -> anyhow::Result<()> {
        self.file.write(|transaction| {
            let mut records = transaction.open_table(RECORDS)?;
            for id in &unsaved.ids {
                match self.table.record(id) {
                    Some(record) => records.insert(&**id, (record.written.0, &*record.value))?,
                    None => records.remove(&**id)?,
                };
            }
            if let Some(agreed_at) = unsaved.agreed_at {
                transaction
                    .open_table(AGREED)?
                    .insert((), (&*self.redis_name, agreed_at, clock::wall().0))?;
            }
            Ok(())
        })
    }
}
