//! Fixed limits of the service. `Config` has those that an operator can change, and the core those on input.

/// Items in one CreateGroups, CheckGroups, RemoveGroups or RenewGroups.
pub const BATCH_ITEMS: usize = 10_000;
/// Bundles in all the groups of one CreateGroups, which keeps its answer within the largest message.
pub const BATCH_BUNDLES: usize = 1_000_000;
pub const PAGE_ITEMS: usize = 1000;
/// Each bundle or node that an answer names weighs 1, and so do this many bytes of a spec's footprint.
pub const BYTES_PER_WEIGHT: usize = 64;
/// So that a page fits the 4 MiB that gRPC clients accept by default.
pub const PAGE_WEIGHT: usize = 20_000;
pub const NODE_TYPES: usize = 1000;
pub const CALLS_PER_CONNECTION: u32 = 100_000;
/// Removed groups that one RemoveGroups shows whole. The rest have only their ids and states.
pub const BATCH_WEIGHT: usize = 600_000;
/// The footprint of the demands in the status, and of each list in GetDemand.
pub const STATUS_DEMAND_BYTES: usize = 2 << 20;
pub const DEMAND_BYTES: usize = 24 << 20;

/// One caller's requests under way. Unpacked, they can take sixty times as much.
pub const REQUEST_BYTES: usize = 16 << 20;
/// One caller's unread answers, and as much again for its watches.
pub const ANSWER_BYTES: usize = 128 << 20;
/// The nodes whose output one caller reads at once. Each may have a batch of 256 KiB waiting. More take their turn.
pub const LOG_READS: usize = 2048;
/// One caller's reads that wait for room among those.
pub const WAITING_WEIGHT: usize = 1_000_000;

/// Connections to the gRPC port that have named no caller, and the calls without one that a connection may have open.
pub const UNNAMED_CONNECTIONS: usize = 4096;
pub const UNNAMED_CALLS: usize = 16;
pub const HTTP_CONNECTIONS: usize = 1024;
pub const REQUESTS_PER_HTTP_CONNECTION: u32 = 8;
/// Pages that are being made. More wait, with nothing yet read for them.
pub const PAGES_AT_ONCE: usize = 16;
