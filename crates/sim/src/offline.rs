//! The scheduler without a server, where searches run in line.

use stook_core::{GroupSpec, NodeReport, Plan, Refusal, Scheduler, Settings, Time};

pub(crate) fn scheduler(settings: Settings, nodes: Vec<NodeReport>) -> Result<Scheduler, Refusal> {
    let mut scheduler = Scheduler::new(settings, Time::default());
    scheduler.keep_no_books();
    scheduler.report_nodes(nodes).into_iter().collect::<Result<(), _>>()?;
    Ok(scheduler)
}

/// What a server with these nodes, and no groups, would do with the group.
pub fn plan(settings: Settings, nodes: Vec<NodeReport>, spec: &GroupSpec) -> Result<Plan, Refusal> {
    firmest(&mut scheduler(settings, nodes)?, |scheduler| scheduler.plan(spec))
}

/// A question may start searches, after which the answer is firmer.
pub(crate) fn firmest<T>(scheduler: &mut Scheduler, ask: impl Fn(&mut Scheduler) -> T) -> T {
    loop {
        let answer = ask(scheduler);
        if !scheduler.run_searches() {
            return answer;
        }
    }
}
