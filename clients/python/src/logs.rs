//! A read of a job's output.

use std::sync::Arc;

use pyo3::prelude::*;
use stook_client::{Client, v1};
use tokio::sync::Mutex;

use crate::{call::Call, process::Owned, runtime::Runtime};

struct Read {
    client: Client,
    request: v1::ReadLogsRequest,
    /// Opened by the first call.
    stream: Mutex<Option<stook_client::LogStream>>,
}

#[pyclass(frozen, module = "stook._native")]
pub struct LogStream(Owned<(Arc<Read>, &'static Runtime)>);

impl LogStream {
    pub fn new(client: Client, request: v1::ReadLogsRequest, runtime: &'static Runtime) -> Self {
        Self(Owned::new((Arc::new(Read { client, request, stream: Mutex::default() }), runtime)))
    }
}

#[pymethods]
impl LogStream {
    /// Answers with the next response, or with nothing at the end.
    fn next(&self) -> PyResult<Call> {
        let (read, runtime) = self.0.get()?.clone();
        Ok(Call::start(runtime, async move {
            match &mut *read.stream.lock().await {
                Some(stream) => stream.next().await,
                unopened => unopened.insert(read.client.read_logs(read.request.clone()).await?).next().await,
            }
        }))
    }
}
