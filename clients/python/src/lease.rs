//! A lease that is being renewed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use pyo3::prelude::*;
use stook_client::{HeldLease, LeaseState};
use tokio::{sync::OnceCell, time};

use crate::{call::Call, connection::timeout, process::Owned, runtime::Runtime};

/// Empty until the lease is granted.
type Held = Arc<OnceCell<HeldLease>>;

#[pyclass(frozen, module = "stook._native")]
pub struct LeaseHandle(Owned<(Held, &'static Runtime)>);

impl LeaseHandle {
    pub fn new(held: Held, runtime: &'static Runtime) -> Self {
        Self(Owned::new((held, runtime)))
    }
}

#[pymethods]
impl LeaseHandle {
    /// Once the lease is no longer held: why, and the seconds left in which to stop.
    fn revocation(&self) -> PyResult<Option<(String, f64)>> {
        Ok(match self.0.get()?.0.get().map_or(LeaseState::Ended, HeldLease::state) {
            LeaseState::Held => None,
            LeaseState::Revoked { message, deadline } => {
                Some((message, (deadline - time::Instant::now()).as_secs_f64()))
            }
            LeaseState::Ended => Some(("the lease has ended".into(), 0.0)),
        })
    }

    /// The variables that `stook exec` would set. For a lease with GPUs it asks the driver.
    fn environment(&self, python: Python<'_>) -> PyResult<BTreeMap<&'static str, String>> {
        let lease = self.0.get()?.0.get().map(HeldLease::lease);
        let variables = python.detach(|| lease.map(stook_agent::environment).unwrap_or_default());
        Ok(variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }

    /// Answers once the lease is no longer held, or the time is up.
    fn wait(&self, seconds: Option<f64>) -> PyResult<Call> {
        let (held, runtime) = self.0.get()?.clone();
        Ok(Call::start(runtime, async move {
            if let Some(held) = held.get() {
                let _ = time::timeout(timeout(seconds).unwrap_or(Duration::MAX), held.lost()).await;
            }
            Ok(())
        }))
    }

    fn release(&self) -> PyResult<Call> {
        let (held, runtime) = self.0.get()?.clone();
        Ok(Call::start(runtime, async move {
            match held.get() {
                Some(held) => held.release().await,
                None => Ok(()),
            }
        }))
    }
}
