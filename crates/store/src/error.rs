//! What can go wrong, by what the caller should do about it.

/// After any but `Unusable`, drop the session and lead again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was stored.
    #[error("{0}")]
    Failed(String),
    /// The batch was stored whole or not at all. The next term shows which.
    #[error("{0}; the last write may or may not have been stored")]
    Doubtful(String),
    /// Nothing was stored.
    #[error("this server is no longer the leader")]
    Deposed,
    /// Locked, damaged, too new or wrongly set up. A person has to act.
    #[error("{0}")]
    Unusable(String),
}
