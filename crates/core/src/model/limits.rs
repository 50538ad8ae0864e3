//! Fixed limits on input, set well above real use. `Settings` has those that an operator can change.

pub const BUNDLES_PER_GROUP: u64 = 100_000;
/// The footprint of one group's spec. With its seats, the group then fits the largest message.
pub const GROUP_BYTES: usize = 48 << 20;
pub const GPUS_PER_NODE: usize = 128;
/// Bytes in any name, label key, label value, address or request id.
pub const NAME_BYTES: usize = 512;
pub const RESOURCES_PER_LIST: usize = 256;
pub const LABELS_PER_NODE: usize = 1024;
pub const LABELS_PER_GROUP: usize = 64;
pub const RULES_PER_SELECTOR: usize = 64;
pub const VALUES_PER_RULE: usize = 10_000;
pub const TOPOLOGY_LEVELS: usize = 8;
/// Known nodes, lost ones included. The kernel packs a node's rank into 20 bits.
pub const NODES: usize = 1_000_000;
pub const NAMESPACES: usize = 10_000;
/// The largest amount of one resource on a node or in a bundle: 400 TB, or that many units.
pub const AMOUNT: i64 = 400_000_000_000_000;
/// Seconds in a duration: a hundred years.
pub const SECONDS: u64 = 100 * 365 * 86_400;
/// The footprint of the bundles that are listed for one node. A group of the most bundles fits.
pub const LISTED_BYTES: usize = 32 << 20;
/// For how long usage is kept.
pub const USAGE_DAYS: u32 = 400;
/// What the usage of one day tells apart: values of one label in one namespace, payers with labels, and all payers.
pub const USAGE_LABEL_VALUES: usize = 256;
pub const USAGE_LABELLED_PAYERS: usize = 4_000;
pub const USAGE_PAYERS: usize = 12_000;
/// Past so many at a time, a payer's further custom resources are not counted.
pub const USAGE_RESOURCES: usize = 32;
/// In one report.
pub const USAGE_ROWS: usize = 100_000;

/// The groups in each list of the status.
pub const GROUPS_IN_STATUS: usize = 5;
pub const JOBS_PER_ARRAY: u32 = 1_000_000;
pub const RANKS_PER_JOB: usize = 32_768;
pub const RETRIES: usize = 10_000;
pub const JOBS_AWAITED: usize = 1000;
/// A job's command, and as much again for its variables.
pub const COMMAND_BYTES: usize = 256 << 10;
/// One argument or variable, and one path: the most that Linux takes.
pub const WORD_BYTES: usize = (128 << 10) - 1;
pub const PATH_BYTES: usize = 4095;

/// The rule for a limit that many share, where `total` and `own` include what is asked for.
///
/// One alone can use the limit whole. Past it, each may still come up to a tenth of it, so that none can shut the others
/// out. Nothing is taken beyond twice the limit.
pub fn within_share(total: usize, own: impl FnOnce() -> usize, limit: usize) -> bool {
    total <= limit || total <= limit.saturating_mul(2) && own() <= limit.div_ceil(10)
}
