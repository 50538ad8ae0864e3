//! The callers. Each creates a group, sees it placed, removes it, and starts again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::bail;
use hdrhistogram::Histogram;
use stook_api::v1::{Group, GroupSpec, GroupState, Verdict};
use stook_client::{Client, by_id};
use tokio::task::JoinSet;

use crate::progress;

/// How long a group may wait for other callers' groups to go.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Load {
    pub clients: Vec<Client>,
    pub callers: u32,
    pub batch: Option<u32>,
    pub mix: Arc<[GroupSpec]>,
}

pub struct Measured {
    pub cycles: u64,
    pub elapsed: Duration,
    /// Microseconds from the create call until the group, or the whole batch, is placed.
    pub latency: Histogram<u64>,
}

impl Load {
    /// Each caller does at least one cycle. The time runs until the last has finished.
    pub async fn run(&self, label: &'static str, length: Duration) -> anyhow::Result<Measured> {
        let bar = progress::bar(label, length.as_millis() as u64);
        let (start, next) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let mut callers = JoinSet::new();
        for client in self.clients.iter().cycle().take(self.callers as usize) {
            let caller =
                Caller { client: client.clone(), batch: self.batch, mix: self.mix.clone(), next: next.clone() };
            callers.spawn(caller.run(start + length));
        }
        let mut latency = histogram();
        while !callers.is_empty() {
            if let Ok(Some(finished)) = tokio::time::timeout(Duration::from_millis(200), callers.join_next()).await {
                latency += finished??;
            }
            bar.set_position(start.elapsed().as_millis() as u64);
        }
        Ok(Measured { cycles: latency.len() * u64::from(self.batch.unwrap_or(1)), elapsed: start.elapsed(), latency })
    }
}

pub fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are within the histogram's range")
}

struct Caller {
    client: Client,
    batch: Option<u32>,
    mix: Arc<[GroupSpec]>,
    next: Arc<AtomicUsize>,
}

impl Caller {
    async fn run(self, end: Instant) -> anyhow::Result<Histogram<u64>> {
        let mut latency = histogram();
        while latency.is_empty() || Instant::now() < end {
            let took = match self.batch {
                None => self.single_cycle().await?,
                Some(size) => self.batch_cycle(size).await?,
            };
            latency.record(took.as_micros() as u64)?;
        }
        Ok(latency)
    }

    fn next_spec(&self) -> GroupSpec {
        self.mix[self.next.fetch_add(1, Ordering::Relaxed) % self.mix.len()].clone()
    }

    async fn single_cycle(&self) -> anyhow::Result<Duration> {
        let start = Instant::now();
        let id = self.placed(self.client.create_group(self.next_spec()).await?).await?;
        let took = start.elapsed();
        self.client.remove_group(by_id(id)).await?;
        Ok(took)
    }

    async fn batch_cycle(&self, size: u32) -> anyhow::Result<Duration> {
        let (start, mut placed) = (Instant::now(), Vec::new());
        for group in self.client.create_groups((0..size).map(|_| self.next_spec()).collect()).await {
            placed.push(by_id(self.placed(group?).await?));
        }
        let took = start.elapsed();
        self.client.remove_groups(placed).await.into_iter().try_for_each(|removed| removed.map(drop))?;
        Ok(took)
    }

    async fn placed(&self, mut group: Group) -> anyhow::Result<String> {
        if group.state() == GroupState::Pending && group.verdict() != Verdict::Never {
            group = self.client.wait_group(by_id(group.id), Some(PATIENCE)).await?;
        }
        if group.state() != GroupState::Created {
            bail!("a group was not placed: {}", group.explanation);
        }
        Ok(group.id)
    }
}
