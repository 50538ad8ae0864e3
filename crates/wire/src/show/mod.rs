//! Turns the core's values into wire types.

mod cluster;
mod event;
mod group;
mod job;
mod reason;
mod shares;

use std::collections::BTreeMap;

pub use cluster::*;
pub use event::*;
pub use group::*;
pub use job::*;
pub use reason::*;
pub use shares::*;
use stook_core::{Devices, Name, Resource, Time, Total};

pub use crate::spec::show as group_spec;

pub fn time(time: Time) -> stook_api::Timestamp {
    let time = crate::clock::to_system(time);
    stook_api::Timestamp { seconds: (time.0 / 1_000_000) as i64, nanos: (time.0 % 1_000_000 * 1000) as i32 }
}

/// Amounts by resource name, as decimal text.
pub fn amounts<'a>(list: impl IntoIterator<Item = (&'a Resource, impl Into<Total>)>) -> BTreeMap<String, String> {
    let mut map = BTreeMap::new();
    map.extend(list.into_iter().map(|(resource, amount)| (resource.name().into(), amount.into().to_string())));
    map
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a Name>) -> Vec<String> {
    names.into_iter().map(text).collect()
}

pub(crate) fn text(name: &Name) -> String {
    name.as_str().into()
}

fn devices(devices: Devices) -> Vec<u32> {
    devices.iter().map(|device| device as u32).collect()
}
