//! One plan for all the demand: a first one in queue order, and then better ones while the budget lasts.

use std::{cmp::Reverse, iter, sync::Arc};

use itertools::Itertools;

use super::{
    Forecast, exhaust,
    greedy::Taste,
    merged,
    price::Price,
    shop::{Basket, Shop},
    wanted::Need,
};
use crate::{
    Growth, Layout, NodeBatch, Run,
    placement::{Demand, When},
};

/// For judging quotas, and again for the first plan. Groups that it does not reach are unmet.
const FIRST_STEPS: i64 = 120_000_000;
/// For better plans: this much, and `BETTER_TIMES` what the first took, up to `FIRST_STEPS`.
const BETTER_STEPS: i64 = 4_000_000;
const BETTER_TIMES: i64 = 12;
/// Limits on placing all the loose bundles in one search.
const JOINT_SHAPES: usize = 256;
const JOINT_BUNDLES: u64 = 100_000;
const JOINT_SEARCH_STEPS: u64 = 200_000;
/// How picky a need is is judged on this many offers.
const OFFERS_SAMPLED: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Purchase {
    /// How many groups of each need it places.
    pub served: Vec<u32>,
    pub price: Price,
    pub basket: Basket,
}

impl Purchase {
    /// Earlier groups count before later ones, and any group before the price.
    fn beats(&self, other: &Self) -> bool {
        (Reverse(&self.served), &self.price) < (Reverse(&other.served), &other.price)
    }
}

impl Forecast {
    /// The least to add, beyond the pending nodes, that places the demand and meets the constraints.
    pub fn growth(&self, types: &[NodeBatch]) -> Growth {
        let mut shop = Shop::new(self, types, FIRST_STEPS);
        let mut needs = shop.needs(&self.wanted, self.allowances.clone());
        // A constraint is on the size of the cluster, whatever runs on it.
        if !self.constraints.runs.is_empty() {
            needs.push(Need::new(&Arc::new(self.constraints.clone()), 1, When::Empty));
        }
        let plan = Buyer::plan(shop, &needs);
        let unmet = needs.iter().zip(&plan.served).map(|(need, served)| (&*need.asked, need.count - served));
        let mut growth = Growth { unmet: merged(unmet), ..Growth::default() };
        for (batch, lots) in types.iter().zip(plan.basket).filter(|(_, lots)| *lots > 0) {
            *growth.nodes_to_add.entry(batch.node_type.clone()).or_default() += lots as u32 * batch.lot_size();
        }
        growth
    }
}

struct Buyer<'a> {
    shop: Shop<'a>,
    needs: &'a [Need],
    /// Positions in `needs`: those that few offers suit, then tied ones, then the largest.
    hardest_first: Vec<usize>,
    best: Purchase,
}

impl<'a> Buyer<'a> {
    fn plan(mut shop: Shop<'a>, needs: &'a [Need]) -> Purchase {
        shop.budget = FIRST_STEPS;
        let best = shop.suppose(|shop| {
            let served = needs.iter().map(|need| shop.provide(need, need.count, Taste::default())).collect();
            shop.plan(served)
        });
        shop.budget = BETTER_STEPS + FIRST_STEPS.min(BETTER_TIMES * (FIRST_STEPS - shop.budget));
        let mut planner = Self { hardest_first: hardest_first(&shop, needs), shop, needs, best };
        planner.improve();
        let Self { mut shop, hardest_first, best, .. } = planner;
        exhaust::improve(&mut shop, needs, &hardest_first, best)
    }

    fn improve(&mut self) {
        let (nothing, all) = (vec![0; self.shop.offers.len()], self.needs.iter().map(|it| it.count).collect_vec());
        if self.best.served == all && self.best.basket == nothing {
            return;
        }
        self.try_greedy(&all, &nothing, Taste { favourite: None, bulk: true });
        for favourite in self.favourites() {
            self.try_greedy(&self.best.served.clone(), &nothing, Taste { favourite, bulk: false });
        }
        // A group that went without may fit if those ahead of it make way. That gets half of the budget.
        let kept = self.shop.budget / 2;
        for position in 0..all.len() {
            if self.best.served[position] < all[position] && !self.needs[position].hopeless {
                if self.shop.budget < kept {
                    break;
                }
                let mut target = self.best.served.clone();
                target[position] = all[position];
                target[position + 1..].fill(0);
                self.try_greedy(&target, &nothing, Taste::default());
            }
        }
        while self.exchange() {}
    }

    fn favourites(&self) -> impl Iterator<Item = Option<usize>> + use<> {
        iter::once(None).chain((0..self.shop.offers.len()).map(Some))
    }

    /// Tries fewer lots of each offer, with others in their place. Returns whether that gave a better plan.
    fn exchange(&mut self) -> bool {
        let bought = self.best.basket.iter().positions(|lots| *lots > 0);
        let dearest_first = bought.sorted_by_key(|offer| Reverse(&self.shop.offers[*offer].price)).collect_vec();
        let mut improved = false;
        for offer in dearest_first {
            let mut cut = self.best.basket[offer];
            while cut > 0 && !self.shop.is_spent() {
                let mut fewer = self.best.basket.clone();
                fewer[offer] -= cut;
                let mut others = self.favourites().filter(|other| *other != Some(offer));
                let is_better = others.any(|favourite| self.try_instead(&fewer, favourite));
                improved |= is_better;
                cut = if is_better { cut.min(self.best.basket[offer]) } else { cut / 2 };
            }
        }
        improved
    }

    fn try_instead(&mut self, fewer: &[usize], favourite: Option<usize>) -> bool {
        if self.shop.is_spent() {
            return false;
        }
        let mut advance = fewer.to_vec();
        self.try_greedy(&self.best.served.clone(), &advance, Taste { favourite, bulk: false }) || {
            favourite.into_iter().for_each(|offer| advance[offer] += self.affordable(fewer, offer));
            self.try_jointly(&advance)
        }
    }

    /// How many lots of `offer` can join `basket` while it stays cheaper than the best, up to as many as that has.
    fn affordable(&self, basket: &[usize], offer: usize) -> usize {
        let (mut price, most) = (self.shop.price(basket), 8 + self.best.basket.iter().sum::<usize>());
        let is_cheaper = |_: &usize| {
            price.add(&self.shop.offers[offer].price, 1);
            price < self.best.price
        };
        (0..most).take_while(is_cheaper).count()
    }

    /// Buys `advance`, places the `target` groups hardest first, and then the rest in queue order.
    fn try_greedy(&mut self, target: &[u32], advance: &[usize], taste: Taste) -> bool {
        let Self { shop, needs, hardest_first, .. } = self;
        if shop.is_spent() {
            return false;
        }
        let plan = shop.suppose(|shop| {
            shop.spend(needs.len());
            shop.buy_all(advance);
            let mut served = vec![0; needs.len()];
            hardest_first.iter().for_each(|&at| served[at] = shop.provide(&needs[at], target[at], taste));
            for (need, served) in needs.iter().zip(&mut served) {
                *served += shop.provide(need, need.count - *served, taste);
            }
            shop.plan(served)
        });
        self.consider(plan)
    }

    /// Buys `advance`, places the tied groups, and then all the loose bundles in one search.
    fn try_jointly(&mut self, advance: &[usize]) -> bool {
        let Self { shop, needs, hardest_first, best } = self;
        let served = hardest_first.iter().map(|at| (&needs[*at], best.served[*at])).filter(|(_, count)| *count > 0);
        let (loose, others): (Vec<_>, Vec<_>) = served.partition(|(need, _)| need.is_loose() && need.when == When::Now);
        let Some(joint) = joined(shop, &loose) else { return false };
        let plan = shop.suppose(|shop| {
            shop.buy_all(advance);
            let seated = others.iter().all(|(need, count)| shop.provide(need, *count, Taste::default()) == *count);
            let draft = seated.then(|| shop.find(&joint, When::Now, None, JOINT_SEARCH_STEPS))??;
            shop.take(&joint, When::Now, &draft);
            Some(shop.plan(best.served.clone()))
        });
        plan.is_some_and(|plan| self.consider(plan))
    }

    fn consider(&mut self, plan: Purchase) -> bool {
        let is_better = plan.beats(&self.best);
        if is_better {
            self.best = plan;
        }
        is_better
    }
}

impl Shop<'_> {
    fn plan(&self, served: Vec<u32>) -> Purchase {
        let basket = self.in_use();
        Purchase { served, price: self.price(&basket), basket }
    }
}

fn hardest_first(shop: &Shop<'_>, needs: &[Need]) -> Vec<usize> {
    let ease = |need: &Need| {
        let offers = || shop.offers.iter().take(OFFERS_SAMPLED);
        let suitable = |run: &Run| offers().filter(|offer| offer.copies(&run.shape) > 0).count();
        (need.when == When::Empty, need.demand.runs.iter().map(suitable).min(), need.is_loose())
    };
    let (ease, largest) = (needs.iter().map(ease).collect_vec(), |at: usize| &needs[at].demand.shape(0).resources);
    let order = &shop.world.order;
    (0..needs.len())
        .sorted_by(|a, b| ease[*a].cmp(&ease[*b]).then_with(|| order.compare(largest(*b), largest(*a))))
        .collect()
}

/// The bundles of loose groups as one demand, unless they are too many to search, or all equal.
fn joined(shop: &Shop<'_>, loose: &[(&Need, u32)]) -> Option<Demand> {
    let bundles: u64 = loose.iter().map(|(need, count)| u64::from(need.demand.count()) * u64::from(*count)).sum();
    if bundles > JOINT_BUNDLES || loose.len() > 16 * JOINT_SHAPES {
        return None;
    }
    let runs = loose.iter().flat_map(|(need, count)| {
        need.demand.runs.iter().map(move |run| Run { shape: run.shape.clone(), count: run.count * count })
    });
    let order = &shop.world.order;
    let runs = runs.sorted_by(|a, b| order.compare(&b.shape.resources, &a.shape.resources).then(b.shape.cmp(&a.shape)));
    let runs =
        runs.coalesce(|a, b| if a.shape == b.shape { Ok(Run { count: a.count + b.count, ..a }) } else { Err((a, b)) });
    let joint = Demand { runs: runs.collect(), layout: Layout::default(), anchors: Vec::new() };
    (2..=JOINT_SHAPES).contains(&joint.runs.len()).then_some(joint)
}
