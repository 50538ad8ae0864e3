//! Clients that create, read and remove groups without a pause, and hold the servers to every answer that they gave.
//!
//! - A group that was acknowledged exists until its removal is sent, and never after that is acknowledged.
//! - Once seen placed, it stays on the same devices, in the same generation.
//! - No GPU is in two groups at once, and no id is given twice.
//! - An elastic group has the size that was last acknowledged, and the teams keep their limits.
//! - At the end there is no group that nobody asked for, and every GPU can be had again.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use stook_client::{
    Client, by_id,
    v1::{self, Group, GroupSpec, GroupState},
};
use tokio::task::JoinHandle;

use crate::{GPUS_PER_NODE, NODES, RUNTIME, client, spec, support::eventually};

const WORKERS: u64 = 8;
const TEAMS: [&str; 3] = ["a", "b", "c"];
/// With up to four GPUs in each, some groups have to wait.
const GROUPS_PER_WORKER: usize = 4;

pub struct Load {
    pub client: Client,
    shared: Arc<Shared>,
    /// Each ends with the groups that it holds.
    workers: Vec<JoinHandle<Vec<Group>>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    placed: AtomicU64,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    ids: HashSet<String>,
    owners: HashMap<(String, u32), String>,
    last_placement: Option<Instant>,
    longest_pause: Duration,
}

fn gpus(group: &Group) -> impl Iterator<Item = (String, u32)> {
    group.bundles.iter().flat_map(|bundle| bundle.gpus.iter().map(|gpu| (bundle.node.clone(), *gpu)))
}

impl Shared {
    fn saw(&self, before: Option<&Group>, now: &Group) {
        let mut history = self.history.lock().unwrap();
        match before {
            None => assert!(history.ids.insert(now.id.clone()), "{} was given out twice", now.id),
            Some(before) => assert_eq!((&now.id, &now.name), (&before.id, &before.name)),
        }
        match (before.filter(|before| before.state() == GroupState::Created), now.state()) {
            (Some(before), state) => assert_eq!((state, &now.bundles), (GroupState::Created, &before.bundles)),
            (None, GroupState::Pending) => {}
            (None, GroupState::Created) => {
                assert_eq!(gpus(now).count(), now.bundles.len());
                for gpu in gpus(now) {
                    assert_eq!(history.owners.insert(gpu.clone(), now.id.clone()), None, "{} got {gpu:?} too", now.id);
                }
                let pause = history.last_placement.replace(Instant::now()).map(|last| last.elapsed());
                history.longest_pause = history.longest_pause.max(pause.unwrap_or_default());
                self.placed.fetch_add(1, SeqCst);
            }
            (None, state) => panic!("{} became {state:?} by itself", now.id),
        }
    }
}

async fn work(client: Client, shared: Arc<Shared>, worker: u64) -> Vec<Group> {
    let (mut random, mut held) = (fastrand::Rng::with_seed(worker), Vec::<Group>::new());
    for number in (0..).take_while(|_| !shared.stop.load(SeqCst)) {
        let spec = spec(&format!("w{worker}-{number}"), "GPU", random.u32(1..=4));
        let namespace = TEAMS[worker as usize % TEAMS.len()].into();
        let group = client.create_group(GroupSpec { namespace, ..spec }).await.unwrap();
        shared.saw(None, &group);
        held.push(group);

        let chosen = random.usize(..held.len());
        let now = client.get_group(by_id(&held[chosen].id)).await.unwrap();
        shared.saw(Some(&held[chosen]), &now);
        held[chosen] = now;

        if held.len() > GROUPS_PER_WORKER {
            // The first stays through every fault.
            let group = held.swap_remove(random.usize(1..held.len()));
            shared.history.lock().unwrap().owners.retain(|_, owner| *owner != group.id);
            assert_eq!(client.remove_group(by_id(&group.id)).await.unwrap().state(), GroupState::Removed);
        }
    }
    held
}

/// Sets the teams' limits, and keeps changing the size of a group for which there is always room.
async fn resize(client: Client, shared: Arc<Shared>) -> Vec<Group> {
    for (team, weight) in TEAMS.into_iter().zip(1..) {
        let (weight, guarantee) = (Some(f64::from(weight)), [("CPU".into(), "4".into())].into());
        client
            .set_namespace(&v1::Namespace { name: team.into(), weight, guarantee, ..Default::default() })
            .await
            .unwrap();
    }
    let elastic = GroupSpec { min_bundles: Some(1), namespace: TEAMS[0].into(), ..spec("elastic", "CPU", 2) };
    let id = client.create_group(elastic).await.unwrap().id;
    assert_eq!(client.wait_group(by_id(&id), None).await.unwrap().state(), GroupState::Created);
    for count in (1..=7).cycle().take_while(|_| !shared.stop.load(SeqCst)) {
        let update = v1::UpdateGroupRequest { count: Some(count), ..Default::default() };
        client.update_group(by_id(&id), update).await.unwrap();
        let now = client.get_group(by_id(&id)).await.unwrap();
        assert_eq!((now.state(), now.bundles.len()), (GroupState::Created, count as usize));
    }
    client.remove_group(by_id(id)).await.unwrap();
    let teams = client.list_namespaces().await.unwrap().into_iter().filter(|team| TEAMS.contains(&&*team.name));
    assert_eq!(teams.map(|team| team.weight).collect::<Vec<_>>(), [1., 2., 3.].map(Some));
    Vec::new()
}

impl Load {
    pub fn start(servers: &str) -> Self {
        let (client, shared) = (client(servers), Arc::<Shared>::default());
        let workers = (0..WORKERS).map(|worker| RUNTIME.spawn(work(client.clone(), shared.clone(), worker)));
        let workers = workers.chain([RUNTIME.spawn(resize(client.clone(), shared.clone()))]).collect();
        let load = Self { client, shared, workers };
        load.progress();
        load
    }

    pub fn placed(&self) -> u64 {
        self.shared.placed.load(SeqCst)
    }

    /// Waits for more placements than could be on their way already. Returns the longest pause since the last call.
    #[track_caller]
    pub fn progress(&self) -> Duration {
        let goal = self.placed() + 10 * WORKERS;
        eventually("groups are placed", || {
            assert!(!self.workers.iter().any(JoinHandle::is_finished), "a client's check failed");
            self.placed() >= goal
        });
        mem::take(&mut self.shared.history.lock().unwrap().longest_pause)
    }

    pub fn finish(mut self) {
        self.shared.stop.store(true, SeqCst);
        RUNTIME.block_on(async {
            let mut held = HashMap::new();
            for worker in mem::take(&mut self.workers) {
                held.extend(worker.await.unwrap().into_iter().map(|group| (group.id.clone(), group)));
            }
            let listed = self.client.list_groups("", &[]).await.unwrap().groups;
            assert_eq!(listed.iter().map(|group| &group.id).collect::<HashSet<_>>(), held.keys().collect());
            listed.iter().for_each(|group| self.shared.saw(Some(&held[&group.id]), group));

            assert!(self.client.remove_groups(held.into_keys().map(by_id).collect()).await.iter().all(Result::is_ok));
            let all = self.client.create_group(spec("all", "GPU", NODES * GPUS_PER_NODE)).await.unwrap();
            let all = self.client.wait_group(by_id(all.id), Some(Duration::from_secs(60))).await.unwrap();
            assert_eq!(all.state(), GroupState::Created, "{}", all.explanation);
        });
        println!("{} placements were checked", self.placed());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.workers.iter().for_each(JoinHandle::abort);
    }
}
