//! Leads, and after a failed commit or a lost election loads the store again and leads anew.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use stook_store::{Error, Location, Store};
use tokio::sync::watch;
use tracing::{error, info};

use super::{
    Term,
    stand_in::{StandIn, Stored},
};
use crate::{Config, Election, Failure, front_end::BothFences, metrics::Activity};

/// The pause before another try, if the last term failed as quickly as this.
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Role {
    /// Reading the store or, on etcd, standing by.
    Loading,
    Leading(Arc<Term>),
    Stopped,
}

impl Role {
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Stopped)
    }
}

pub struct Supervisor {
    /// Given up at the end, which unlocks a data folder.
    store: RwLock<Option<Arc<Store>>>,
    config: Config,
    election: Option<Arc<dyn Election>>,
    role: watch::Sender<Role>,
    /// The last term ended in a failed write.
    failed: AtomicBool,
    stand_in: StandIn,
    pub activity: Arc<Activity>,
}

impl Supervisor {
    pub fn new(store: Arc<Store>, config: Config, election: Option<Arc<dyn Election>>) -> Self {
        Self {
            store: Some(store).into(),
            config,
            election,
            role: watch::Sender::new(Role::Loading),
            failed: false.into(),
            stand_in: StandIn::default(),
            activity: Activity::new().into(),
        }
    }

    /// Whether no other server could lead in its place.
    pub fn is_alone(&self) -> bool {
        matches!(self.config.store, Location::Folder(_)) && self.election.is_none()
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    pub fn store(&self) -> Result<Arc<Store>, Failure> {
        self.store.read().clone().ok_or(Failure::ShuttingDown)
    }

    pub fn term(&self) -> Result<Arc<Term>, Failure> {
        match &*self.role.borrow() {
            Role::Leading(term) if term.is_current() => {
                self.stand_in.make_way_for(term);
                Ok(term.clone())
            }
            Role::Stopped => Err(Failure::ShuttingDown),
            _ if self.stand_in.get().is_some() && self.elected().is_none() => Err(Failure::CannotStore),
            _ if self.is_alone() => Err(Failure::Loading),
            _ => {
                let leader = self.elected().or(self.store()?.leader());
                Err(Failure::NotLeader(leader.filter(|address| !address.is_empty())))
            }
        }
    }

    /// The address of another server that has won the front end's election.
    fn elected(&self) -> Option<String> {
        self.election.as_ref()?.leader()
    }

    /// What reads should go to in place of the term, while the store takes no writes.
    pub fn stand_in(&self) -> Option<Arc<Stored>> {
        _ = self.term();
        self.stand_in.get().filter(|_| self.elected().is_none())
    }

    pub fn stop(&self) {
        if let Role::Leading(term) = self.role.send_replace(Role::Stopped) {
            term.shut_down();
        }
        if let Ok(store) = self.store() {
            store.interrupt();
        }
        self.election.iter().for_each(|election| election.interrupt());
    }

    /// Blocks until `stop`, or until the store turns out to be unusable.
    pub fn run(&self) -> anyhow::Result<()> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.lead_again_and_again()));
        self.role.send_replace(Role::Stopped);
        let store = self.store.write().take();
        drop(store);
        outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("the store stopped on an internal error")))
    }

    fn lead_again_and_again(&self) -> anyhow::Result<()> {
        let Ok(store) = self.store() else { return Ok(()) };
        while !self.role.borrow().is_stopped() {
            let began = Instant::now();
            let Some(won) = self.election.as_ref().map_or(Some(None), |election| election.win().map(Some)) else {
                break;
            };
            match store.lead() {
                Ok(Some(mut term)) => {
                    term.fence = won.into_iter().fold(term.fence, |own, won| Arc::new(BothFences(own, won)));
                    self.lead(term)?;
                }
                Ok(None) => break,
                Err(unusable @ Error::Unusable(_)) => return Err(unusable.into()),
                Err(fault) => error!("cannot load the store: {fault}; trying again"),
            }
            if !self.role.borrow().is_stopped() {
                thread::sleep(RETRY.saturating_sub(began.elapsed()));
            }
        }
        Ok(())
    }

    fn lead(&self, stook_store::Term { contents, session, fence }: stook_store::Term) -> anyhow::Result<()> {
        let (records, revision) = (contents.records.len(), contents.revision);
        // Where another server could lead, it would be the one to ask.
        if self.failed.load(Ordering::Relaxed) && matches!(self.config.store, Location::Folder(_)) {
            self.stand_in.load(&self.config, &contents);
        }
        let term = Term::new(&self.config, contents, fence, self.activity.engine.clone())?;
        if self.assume(Role::Leading(term.clone())) {
            info!(
                "leading cluster {} from {}: {records} records at revision {revision}",
                term.cluster_id, self.config.store
            );
            let outcome = term.run(self.activity.begin_term(session));
            let unwritten = outcome.as_ref().is_err_and(|fault| {
                matches!(fault.downcast_ref::<Error>(), Some(Error::Failed(_) | Error::Doubtful(_)))
            });
            self.failed.store(unwritten, Ordering::Relaxed);
            self.election.iter().filter(|_| unwritten).for_each(|election| election.step_aside());
            self.stand_in.make_way_for(&term);
            self.assume(Role::Loading);
            if let Err(fault) = outcome {
                error!("{fault:#}; dropping what was not stored, and loading the store again");
            }
        }
        Ok(())
    }

    /// False once stopped.
    fn assume(&self, next: Role) -> bool {
        self.role.send_if_modified(|role| {
            let running = !role.is_stopped();
            if running {
                *role = next;
            }
            running
        })
    }
}
