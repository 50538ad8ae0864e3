//! Lets the calls on a busy connection share their writes to the socket.
//!
//! tokio runs a task that was just woken before all others. So the task that drives an HTTP/2 connection would follow
//! each call, and write that call's few bytes alone.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Poll, ready},
};

use tokio::task::yield_now;

/// With fewer open calls there is little to share, and giving way would only wake another worker.
const BUSY: usize = 4;
/// A task that serves only one call ends within this many polls, and is left alone.
const POLLS_OF_A_CALL: u64 = 8;

/// Counts the open calls of one connection.
#[derive(Default)]
pub struct Traffic(Arc<()>);

impl Traffic {
    /// A call is open for as long as it keeps this.
    pub fn open_call(&self) -> impl Send + use<> {
        self.0.clone()
    }

    /// Runs a task of the connection. While that is busy, the task lets the other ready ones go first at each wake.
    pub fn drive<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let calls = Arc::downgrade(&self.0);
        async move {
            let (mut task, mut turn, mut polls) = (pin!(task), pin!(yield_now()), 0);
            poll_fn(|context| -> Poll<F::Output> {
                if polls > POLLS_OF_A_CALL && calls.strong_count() > BUSY {
                    ready!(turn.as_mut().poll(context));
                    turn.set(yield_now());
                }
                polls += 1;
                task.as_mut().poll(context)
            })
            .await
        }
    }
}
