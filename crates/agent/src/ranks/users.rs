//! The accounts that jobs run under. A directory service may be slow, so they are looked up aside, and kept for a while.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use stook_runner::{
    User,
    messages::{End, Identity},
};
use tokio::task::JoinSet;

/// How long a change of a user's groups may take to count.
const KEEP_FOR: Duration = Duration::from_secs(10);

pub(super) struct Account {
    /// `None` for an agent whose own user has no name.
    pub user: Option<User>,
    /// `None` where the job runs as the agent does.
    pub identity: Option<Identity>,
}

type Answer = Result<Arc<Account>, End>;

#[derive(Default)]
pub(super) struct Users {
    known: HashMap<String, (Instant, Answer)>,
    asked: HashSet<String>,
    lookups: JoinSet<(String, Answer)>,
}

impl Users {
    /// `None` until [`Self::next_answer`] has brought it. An empty name is the agent's own.
    pub fn account(&mut self, name: &str) -> Option<Answer> {
        let is_fresh = |(since, _): &&(Instant, Answer)| name.is_empty() || since.elapsed() < KEEP_FOR;
        let answer = self.known.get(name).filter(is_fresh).map(|(_, answer)| answer.clone());
        if answer.is_none() && self.asked.insert(name.into()) {
            let name = name.to_owned();
            self.lookups.spawn_blocking(move || (name.clone(), look_up(&name).map(Arc::new)));
        }
        answer
    }

    pub async fn next_answer(&mut self) {
        let Some(Ok((name, answer))) = self.lookups.join_next().await else { return std::future::pending().await };
        self.asked.remove(&name);
        self.known.insert(name, (Instant::now(), answer));
    }
}

fn look_up(name: &str) -> Result<Account, End> {
    if name.is_empty() {
        return Ok(Account { user: User::own().unwrap_or_default(), identity: None });
    }
    let shown = name.escape_debug();
    let user =
        User::named(name).map_err(|error| End::node_fault(format!("cannot look up the user `{shown}`: {error}")))?;
    let user = user.ok_or_else(|| End::not_started(format!("there is no user `{shown}`")))?;
    let is_own = user.identity.uid == rustix::process::geteuid().as_raw();
    Ok(Account { identity: (!is_own).then(|| user.identity.clone()), user: Some(user) })
}
