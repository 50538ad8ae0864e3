//! Books what each payer reserves and uses over time.
//!
//! A payer has one open charge, which grows at the rate of all that it holds. So a group costs no record of its own, time
//! costs nothing, and a stored charge stays right until its rate changes, even while no server runs. Every five minutes
//! the open charges become a sheet, and as sheets age they merge into hours and days.

mod archive;
mod books;
mod roll;
mod statement;

pub use books::{Books, Source};
pub use statement::{Statement, Sum};
