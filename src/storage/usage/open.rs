//! Choosing a service's ledger, and moving the state folder's own records to Redis once there is one.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use smallvec::smallvec;
use tokio::task::spawn_blocking;
use tracing::{error, info};

use super::{
    events::Alert,
    file::{FORMAT, FileLedger, VERSION_1},
    gaps::Span,
    journal::{JournalFile, Journals},
    ledger::Ledger,
    meter::{Meter, MeterOptions},
    record::{Part, Record, WriterId, field_of},
    redis::RedisLedger,
    roster::Loss,
    waiting_settlements::WaitingSettlements,
    writer::new_writer_id,
};
use crate::{
    engine::clock::{self, Moment},
    storage::Storage,
    store::Store,
};

/// Each such part is in memory while it is sent.
const RECORDS_PER_JOURNAL: usize = 50_000;

impl Meter {
    /// Fails if the folder has a file of usage that cannot be read.
    pub async fn open(
        storage: &Storage,
        store: Arc<dyn Store>,
        options: MeterOptions,
    ) -> anyhow::Result<Self> {
        let journals = storage.folder.as_ref().map(|folder| Journals::in_folder(folder.path()));
        let file_ledger = || -> anyhow::Result<_> {
            let account = journals.is_none().then(|| options.budget.account("usage_records", usize::MAX));
            Ok(FileLedger { file: storage.file(&FORMAT)?, retention: options.retention, account })
        };
        let Some(scripts) = storage.redis.clone() else {
            let mut meter = Self::new(Box::new(file_ledger()?), store, journals.clone(), options.clone());
            meter.unmoved = journals.as_ref().and_then(left_to_redis);
            return Ok(meter);
        };
        let ledger = RedisLedger { is_sharded: scripts.is_sharded(), scripts };
        let mut unmoved = None;
        if let Some(journals) = &journals {
            // A folder that cannot be written is logged elsewhere.
            let _ = journals.use_prefix(ledger.scripts.prefix());
            let has_own_records =
                storage.has_file(&FORMAT) || journals.list().iter().any(|file| file.width == 0);
            let width = ledger.width();
            let moved = if has_own_records {
                move_to_journals(file_ledger()?, journals, width, &store, &options).await
            } else {
                journals.finish_moving(true).map_err(Into::into)
            };
            if let Err(cause) = moved {
                error!(cause = format!("{cause:#}"), "the state folder's usage cannot be moved to Redis");
                let cause = format!("{} cannot move the records in its state folder to Redis", options.name);
                unmoved = Some(Loss { from: Span::ALL.from, until: Span::ALL.until, cause });
            }
        }
        let mut meter = Self::new(Box::new(ledger), store, journals, options);
        meter.unmoved = unmoved;
        meter.waiting_settlements =
            storage.folder.as_ref().map(|folder| meter.open_settlements(folder.path()));
        Ok(meter)
    }

    /// Notes as a loss the settlements that the last process on this folder could not send.
    fn open_settlements(&self, folder: &Path) -> WaitingSettlements {
        let (settlements, lost_since) = WaitingSettlements::open(folder);
        if let Some(since) = lost_since {
            error!(
                "the last process could not send some settlements, so their estimates stand; exports will say so"
            );
            self.is_active.store(true, Relaxed);
            self.with_writer(|writer, tallies| {
                writer.lose(
                    tallies,
                    since,
                    clock::now(),
                    "has lost the costs of some reservations in a restart",
                );
            });
            settlements.forget();
        }
        settlements
    }
}

/// What a folder that is on its own again had recorded for Redis.
fn left_to_redis(journals: &Journals) -> Option<Loss> {
    let files: Vec<_> = journals.list().into_iter().filter(|file| file.width > 0).collect();
    let from = files.first()?.since;
    let until = files.iter().map(JournalFile::last_written).max()?;
    let cause =
        "the state folder was used with Redis, and its records from then need that --store".to_owned();
    error!(cause, "earlier usage is missing, and exports will say so");
    Some(Loss { from, until, cause })
}

/// Makes journals of the file's records, which are then sent like any others. Renaming the file is the one step
/// that decides, so a crash leaves either the file or the journals, and never both.
async fn move_to_journals(
    ledger: FileLedger,
    journals: &Journals,
    width: usize,
    store: &Arc<dyn Store>,
    options: &MeterOptions,
) -> anyhow::Result<()> {
    let own = Meter::new(Box::new(ledger.clone()), store.clone(), Some(journals.clone()), options.clone());
    own.deliver_earlier().await?;
    let journals = journals.clone();
    let name = options.name.clone();
    let records = spawn_blocking(move || {
        journals.finish_moving(false)?;
        let mut loss = ledger.damage()?;
        for (_, value) in ledger.entries("l", "m", usize::MAX)? {
            if let Some(one) = value.split_once(' ').and_then(|(_, text)| Loss::decode(text)) {
                one.add_to(&mut loss);
            }
        }
        let alerts = ledger.entries("e", "f", usize::MAX)?;
        let alerts: Vec<_> = alerts.iter().filter_map(|(field, _)| Alert::of_field(field)).collect();
        let mut after = "r".to_owned();
        let mut count = 0;
        loop {
            let entries = ledger.entries(&after, "s", RECORDS_PER_JOURNAL)?;
            let writer = new_writer_id();
            let records = entries.iter().filter_map(|(field, value)| Record::decode(field, value));
            let records: Vec<_> = records.map(|record| as_of(writer, record, &alerts)).collect();
            count += records.len();
            let since = records.iter().map(|(record, _)| record.window.start).min().unwrap_or(0);
            let file = journals.file_for(writer, width, Moment::from_seconds(since), &name);
            file.write_moving(&records, loss.take().as_ref())?;
            let Some((last, _)) = entries.get(RECORDS_PER_JOURNAL - 1) else { break };
            after.clone_from(last);
        }
        ledger.file.retire()?;
        journals.finish_moving(true)?;
        anyhow::Ok(count)
    });
    let records = records.await??;
    info!(records, "the state folder's usage moves to Redis");
    Ok(())
}

/// The record as if one writer had served it all, and its alerts. `alerts` are in the order of their records.
fn as_of(writer: WriterId, mut record: Record, alerts: &[(&str, u64, Alert)]) -> (Record, Vec<Alert>) {
    let mut totals = record.totals();
    // The counters stay behind. For version 1, the record is then all that is known of them.
    if record.parts.iter().all(|part| part.writer == VERSION_1) {
        totals.counted = totals.used;
    }
    record.parts = smallvec![Part { writer, version: 1, totals }];
    let field = record.field();
    let from = alerts.partition_point(|(key, end, _)| field_of(key, *end) < field);
    let own = alerts[from..].iter().take_while(|(key, end, _)| *key == record.key && *end == record.end);
    let own = own.map(|(.., alert)| alert.clone()).collect();
    (record, own)
}
