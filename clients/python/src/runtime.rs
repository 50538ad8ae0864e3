//! The one runtime of this process.
//!
//! A thread that blocks on a call drives the runtime itself, as handing the call to another thread and back would take
//! as long as the call. Between such calls a background thread does, for renewals and event loops.

use std::{
    pin::pin,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use tokio::{sync::Notify, task::yield_now};

use crate::process::Owned;

/// How long the background thread keeps away after a blocking call, in case another follows.
const PAUSE: Duration = Duration::from_millis(2);
/// While answers come this soon, as from a server close by, a caller stays awake for them. Sleeping would add a quarter.
const QUICK: Duration = Duration::from_micros(500);

pub struct Runtime {
    pub tokio: tokio::runtime::Runtime,
    wanted: Notify,
    last_was_quick: AtomicBool,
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
        let runtime: &Self = Box::leak(Box::new(Self { tokio, wanted: Notify::new(), last_was_quick: false.into() }));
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
        let (began, mut future) = (Instant::now(), pin!(future));
        let keep_awake = async {
            while self.last_was_quick.load(Relaxed) && began.elapsed() < QUICK {
                // The server may need this very core.
                thread::yield_now();
                yield_now().await;
            }
        };
        let outcome = self.tokio.block_on(async {
            tokio::select! {
                biased;
                outcome = &mut future => outcome,
                () = keep_awake => future.await,
            }
        });
        self.last_was_quick.store(began.elapsed() < QUICK, Relaxed);
        outcome
    }
}
