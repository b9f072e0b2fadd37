//! The algorithms, as pure functions of a counter's state, its limit and the time.

mod bucket;
mod calendar;
mod fair_shares;
mod fixed_window;
mod leases;
mod limit;
mod lockout;
pub mod max_min;
mod period;
mod reservations;
mod sliding_counter;
mod sliding_log;
mod state;

pub use bucket::Bucket;
pub use calendar::Calendar;
pub use fair_shares::{Allotment, CallerUsage, FairShares, ShareCheck, ShareRequest};
pub use fixed_window::FixedWindow;
pub use leases::{Lease, LeaseId, Leases};
pub use limit::{Algorithm, CountRejected, DEADLINE_MARGIN, Level, Limit, MAX_HITS, MAX_LIMIT};
pub use lockout::{Lockout, LockoutPolicy};
pub use period::{Period, Unit};
pub use reservations::{Reservation, Reservations, Settled};
pub use sliding_counter::SlidingCounter;
pub use sliding_log::SlidingLog;
use state::add_hits;
pub use state::{Amounts, Counting, State};
