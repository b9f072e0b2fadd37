//! Handing out the tokens of leases, and freeing slots when a token comes back or never reaches the gateway.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::future::join_all;
use tokio::runtime::Handle;

use super::Origin;
use crate::{
    engine::{checks::LeaseToken, descriptor::Descriptor, stats::StripedCounter},
    server::{messages::Response, telemetry::Metrics},
    store::{Store, Timing},
};

/// The field of the dynamic metadata that has the token.
const TOKEN_FIELD: &str = "lease";

pub(super) struct LeaseKeeper {
    store: Arc<dyn Store>,
    events: Arc<LeaseEvents>,
}

#[derive(Default)]
struct LeaseEvents {
    taken: StripedCounter,
    released: StripedCounter,
    undelivered: StripedCounter,
    unknown: StripedCounter,
}

/// Frees the slots that a call took when it is dropped, unless the answer has been handed over. Its estimates
/// stand, since a gateway that gets no answer lets the request through.
pub struct LeaseGuard {
    keeper: Arc<LeaseKeeper>,
    token: LeaseToken,
    is_delivered: AtomicBool,
}

impl LeaseKeeper {
    pub fn new(store: Arc<dyn Store>, metrics: &Metrics) -> Arc<Self> {
        let events = Arc::new(LeaseEvents::default());
        let shared = events.clone();
        metrics.counters(
            "ratelimitd_leases",
            "Leases on slots, by what happened to them.",
            "event",
            move || {
                let LeaseEvents { taken, released, undelivered, unknown } = &*shared;
                [("taken", taken), ("released", released), ("undelivered", undelivered), ("unknown", unknown)]
                    .map(|(event, count)| (event, count.get()))
            },
        );
        Arc::new(Self { store, events })
    }

    /// Frees the slots of the tokens that these descriptors bring back.
    pub async fn release_all(&self, descriptors: &[Descriptor], timing: Timing) {
        let tokens =
            LeaseToken::all_in(descriptors).filter(|token| token.as_ref().is_none_or(LeaseToken::has_slots));
        let releases = tokens.map(|token| async move {
            let freed =
                if let Some(token) = &token { self.store.release(token, timing).await } else { false };
            if freed { &self.events.released } else { &self.events.unknown }.increment();
        });
        join_all(releases.collect::<Vec<_>>()).await;
    }

    /// Puts the token in the response. A recorded call has no gateway that its answer could miss.
    pub fn hand_out(
        self: &Arc<Self>,
        token: LeaseToken,
        response: &mut Response,
        origin: Origin,
    ) -> Arc<LeaseGuard> {
        if token.has_slots() {
            self.events.taken.increment();
        }
        let metadata = response.dynamic_metadata.get_or_insert_default();
        metadata.fields.insert(TOKEN_FIELD.to_owned(), token.to_string().into());
        Arc::new(LeaseGuard {
            keeper: self.clone(),
            token,
            is_delivered: (origin == Origin::Recording).into(),
        })
    }
}

impl LeaseGuard {
    /// From now on, it is for the gateway to free the slots.
    pub fn delivered(&self) {
        self.is_delivered.store(true, Relaxed);
    }

    /// The gateway has cancelled the call without reading its answer, so the slots are ours to free after all.
    pub fn not_delivered(&self) {
        self.is_delivered.store(false, Relaxed);
    }

    pub fn token(&self) -> &LeaseToken {
        &self.token
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if !*self.is_delivered.get_mut()
            && self.token.has_slots()
            && let Ok(runtime) = Handle::try_current()
        {
            let keeper = self.keeper.clone();
            let token = self.token.clone();
            runtime.spawn(async move {
                keeper.store.release(&token, Timing::within(None)).await;
                keeper.events.undelivered.increment();
            });
        }
    }
}
