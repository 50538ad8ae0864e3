//! Decides whether a demand fits, and remembers the slow searches, which run elsewhere.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::{
    placement::{Demand, Draft, NodeSet, Placer, QUICK_STEPS, Question, Spot, search::Outcome},
    planning::Meter,
};

/// The budget of each round. After the last, a demand waits for more room.
const ROUNDS: [u64; 2] = [100_000_000, 800_000_000];
const MOST_RUNNING: usize = 16;
/// Classes that were put off get their turn only while fewer run than this, so a newcomer does not wait long.
const SLACK: usize = 2;
/// The nodes and shapes in all the questions that are remembered, with a hundred more for each.
const MOST_REMEMBERED: usize = 1 << 20;

/// The room that a question is about. Each has a search of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Now,
    Empty,
    /// With a broken group's own bundles gone.
    Afresh,
    Evicting,
    Holding,
}

const SUBJECTS: [Subject; 5] = [Subject::Now, Subject::Empty, Subject::Afresh, Subject::Evicting, Subject::Holding];

/// How often greedy was not enough, and how often a search had to wait for its turn.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub asked: u64,
    pub put_off: u64,
}

#[derive(Debug)]
pub enum Finding {
    Fits(Draft),
    Impossible,
    Undecided { searching: bool },
}

/// A search that may take seconds.
#[derive(Debug, Clone)]
pub struct SearchJob {
    key: (Arc<Demand>, Subject),
    question: Arc<Question>,
    round: usize,
    epoch: u64,
}

#[derive(Debug)]
pub struct SearchResult {
    job: SearchJob,
    outcome: Outcome,
}

impl SearchJob {
    pub fn run(self) -> SearchResult {
        SearchResult { outcome: self.question.solve(ROUNDS[self.round]), job: self }
    }

    /// For a search that could not be run. Every job needs a result, or its demand is never searched for again.
    pub fn give_up(self) -> SearchResult {
        SearchResult { outcome: Outcome::OutOfBudget, job: self }
    }
}

#[derive(Debug)]
enum Memo {
    Running,
    Found(Vec<Spot>),
    Impossible(Arc<Question>),
    Spent { question: Arc<Question>, round: usize },
}

#[derive(Debug, Default)]
pub struct Searches {
    memos: HashMap<(Arc<Demand>, Subject), Memo>,
    pub jobs: Vec<SearchJob>,
    running: usize,
    /// Rises when slots or labels change their meaning, which voids every proof.
    epoch: u64,
    /// Of the memos since they were last thinned out.
    weight: usize,
    tally: Tally,
}

impl Searches {
    /// `placer` must show the room of `subject`.
    pub fn decide(
        &mut self,
        placer: &mut Placer<'_>,
        demand: &Arc<Demand>,
        scope: &NodeSet,
        subject: Subject,
        meter: &Meter,
    ) -> Finding {
        let finding = self.find(placer, demand, scope, subject);
        meter.charge(placer.budget.spent() as usize / 2);
        finding
    }

    fn find(&mut self, placer: &mut Placer<'_>, demand: &Arc<Demand>, scope: &NodeSet, subject: Subject) -> Finding {
        if let Some(draft) = placer.greedy(demand, scope) {
            return Finding::Fits(draft);
        }
        let Some(question) = placer.question(demand, scope) else { return Finding::Impossible };
        self.tally.asked += 1;
        // Often the room is the same, so any answer may serve.
        for memo in SUBJECTS.iter().filter_map(|subject| self.memos.get(&(demand.clone(), *subject))) {
            match memo {
                Memo::Found(spots)
                    if spots.iter().all(|spot| scope.contains(spot.slot)) && placer.admits(demand, spots) =>
                {
                    return Finding::Fits(placer.adopt(demand, scope, spots.clone()));
                }
                Memo::Impossible(proved) if question.is_within(proved) => return Finding::Impossible,
                _ => {}
            }
        }
        let key = (demand.clone(), subject);
        let round = match self.memos.get(&key) {
            Some(Memo::Running) => return Finding::Undecided { searching: true },
            Some(Memo::Spent { question: tried, round }) if question.is_within(tried) => round + 1,
            _ => match placer.solve(&question, QUICK_STEPS) {
                Outcome::Found(answer) => return Finding::Fits(placer.adopt(demand, scope, question.spots(&answer))),
                Outcome::Impossible => return Finding::Impossible,
                Outcome::OutOfBudget => 0,
            },
        };
        if round == ROUNDS.len() {
            return Finding::Undecided { searching: false };
        }
        if self.running < MOST_RUNNING {
            self.running += 1;
            self.memos.insert(key.clone(), Memo::Running);
            self.jobs.push(SearchJob { key, question: Arc::new(question), round, epoch: self.epoch });
        } else {
            self.tally.put_off += 1;
        }
        Finding::Undecided { searching: true }
    }

    /// A running search keeps its place. So does what was found for a group that still waits, or it would be searched
    /// for without end.
    fn make_space(&mut self, more: usize) {
        self.weight += more;
        if self.weight > MOST_REMEMBERED {
            self.weight = more;
            self.memos.retain(|(demand, _), memo| match memo {
                Memo::Running => true,
                Memo::Found(_) => Arc::strong_count(demand) > 1,
                Memo::Impossible(_) | Memo::Spent { .. } => false,
            });
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn is_slack(&self) -> bool {
        self.running < SLACK
    }

    /// Returns the demand that was searched for.
    pub fn finish(&mut self, SearchResult { job, outcome }: SearchResult) -> Arc<Demand> {
        let demand = job.key.0.clone();
        // A job from before a reload is not among the running.
        if !matches!(self.memos.get(&job.key), Some(Memo::Running)) {
            return demand;
        }
        self.running -= 1;
        self.memos.remove(&job.key);
        self.make_space(100 + job.question.node_count() + demand.runs.len());
        let memo = match outcome {
            Outcome::Found(answer) => Memo::Found(job.question.spots(&answer)),
            _ if job.epoch != self.epoch => return demand,
            Outcome::Impossible => Memo::Impossible(job.question),
            Outcome::OutOfBudget => Memo::Spent { question: job.question, round: job.round },
        };
        self.memos.insert(job.key, memo);
        demand
    }

    pub fn is_busy(&self) -> bool {
        self.running > 0
    }

    pub fn void_proofs(&mut self) {
        self.epoch += 1;
        self.memos.retain(|_, memo| matches!(memo, Memo::Running));
    }
}
