//! Expected starts: a plan like that of the holds, which binds nobody and is made only when someone asks.
//!
//! Namespaces take turns in it as they will when room comes free. Their books are carried forward to each planned start,
//! with the running groups ending at their limits, and the planned ones starting and ending as planned.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use hashbrown::HashMap;
use itertools::Itertools;

use super::{
    Scheduler,
    reviewing::{ROSTERS_AT_A_STEP, Rest},
};
use crate::{
    GroupId, Name, Time, Totals,
    planning::{Claim, Purpose, Review, Turn},
    policy::{Precedence, Rank, Team, Ticket, Tier},
    state::{queue::ClassId, timers::Timer},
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
    lines: HashMap<Name, Line>,
    /// The first of each line that has any.
    fronts: BinaryHeap<Reverse<(Rank, Name)>>,
    /// The time to which the books have been carried.
    clock: Time,
    /// The planned groups that are still running then, by their ends.
    ends: BTreeMap<(Time, GroupId), (Name, Totals)>,
    /// Of the planned members of each class.
    last_starts: HashMap<ClassId, Time>,
    planned: u64,
    steps: u64,
}

/// One namespace.
#[derive(Debug)]
struct Line {
    books: Team,
    since: GroupId,
    /// The last class that has come to the front.
    cursor: Option<(Tier, Ticket)>,
    /// The next members of the classes whose earlier ones are in the plan.
    followers: BinaryHeap<Reverse<(Tier, Ticket)>>,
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
        let line = |(name, line): (&Name, &crate::state::queue::Line)| {
            let books = self.policy.shares.team(name).map(Team::projection).unwrap_or_default();
            (name.clone(), Line { books, since: line.precedence.since, cursor: None, followers: BinaryHeap::new() })
        };
        let mut lines: HashMap<_, _> = self.queue.lines().map(line).collect();
        let (began, clock) = (self.meter.read(), self.now);
        let fronts = lines.iter_mut().filter_map(|(name, line)| self.front_of(name, line, clock)).collect();
        self.meter.charge(10 * self.claims.promises().len());
        let (review, steps) = (Review::new(Purpose::Expectations, &self.claims), self.meter.read() - began);
        Walk { review, lines, fronts, clock, ends: BTreeMap::new(), last_starts: HashMap::new(), planned: 0, steps }
    }

    /// Takes the next group of the line. A guarantee does not change the order within it, as holds ignore that.
    fn front_of(&self, namespace: &Name, line: &mut Line, clock: Time) -> Option<Reverse<(Rank, Name)>> {
        self.meter.charge(60);
        let head = self.queue.heads_of(namespace, line.cursor).next().map(|(place, _)| place);
        let (tier, ticket) = match line.followers.peek() {
            Some(Reverse(follower)) if head.is_none_or(|head| *follower <= head) => line.followers.pop()?.0,
            _ => *line.cursor.insert(head?),
        };
        let class = self.groups.wait(ticket.group).map(|wait| self.queue.class(wait.class));
        let stays_within = |asks: &Totals| {
            let mut guarantee = self.policy.shares.guarantee(namespace).filter(|(of, ..)| asks.get(of).0 > 0);
            self.policy.shares.guarantees(namespace, asks)
                && guarantee.all(|(resource, most, _)| line.books.tab(resource).held.0 + asks.get(resource).0 <= most.0)
        };
        let beyond_guarantee = !class.is_some_and(|class| stays_within(&class.asks));
        let precedence = Precedence { had: self.policy.had(&line.books, clock), since: line.since };
        Some(Reverse((Rank { beyond_guarantee, tier, precedence, ticket }, namespace.clone())))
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
            && let Some(Reverse((rank, namespace))) = walk.fronts.pop()
        {
            let front = match self.expect(&mut walk, rank, &namespace) {
                Some(overtaken) => Some(Reverse((overtaken, namespace))),
                None => self.front_of(&namespace, walk.lines.get_mut(&namespace).expect("it had a front"), walk.clock),
            };
            walk.fronts.extend(front);
        }
        walk.steps += self.meter.read() - began;
        self.plans.expectations.walk = Some(walk);
        true
    }

    /// Plans the group, unless another namespace will be ahead by the time that it could start. Then it gives its new rank.
    fn expect(&mut self, walk: &mut Walk, mut rank: Rank, namespace: &Name) -> Option<Rank> {
        let id = rank.ticket.group;
        let class = self.groups.wait(id)?.class;
        let pool = self.pool_of(class);
        let known = self.queue.class(class);
        if known.key.now_or_never || !walk.review.has_space(Some(pool), namespace, &known.asks, false) {
            return None;
        }
        // Whatever their namespaces have had, those that are planned first bind the rest.
        walk.planned += 1;
        let planned = walk.review.planned_in(pool);
        let precedence = Some(Precedence { had: walk.planned, ..rank.precedence });
        let turn = Turn {
            precedence,
            peers: None,
            beyond_guarantee: rank.beyond_guarantee,
            not_before: walk.last_starts.get(&class).copied().unwrap_or_default(),
        };
        if walk.review.claims.of(id).is_none() && !self.plan_member(&mut walk.review, id, pool, turn) {
            return None;
        }
        let claim = walk.review.claims.of(id).expect("it is planned").clone();
        let gives_up = !claim.promised && self.timers.get(Timer::Timeout(id)).is_some_and(|at| at < claim.from);
        if gives_up {
            walk.review.claims.remove(id);
        } else if !walk.fronts.is_empty() {
            while walk.clock < claim.from {
                self.carry_forward(walk, claim.from);
                rank.precedence.had = self.policy.had(&walk.lines[namespace].books, walk.clock);
                if walk.fronts.peek().is_some_and(|Reverse((other, _))| *other < rank) {
                    walk.review.claims.remove(id);
                    walk.review.take_back(pool, planned);
                    return Some(rank);
                }
            }
            walk.book(&claim);
        }
        walk.last_starts.extend((!gives_up).then_some((class, claim.from)));
        let next = self.queue.class(class).member_after(rank.ticket).map(|next| Reverse((rank.tier, next)));
        walk.lines.get_mut(namespace)?.followers.extend(next);
        None
    }

    /// Takes the books towards `until`, as far as the next moment at which room comes free.
    fn carry_forward(&self, walk: &mut Walk, until: Time) {
        let mut running = self.timers.limits_after(walk.clock).peekable();
        let next_end = running.peek().map(|(at, _)| *at).into_iter().chain(walk.ends.keys().next().map(|(at, _)| *at));
        // On a large cluster there are too many such moments to stop at each.
        let stride = walk.clock + until.since(walk.clock) / 4;
        let clock = next_end.fold(until, Time::min).max(stride);
        let mut end = |at: Time, namespace: &Name, held: &Totals| {
            self.meter.charge(20);
            walk.lines.get_mut(namespace).into_iter().for_each(|line| line.books.suppose(held, -1, at, clock));
        };
        for (at, id) in running.take_while(|(at, _)| *at <= clock) {
            let group = self.groups.group(id);
            end(at, &group.spec.namespace, &group.placed_from(0));
        }
        while let Some(first) = walk.ends.first_entry().filter(|first| first.key().0 <= clock) {
            let ((at, _), (namespace, held)) = first.remove_entry();
            end(at, &namespace, &held);
        }
        self.meter.charge(10 * walk.fronts.len());
        let mut fronts = walk.fronts.drain().collect_vec();
        for Reverse((rank, namespace)) in &mut fronts {
            rank.precedence.had = self.policy.had(&walk.lines[&*namespace].books, clock);
        }
        (walk.fronts, walk.clock) = (fronts.into(), clock);
    }
}

impl Walk {
    /// For a claim that begins by the clock.
    fn book(&mut self, claim: &Claim) {
        let books = &mut self.lines.get_mut(&claim.namespace).expect("it had a front").books;
        books.suppose(&claim.asks, 1, claim.from, self.clock);
        if claim.until <= self.clock {
            books.suppose(&claim.asks, -1, claim.until, self.clock);
        } else {
            self.ends.insert((claim.until, claim.group()), (claim.namespace.clone(), claim.asks.clone()));
        }
    }
}
