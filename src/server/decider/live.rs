//! A call for which somebody waits: it is finished even if they give up, counted, and held for its delay.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::{Answer, Call, DecideError, Decider};
use crate::engine::algorithm::DEADLINE_MARGIN;

impl Decider {
    /// Decides a live call, and waits out its delay. It is no `async fn`, so that the caller's own future
    /// needs no room for the call.
    pub fn answer(&'static self, mut call: Call) -> impl Future<Output = Result<Answer, DecideError>> {
        let Call { received, deadline, origin, .. } = call;
        // A caller who gives up must leave no charge or write half made.
        let deciding = Unstoppable::new(async move { self.decide(&mut call, None).await });
        async move {
            let answer = deciding.await;
            let response = answer.as_ref().map(|answer| &answer.response);
            let elapsed = received.elapsed();
            self.recorder.count_call(answer.as_ref(), elapsed);
            for observer in &self.observers {
                observer.answered(origin, response, elapsed);
            }

            let mut answer = answer?;
            // A gateway that has given up will never send the token back, so the slots are freed now.
            answer.lease.take_if(|_| deadline.is_some_and(|deadline| elapsed >= deadline));
            if !answer.delay.is_zero() {
                // The store has used up some of the deadline that the delay was fitted into.
                let spent = elapsed + Duration::from_micros(DEADLINE_MARGIN);
                let time_left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(spent));
                Box::pin(self.delayed.wait(answer.delay.min(time_left))).await;
            }
            Ok(answer)
        }
    }
}

/// Work that is finished even if whoever waits for it gives up.
/// It runs in the waiter's task, and gets one of its own only if it is dropped early.
struct Unstoppable<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send + 'static> Unstoppable<T> {
    fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(work)))
    }
}

impl<T: Send + 'static> Future for Unstoppable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(mut work) = self.0.take() else { return Poll::Pending };
        let polled = work.as_mut().poll(context);
        self.0 = polled.is_pending().then_some(work);
        polled
    }
}

impl<T: Send + 'static> Drop for Unstoppable<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::{sync::oneshot, task::yield_now};

    use super::*;

    #[tokio::test]
    async fn work_that_is_dropped_half_done_is_finished() {
        let (finish, finished) = oneshot::channel();
        let work = Unstoppable::new(async {
            yield_now().await;
            finish.send(7)
        });
        assert!(work.now_or_never().is_none());
        assert_eq!(finished.await, Ok(7));
    }
}
