//! The server under test. It is a process of its own, so its memory and CPU time are its alone.

use std::{
    env, fs,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail};
use stook_client::{Client, Options};
use stook_core::PlacementPolicy;
use stook_store::{Etcd, Location};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tempfile::TempDir;

use crate::{flags, output};

pub struct Server {
    child: Child,
    folder: TempDir,
    address: String,
    settings: Vec<String>,
}

#[derive(Default)]
pub struct Footprint {
    pub memory_mib: f64,
    pub cpu: Duration,
}

impl Server {
    pub async fn start(policy: PlacementPolicy, hold_after: Duration, etcd: Option<&Etcd>) -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("stook-bench-").context("cannot make a temporary folder")?;
        let store = match etcd {
            // A prefix of its own keeps the load away from a real cluster's state.
            Some(etcd) => {
                let prefix = format!("{}-bench-{}", etcd.prefix, stook_client::unique_id());
                output::note(&format!("To remove this run's keys afterwards: etcdctl del --prefix {prefix}:"));
                Location::Etcd(Etcd { prefix, ..etcd.clone() })
            }
            None => Location::Folder(folder.path().join("data")),
        };
        let (policy, hold_after) = (flags::policy_name(policy), hold_after.as_secs());
        let settings =
            vec![format!("--store={store}"), format!("--policy={policy}"), format!("--hold-after={hold_after}")];
        let child = Self::spawn(&folder, "127.0.0.1:0", &settings)?;
        let mut server = Self { child, folder, address: String::new(), settings };
        server.await_listening().await?;
        Ok(server)
    }

    /// Kills it, and starts it again at the same address.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        self.child = Self::spawn(&self.folder, &std::mem::take(&mut self.address), &self.settings)?;
        self.await_listening().await
    }

    fn spawn(folder: &TempDir, address: &str, settings: &[String]) -> anyhow::Result<Child> {
        let mut command = Command::new(env::current_exe()?);
        let is_setting = |name: &str| name.starts_with("STOOK_") && !name.starts_with("STOOK_ETCD_");
        for (name, _) in env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.args(["serve", "--listen", address, "--http", "off"]).args(settings);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(folder.path().join("log"))?);
        stook_agent::job::die_with_this_thread(&mut command);
        Ok(command.spawn()?)
    }

    async fn await_listening(&mut self) -> anyhow::Result<()> {
        while self.address.is_empty() {
            tokio::time::sleep(Duration::from_millis(2)).await;
            self.check_alive()?;
            self.address = self.logged_address().unwrap_or_default();
        }
        Ok(())
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn logged_address(&self) -> Option<String> {
        let log = self.log();
        let (line, _) = log.split_once("listening on ")?.1.split_once('\n')?;
        line.split([' ', ',', ';']).next().map(String::from)
    }

    pub fn check_alive(&mut self) -> anyhow::Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the server ended ({status}): {}", self.log().lines().last().unwrap_or_default()),
            None => Ok(()),
        }
    }

    /// Each has a connection of its own.
    pub fn client(&self) -> stook_client::Result<Client> {
        Client::new(&Options::new(&self.address))
    }

    pub fn footprint(&self) -> Footprint {
        let pid = Pid::from_u32(self.child.id());
        let read = |mut system: System| {
            let wanted = ProcessRefreshKind::nothing().with_memory().with_cpu().without_tasks();
            let _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted);
            system.process(pid).map(|process| Footprint {
                memory_mib: process.memory() as f64 / f64::from(1 << 20),
                cpu: Duration::from_millis(process.accumulated_cpu_time()),
            })
        };
        System::new().ok().and_then(read).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
