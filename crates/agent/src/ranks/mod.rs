//! Runs the ranks of jobs, as the server orders. `proto/stook/v1/runners.proto` has the rules.
//!
//! The agent only relays. What runs and what has ended is the keeper's to know, so this process may die at any moment.

mod desk;
mod launch;
mod reads;
mod trust;
mod users;

use std::{convert::Infallible, io, path::PathBuf, process::Command, time::Duration};

use stook_client::{
    Client, Code, Error, unique_id,
    v1::{self, Hello, WorkRequest},
};
pub use stook_runner::{CgroupChoice, keep, messages::LogLimits};
use stook_runner::{
    Link, User, WorkFolder,
    messages::{News, Orders},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use self::desk::Desk;
use crate::{Reports, heartbeat};

/// The note in the work folder that says whose ranks it has.
const CLUSTER: &str = "cluster";
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Settings {
    pub work_dir: PathBuf,
    pub log_limits: LogLimits,
    /// Gives the command line of a process that calls [`keep`]. `None` if something else starts the keeper.
    pub keeper: Option<Box<dyn Fn() -> Command>>,
    /// Without TLS the agent cannot tell who the server is, and obeys only one of its own user or root.
    pub tls: bool,
    /// Reads what a lease allows.
    pub allowance: fn(&v1::Lease) -> Allowance,
}

/// 0 where the lease has none of it.
pub struct Allowance {
    pub millicpus: u64,
    pub memory_bytes: u64,
}

/// An agent that runs jobs.
pub struct Runner {
    settings: Settings,
    folder: WorkFolder,
    link: Link,
    desk: Desk,
    offer: watch::Sender<v1::Runner>,
}

/// Why a stream ended.
enum Break {
    Server(Error),
    Keeper(io::Error),
    /// The node takes no jobs, and says this.
    Problem(String),
    /// The work folder has been made anew.
    NewEpoch,
}

impl Runner {
    /// Takes the work folder, and reaches or starts its keeper.
    pub async fn open(settings: Settings) -> io::Result<Self> {
        let folder = WorkFolder::open(&settings.work_dir)?;
        let (link, news) = reach_keeper(&folder, &settings).await?;
        let user = User::own()?.map_or_else(|| rustix::process::geteuid().as_raw().to_string(), |user| user.name);
        tracing::info!("running jobs as {user} in {}", news.isolation);
        let offer = watch::Sender::new(v1::Runner { user, isolation: news.isolation, problem: String::new() });
        Ok(Self { desk: Desk::new(news.tasks, settings.allowance), settings, folder, link, offer })
    }

    /// As [`crate::report`] for the one node of `reports`, and runs that node's jobs.
    pub async fn serve(mut self, client: Client, mut reports: Reports) -> stook_client::Result<Infallible> {
        let (node, incarnation) = (reports.borrow()[0].name.clone(), unique_id());
        // Before the first report, or a job could be placed here that this agent will not run.
        if !self.settings.tls {
            self.complain(trust::check_server(&client.address()).await.err().unwrap_or_default());
        }
        let (cluster, mut offer) = (watch::Sender::new(String::new()), self.offer.subscribe());
        let merged = watch::Sender::new(Vec::new());
        let (mut cluster_id, with_offer) = (cluster.subscribe(), merged.subscribe());
        let merge = async {
            loop {
                let runner = Some(offer.borrow_and_update().clone());
                merged.send_replace(vec![v1::NodeReport { runner, ..reports.borrow_and_update()[0].clone() }]);
                tokio::select! {
                    Ok(()) = reports.changed() => {}
                    _ = offer.changed() => {}
                }
            }
        };
        let work = async {
            let cluster_id = cluster_id.wait_for(|id| !id.is_empty()).await.map(|id| id.clone()).unwrap_or_default();
            self.work(&client, Hello { node, incarnation: incarnation.clone(), cluster_id, epoch: String::new() }).await
        };
        tokio::select! {
            biased;
            never = merge => never,
            failure = heartbeat::report_as(client.clone(), with_offer, incarnation.clone(), cluster) => failure,
            never = work => Ok(never),
        }
    }

    /// Opens one stream after another. The heartbeats tell of outages, and give up where that is right.
    async fn work(&mut self, client: &Client, hello: Hello) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(cause) = self.stream(client, hello.clone()).await;
            self.desk.stream_ended(&mut self.link);
            pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
            match cause {
                Break::Server(error @ Error::Refused { code, .. })
                    if code != Code::NotFound && pause == LONGEST_PAUSE =>
                {
                    self.complain(format!("the server refuses its agent: {error}"));
                }
                Break::Server(error) => tracing::debug!("no orders: {error}"),
                Break::Problem(problem) => self.complain(problem),
                Break::NewEpoch => tracing::warn!("the work folder was removed, and has been made again"),
                Break::Keeper(error) => {
                    tracing::error!("{error}; its jobs start again elsewhere or here");
                    self.replace_keeper().await;
                }
            }
            sleep(pause).await;
        }
    }

    async fn replace_keeper(&mut self) {
        loop {
            if self.folder.is_removed()
                && let Ok(folder) = WorkFolder::open(&self.settings.work_dir)
            {
                self.folder = folder;
            }
            match reach_keeper(&self.folder, &self.settings).await {
                Ok((link, news)) => {
                    (self.link, self.desk) = (link, Desk::new(news.tasks, self.settings.allowance));
                    return self.offer.send_modify(|offer| offer.isolation = news.isolation);
                }
                Err(error) => self.complain(format!("its work folder cannot be used: {error}")),
            }
            sleep(LONGEST_PAUSE).await;
        }
    }

    async fn stream(&mut self, client: &Client, hello: Hello) -> Result<Infallible, Break> {
        if !self.folder.is_removed() {
            self.join_cluster(&hello.cluster_id).await?;
        }
        let cluster_id = hello.cluster_id.clone();
        let hello = Hello { epoch: self.folder.epoch().into(), ..hello };
        let first = WorkRequest { hello: Some(hello), ranks: self.desk.whole_state(), logs: Vec::new() };
        let (mut stream, orders) = client.open_work(|| first.clone()).await.map_err(Break::Server)?;
        if !self.settings.tls {
            trust::check_server(stream.address()).await.map_err(Break::Problem)?;
        }
        self.desk.obey(orders);

        let requests = stream.requests.clone();
        loop {
            let is_removed = self.folder.is_removed();
            if is_removed && !self.desk.any_runs() {
                let renewed = self.renew_folder(&cluster_id).await;
                renewed.map_err(|error| Break::Problem(format!("its work folder cannot be made again: {error}")))?;
                // The next greeting then has these ranks, and the new epoch costs them nothing.
                self.desk.pass_on(&mut self.link);
                return Err(Break::NewEpoch);
            }
            self.desk.pass_on(&mut self.link);
            let (stuck_at, is_stuck) =
                self.desk.stuck_at().map_or((None, false), |time| (Some(time), time <= Instant::now()));
            self.complain(match () {
                () if is_stuck => "processes of an earlier job cannot be killed".into(),
                () if is_removed => "its work folder was removed, and is made again once its jobs have ended".into(),
                () => String::new(),
            });
            tokio::select! {
                biased;
                Ok(slot) = requests.reserve(), if self.desk.has_news() => slot.send(self.desk.news()),
                orders = stream.next() => self.desk.obey(orders.map_err(Break::Server)?),
                news = self.link.next() => self.desk.hear(news.map_err(Break::Keeper)?),
                () = self.desk.users.next_answer() => {}
                () = sleep_until(stuck_at.unwrap_or_else(Instant::now)), if stuck_at.is_some() && !is_stuck => {}
            }
        }
    }

    /// The old keeper leaves, as it has no task and loses its agent.
    async fn renew_folder(&mut self, cluster_id: &str) -> io::Result<()> {
        let folder = WorkFolder::open(&self.settings.work_dir)?;
        folder.remember(CLUSTER, cluster_id)?;
        self.link.close().await;
        (self.link, self.folder) = (reach_keeper(&folder, &self.settings).await?.0, folder);
        Ok(())
    }

    /// An agent that is pointed at the wrong server by mistake must not kill its jobs for being unknown there.
    async fn join_cluster(&mut self, cluster_id: &str) -> Result<(), Break> {
        let known = self.folder.recall(CLUSTER);
        if known.as_deref() == Some(cluster_id) {
            return Ok(());
        }
        while known.is_some() && self.desk.any_runs() {
            self.complain("it waits for jobs of another cluster to end".into());
            self.desk.hear(self.link.next().await.map_err(Break::Keeper)?);
        }
        // Every cluster counts its ids from 1, so an old end or log would pass for a new job's.
        self.link.send(&Orders { clear: true, ..Orders::default() });
        self.desk = Desk::new(Vec::new(), self.settings.allowance);
        let joined = self.folder.begin_epoch().and_then(|()| self.folder.remember(CLUSTER, cluster_id));
        joined.map_err(|error| Break::Problem(format!("its work folder cannot be written: {error}")))
    }

    /// An empty problem is none.
    fn complain(&self, problem: String) {
        // The server takes only short, plain text.
        let problem: String = problem.chars().filter(|c| c.is_ascii_graphic() || *c == ' ').take(300).collect();
        self.offer.send_if_modified(|offer| {
            let is_new = offer.problem != problem;
            if is_new && !problem.is_empty() {
                tracing::error!("this node takes no jobs: {problem}");
            }
            offer.problem = problem;
            is_new
        });
    }
}

async fn reach_keeper(folder: &WorkFolder, settings: &Settings) -> io::Result<(Link, News)> {
    let (mut link, news) = Link::open(folder, settings.keeper.as_deref()).await?;
    link.send(&Orders { log_limits: Some(settings.log_limits), ..Orders::default() });
    Ok((link, news))
}
