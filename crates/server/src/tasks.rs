//! The server's background tasks, which stop in two steps, and work that is too heavy for an async worker.

use std::time::Duration;

use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Status;

use crate::budget::Call;

/// Converting more bundles or nodes than this would hold up the other calls on the same worker.
pub const HEAVY: usize = 1000;

#[derive(Clone, Default)]
pub struct Tasks {
    /// Take no new work, and finish what has begun.
    pub stopping: CancellationToken,
    /// Drop what is left.
    stopped: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stopped.child_token().run_until_cancelled_owned(task));
    }

    pub fn abort(&self) {
        self.stopping.cancel();
        self.stopped.cancel();
    }

    pub async fn finish(&self, patience: Duration) {
        self.stopping.cancel();
        self.tracker.close();
        _ = tokio::time::timeout(patience, self.tracker.wait()).await;
        self.abort();
        self.tracker.wait().await;
    }
}

/// Runs `convert` here or, if it is heavy, on a thread of its own.
pub async fn offload<T: Send + 'static>(
    weight: usize,
    convert: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    if weight < HEAVY {
        return Ok(convert());
    }
    // The thread runs on if the call is cancelled, so the call must count until then.
    let call = Call::current();
    let converted = tokio::task::spawn_blocking(move || (convert(), call).0).await;
    converted.map_err(|_| Status::internal("an internal error; the log has more"))
}
