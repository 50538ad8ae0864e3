//! The scheduler's behaviour, through its public commands. The rig audits the books after every step.

mod autoscaler;
mod drains;
mod elastic;
mod expectations;
mod explanations;
mod large;
mod leases;
mod limits;
mod lookahead;
mod nodes;
mod oracle;
mod placement;
mod preemption;
mod purchases;
mod queue;
mod rig;
mod searches;
mod shares;
mod updates;
mod usage;
mod verdicts;
mod workloads;
