//! A row of the file's `entries` table. Released fields never change.

use std::time::Duration;

use prost::Message;

use crate::engine::{clock, clock::Moment};

/// All that is known of a call, but its record.
#[derive(Clone, PartialEq, Message)]
pub struct CallEntry {
    #[prost(string, tag = "1")]
    pub counter: String,
    /// Orders the waiting calls, and the dead letters.
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    /// When it was queued, or died, in microseconds.
    #[prost(uint64, tag = "3")]
    pub since: u64,
    /// Of its record.
    #[prost(uint64, tag = "4")]
    pub size: u64,
    #[prost(bool, tag = "5")]
    pub paid: bool,
    #[prost(uint32, tag = "6")]
    pub attempts: u32,
    /// Only a dead letter has one.
    #[prost(string, optional, tag = "7")]
    pub cause: Option<String>,
}

impl CallEntry {
    pub fn age(&self) -> Duration {
        Duration::from_micros(clock::now().since(Moment(self.since)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_version_1_is_read_as_it_always_was() {
        let stored = b"\x0a\x01c\x10\x02\x18\x03\x20\x04\x28\x01\x30\x06\x3a\x03why";
        let counter = "c".to_owned();
        let cause = Some("why".to_owned());
        let entry = CallEntry { counter, sequence: 2, since: 3, size: 4, paid: true, attempts: 6, cause };
        assert_eq!(CallEntry::decode(&stored[..]).unwrap(), entry);
    }
}
