//! The one runtime of this process.
//!
//! A thread that blocks on a call drives the runtime itself, as handing the call to another thread and back would take
//! as long as the call. Between such calls a background thread does, for renewals and event loops.

use std::{
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use pyo3::prelude::*;
use tokio::sync::Notify;

use crate::process::Owned;

/// How long the background thread keeps away after a blocking call, in case another follows.
const PAUSE: Duration = Duration::from_millis(2);

pub struct Runtime {
    pub tokio: tokio::runtime::Runtime,
    wanted: Notify,
}

impl Runtime {
    /// It is never dropped, so a call that has started always finishes.
    pub fn of_this_process() -> PyResult<&'static Self> {
        static RUNTIME: Mutex<Option<Owned<&'static Runtime>>> = Mutex::new(None);
        let mut slot = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = slot.as_ref().and_then(|runtime| runtime.get().ok()) {
            return Ok(runtime);
        }
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let runtime: &Self = Box::leak(Box::new(Self { tokio, wanted: Notify::new() }));
        thread::Builder::new().name("stook".into()).spawn(|| {
            loop {
                runtime.tokio.block_on(runtime.wanted.notified());
                thread::sleep(PAUSE);
            }
        })?;
        *slot = Some(Owned::new(runtime));
        Ok(runtime)
    }

    /// Runs every task until `future` is done. Of several threads that call this, one at a time does.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.wanted.notify_one();
        self.tokio.block_on(future)
    }
}
