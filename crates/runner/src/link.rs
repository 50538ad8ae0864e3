//! The agent's end of its connection to the keeper.

use std::{
    fs::{self, File},
    io,
    process::{Command, Stdio},
    time::Duration,
};

use bytes::BytesMut;
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::Child,
    time::{Instant, sleep},
};

use crate::{
    WorkFolder,
    folder::SOCKET,
    messages::{News, Orders, take},
};

const PATIENCE: Duration = Duration::from_secs(30);
const ERRORS: &str = "keeper.errors";

pub struct Link {
    stream: UnixStream,
    inbox: BytesMut,
    outbox: BytesMut,
    /// Tokio reaps it once this is dropped.
    _keeper: Option<Child>,
}

impl Link {
    /// Reaches the folder's keeper, and returns its first news too.
    ///
    /// Where there is none, `starter` gives the command line of a process that calls [`crate::keep`]. Without a starter
    /// this waits a while for one that somebody else starts.
    pub async fn open(folder: &WorkFolder, starter: Option<&dyn Fn() -> Command>) -> io::Result<(Self, News)> {
        let (give_up, mut pause, mut keeper) = (Instant::now() + PATIENCE, Duration::from_millis(1), None::<Child>);
        while Instant::now() < give_up {
            if let Ok(stream) = UnixStream::connect(folder.path(SOCKET)).await {
                let mut link = Self { stream, inbox: BytesMut::new(), outbox: BytesMut::new(), _keeper: None };
                // This fails if the keeper was just leaving.
                if let Ok(news) = link.next().await {
                    return Ok((Self { _keeper: keeper, ..link }, news));
                }
            }
            match (keeper.as_mut().map(Child::try_wait).transpose()?, starter) {
                (Some(Some(status)), _) if !status.success() => {
                    let said = fs::read_to_string(folder.path(ERRORS)).unwrap_or_default();
                    return Err(io::Error::other(format!("the keeper did not start ({status}): {}", said.trim())));
                }
                (None | Some(Some(_)), Some(starter)) => keeper = Some(start(starter(), folder)?),
                _ => {}
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_millis(200));
        }
        Err(io::Error::other("no keeper answers there"))
    }

    /// The orders leave now if the socket has room, and else while [`Self::next`] is awaited.
    pub fn send(&mut self, orders: &Orders) {
        orders.encode_length_delimited(&mut self.outbox).expect("the buffer grows");
        if let Ok(sent) = self.stream.try_write(&self.outbox) {
            drop(self.outbox.split_to(sent));
        }
    }

    /// A keeper without tasks then leaves.
    pub async fn close(&mut self) {
        let _ = self.stream.shutdown().await;
    }

    /// Fails once the keeper has gone. Cancelling it loses nothing.
    pub async fn next(&mut self) -> io::Result<News> {
        let (mut reader, mut writer) = self.stream.split();
        loop {
            if let Some(news) = take(&mut self.inbox)? {
                return Ok(news);
            }
            self.inbox.reserve(16 << 10);
            let moved = tokio::select! {
                read = reader.read_buf(&mut self.inbox) => read?,
                written = writer.write_buf(&mut self.outbox), if !self.outbox.is_empty() => written?,
            };
            if moved == 0 {
                return Err(io::Error::other("the keeper has ended"));
            }
        }
    }
}

/// The keeper gets none of the agent's variables, which may hold its token, and none of its streams, whose readers would
/// wait for the last job.
fn start(mut keeper: Command, folder: &WorkFolder) -> io::Result<Child> {
    let loader = std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path));
    let stated: Vec<_> =
        keeper.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect();
    keeper.env_clear().envs(loader).envs(stated);
    keeper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(folder.path(ERRORS))?);
    tokio::process::Command::from(keeper).spawn()
}
