//! Keeping each domain's last good rules, for a replica that starts while a file is broken.
//!
//! They are kept in the state folder and, if there is a Redis, there too. For each domain the ones that were loaded
//! last count, wherever they are found.

mod record;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use redb::{ReadableTable, TableDefinition};
use tokio::task::spawn_blocking;

use self::record::Record;
use super::{FileFormat, StateFile, Storage, lua};
use crate::{
    engine::{
        clock::{self, Moment},
        rules::{LastGood, RuleFile},
    },
    store::{RedisScripts, Script, ScriptError},
};

const FORMAT: FileFormat = FileFormat { name: "rules.redb", version: 1, tables: &[&RECORDS], upgrade: None };

/// By a record's name: when its rules were loaded, in microseconds, and the record as it is packed.
const RECORDS: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("records");

static SCRIPT: Script = Script::optional(lua!("rules.lua"));

const KEYS: [&str; 2] = ["{rules}:1:index", "{rules}:1:records"];

pub struct RuleStorage {
    file: Option<StateFile>,
    redis: Option<RedisScripts>,
    /// `--rules`, under which the files of a record are taken to be.
    root: PathBuf,
    /// Those of the rules in force, by their names.
    records: BTreeMap<String, Arc<Record>>,
    /// For the files that were read from a record: when their rules were loaded.
    loaded_earlier: HashMap<Vec<u128>, Moment>,
    /// The digest of each record in the folder, once that has been read.
    in_folder: Option<BTreeMap<String, u64>>,
    /// The names of the records that Redis is still to forget.
    removed: BTreeSet<String>,
}

impl RuleStorage {
    pub fn open(storage: &Storage, root: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            file: storage.folder.is_some().then(|| storage.file(&FORMAT)).transpose()?,
            redis: storage.redis.clone(),
            root: root.to_owned(),
            records: BTreeMap::new(),
            loaded_earlier: HashMap::new(),
            in_folder: None,
            removed: BTreeSet::new(),
        })
    }

    /// Whether a state folder has any.
    pub fn exists_in(folder: &Path) -> bool {
        folder.join(FORMAT.name).exists()
    }

    pub async fn read_folder(&self) -> anyhow::Result<Vec<Record>> {
        let Some(file) = &self.file else { return Ok(Vec::new()) };
        let rows = file.off_thread(read_rows).await?;
        Ok(rows.into_values().collect())
    }

    pub async fn read_redis(&self) -> anyhow::Result<Vec<Record>> {
        let Some(redis) = &self.redis else { return Ok(Vec::new()) };
        let ages: Vec<(String, u64)> = redis.call(&SCRIPT, &KEYS, "list").await?;
        let now = clock::wall();
        let mut records = Vec::new();
        for (name, age) in ages {
            let packed: Vec<u8> = redis.call(&SCRIPT, &KEYS, ("read", name)).await?;
            records.push(Record::stored(Moment(now.0.saturating_sub(age)), packed));
        }
        Ok(records)
    }

    /// The newest rules of each domain among these records. One that cannot be unpacked is left out.
    pub fn restore(&mut self, mut records: Vec<Record>) -> LastGood {
        records.sort_by_key(|record| record.loaded_at);
        let mut last_good = LastGood::new();
        for record in records {
            let Some((domains, files)) = record.unpack(&self.root) else { continue };
            self.loaded_earlier.insert(digests(&files), record.loaded_at);
            last_good.extend(domains.into_iter().map(|domain| (domain.into(), files.clone())));
        }
        last_good
    }

    /// Notes the rules that are in force, for the next saves. Those of `broken` domains were not loaded just now.
    pub async fn follow(&mut self, in_force: LastGood, broken: &[Arc<str>]) -> anyhow::Result<()> {
        let mut groups: HashMap<_, (Vec<Arc<str>>, _)> = HashMap::new();
        for (domain, files) in in_force {
            groups.entry(digests(&files)).or_insert_with(|| (Vec::new(), files)).0.push(domain);
        }
        let mut records = BTreeMap::new();
        for (sources, (domains, files)) in groups {
            let name = domains[0].to_string();
            let is_held = domains.iter().all(|domain| broken.contains(domain));
            let earlier = self.loaded_earlier.get(&sources).filter(|_| is_held).copied();
            let record = match self.records.get(&name).filter(|record| record.is_of(&domains, &sources)) {
                Some(record) => record.clone(),
                None => {
                    let loaded_at = earlier.unwrap_or_else(clock::wall);
                    Arc::new(spawn_blocking(move || Record::pack(loaded_at, domains, &files)).await??)
                }
            };
            records.insert(name, record);
        }
        self.removed.extend(std::mem::replace(&mut self.records, records).into_keys());
        self.removed.retain(|name| !self.records.contains_key(name));
        Ok(())
    }

    /// Writes only what differs.
    pub async fn save_in_folder(&mut self) -> anyhow::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let in_folder = match self.in_folder.take() {
            Some(known) => known,
            None => {
                file.off_thread(read_rows).await?.into_iter().map(|(name, it)| (name, it.digest)).collect()
            }
        };
        let gone: Vec<_> =
            in_folder.keys().filter(|name| !self.records.contains_key(*name)).cloned().collect();
        let mut changed = self.records.clone();
        changed.retain(|name, record| in_folder.get(name) != Some(&record.digest));
        self.removed.extend(gone.iter().cloned());
        if !gone.is_empty() || !changed.is_empty() {
            file.off_thread(move |file| write_rows(file, &gone, &changed)).await?;
        }
        self.in_folder =
            Some(self.records.iter().map(|(name, record)| (name.clone(), record.digest)).collect());
        Ok(())
    }

    /// Sends what Redis lacks, has lost, or has an older version of.
    pub async fn save_in_redis(&mut self) -> Result<(), ScriptError> {
        let Some(redis) = &self.redis else {
            self.removed.clear();
            return Ok(());
        };
        let age = |record: &Record| clock::wall().0.saturating_sub(record.loaded_at.0);
        let held: Vec<_> =
            self.records.iter().map(|(name, record)| (name, record.digest, age(record))).collect();
        let wanted: Vec<String> = redis.call(&SCRIPT, &KEYS, ("compare", held)).await?;
        for (name, record) in wanted.iter().filter_map(|name| self.records.get_key_value(name)) {
            let args = ("write", name, record.digest, age(record), &record.packed[..]);
            redis.call::<()>(&SCRIPT, &KEYS, args).await?;
        }
        while let Some(name) = self.removed.first() {
            redis.call::<()>(&SCRIPT, &KEYS, ("remove", name)).await?;
            self.removed.pop_first();
        }
        Ok(())
    }
}

fn digests(files: &[Arc<RuleFile>]) -> Vec<u128> {
    files.iter().map(|file| file.digest).collect()
}

fn read_rows(file: &StateFile) -> anyhow::Result<BTreeMap<String, Record>> {
    file.read(|transaction| {
        let mut records = BTreeMap::new();
        for row in transaction.open_table(RECORDS)?.iter()? {
            let (name, value) = row?;
            let (loaded_at, packed) = value.value();
            records.insert(name.value().to_owned(), Record::stored(Moment(loaded_at), packed.to_vec()));
        }
        Ok(records)
    })
}

fn write_rows(
    file: &StateFile,
    gone: &[String],
    changed: &BTreeMap<String, Arc<Record>>,
) -> anyhow::Result<()> {
    file.write(|transaction| {
        let mut table = transaction.open_table(RECORDS)?;
        for name in gone {
            table.remove(&**name)?;
        }
        for (name, record) in changed {
            table.insert(&**name, (record.loaded_at.0, &*record.packed))?;
        }
        Ok(())
    })
}
