//! Roughly how many bytes of memory a value keeps, which is what limits and retention go by.

use crate::{Bundles, Labels, Layout, Lease, Name, Resource, Resources, Selector, Shape};

/// The counts of a shared allocation, and what the allocator adds to it.
const ALLOCATION: usize = 32;

pub trait Footprint {
    fn footprint(&self) -> usize;
}

impl Footprint for Name {
    fn footprint(&self) -> usize {
        size_of::<Self>() + if self.is_empty() { 0 } else { ALLOCATION + self.len() }
    }
}

impl Footprint for Resources {
    fn footprint(&self) -> usize {
        let name = |resource: &Resource| if let Resource::Custom(name) = resource { name.footprint() } else { 0 };
        size_of::<Self>() + self.iter().map(|(resource, _)| size_of::<Resource>() + name(resource)).sum::<usize>()
    }
}

impl Footprint for Selector {
    fn footprint(&self) -> usize {
        let texts = self.iter().flat_map(|(key, rule)| rule.values.iter().chain([key]));
        size_of::<Self>() + self.iter().count() * ALLOCATION + texts.map(Name::footprint).sum::<usize>()
    }
}

impl Footprint for Labels {
    fn footprint(&self) -> usize {
        self.iter().map(|(key, value)| key.footprint() + value.footprint()).sum()
    }
}

impl Footprint for Shape {
    fn footprint(&self) -> usize {
        ALLOCATION + self.resources.footprint() + self.selector.footprint()
    }
}

impl Footprint for Bundles {
    fn footprint(&self) -> usize {
        self.runs().map(|(shape, _)| shape.footprint()).sum()
    }
}

impl Footprint for Layout {
    fn footprint(&self) -> usize {
        self.within.iter().chain(&self.prefer_within).chain(&self.across).map(Name::footprint).sum()
    }
}

impl Footprint for Lease {
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.request_id.footprint() + self.resources.footprint()
    }
}
