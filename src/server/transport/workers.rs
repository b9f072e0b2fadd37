//! The threads that serve calls. Each has a runtime of its own and keeps the connections that it is
//! assigned, which costs about half the CPU of one runtime whose tasks move between threads.

use std::{future, io, iter, sync::Arc, thread};

use tokio::runtime::{Builder, Handle};

struct Worker {
    runtime: Handle,
    /// Each of its connections holds a clone.
    load: Arc<()>,
}

#[derive(Clone)]
pub struct Workers(Arc<[Worker]>);

impl Workers {
    pub fn start(threads: usize) -> io::Result<Self> {
        let start_one = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let worker = Worker { runtime: runtime.handle().clone(), load: Arc::default() };
            thread::Builder::new()
                .name(format!("worker-{number}"))
                .spawn(move || runtime.block_on(future::pending::<()>()))?;
            Ok(worker)
        };
        (0..threads).map(start_one).collect::<io::Result<_>>().map(Self)
    }

    /// The runtime that this is called on, for work that must stay off the request threads.
    pub fn current() -> Self {
        Self(Arc::new([Worker { runtime: Handle::current(), load: Arc::default() }]))
    }

    /// The same threads with load counts of their own, so that idle connections to one port do not
    /// crowd the busy ones of another onto few threads.
    pub fn for_another_port(&self) -> Self {
        Self(
            self.0
                .iter()
                .map(|worker| Worker { runtime: worker.runtime.clone(), load: Arc::default() })
                .collect(),
        )
    }

    pub fn run_on_each(&self, work: impl Fn() + Clone + Send + 'static) {
        for (worker, work) in self.0.iter().zip(iter::repeat(work)) {
            worker.runtime.spawn(async move { work() });
        }
    }

    /// Runs a connection on the thread that has the fewest.
    pub(super) fn assign(&self, connection: impl Future<Output = ()> + Send + 'static) {
        if let Some(worker) = self.0.iter().min_by_key(|worker| Arc::strong_count(&worker.load)) {
            let load = worker.load.clone();
            worker.runtime.spawn(async move {
                connection.await;
                drop(load);
            });
        }
    }
}
