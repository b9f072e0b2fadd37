//! Putting new rules in force, without leaving a call to free the old ones.

use std::{sync::Arc, thread, time::Duration};

use arc_swap::ArcSwap;

use super::Decider;
use crate::engine::{decision::ActiveRules, rules::RuleSet};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Decider {
    /// Puts these rules in force. Calls that are under way finish on the rules that they began with.
    pub fn install(&self, rules: impl Into<Arc<RuleSet>>) {
        let old = self.rules();
        let rules = Arc::new(old.followed_by(rules, &self.limit_stats));
        let changed = old.domains().filter(|domain| !rules.shares(*domain));
        let changed: Vec<_> = changed.map(|domain| domain.name().to_owned()).collect();
        drop(old);
        for observer in &self.observers {
            observer.reloaded(Some(&rules));
        }
        self.drift.follow(&rules);
        replace_and_free(&self.rules, rules);
        // Lets go of the figures of limits that are gone, even if nobody ever scrapes.
        changed.iter().for_each(|domain| self.limit_stats.forget_unused(domain));
    }

    /// Gives a new decider rules that others use too, with no work for each rule. It is for one that nobody
    /// watches: its metrics and its observers do not learn of them.
    pub fn with_shared_rules(mut self, rules: Arc<ActiveRules>) -> Self {
        self.rules = ArcSwap::new(rules);
        self
    }

    /// Notes that newer rules were refused.
    pub fn keep_rules(&self) {
        for observer in &self.observers {
            observer.reloaded(None);
        }
    }
}

/// Frees the old value on this thread or, if calls still use it, on one that waits for them. Freeing
/// 100,000 rules takes longer than a gateway waits for an answer.
pub fn replace_and_free<T: Send + Sync + 'static>(shared: &ArcSwap<T>, new: Arc<T>) {
    let Err(mut old) = Arc::try_unwrap(shared.swap(new)) else { return };
    // Without a thread, the last call frees it after all.
    let _ = thread::Builder::new().name("free".to_owned()).spawn(move || {
        while let Err(still_used) = Arc::try_unwrap(old) {
            old = still_used;
            thread::sleep(POLL_INTERVAL);
        }
    });
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, thread::ThreadId};

    use super::*;

    struct TellsWhoFreesIt(mpsc::Sender<ThreadId>);

    impl Drop for TellsWhoFreesIt {
        fn drop(&mut self) {
            let _ = self.0.send(thread::current().id());
        }
    }

    #[test]
    fn the_last_call_that_uses_an_old_value_does_not_free_it() {
        let (sender, freed_by) = mpsc::channel();
        let value = || Arc::new(TellsWhoFreesIt(sender.clone()));
        let shared = ArcSwap::new(value());
        replace_and_free(&shared, value());
        assert_eq!(freed_by.try_recv(), Ok(thread::current().id()));

        let call = shared.load();
        replace_and_free(&shared, value());
        assert!(freed_by.try_recv().is_err());
        drop(call);
        assert_ne!(freed_by.recv_timeout(Duration::from_secs(60)).unwrap(), thread::current().id());
    }
}
