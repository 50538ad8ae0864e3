//! Tells bytes that cannot be read from a backend that fails.

use super::page::VERSION;
use crate::{Error, codec::Unreadable};

#[derive(Debug)]
pub enum Fault {
    Unreadable(Unreadable),
    Store(Error),
}

impl From<Unreadable> for Fault {
    fn from(unreadable: Unreadable) -> Self {
        Self::Unreadable(unreadable)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl Fault {
    /// Words the fault, where `subject` is what was being read.
    pub fn about(self, subject: &str) -> Error {
        match self {
            Self::Store(error) => error,
            Self::Unreadable(Unreadable::Damaged(how)) => {
                Error::Unusable(format!("{subject} is damaged ({how}); nothing was changed"))
            }
            Self::Unreadable(Unreadable::Newer(version)) => Error::Unusable(format!(
                "{subject} has format {version}, and this stook reads formats up to {VERSION}; use a newer stook"
            )),
        }
    }
}
