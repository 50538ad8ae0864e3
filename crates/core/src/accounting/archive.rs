//! The sheets of the periods that have ended.
//!
//! Invariant: they are in order, do not overlap, and are what the store has.

use std::{sync::Arc, time::Duration};

use hashbrown::HashMap;

use crate::{Change, Charge, Key, Payer, Record, Sheet, Time, limits};

pub const SLICE: Duration = Duration::from_mins(5);
pub const DAY: Duration = Duration::from_hours(24);
/// From which age on sheets are how long.
const LENGTHS: [(Duration, Duration); 2] =
    [(Duration::from_hours(7 * 24), DAY), (Duration::from_hours(6), Duration::from_hours(1))];

/// The start of the period of this length in which `time` lies.
pub fn floor(time: Time, length: Duration) -> Time {
    Time(time.0 - time.0 % length.as_micros() as u64)
}

/// Nothing before then is kept.
pub fn horizon(now: Time) -> Time {
    floor(now - DAY * limits::USAGE_DAYS, DAY)
}

/// The end of the longest period from `from` that is old enough to be one sheet.
pub fn period_end(from: Time, now: Time) -> Time {
    let long = LENGTHS.iter().find(|(age, length)| floor(from, *length) == from && from + *length + *age <= now);
    from + long.map_or(SLICE, |(_, length)| *length)
}

#[derive(Debug, Default)]
pub struct Archive {
    pub sheets: Vec<Arc<Sheet>>,
}

impl Archive {
    pub fn push(&mut self, sheet: Sheet, changes: &mut Vec<Change>) {
        let sheet = Arc::new(sheet);
        changes.push(Change::Put(Record::Sheet(sheet.clone())));
        self.sheets.push(sheet);
    }

    /// Merges the sheets that have aged, and drops the oldest.
    pub fn age(&mut self, now: Time, changes: &mut Vec<Change>) {
        let period = |sheet: &Sheet| {
            let length = LENGTHS.iter().find(|(age, _)| sheet.to + *age <= now).map_or(SLICE, |(_, length)| *length);
            (floor(sheet.from, length), length)
        };
        let dropped = |sheets: &[Arc<Sheet>]| -> Vec<_> {
            sheets.iter().map(|sheet| Change::Delete(Key::Sheet(sheet.from))).collect()
        };
        let sheets = std::mem::take(&mut self.sheets);
        let (expired, kept) = sheets.split_at(sheets.partition_point(|sheet| sheet.to <= horizon(now)));
        changes.extend(dropped(expired));
        for together in kept.chunk_by(|a, b| period(a) == period(b)) {
            if let [alone] = together {
                self.sheets.push(alone.clone());
            } else {
                changes.extend(dropped(&together[1..]));
                self.push(merged(together), changes);
            }
        }
    }
}

fn merged(sheets: &[Arc<Sheet>]) -> Sheet {
    let most = sheets.iter().map(|sheet| sheet.charges.len()).max().unwrap_or_default();
    let (mut charges, mut places) = (Vec::<Charge>::with_capacity(most), HashMap::<&Payer, usize>::with_capacity(most));
    for later in sheets.iter().flat_map(|sheet| &sheet.charges) {
        let place = *places.entry(&later.payer).or_insert(charges.len());
        match charges.get_mut(place) {
            Some(charge) => {
                charge.last = later.last;
                charge.sums.add(&later.sums, 1);
                charge.runs.add(later.runs);
            }
            None => charges.push(later.clone()),
        }
    }
    charges.shrink_to_fit();
    Sheet { from: sheets[0].from, to: sheets[sheets.len() - 1].to, charges }
}
