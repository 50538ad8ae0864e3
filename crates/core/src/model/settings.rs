//! What an operator can tune.

use std::time::Duration;

use crate::ResourceOrder;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PlacementPolicy {
    /// Keeps GPUs usable by the kinds of request seen lately, and is otherwise the tightest fit.
    #[default]
    LookAhead,
    BestFit,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub policy: PlacementPolicy,
    pub resource_order: ResourceOrder,
    pub warn_after: Duration,
    /// Applies instead of `warn_after`, if longer, while an autoscaler is connected.
    pub warn_after_with_autoscaler: Duration,
    /// How long a group waits before room is held for it.
    pub hold_after: Duration,
    /// How long a hold stands without progress, at first.
    pub hold_limit: Duration,
    /// How long work may go on after its room is taken back.
    pub grace: Duration,
    pub lease_ttl: Duration,
    /// How long a broken group that is not in use keeps its bundles against itself and older broken groups.
    pub repair_patience: Duration,
    /// How long it keeps them against any group, once it can never be whole.
    pub never_patience: Duration,
    pub keep_removed_for: Duration,
    /// Longer, as a job's status and output are mostly asked for some time after its end.
    pub keep_jobs_for: Duration,
    /// Of plain groups, and as many again of jobs.
    pub keep_removed_count: usize,
    pub keep_lost_nodes_for: Duration,
    pub max_waiting_groups: usize,
    pub max_leases: usize,
    /// In groups that are not removed.
    pub max_bundles: usize,
    /// The footprint of those groups' specs, and of leases.
    pub max_spec_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: PlacementPolicy::default(),
            resource_order: ResourceOrder::default(),
            warn_after: Duration::from_secs(10),
            warn_after_with_autoscaler: Duration::from_mins(5),
            hold_after: Duration::from_secs(60),
            hold_limit: Duration::from_mins(15),
            grace: Duration::from_secs(30),
            lease_ttl: Duration::from_secs(30),
            repair_patience: Duration::from_secs(60),
            never_patience: Duration::from_mins(15),
            keep_removed_for: Duration::from_hours(1),
            keep_jobs_for: Duration::from_hours(7 * 24),
            keep_removed_count: 20_000,
            keep_lost_nodes_for: Duration::from_hours(24),
            max_waiting_groups: 1_000_000,
            max_leases: 1_000_000,
            max_bundles: 5_000_000,
            max_spec_bytes: 512 << 20,
        }
    }
}
