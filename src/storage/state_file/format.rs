//! What a state file holds, and its version.

use redb::{Database, Key, ReadableTable, TableDefinition, TableHandle, Value, WriteTransaction};

use super::pages::{SoundPages, Tree};

/// Every file has this table, with the two keys below.
pub const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const VERSION: &str = "version";
/// When damage last cost it rows, in microseconds.
pub const LOST_ROWS_AT: &str = "lost_rows_at";

/// Released tables never change without a new `version`.
pub struct FileFormat {
    /// Its name in the state folder.
    pub name: &'static str,
    pub version: u64,
    /// Every table, as in `&[&RECORDS, &EVENTS]`. They are made when the file is opened, and only these are
    /// kept of a damaged file.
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
    fn name(&self) -> &str;

    fn create(&self, transaction: &WriteTransaction) -> anyhow::Result<()>;

    /// Adds the sound rows that it has in a damaged file.
    fn restore(
        &self,
        transaction: &WriteTransaction,
        pages: &mut SoundPages,
        tree: Tree,
    ) -> anyhow::Result<()>;
}

impl<K: Key + Sync + 'static, V: Value + Sync + 'static> StateTable for TableDefinition<'static, K, V> {
    fn name(&self) -> &str {
        TableHandle::name(self)
    }

    fn create(&self, transaction: &WriteTransaction) -> anyhow::Result<()> {
        transaction.open_table(*self)?;
        Ok(())
    }

    fn restore(
        &self,
        transaction: &WriteTransaction,
        pages: &mut SoundPages,
        tree: Tree,
    ) -> anyhow::Result<()> {
        let mut table = transaction.open_table(*self)?;
        pages.each_row(tree, &mut |key, value| {
            table.insert(K::from_bytes(key), V::from_bytes(value))?;
            Ok(())
        })
    }
}

impl FileFormat {
    /// Gives a database this version and its tables. One of a later version is left as it is.
    pub(super) fn prepare(&self, database: &Database) -> anyhow::Result<()> {
        let transaction = begin_write(database)?;
        let found = self.version_in(&transaction)?;
        transaction.open_table(META)?.insert(VERSION, self.version)?;
        for table in self.tables {
            table.create(&transaction)?;
        }
        if let Some(upgrade) = self.upgrade.filter(|_| found < self.version) {
            upgrade(&transaction, found)?;
        }
        Ok(transaction.commit()?)
    }

    /// The version that a file has, unless it is a later one. A new file has ours.
    pub(super) fn version_in(&self, transaction: &WriteTransaction) -> anyhow::Result<u64> {
        let found = transaction.open_table(META)?.get(VERSION)?.map_or(self.version, |found| found.value());
        if found > self.version { Err(LaterVersion.into()) } else { Ok(found) }
    }
}

/// Commits in two phases. With one, damage to the last commit would pass for a crash, and undo it in silence.
pub(super) fn begin_write(database: &Database) -> anyhow::Result<WriteTransaction> {
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}
