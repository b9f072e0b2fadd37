//! Finding the last good rules at the start, and keeping them stored from then on.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};
use tracing::{info, warn};

use crate::{
    engine::rules::LastGood,
    net::Backoff,
    server::tasks::{Stage, Tasks},
    storage::rules::RuleStorage,
    store::ScriptError,
};

/// How long a start waits for a Redis that does not answer, when it needs the rules there.
const WAIT_FOR_REDIS: Duration = Duration::from_secs(5);
/// The same if the state folder has some, which may only be older.
const WAIT_WITH_A_COPY: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long a start or a stop waits for a save. The next replica must not depend on this one's living on.
const WAIT_FOR_SAVE: Duration = Duration::from_millis(500);

/// How soon a failed save is tried again, and what Redis has lost is put back.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The files of the rules in force, and the domains among them that are broken. `None` until rules have loaded.
pub type InForce = Option<(LastGood, Vec<Arc<str>>)>;

pub struct Keeper {
    storage: RuleStorage,
    in_force: watch::Receiver<InForce>,
    has_rules: bool,
    /// For the folder and for Redis, whether the last save failed.
    is_failing: [bool; 2],
}

impl Keeper {
    pub fn new(storage: RuleStorage, in_force: watch::Receiver<InForce>) -> Self {
        Self { storage, in_force, has_rules: false, is_failing: [false; 2] }
    }

    /// Also gives the reason if Redis could not be asked. Unless `is_needed`, it is asked only once.
    pub async fn restore(&mut self, is_needed: bool) -> anyhow::Result<(LastGood, Option<anyhow::Error>)> {
        let mut records = self.storage.read_folder().await?;
        let give_up_at = Instant::now() + if records.is_empty() { WAIT_FOR_REDIS } else { WAIT_WITH_A_COPY };
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let unread = loop {
            match self.storage.read_redis().await {
                Ok(shared) => {
                    records.extend(shared);
                    break None;
                }
                Err(_) if is_needed && Instant::now() < give_up_at => backoff.wait().await,
                Err(error) => break Some(error),
            }
        };
        Ok((self.storage.restore(records), unread))
    }

    /// Saves now, after each reload, and on the way out.
    pub async fn start(self, tasks: &Tasks) {
        let mut reloads = self.in_force.clone();
        let keeper = Arc::new(Mutex::new(self));
        let saving = keeper.clone();
        let (saved, first_save) = oneshot::channel();
        tasks.spawn("last good rules", async move {
            reloads.mark_unchanged();
            saving.lock().await.save().await;
            let _ = saved.send(());
            loop {
                if let Ok(Err(_)) = timeout(CHECK_INTERVAL, reloads.changed()).await {
                    return;
                }
                saving.lock().await.save().await;
            }
        });
        tasks.on_finish(Stage::Send, "last good rules", move |deadline| async move {
            let deadline = deadline.min(Instant::now() + WAIT_FOR_SAVE);
            let _ = timeout_at(deadline, async { keeper.lock().await.save_news().await }).await;
            Ok(())
        });
        let _ = timeout(WAIT_FOR_SAVE, first_save).await;
    }

    async fn save_news(&mut self) {
        if self.in_force.has_changed().unwrap_or(false) {
            self.save().await;
        }
    }

    async fn save(&mut self) {
        let news =
            Some(self.in_force.borrow_and_update()).filter(|it| it.has_changed()).and_then(|it| it.clone());
        if let Some((in_force, broken)) = news {
            match self.storage.follow(in_force, &broken).await {
                Ok(()) => self.has_rules = true,
                Err(error) => warn!(cause = format!("{error:#}"), "the last good rules could not be packed"),
            }
        }
        if !self.has_rules {
            return;
        }
        let in_folder = self.storage.save_in_folder().await;
        let in_redis = match self.storage.save_in_redis().await {
            // The store itself tells of an outage.
            Err(ScriptError::Unavailable { is_forbidden: false, .. }) if !self.is_failing[1] => Ok(()),
            outcome => outcome.map_err(Into::into),
        };
        let outcomes = [in_folder, in_redis];
        for ((outcome, was_failing), place) in
            outcomes.iter().zip(&mut self.is_failing).zip(["the state folder", "Redis"])
        {
            match outcome {
                Err(error) if !*was_failing => warn!(
                    place,
                    cause = format!("{error:#}"),
                    "the last good rules cannot be stored, so a broken file may keep a replica from starting"
                ),
                Ok(()) if *was_failing => info!(place, "the last good rules are stored again"),
                _ => {}
            }
            *was_failing = outcome.is_err();
        }
    }
}
