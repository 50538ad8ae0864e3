//! `--busy`: what a bystander feels of a full cluster with a deep queue, and of a restart in it.

use std::{
    iter,
    time::{Duration, Instant},
};

use serde::Serialize;
use stook_api::v1::{AcquireLeaseRequest, GroupSpec, NodeReport};
use stook_client::{Client, by_id};

use super::{
    load::{Load, histogram},
    report::Latency,
    scene::{group, pairs, scattered},
    server::Server,
};
use crate::{
    progress,
    render::{counted, facts, paragraphs},
};

/// So that holds come due within a short run.
pub const HOLD_AFTER: Duration = Duration::from_secs(1);
const BETWEEN_ENDS: Duration = Duration::from_millis(50);
const BETWEEN_RENEWALS: Duration = Duration::from_millis(2);

#[derive(Serialize)]
pub struct Report {
    nodes: u32,
    running: u32,
    waiting: u32,
    jobs_ended: u32,
    /// From the create call until the group is placed.
    quiet: Latency,
    busy: Latency,
    renewals: Latency,
    restart_to_answer_ms: f64,
    restart_to_placement_ms: f64,
}

pub fn node(index: u32) -> NodeReport {
    NodeReport {
        name: format!("node-{index}"),
        resources: pairs([("CPU", "96".into()), ("GPU", "8".into()), ("memory", "768GiB".into())]),
        labels: pairs([("rack", format!("r{}", index / 20))]),
        ..Default::default()
    }
}

/// Nearly every job differs from all others, in its memory and its time limit.
fn job(number: u32, (gpus, count): (u32, u32)) -> GroupSpec {
    let draw = |salt, bound| scattered(number, salt, bound);
    let memory = format!("{}MiB", gpus * (16_000 + draw(0, 76_000)));
    GroupSpec {
        priority: [0, 0, 0, 1, 1, 2][draw(1, 6) as usize],
        preemptible: draw(2, 10) < 3,
        max_runtime: (draw(3, 5) > 0).then(|| Duration::from_mins(240 + u64::from(draw(4, 2_640))).into()),
        within: if count > 1 && draw(5, 2) == 0 { "rack".into() } else { String::new() },
        ..group(pairs([("GPU", gpus.to_string()), ("CPU", (8 * gpus).to_string()), ("memory", memory)]), count)
    }
}

fn arrival(number: u32) -> GroupSpec {
    job(number, [(1, 1), (1, 1), (1, 1), (2, 1), (4, 1), (8, 1), (8, 2), (8, 8)][scattered(number, 6, 8) as usize])
}

async fn create(client: &Client, specs: Vec<GroupSpec>) -> anyhow::Result<Vec<String>> {
    let mut ids = Vec::new();
    for specs in specs.chunks(1_000) {
        for group in client.create_groups(specs.to_vec()).await {
            ids.push(group?.id);
        }
    }
    Ok(ids)
}

/// The `bystander` asks for no GPU, so it always fits.
pub async fn measure(server: &mut Server, bystander: &Load, nodes: u32, length: Duration) -> anyhow::Result<Report> {
    let (client, renewer) = (server.client()?, server.client()?);
    let quiet = bystander.run("On the empty cluster", length / 4).await?;

    let spinner = progress::spinner("Filling the cluster and the queue");
    let sizes = [8, 4, 2, 1].into_iter().flat_map(|gpus| iter::repeat_n((gpus, 1), (2 * nodes / gpus) as usize));
    let mut jobs = create(&client, sizes.zip(0..).map(|(size, number)| job(number, size)).collect()).await?;
    let first = jobs.len() as u32;
    create(&client, (first..first + nodes).map(arrival).collect()).await?;
    let lease =
        AcquireLeaseRequest { node: node(0).name, resources: pairs([("CPU", "1".into())]), ..Default::default() };
    let lease = renewer.acquire_lease(lease).await?.id;
    tokio::time::sleep(HOLD_AFTER).await;
    drop(spinner);

    let end = Instant::now() + length;
    let churn = async {
        let mut ended = 0;
        while Instant::now() < end && !jobs.is_empty() {
            client.remove_group(by_id(jobs.swap_remove(scattered(ended, 7, jobs.len() as u32) as usize))).await?;
            client.create_group(arrival(first + nodes + ended)).await?;
            ended += 1;
            tokio::time::sleep(BETWEEN_ENDS).await;
        }
        anyhow::Ok(ended)
    };
    let renewals = async {
        let mut latency = histogram();
        while latency.is_empty() || Instant::now() < end {
            let began = Instant::now();
            renewer.renew_lease(&lease, Duration::ZERO).await?;
            latency.record(began.elapsed().as_micros() as u64)?;
            tokio::time::sleep(BETWEEN_RENEWALS).await;
        }
        Ok(latency)
    };
    let (busy, jobs_ended, renewals) = tokio::try_join!(bystander.run("On the busy cluster", length), churn, renewals)?;

    let began = Instant::now();
    server.restart().await?;
    let client = server.client()?;
    let status = client.status().await?;
    let to_answer = began.elapsed();
    Load { clients: vec![client], ..bystander.clone() }.run("After a restart", Duration::ZERO).await?;
    Ok(Report {
        nodes,
        running: status.placed_count,
        waiting: status.waiting_count,
        jobs_ended,
        quiet: (&quiet.latency).into(),
        busy: (&busy.latency).into(),
        renewals: (&renewals).into(),
        restart_to_answer_ms: to_answer.as_secs_f64() * 1e3,
        restart_to_placement_ms: began.elapsed().as_secs_f64() * 1e3,
    })
}

impl Report {
    pub fn text(&self) -> String {
        let Self { nodes, running, waiting, jobs_ended, restart_to_answer_ms, restart_to_placement_ms, .. } = self;
        paragraphs([
            facts([
                (
                    "Cluster",
                    format!("{}, {} running, {waiting} waiting", counted(nodes, "node"), counted(running, "group")),
                ),
                ("Meanwhile", format!("{} ended, and as many arrived", counted(jobs_ended, "job"))),
                (
                    "Restart",
                    format!(
                        "{restart_to_answer_ms:.0} ms to the first answer, {restart_to_placement_ms:.0} ms to a placement"
                    ),
                ),
            ]),
            Latency::table(
                "A BYSTANDER",
                [("creates, empty cluster", &self.quiet), ("creates", &self.busy), ("renews a lease", &self.renewals)],
            ),
        ])
    }
}
