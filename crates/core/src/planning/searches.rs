//! Decides whether a demand fits, and remembers the slow searches, which run elsewhere.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::{
    placement::{Conclusion, Demand, Doubt, Draft, Inquiry, NodeSet, Placer, QUICK_STEPS, search::Outcome},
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
pub struct SearchCounts {
    pub asked: u64,
    pub put_off: u64,
}

#[derive(Debug)]
pub enum Finding {
    Fits(Draft),
    Impossible,
    Undecided { searching: bool },
}

/// A search, or all the work on a group that is too large to place in line. It may take seconds.
#[derive(Debug, Clone)]
pub struct SearchJob {
    key: (Arc<Demand>, Subject),
    inquiry: Arc<Inquiry>,
    round: usize,
    epoch: u64,
}

#[derive(Debug)]
pub struct SearchResult {
    key: (Arc<Demand>, Subject),
    epoch: u64,
    node_count: usize,
    memo: Memo,
}

impl SearchJob {
    pub fn run(self) -> SearchResult {
        let conclusion = self.inquiry.run(&self.key.0, ROUNDS[self.round]);
        self.conclude(conclusion)
    }

    /// For a search that could not be run. Every job needs a result, or its demand is never searched for again.
    pub fn give_up(self) -> SearchResult {
        let offer = self.inquiry.offer();
        self.conclude(Conclusion::OutOfBudget(offer))
    }

    fn conclude(self, conclusion: Conclusion) -> SearchResult {
        let memo = Memo::Done { conclusion, round: self.round };
        SearchResult { key: self.key, epoch: self.epoch, node_count: self.inquiry.node_count(), memo }
    }
}

#[derive(Debug)]
enum Memo {
    /// `whole` if even the greedy pass runs elsewhere.
    Running {
        whole: bool,
    },
    Done {
        conclusion: Conclusion,
        round: usize,
    },
}

impl Memo {
    fn is_running(&self) -> bool {
        matches!(self, Self::Running { .. })
    }

    fn is_placement(&self) -> bool {
        matches!(self, Self::Done { conclusion: Conclusion::Spots(_) | Conclusion::Drafted(_), .. })
    }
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
    counts: SearchCounts,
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
        if let Some(finding) = self.follow_up(placer, demand, scope, subject) {
            return finding;
        }
        if let Some(draft) = placer.greedy(demand, scope) {
            return Finding::Fits(draft);
        }
        let Some(doubt) = placer.doubt(demand, scope) else { return Finding::Impossible };
        self.counts.asked += 1;
        // Often the room is the same, so any answer may serve.
        for memo in SUBJECTS.iter().filter_map(|subject| self.memos.get(&(demand.clone(), *subject))) {
            match memo {
                Memo::Done { conclusion: Conclusion::Spots(spots), .. }
                    if spots.iter().all(|spot| scope.contains(spot.slot)) && placer.admits(demand, spots) =>
                {
                    return Finding::Fits(placer.adopt(demand, scope, spots.clone()));
                }
                Memo::Done { conclusion: Conclusion::Impossible(offer), .. }
                    if placer.is_within(&doubt, scope, offer) =>
                {
                    return Finding::Impossible;
                }
                _ => {}
            }
        }
        let key = (demand.clone(), subject);
        let round = match (self.memos.get(&key), &doubt) {
            (Some(Memo::Running { .. }), _) => return Finding::Undecided { searching: true },
            (Some(Memo::Done { conclusion: Conclusion::OutOfBudget(tried), round }), _)
                if placer.is_within(&doubt, scope, tried) =>
            {
                round + 1
            }
            (_, Doubt::Large) => 0,
            (_, Doubt::Hard(question)) => match placer.solve(question, QUICK_STEPS) {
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
            self.memos.insert(key.clone(), Memo::Running { whole: matches!(doubt, Doubt::Large) });
            self.jobs.push(SearchJob {
                key,
                inquiry: Arc::new(placer.inquiry(doubt, scope)),
                round,
                epoch: self.epoch,
            });
        } else {
            self.counts.put_off += 1;
        }
        Finding::Undecided { searching: true }
    }

    /// What is known of a demand that is too large to place in line, which spares trying that again.
    fn follow_up(
        &mut self,
        placer: &mut Placer<'_>,
        demand: &Arc<Demand>,
        scope: &NodeSet,
        subject: Subject,
    ) -> Option<Finding> {
        if demand.runs.len() == 1 {
            return None;
        }
        let memo = |subject| self.memos.get(&(demand.clone(), subject));
        let mut mend = |subject| match memo(subject)? {
            Memo::Done { conclusion: Conclusion::Drafted(draft), .. } => placer.mend(demand, scope, draft),
            _ => None,
        };
        let finding = match memo(subject) {
            Some(Memo::Running { whole: true }) => Some(Finding::Undecided { searching: true }),
            // What fits now fits the empty cluster.
            _ => mend(subject).or_else(|| (subject == Subject::Empty).then(|| mend(Subject::Now))?).map(Finding::Fits),
        };
        self.counts.asked += u64::from(finding.is_some());
        finding
    }

    /// A running search keeps its place. So does what was found for a group that still waits, or it would be searched
    /// for without end.
    fn make_space(&mut self, more: usize) {
        self.weight += more;
        if self.weight > MOST_REMEMBERED {
            self.weight = more;
            let mut others: HashMap<*const Demand, usize> = HashMap::new();
            for (demand, _) in self.memos.keys() {
                *others.entry(Arc::as_ptr(demand)).or_insert(Arc::strong_count(demand)) -= 1;
            }
            let waits = |demand: &Arc<Demand>| others[&Arc::as_ptr(demand)] > 0;
            self.memos.retain(|(demand, _), memo| memo.is_running() || memo.is_placement() && waits(demand));
        }
    }

    pub fn counts(&self) -> SearchCounts {
        self.counts
    }

    pub fn is_slack(&self) -> bool {
        self.running < SLACK
    }

    /// Returns the demand that was searched for.
    pub fn finish(&mut self, SearchResult { key, epoch, node_count, memo }: SearchResult) -> Arc<Demand> {
        let demand = key.0.clone();
        // A job from before a reload is not among the running.
        if !self.memos.get(&key).is_some_and(Memo::is_running) {
            return demand;
        }
        self.running -= 1;
        self.memos.remove(&key);
        self.make_space(100 + node_count + demand.runs.len() + demand.count() as usize / 4);
        if epoch == self.epoch || memo.is_placement() {
            self.memos.insert(key, memo);
        }
        demand
    }

    pub fn is_busy(&self) -> bool {
        self.running > 0
    }

    pub fn void_proofs(&mut self) {
        self.epoch += 1;
        self.memos.retain(|_, memo| memo.is_running());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bundles, Layout, ResourceOrder};

    #[test]
    fn a_running_search_is_remembered_until_it_ends() {
        let thinnings: [fn(&mut Searches); 2] = [Searches::void_proofs, |all| all.make_space(MOST_REMEMBERED + 1)];
        for thin_out in thinnings {
            let demand = Demand::whole(&Bundles::default(), &Layout::default(), &ResourceOrder::default());
            let (key, mut searches) =
                ((Arc::new(demand), Subject::Now), Searches { running: 1, ..Searches::default() });
            searches.memos.insert(key.clone(), Memo::Running { whole: false });
            thin_out(&mut searches);
            let memo = Memo::Done { conclusion: Conclusion::Spots(Vec::new()), round: 0 };
            searches.finish(SearchResult { key, epoch: 0, node_count: 1, memo });
            assert!(!searches.is_busy(), "its turn is never given back");
        }
    }
}
