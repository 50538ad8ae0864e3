//! What each caller may have under way: connections, calls, watches, and the bytes of its requests and answers.
//!
//! The gate opens a `Call` for each gRPC call. It is current while the handler runs, and counts until the answer is
//! sent and any work that a cancelled call left behind is done.

mod answers;
mod requests;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

pub use answers::{Parcel, Parcels};
use dashmap::DashMap;
use parking_lot::Mutex;
pub use requests::Metered;
use stook_core::{Name, limits::within_share};

use self::answers::Shelf;
use crate::{Config, Failure, limits};

/// How much of something is in use.
#[derive(Debug, Clone, Default)]
pub struct Gauge(Arc<AtomicUsize>);

/// Counts until it is dropped.
#[derive(Debug)]
pub struct Taken(Gauge, usize);

impl Gauge {
    /// Also gives the level with `amount` in it.
    fn add(&self, amount: usize) -> (Taken, usize) {
        (Taken(self.clone(), amount), self.0.fetch_add(amount, Ordering::Relaxed) + amount)
    }

    /// An amount that is alone may be of any size.
    fn take(&self, amount: usize, limit: usize) -> Option<Taken> {
        let (taken, level) = self.add(amount);
        (level <= limit.max(amount)).then_some(taken)
    }

    fn level(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// That of one credential or Unix user.
#[derive(Default)]
pub struct Account {
    connections: Gauge,
    calls: Gauge,
    watchers: Gauge,
    log_reads: Gauge,
    request_bytes: Gauge,
    /// The weight of the copies that wait for room among the answers.
    copies: Gauge,
    /// Apart, so that watches which nobody reads hold up no other call.
    answers: Shelf,
    streams: Shelf,
}

pub struct Budgets {
    accounts: DashMap<Name, Arc<Account>>,
    watchers: Gauge,
    max_watchers: usize,
    max_calls: usize,
    max_connections: usize,
}

impl Budgets {
    pub fn new(config: &Config) -> Self {
        Self {
            accounts: DashMap::new(),
            watchers: Gauge::default(),
            max_watchers: config.max_watchers,
            max_calls: config.max_calls_per_caller,
            max_connections: config.max_connections_per_caller,
        }
    }

    pub fn account(&self, caller: Name) -> Arc<Account> {
        let known = self.accounts.get(&caller).map(|account| account.clone());
        known.unwrap_or_else(|| self.accounts.entry(caller).or_default().clone())
    }

    pub fn connect(&self, account: &Account) -> Result<Taken, Failure> {
        let taken = account.connections.take(1, self.max_connections);
        taken.ok_or_else(|| Failure::limit("connections of one caller", self.max_connections))
    }

    pub fn open(&self, account: Arc<Account>, answer: Answer) -> Result<Arc<Call>, Failure> {
        Call::open(account, answer, self.max_calls, "open calls of one caller")
    }

    /// `account` is the connection's own.
    pub fn open_unnamed(&self, account: Arc<Account>) -> Result<Arc<Call>, Failure> {
        Call::open(account, Answer::Owed, limits::UNNAMED_CALLS, "open health calls on one connection")
    }

    /// Counts the current call as a watch or a wait.
    pub fn watch(&self) -> Result<[Taken; 2], Failure> {
        let ((all, total), (mine, own)) = (self.watchers.add(1), Call::expected().account.watchers.add(1));
        let allowed = within_share(total, || own, self.max_watchers);
        allowed.then_some([all, mine]).ok_or_else(|| Failure::limit("watches and waits", self.max_watchers))
    }
}

/// What a call holds while it waits for room for its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// Something that it copied for a read. It is refused if too many wait.
    Copied,
    /// The outcome of a change, or something that the scheduler holds too.
    Owed,
}

pub struct Call {
    account: Arc<Account>,
    answer: Answer,
    _open: Taken,
    request_bytes: Mutex<Option<Taken>>,
}

tokio::task_local! {
    static CURRENT: Arc<Call>;
}

impl Call {
    fn open(account: Arc<Account>, answer: Answer, limit: usize, what: &'static str) -> Result<Arc<Self>, Failure> {
        let _open = account.calls.take(1, limit).ok_or_else(|| Failure::limit(what, limit))?;
        Ok(Arc::new(Self { account, answer, _open, request_bytes: Mutex::default() }))
    }

    pub async fn handle<T>(self: Arc<Self>, handler: impl Future<Output = T>) -> T {
        let answer = CURRENT.scope(self.clone(), handler).await;
        self.request_bytes.lock().take();
        answer
    }

    /// `None` outside a gRPC handler.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    pub fn expected() -> Arc<Self> {
        Self::current().expect("the gate opens a call for each handler")
    }

    /// Counts one more node whose output its caller reads, if it may.
    pub fn read_log(&self) -> Option<Taken> {
        self.account.log_reads.take(1, limits::LOG_READS)
    }

    /// How many calls its caller has open, watches and waits aside.
    pub fn siblings(&self) -> usize {
        self.account.calls.level().saturating_sub(self.account.watchers.level())
    }
}
