//! Figures that calls add to without a lock. `telemetry` turns them into metrics.

mod histogram;
mod limits;
mod reservations;
mod striped;

pub use histogram::Histogram;
pub use limits::{LimitLabels, LimitRegistry, LimitStats};
pub use reservations::ReservationStats;
pub use striped::StripedCounter;
