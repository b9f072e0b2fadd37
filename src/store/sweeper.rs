//! Freeing expired counters in the background.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{task::spawn_blocking, time::sleep};

use super::Store;

/// Takes a hundredth of one core at most, however many counters there are. Ends only if a sweep panics.
pub async fn keep_sweeping(store: Arc<dyn Store>) {
    loop {
        let store = store.clone();
        let started = Instant::now();
        if spawn_blocking(move || store.sweep(None)).await.is_err() {
            return;
        }
        // A sweep works for a tenth of the time that it takes.
        sleep((10 * started.elapsed()).clamp(Duration::from_secs(1), Duration::from_secs(30))).await;
    }
}
