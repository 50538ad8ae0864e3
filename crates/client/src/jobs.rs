//! The output of jobs. A job is submitted, waited for and removed as any group is.

use stook_api::{method, v1};

use crate::{Client, Result, by_id, watch::Resumable};

/// Whether the group is removed and, if it is a job, has its exit status.
pub fn has_ended(group: &v1::Group) -> bool {
    group.state() == v1::GroupState::Removed && group.job.as_ref().is_none_or(|job| job.exit_status.is_some())
}

/// Carries on, without gap or repeat, across lost connections and changes of leader.
pub struct LogStream {
    stream: Resumable<v1::ReadLogsRequest, v1::ReadLogsResponse>,
    is_done: bool,
}

impl LogStream {
    /// The first and the last response have the job as it then stood. After
    /// [`Error::Unreachable`](crate::Error::Unreachable) it may be called again.
    pub async fn next(&mut self) -> Result<Option<v1::ReadLogsResponse>> {
        if self.is_done {
            return Ok(None);
        }
        let response = self.stream.next().await?;
        let request = &mut self.stream.request;
        if let Some(group) = &response.group {
            // The name may pass to another group meanwhile.
            request.group = Some(by_id(&group.id));
        }
        if response.next_offset > 0 {
            request.offsets.insert(response.node.clone(), response.next_offset);
        }
        self.is_done = response.last;
        Ok(Some(response))
    }
}

impl Client {
    pub async fn read_logs(&self, request: v1::ReadLogsRequest) -> Result<LogStream> {
        Ok(LogStream { stream: Resumable::open(self, method::READ_LOGS, request).await?, is_done: false })
    }
}
