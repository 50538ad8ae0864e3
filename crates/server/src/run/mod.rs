//! Gives the engine and the commits their threads, for one term as leader after another.

mod clock;
mod inbox;
mod outbox;
mod stand_in;
mod supervisor;
mod term;

pub use inbox::Lane;
pub use supervisor::{Role, Supervisor};
pub use term::Term;
