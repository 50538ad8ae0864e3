//! The `Agents` service: one heartbeat stream to the leader.

use stook_api::{
    method,
    v1::{HeartbeatRequest, HeartbeatResponse},
};
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, Streaming, codegen::http::uri::PathAndQuery};
use tonic_prost::ProstCodec;

use crate::{
    Client, Error, Result,
    call::{SLOW, ready},
    error,
};

pub struct HeartbeatStream {
    /// Holds one message, so that a slow server gets no backlog of old heartbeats.
    pub requests: mpsc::Sender<HeartbeatRequest>,
    responses: Streaming<HeartbeatResponse>,
    address: String,
}

impl HeartbeatStream {
    /// The server's next news. After an error, open another stream.
    pub async fn next(&mut self) -> Result<HeartbeatResponse> {
        match self.responses.message().await.and_then(expect_message) {
            Err(status) if error::is_transient(&status) => {
                Err(Error::Unreachable { addresses: self.address.clone(), cause: error::cause(&status) })
            }
            answer => Ok(answer?),
        }
    }
}

impl Client {
    /// Opens a stream and returns it with the answer to its first message, which is made anew for each try.
    pub async fn open_heartbeat(
        &self,
        mut first: impl FnMut() -> HeartbeatRequest,
    ) -> Result<(HeartbeatStream, HeartbeatResponse)> {
        self.retry(SLOW, |mut grpc| {
            let (requests, receiver) = mpsc::channel(1);
            let request = self.request(tokio_stream::once(first()).chain(ReceiverStream::new(receiver)));
            let address = self.address();
            async move {
                ready(&mut grpc).await?;
                let path = PathAndQuery::from_static(method::HEARTBEAT.path);
                let mut responses = grpc.streaming(request, path, ProstCodec::default()).await?.into_inner();
                let answer = responses.message().await.and_then(expect_message)?;
                Ok((HeartbeatStream { requests, responses, address }, answer))
            }
        })
        .await
    }
}

fn expect_message(message: Option<HeartbeatResponse>) -> Result<HeartbeatResponse, Status> {
    message.ok_or_else(|| Status::unavailable("the server closed the stream"))
}
