//! A real etcd on loopback, and a proxy that can cut it off. The fault tests of the binary use this too.

#![allow(dead_code, reason = "no test binary uses all of it")]

use std::{
    env, fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

pub struct EtcdCluster {
    pub members: Vec<Member>,
    peers: Vec<String>,
    folder: tempfile::TempDir,
}

pub struct Member {
    pub address: String,
    pub process: Child,
}

impl EtcdCluster {
    /// `None`, with a note, if etcd is not installed.
    pub fn start(size: usize) -> Option<Self> {
        Self::start_with(size, "http", &[])
    }

    pub fn start_with(size: usize, scheme: &str, flags: &[String]) -> Option<Self> {
        if !installed("etcd", "STOOK_TEST_ETCD") {
            return None;
        }
        // A port that was free may be taken by the time that etcd asks for it.
        let started = (0..3).find_map(|_| Self::try_start(size, scheme, flags));
        Some(started.expect("etcd did not start"))
    }

    fn try_start(size: usize, scheme: &str, flags: &[String]) -> Option<Self> {
        let ports: Vec<_> = (0..2 * size).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let addresses: Vec<_> = ports.into_iter().map(|port| port.local_addr().unwrap().to_string()).collect();
        let (clients, peers) = addresses.split_at(size);
        let all: Vec<_> = peers.iter().enumerate().map(|(n, peer)| format!("m{n}=http://{peer}")).collect();
        let mut cluster = Self { members: Vec::new(), peers: all, folder: tempfile::tempdir().unwrap() };
        for (client, peer) in clients.iter().zip(peers) {
            cluster.spawn(scheme, client, peer, flags);
        }
        cluster.await_members().then_some(cluster)
    }

    fn spawn(&mut self, scheme: &str, client: &str, peer: &str, flags: &[String]) {
        let n = self.members.len();
        let process = Command::new("etcd")
            .current_dir(&self.folder)
            .args([format!("--name=m{n}"), format!("--initial-cluster={}", self.peers.join(","))])
            .args(["listen", "advertise"].map(|role| format!("--{role}-client-urls={scheme}://{client}")))
            .args(["listen", "initial-advertise"].map(|role| format!("--{role}-peer-urls=http://{peer}")))
            .args(flags)
            .stdout(Stdio::null())
            .stderr(fs::File::create(self.folder.path().join(format!("m{n}.log"))).unwrap())
            .spawn();
        self.members.push(Member { address: client.into(), process: process.unwrap() });
    }

    fn await_members(&mut self) -> bool {
        let (size, deadline) = (self.members.len(), Instant::now() + Duration::from_secs(60));
        while !(0..size).all(|n| self.log(n).contains("ready to serve client requests")) {
            if Instant::now() > deadline || self.members.iter_mut().any(|m| m.process.try_wait().unwrap().is_some()) {
                (0..size).for_each(|n| eprintln!("{}", self.log(n)));
                return false;
            }
            thread::sleep(Duration::from_millis(50));
        }
        true
    }

    /// Adds a member that has no vote yet, and returns its address.
    pub fn add_learner(&mut self) -> String {
        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, peer] = ports.map(|port| port.local_addr().unwrap().to_string());
        let body = format!(r#"{{"peerURLs": ["http://{peer}"], "isLearner": true}}"#);
        let (mut socket, mut answer) = (TcpStream::connect(&self.members[0].address).unwrap(), String::new());
        write!(socket, "POST /v3/cluster/member/add HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("isLearner"), "{answer}");
        self.peers.push(format!("m{}=http://{peer}", self.members.len()));
        self.spawn("http", &client, &peer, &["--initial-cluster-state=existing".into()]);
        assert!(self.await_members());
        client
    }

    fn log(&self, member: usize) -> String {
        fs::read_to_string(self.folder.path().join(format!("m{member}.log"))).unwrap()
    }

    pub fn location(&self) -> String {
        format!("etcd://{}", self.members.iter().map(|member| &*member.address).collect::<Vec<_>>().join(","))
    }

    /// The member that leads etcd itself.
    pub fn raft_leader(&self) -> usize {
        let latest_term = |member: usize| {
            let log = self.log(member);
            let (_, rest) = log.rsplit_once("became leader at term ")?;
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        (0..self.members.len()).max_by_key(|member| latest_term(*member)).unwrap()
    }

    pub fn database_bytes(&self) -> u64 {
        size_of_file(&self.folder.path().join("m0.etcd/member/snap/db"))
    }
}

impl Member {
    /// `name` is as `kill -s` takes it.
    pub fn signal(&self, name: &str) {
        let line = format!("kill -s {name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn size_of_file(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

/// Whether `program` is on the PATH. If not, the test says that it is skipped, or fails if `setting` is `required`.
pub fn installed(program: &str, setting: &str) -> bool {
    let found = Command::new(program).arg("--version").output().is_ok();
    if !found {
        skip(&format!("`{program}` is not on the PATH"), setting);
    }
    found
}

pub fn skip(why: &str, setting: &str) {
    assert!(env::var(setting).as_deref() != Ok("required"), "{why}, and {setting} is `required`");
    // The test harness hides what `eprintln!` writes.
    let _ = writeln!(io::stderr(), "SKIPPED {}: {why}", thread::current().name().unwrap_or("a test"));
}

/// Forwards TCP. While it is cut it holds every byte back, as a network does that loses packets, and delivers them late.
pub struct Proxy {
    pub address: String,
    cut: Arc<AtomicBool>,
}

impl Proxy {
    pub fn to(target: &str) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_owned());
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), cut: Arc::default() };
        let cut = proxy.cut.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&target) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, cut) = (from.try_clone().unwrap(), to.try_clone().unwrap(), cut.clone());
                    thread::spawn(move || forward(from, to, &cut));
                }
            }
        });
        proxy
    }

    pub fn set_cut(&self, cut: bool) {
        self.cut.store(cut, Ordering::SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set_cut(false);
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, cut: &AtomicBool) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        while cut.load(Ordering::SeqCst) {
            thread::sleep(Duration::from_millis(20));
        }
        if length == 0 || to.write_all(&buffer[..length]).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
