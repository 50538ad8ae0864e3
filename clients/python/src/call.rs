//! A request in flight, and the two ways of waiting for it: blocking, and through an event loop.

use std::{
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use pyo3::prelude::*;
use serde::Serialize;
use stook_client::Error;
use tokio::{sync::Notify, task::AbortHandle, time::timeout};

use crate::{process::Owned, runtime::Runtime};

/// An outcome as Python reads it.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer<T> {
    Ok(T),
    Error { code: String, reason: String, message: String },
}

impl<T> From<Result<T, Error>> for Answer<T> {
    fn from(result: Result<T, Error>) -> Self {
        result.map_or_else(
            |error| Self::Error {
                code: format!("{:?}", error.code()),
                reason: error.reason_name().into(),
                message: error.to_string(),
            },
            Self::Ok,
        )
    }
}

#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    filled: Notify,
}

#[derive(Default)]
struct State {
    answer: Option<String>,
    addressee: Option<(Arc<Letters>, u64)>,
}

#[pyclass(frozen, module = "stook._native")]
pub struct Call(Owned<(Arc<Slot>, AbortHandle, &'static Runtime)>);

impl Call {
    pub fn start<T: Serialize>(
        runtime: &'static Runtime,
        request: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Self {
        let slot = Arc::<Slot>::default();
        let filled = slot.clone();
        let task = runtime.tokio.spawn(async move {
            // Only an enum value of a newer server has no JSON form.
            let answer = serde_json::to_string(&Answer::from(request.await)).unwrap_or_else(|error| {
                let message = format!("cannot read the server's answer; upgrade this package: {error}");
                serde_json::json!({"error": {"code": "Internal", "reason": "UNREADABLE", "message": message}})
                    .to_string()
            });
            let mut state = lock(&filled.state);
            state.answer = Some(answer);
            if let Some((letters, ticket)) = state.addressee.take() {
                letters.post(ticket);
            }
            drop(state);
            filled.filled.notify_one();
        });
        Self(Owned::new((slot, task.abort_handle(), runtime)))
    }
}

#[pymethods]
impl Call {
    /// Takes the answer, waiting for it without the interpreter's lock for up to `seconds`.
    fn take(&self, py: Python<'_>, seconds: f64) -> PyResult<Option<String>> {
        let (slot, _, runtime) = self.0.get()?;
        let patience = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        if !patience.is_zero() && lock(&slot.state).answer.is_none() {
            py.detach(|| runtime.block_on(async { _ = timeout(patience, slot.filled.notified()).await }));
        }
        Ok(lock(&slot.state).answer.take())
    }

    /// Has `ticket` posted to `mailbox` once the answer is there.
    fn notify(&self, mailbox: &Mailbox, ticket: u64) -> PyResult<()> {
        let (mut state, letters) = (lock(&self.0.get()?.0.state), mailbox.0.get()?);
        match state.answer {
            Some(_) => letters.post(ticket),
            None => state.addressee = Some((letters.clone(), ticket)),
        }
        Ok(())
    }

    fn cancel(&self) -> PyResult<()> {
        self.0.get()?.1.abort();
        Ok(())
    }
}

/// Wakes an event loop for any number of calls through one descriptor, which is readable while it holds tickets.
#[pyclass(frozen, module = "stook._native")]
pub struct Mailbox(Owned<Arc<Letters>>);

struct Letters {
    tickets: Mutex<Vec<u64>>,
    bell: UnixStream,
    ear: UnixStream,
}

impl Letters {
    fn post(&self, ticket: u64) {
        let mut tickets = lock(&self.tickets);
        tickets.push(ticket);
        if tickets.len() == 1 {
            // Both ends are open and the buffer is empty, so this cannot fail.
            let _ = (&self.bell).write_all(&[0]);
        }
    }
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> PyResult<Self> {
        let (bell, ear) = UnixStream::pair()?;
        Ok(Self(Owned::new(Arc::new(Letters { tickets: Mutex::default(), bell, ear }))))
    }

    fn fileno(&self) -> PyResult<i32> {
        Ok(self.0.get()?.ear.as_raw_fd())
    }

    fn take(&self) -> PyResult<Vec<u64>> {
        let letters = self.0.get()?;
        let mut tickets = lock(&letters.tickets);
        if !tickets.is_empty() {
            (&letters.ear).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut tickets))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
