//! Expected starts: a plan like that of the holds, which binds nobody and is made only when someone asks.
//!
//! Namespaces take turns in it as they will when room comes free: each group that is planned counts as had by its own.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use hashbrown::HashMap;

use super::{
    Scheduler,
    reviewing::{ROSTERS_AT_A_STEP, Rest},
};
use crate::{
    GroupId, Name, Time,
    planning::{Purpose, Review},
    policy::{Precedence, Rank, Ticket, Tier},
    state::timers::Timer,
};

/// The starts of the groups further back are left unknown.
const MOST_STEPS: u64 = 2_000_000;

#[derive(Debug, Default)]
pub(super) struct Expectations {
    walk: Option<Walk>,
    rest: Rest,
    starts: HashMap<GroupId, Time>,
    /// The revision from which `starts` was planned.
    revision: Option<u64>,
}

impl Expectations {
    pub fn forget(&mut self) {
        (self.walk, self.starts) = (None, HashMap::new());
    }
}

#[derive(Debug)]
struct Walk {
    review: Review,
    lines: Vec<Line>,
    /// The first of each line that has any, with the line's position.
    fronts: BinaryHeap<Reverse<(Rank, usize)>>,
    steps: u64,
}

/// One namespace.
#[derive(Debug)]
struct Line {
    precedence: Precedence,
    /// The next member of each class, after whether it is beyond the guarantee.
    due: BinaryHeap<Reverse<(bool, Tier, Ticket)>>,
}

impl Walk {
    fn bring_forward(&mut self, position: usize) {
        let Line { precedence, due } = &mut self.lines[position];
        if let Some(Reverse((beyond_guarantee, tier, ticket))) = due.pop() {
            self.fronts.push(Reverse((Rank { beyond_guarantee, tier, precedence: *precedence, ticket }, position)));
        }
    }
}

impl Scheduler {
    /// When a waiting group will start, going by time limits and the groups ahead of it. `None` where that is a guess.
    ///
    /// On a busy server the answer may be some seconds old, or come only with a later call.
    pub fn expected_start(&mut self, id: GroupId) -> Option<Time> {
        self.groups.wait(id)?;
        let known = &self.plans.expectations;
        let rested = !self.chores.sliced || known.rest.until <= self.now;
        if known.revision != Some(self.revision) && known.walk.is_none() && rested {
            (self.plans.expectations.revision, self.plans.expectations.walk) =
                (Some(self.revision), Some(self.line_up()));
            let limit = self.slice_end();
            while self.meter.read() < limit && self.expect_next() {}
            self.chores.behind |= self.plans.expectations.walk.is_some();
        }
        let promised = self.claims.of(id).filter(|claim| claim.promised).and(self.timers.get(Timer::GraceOver(id)));
        promised.or_else(|| self.plans.expectations.starts.get(&id).copied()).filter(|start| *start > self.now)
    }

    fn line_up(&mut self) -> Walk {
        self.reorder_all();
        let (mut lines, mut positions, began) = (Vec::<Line>::new(), HashMap::new(), self.meter.read());
        for stretch in self.queue.stretches(None, None::<fn(&Name) -> bool>).filter(|stretch| !stretch.rank.tier.spare)
        {
            let (namespace, precedence) = (stretch.namespace, stretch.rank.precedence);
            let position = *positions.entry(namespace).or_insert_with(|| {
                lines.push(Line { precedence, due: BinaryHeap::new() });
                lines.len() - 1
            });
            let has_guaranteed_room = self.policy.shares.has_guaranteed_room(namespace);
            lines[position].due.extend(stretch.map(|(rank, class)| {
                self.meter.charge(2);
                let within =
                    has_guaranteed_room && self.policy.shares.guarantees(namespace, &self.queue.class(class).asks);
                Reverse((!within, rank.tier, rank.ticket))
            }));
        }
        self.meter.charge(5 * lines.len() + 10 * self.claims.promises().len());
        let review = Review::new(Purpose::Expectations, &self.claims);
        let mut walk = Walk { review, lines, fronts: BinaryHeap::new(), steps: self.meter.read() - began };
        (0..walk.lines.len()).for_each(|position| walk.bring_forward(position));
        walk
    }

    /// One step of the plan that is under way. False if there is none.
    pub(super) fn expect_next(&mut self) -> bool {
        let Some(mut walk) = self.plans.expectations.walk.take() else { return false };
        if walk.steps >= MOST_STEPS || walk.fronts.is_empty() {
            let expectations = &mut self.plans.expectations;
            expectations.starts = walk.review.claims.holds().map(|claim| (claim.group(), claim.from)).collect();
            expectations.rest.earn(Duration::from_micros(walk.steps), self.now);
            return true;
        }
        let began = self.meter.read();
        if !self.refresh_rosters(ROSTERS_AT_A_STEP)
            && let Some(Reverse((rank, position))) = walk.fronts.pop()
        {
            self.expect(&mut walk.review, rank, &mut walk.lines[position]);
            walk.bring_forward(position);
        }
        walk.steps += self.meter.read() - began;
        self.plans.expectations.walk = Some(walk);
        true
    }

    fn expect(&mut self, review: &mut Review, rank: Rank, line: &mut Line) {
        let id = rank.ticket.group;
        let Some(class) = self.groups.wait(id).map(|wait| wait.class) else { return };
        let pool = self.pool_of(class);
        let known = self.queue.class(class);
        if known.key.now_or_never || !review.has_space(Some(pool), &known.key.namespace, &known.asks, false) {
            return;
        }
        if review.claims.of(id).is_none() && !self.plan_member(review, id, pool, Some(rank.precedence), None) {
            return;
        }
        let known = self.queue.class(class);
        line.due.extend(known.member_after(rank.ticket).map(|next| Reverse((rank.beyond_guarantee, rank.tier, next))));
        let gives_up = self.timers.get(Timer::Timeout(id)).unwrap_or(Time::NEVER);
        if review.claims.of(id).is_some_and(|claim| !claim.promised && gives_up < claim.from) {
            review.claims.remove(id);
            return;
        }
        let runs_for = known.key.max_runtime.unwrap_or_else(|| self.policy.run_times.typical());
        let more = self.policy.shares.would_have(&known.key.namespace, &known.asks, runs_for);
        line.precedence.had = (f64::from_bits(line.precedence.had) + more).to_bits();
    }
}
