//! Replacing something large that calls read, without leaving one of them to free it.

use std::{sync::Arc, thread, time::Duration};

use arc_swap::ArcSwap;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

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
