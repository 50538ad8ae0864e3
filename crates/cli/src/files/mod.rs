//! Reads the files that users write.
//!
//! JSON and YAML both become a tree of text (`Value`), so no amount passes through a float. The tree becomes wire
//! types, which `stook-wire` checks as it checks a call. A fault names its field, and the tree gives that field's line.
//!
//! A serde reader would not do: it turns numbers into floats where a bundle has two forms, and its errors name neither
//! the key nor the value.

mod cluster;
mod json;
mod settings;
mod source;
mod value;
mod workload;
pub mod write;
mod yaml;

pub use cluster::*;
pub use settings::*;
pub use source::*;
pub use value::{Body, Field, Value};
pub use workload::*;

/// Limits on a file, set well above real use: a million nodes, written out, stay within them.
mod limits {
    pub const BYTES: usize = 512 << 20;
    pub const VALUES: usize = 32_000_000;
    /// What YAML aliases may add, counted in values, with a value more for each 32 bytes of text.
    pub const ALIASED_VALUES: usize = 8_000_000;
    pub const DEPTH: usize = 16;
}
