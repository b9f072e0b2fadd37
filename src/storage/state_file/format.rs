//! What a state file holds, and its version.

use redb::{Database, Key, TableDefinition, Value, WriteTransaction};

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

/// Released tables never change without a new `version`.
pub struct FileFormat {
    /// Its name in the state folder.
    pub name: &'static str,
    pub version: u64,
    /// Every table, as in `&[&RECORDS, &EVENTS]`. They are made when the file is opened.
    pub tables: &'static [&'static dyn StateTable],
    /// Brings a file of an earlier version up to this one, in the transaction that opens it.
    pub upgrade: Option<Upgrade>,
}

/// It is given the version that the file has.
pub type Upgrade = fn(&WriteTransaction, u64) -> anyhow::Result<()>;

#[derive(Debug, thiserror::Error)]
#[error("a later release of ratelimitd wrote it; run that one, or move the file away")]
pub struct LaterVersion;

/// A table, whatever its keys and values are.
pub trait StateTable: Sync {
    fn create(&self, transaction: &WriteTransaction) -> anyhow::Result<()>;
}

impl<K: Key + Sync + 'static, V: Value + Sync + 'static> StateTable for TableDefinition<'static, K, V> {
    fn create(&self, transaction: &WriteTransaction) -> anyhow::Result<()> {
        transaction.open_table(*self)?;
        Ok(())
    }
}

impl FileFormat {
    /// Gives a database this version and its tables. One of a later version is left as it is.
    pub(super) fn prepare(&self, database: &Database) -> anyhow::Result<()> {
        let transaction = begin_write(database)?;
        let found = transaction.open_table(META)?.insert("version", self.version)?.map(|found| found.value());
        let found = found.unwrap_or(self.version);
        if found > self.version {
            return Err(LaterVersion.into());
        }
        for table in self.tables {
            table.create(&transaction)?;
        }
        if let Some(upgrade) = self.upgrade.filter(|_| found < self.version) {
            upgrade(&transaction, found)?;
        }
        Ok(transaction.commit()?)
    }
}

/// Commits in two phases. With one, damage to the last commit would pass for a crash, and undo it in silence.
pub(super) fn begin_write(database: &Database) -> anyhow::Result<WriteTransaction> {
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}
