//! Accepts connections and serves HTTP on them. tonic's own server cannot change its certificate while it runs.

use std::{convert::Infallible, error::Error, io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures_util::FutureExt;
use hyper::{
    Request, Response,
    body::{Body, Incoming},
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use stook_api::batching::Traffic;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::either::Either;

use super::{Certificate, lobby::Lobby};
use crate::{access::Door, limits, tasks::Tasks};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Every agent reconnects at once after a restart.
const BACKLOG: u32 = 8192;

#[derive(Debug, Clone, Copy)]
pub struct Port {
    /// The setting that chooses its address.
    flag: &'static str,
    lobby_places: usize,
    streams: u32,
}

impl Port {
    pub const GRPC: Self =
        Self { flag: "--listen", lobby_places: limits::UNNAMED_CONNECTIONS, streams: limits::CALLS_PER_CONNECTION };
    /// Its connections never leave the lobby, as browsers and scrapers simply connect again.
    pub const HTTP: Self =
        Self { flag: "--http", lobby_places: limits::HTTP_CONNECTIONS, streams: limits::REQUESTS_PER_HTTP_CONNECTION };
}

pub struct Listener {
    port: Port,
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr, port: Port) -> anyhow::Result<Self> {
        let flag = port.flag;
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            io::Result::Ok(Self { port, address: socket.local_addr()?, socket })
        };
        match bind() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                bail!(
                    "{address} is already in use, perhaps by another stook server; choose another address with {flag}"
                )
            }
            outcome => outcome.with_context(|| format!("cannot listen on {address} ({flag})")),
        }
    }

    pub async fn serve<S, B>(self, service: S, door: Door, certificate: Option<Arc<Certificate>>, tasks: Tasks)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send + 'static>,
        S: Clone + Send + 'static,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let (lobby, streams) = (Lobby::new(self.port.lobby_places), self.port.streams);
        let accept = async || {
            lobby.make_room().await;
            self.socket.accept().await
        };
        for number in 0.. {
            let Some(accepted) = tasks.stopping.run_until_cancelled(accept()).await else { return };
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                // Most likely the server is out of files.
                Err(_) if lobby.dismiss_oldest() => {
                    sleep(Duration::from_millis(1)).await;
                    continue;
                }
                Err(error) => {
                    tracing::error!("cannot accept a connection on {}: {error}", self.address);
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let (service, certificate, stopping) = (service.clone(), certificate.clone(), tasks.stopping.child_token());
            let (door, guest) = (door.clone(), lobby.enter(number));
            let dismissed = guest.dismissed.clone();
            let serve = async move {
                let Some(peer) = stopping.run_until_cancelled(door.meet(&stream)).await else { return };
                let traffic = &Traffic::default();
                let service = service_fn(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(peer.clone());
                    request.extensions_mut().insert(guest.clone());
                    let open = traffic.open_call();
                    service.call(request).inspect(|_| drop(open))
                });
                let stream = timeout(HANDSHAKE_TIME, handshake(stream, certificate));
                let Some(Ok(Ok(stream))) = stopping.run_until_cancelled(stream).await else { return };
                let protocol = protocol(streams);
                let mut connection = pin!(protocol.serve_connection(TokioIo::new(stream), service));
                if stopping.run_until_cancelled(traffic.drive(connection.as_mut())).await.is_none() {
                    connection.as_mut().graceful_shutdown();
                    _ = connection.await;
                }
            };
            tasks.spawn(dismissed.run_until_cancelled_owned(serve).map(drop));
        }
    }
}

async fn handshake(
    stream: TcpStream,
    certificate: Option<Arc<Certificate>>,
) -> io::Result<impl AsyncRead + AsyncWrite> {
    stream.set_nodelay(true)?;
    Ok(match certificate {
        Some(certificate) => Either::Left(Box::new(certificate.acceptor().accept(stream).await?)),
        None => Either::Right(stream),
    })
}

fn protocol(streams: u32) -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .initial_connection_window_size(8 << 20)
        .max_concurrent_streams(streams)
        // For each stream, and outside its caller's budget.
        .max_send_buf_size(32 << 10)
        // A client that gives up on many calls at once must keep its connection.
        .max_pending_accept_reset_streams(4096);
    builder
}
