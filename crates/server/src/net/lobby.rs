//! Connections that have yet to name a caller. There is a fixed number of places, and the oldest gives way.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::budget::{Account, Taken};

/// Time enough for a handshake and a first call. Until it is over, newcomers wait in the socket's backlog.
const LEAST_STAY: Duration = Duration::from_secs(2);
/// Refusals that are never read take memory too.
const MOST_REFUSALS: u32 = 1000;

pub struct Lobby {
    places: usize,
    /// By order of arrival.
    guests: Mutex<BTreeMap<u64, (Instant, CancellationToken)>>,
}

/// Each request carries the one that it came on.
pub struct Connection {
    lobby: Arc<Lobby>,
    number: u64,
    /// Closes it at once.
    pub(super) dismissed: CancellationToken,
    refusals: AtomicU32,
    /// Set once it has left the lobby, with its place in a caller's budget if it needs one.
    named: OnceLock<Option<Taken>>,
    own_account: OnceLock<Arc<Account>>,
}

impl Lobby {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places, guests: Mutex::default() })
    }

    pub async fn make_room(&self) {
        while self.guests.lock().len() >= self.places && !self.dismiss_oldest() {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// False if none has stayed long enough.
    pub fn dismiss_oldest(&self) -> bool {
        let mut guests = self.guests.lock();
        let oldest = guests.first_entry().filter(|oldest| oldest.get().0.elapsed() >= LEAST_STAY);
        oldest.map(|oldest| oldest.remove().1.cancel()).is_some()
    }

    /// `number` must rise.
    pub fn enter(self: &Arc<Self>, number: u64) -> Arc<Connection> {
        let (lobby, dismissed) = (self.clone(), CancellationToken::new());
        self.guests.lock().insert(number, (Instant::now(), dismissed.clone()));
        let (refusals, named, own_account) = Default::default();
        Arc::new(Connection { lobby, number, dismissed, refusals, named, own_account })
    }
}

impl Connection {
    /// Takes it out of the lobby, the first time.
    pub fn name<E>(&self, place: impl FnOnce() -> Result<Option<Taken>, E>) -> Result<(), E> {
        if self.named.get().is_none() {
            _ = self.named.set(place()?);
            self.lobby.guests.lock().remove(&self.number);
        }
        Ok(())
    }

    /// For the calls that need no caller.
    pub fn own_account(&self) -> Arc<Account> {
        self.own_account.get_or_init(Arc::default).clone()
    }

    pub fn note_refusal(&self) {
        if self.named.get().is_none() && self.refusals.fetch_add(1, Ordering::Relaxed) >= MOST_REFUSALS {
            self.dismissed.cancel();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.lobby.guests.lock().remove(&self.number);
    }
}
