//! What operators can see: refused callers, changes, the other replicas, and the page that shows them.

pub mod activity;
pub mod changes;
pub mod durability;
pub mod fleet;
pub mod page;
