//! Both services must get a call in the same second, or they would count it in different windows.

use std::{
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};

/// The part of each second in which a step may begin, in milliseconds.
const EARLY_ENOUGH: std::ops::Range<u32> = 20..700;

#[derive(Debug, thiserror::Error)]
#[error("a call took too long to reach both services in one second; the machine is too busy")]
pub struct Overrun;

pub async fn within_one<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    while !EARLY_ENOUGH.contains(&now().subsec_millis()) {
        thread::sleep(Duration::from_millis(5));
    }
    let second = now().as_secs();
    let outcome = step.await?;
    ensure!(now().as_secs() == second, Overrun);
    Ok(outcome)
}

#[expect(clippy::disallowed_methods, reason = "this is the clock that the services' windows follow")]
pub fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
