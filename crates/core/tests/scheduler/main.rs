//! The scheduler's behaviour, through its public commands. The rig audits the books after every step.

mod autoscaler;
mod drains;
mod elastic;
mod expectations;
mod explanations;
mod holds;
mod large;
mod leases;
mod limits;
mod liveness;
mod lookahead;
mod nodes;
mod oracle;
mod placement;
mod preemption;
mod purchases;
mod queue;
mod quotas;
mod rig;
mod searches;
mod shares;
mod updates;
mod usage;
mod verdicts;
mod victims;
mod workloads;
