//! What passes between a stream and the coordinator.

use std::{collections::HashMap, mem, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{demand::Rate, messages::BucketKey, shares::ShareRequest};

/// From a stream to the coordinator.
pub struct ShareUpdates {
    pub inbox: Arc<ShareInbox>,
    pub updates: Vec<ShareUpdate>,
    /// Dropped once the shares that can be given at once are in the inbox.
    pub done: oneshot::Sender<()>,
}

pub struct ShareUpdate {
    /// The name of the limit's counter.
    pub counter: Arc<str>,
    pub holder: u64,
    pub change: ShareChange,
}

pub enum ShareChange {
    Request(BucketKey, ShareRequest),
    Release { may_return: bool },
}

/// The shares that a stream has yet to send, by holder. A newer one replaces an older, so a gateway that
/// reads slowly costs no memory.
#[derive(Default)]
pub struct ShareInbox {
    shares: Mutex<HashMap<u64, (BucketKey, Rate)>>,
    pub has_news: Notify,
}

impl ShareInbox {
    /// Does not wake the stream, so that many shares can leave in one message. Returns whether it is the first.
    pub fn put(&self, bucket: &BucketKey, holder: u64, share: Rate) -> bool {
        let mut shares = self.shares.lock();
        shares.insert(holder, (bucket.clone(), share)).is_none() && shares.len() == 1
    }

    pub fn take(&self) -> HashMap<u64, (BucketKey, Rate)> {
        mem::take(&mut self.shares.lock())
    }
}
