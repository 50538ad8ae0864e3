//! The waiting groups that nodes could help, as the scheduler hands them over and as a plan takes them.

use std::sync::Arc;

use hashbrown::HashMap;

use super::shop::Shop;
use crate::{
    DemandView, Layout, ONE, Resource, Resources, Run, Shape, Strategy, Total,
    placement::{Demand, When},
};

/// Equal waiting groups of one namespace.
#[derive(Debug, Clone)]
pub struct Wanted {
    pub demand: Arc<Demand>,
    pub count: u32,
    /// A position in `Allowances`, if the namespace has a quota.
    pub allowance: Option<usize>,
    /// For a broken group that is free to move: all its bundles.
    pub moved: Option<Arc<Demand>>,
    /// It cannot be evicted, so it must leave the room that is guaranteed to others.
    pub firm: bool,
}

/// What is left of each quota.
#[derive(Debug, Clone, Default)]
pub struct Allowances(Vec<Vec<(Resource, Total)>>);

impl Allowances {
    /// The position of a further quota, unless it limits nothing.
    pub fn add(&mut self, left: Vec<(Resource, Total)>) -> Option<usize> {
        let position = (!left.is_empty()).then_some(self.0.len())?;
        self.0.push(left);
        Some(position)
    }

    /// How many of these groups the quota still allows.
    pub fn allow(&self, wanted: &Wanted) -> u32 {
        let limits = wanted.allowance.into_iter().flat_map(|position| &self.0[position]);
        let allowed = limits.filter_map(|(resource, left)| left.0.checked_div(wanted.demand.total(resource).0));
        allowed.fold(wanted.count.into(), i128::min).max(0) as u32
    }

    pub fn charge(&mut self, wanted: &Wanted, count: u32) {
        for (resource, left) in wanted.allowance.map_or(&mut [][..], |position| &mut self.0[position]) {
            left.0 -= wanted.demand.total(resource).0 * i128::from(count);
        }
    }
}

/// Equal demands as one, in the place of the first.
pub fn merged<'a>(demands: impl Iterator<Item = (&'a Demand, u32)>) -> Vec<DemandView> {
    let (mut views, mut positions) = (Vec::<DemandView>::new(), HashMap::new());
    for (demand, count) in demands.filter(|(_, count)| *count > 0) {
        let position = *positions.entry((&demand.runs, &demand.layout)).or_insert_with(|| {
            views.push(demand.view(0));
            views.len() - 1
        });
        views[position].group_count += count;
    }
    views
}

/// Equal groups that a plan is to make room for.
#[derive(Debug)]
pub struct Need {
    pub asked: Arc<Demand>,
    /// With only the rules that decide whether it fits.
    pub demand: Arc<Demand>,
    pub count: u32,
    pub when: When,
    /// No purchase would place it.
    pub hopeless: bool,
}

impl Need {
    pub fn new(asked: &Arc<Demand>, count: u32, when: When) -> Self {
        Self { asked: asked.clone(), demand: essentials(asked), count, when, hopeless: false }
    }

    /// Whether each bundle can go anywhere that it fits, whatever becomes of the others.
    pub fn is_loose(&self) -> bool {
        self.demand.layout == Layout::default()
    }
}

fn essentials(asked: &Arc<Demand>) -> Arc<Demand> {
    let Demand { runs, layout, anchors } = &**asked;
    if *layout == Layout::default() {
        return asked.clone();
    }
    let (mut runs, mut layout) = (runs.clone(), Layout { prefer_within: Box::default(), ..layout.clone() });
    // Fractions do not add up to whole devices.
    let adds_up = |run: &Run| run.shape.resources.gpu().0 % ONE == 0 && run.shape.selector == runs[0].shape.selector;
    if layout.strategy == Strategy::StrictPack && runs.iter().all(adds_up) {
        let mut resources = Resources::default();
        runs.iter().for_each(|run| resources.add(&run.shape.resources, run.count.into()));
        let shape = Arc::new(Shape { resources, selector: runs[0].shape.selector.clone() });
        runs = [Run { shape, count: 1 }].into();
    }
    let is_single = runs.len() == 1 && runs[0].count == 1 && anchors.is_empty();
    if layout.across.is_none() && (layout.strategy == Strategy::Spread || is_single) {
        layout.strategy = Strategy::Pack;
    }
    Arc::new(Demand { runs, layout, anchors: anchors.clone() })
}

impl Shop<'_> {
    /// The groups that their quotas allow, in queue order. A group that nothing would place uses none of the quota.
    pub fn needs(&mut self, wanted: &[Wanted], mut allowances: Allowances) -> Vec<Need> {
        let need = |wanted: &Wanted| {
            let count = Some(allowances.allow(wanted)).filter(|count| *count > 0)?;
            let mut need = Need::new(&wanted.demand, count, When::Now);
            if let Some(moved) = wanted.moved.as_ref().map(|moved| Need::new(moved, count, When::Now)) {
                let is_free = !self.has_room(&need) && self.has_room(&moved);
                if is_free || !self.could_place(&need) && self.could_place(&moved) {
                    need = moved;
                }
            }
            need.hopeless = wanted.allowance.is_some() && !self.could_place(&need);
            allowances.charge(wanted, if need.hopeless { 0 } else { count });
            Some(need)
        };
        wanted.iter().filter_map(need).collect()
    }
}
