//! Turns the driver's readings into the GPUs to report, telling a broken device from a broken detection.
//!
//! Invariant: a device that is to be reported stays in the report, as failed or suspect, when it cannot be read.

use std::collections::BTreeSet;

use super::{
    DetectionError,
    gpus::{self, Gpu, Health, Reading},
};

/// After this many unclear readings in a row, while its neighbours answer, a device counts as broken.
const UNCLEAR_LIMIT: u32 = 3;

#[derive(Clone, Default)]
struct Slot {
    /// `None` for a device that this process has never been allowed to read.
    gpu: Option<Gpu>,
    unclear_readings: u32,
}

/// How a chosen device is found. Indexes shift when a device goes missing, so each becomes a UUID once that is known.
#[derive(PartialEq)]
enum Pick {
    /// Or its beginning.
    Uuid(String),
    /// The driver's index, while it shows `of` devices.
    Index { index: usize, of: usize },
}

pub(super) struct Inventory {
    /// `CUDA_VISIBLE_DEVICES`.
    visible: Option<String>,
    limit: Option<usize>,
    /// What those two picked at first sight.
    picks: Option<Vec<Pick>>,
    /// By the driver's index.
    slots: Vec<Slot>,
    /// The NUMA nodes of all devices that have been seen, chosen or not.
    pub numa_nodes: BTreeSet<u32>,
}

impl Inventory {
    pub fn new(visible: Option<String>, limit: Option<usize>) -> Self {
        Self { visible, limit, picks: None, slots: Vec::new(), numa_nodes: BTreeSet::new() }
    }

    pub fn wants_any(&self) -> bool {
        self.limit != Some(0) && !self.visible.as_ref().is_some_and(|list| matches!(list.trim(), "" | "-1"))
    }

    /// The GPUs to report, or `None` while no device has been seen.
    pub fn update(&mut self, mut readings: Vec<Reading>) -> Result<Option<Vec<Gpu>>, DetectionError> {
        if readings.iter().all(|reading| matches!(reading, Reading::Forbidden)) {
            let seen = self.gpus().next().is_some();
            return if seen { Err(DetectionError::Gpus("the driver now shows none".into())) } else { Ok(None) };
        }
        gpus::number(&mut readings);
        self.numa_nodes.extend(readings.iter().filter_map(|reading| reading.gpu()?.numa_node));
        let driver_works = readings.iter().any(|reading| reading.gpu().is_some());
        if readings.len() != self.slots.len() {
            self.slots = vec![Slot::default(); readings.len()];
        }
        self.slots.iter_mut().zip(readings).for_each(|(slot, reading)| slot.take_in(reading, driver_works));

        if self.visible.is_none() && self.limit.is_none() {
            return Ok(Some(self.gpus().map(|(_, gpu)| gpu.clone()).collect()));
        }
        let mut picks = self.picks.take().unwrap_or_else(|| self.pick());
        let mut found = BTreeSet::new();
        let reported = picks.iter_mut().map(|pick| match self.find(pick).filter(|(index, _)| found.insert(*index)) {
            Some((_, gpu)) => {
                if !gpu.uuid.is_empty() {
                    *pick = Pick::Uuid(gpu.uuid.clone());
                }
                gpu.clone()
            }
            None => self.absent(pick),
        });
        let reported: Vec<Gpu> = reported.collect();
        self.picks = Some(picks);
        // A list that names only MIG instances leaves them to a stated count.
        Ok(Some(reported).filter(|reported| !reported.is_empty()))
    }

    fn gpus(&self) -> impl Iterator<Item = (usize, &Gpu)> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| Some((index, slot.gpu.as_ref()?)))
    }

    fn beginning_with(&self, start: &str) -> Vec<(usize, &Gpu)> {
        self.gpus().filter(|(_, gpu)| gpu.uuid.starts_with(start)).collect()
    }

    fn find(&self, pick: &Pick) -> Option<(usize, &Gpu)> {
        match pick {
            Pick::Uuid(start) => Some(self.beginning_with(start)).filter(|all| all.len() == 1)?.pop(),
            Pick::Index { index, of } => self.gpus().find(|(other, _)| other == index && *of == self.slots.len()),
        }
    }

    /// Stands for a chosen device that no reading names. It may be one of those that do not answer.
    fn absent(&self, pick: &Pick) -> Gpu {
        let mut nameless = self.gpus().filter(|(_, gpu)| gpu.uuid.is_empty()).map(|(_, gpu)| &gpu.health);
        let hopeful = nameless.find(|health| matches!(health, Health::Suspect(_)));
        let name = match pick {
            Pick::Uuid(start) => format!("{:?}", start.chars().take(40).collect::<String>()),
            Pick::Index { index, .. } => format!("device {index}"),
        };
        let health = hopeful.cloned().unwrap_or_else(|| Health::Failed(format!("no device answers as {name}")));
        Gpu { health, ..Gpu::default() }
    }

    /// Follows CUDA: entries are indexes or unique beginnings of UUIDs, and the first bad one ends the list. But a UUID
    /// that nothing answers to may be a dead device's, which must not cost the node those that follow.
    fn pick(&self) -> Vec<Pick> {
        let numbered = || self.gpus().map(|(index, _)| Pick::Index { index, of: self.slots.len() });
        let named = |entry: &str| match self.beginning_with(entry)[..] {
            _ if !entry.starts_with("GPU-") => numbered().nth(entry.parse().ok()?),
            [] => Some(Pick::Uuid(entry.into())),
            [(index, _)] => Some(Pick::Index { index, of: self.slots.len() }),
            _ => None,
        };
        let mut picks = Vec::new();
        match &self.visible {
            None => picks.extend(numbered()),
            Some(list) => {
                for entry in list.split(',').map(str::trim) {
                    let Some(pick) = named(entry).filter(|pick| !picks.contains(pick)) else {
                        tracing::warn!("CUDA_VISIBLE_DEVICES ends at {entry:?}, which names no further GPU");
                        break;
                    };
                    picks.push(pick);
                }
            }
        }
        if let Some(limit) = self.limit.filter(|limit| *limit > picks.len() && !picks.is_empty()) {
            tracing::warn!("{limit} GPUs are stated, but only the {} that are there are reported", picks.len());
        }
        picks.truncate(self.limit.unwrap_or(usize::MAX));
        picks
    }
}

impl Slot {
    fn take_in(&mut self, reading: Reading, driver_works: bool) {
        let known = self.gpu.take();
        self.unclear_readings = match reading {
            Reading::Unclear(_) => self.unclear_readings.saturating_add(driver_works.into()),
            _ => 0,
        };
        self.gpu = match reading {
            Reading::Read(gpu) => Some(gpu),
            Reading::Forbidden => known.map(|gpu| gpu.in_doubt("the agent may no longer read it")),
            Reading::Unclear(why) if self.unclear_readings < UNCLEAR_LIMIT => {
                Some(known.unwrap_or_default().in_doubt(&why))
            }
            Reading::Broken(why) | Reading::Unclear(why) => Some(known.unwrap_or_default().failed(why)),
        };
    }
}

/// `count` GPUs that no driver speaks for. `visible` says which they are, if it names any.
pub(super) fn counted(count: usize, visible: Option<&str>) -> Vec<Gpu> {
    let mut named = Vec::new();
    for entry in crate::environment::entries(visible.unwrap_or_default()).take(count) {
        let ordinal = entry.parse().ok();
        // A lease has numbers or UUIDs for all its devices, so a list of both ends where its kind changes.
        if named.first().is_some_and(|first: &Gpu| first.ordinal.is_some() != ordinal.is_some()) {
            break;
        }
        named.push(Gpu { ordinal, uuid: if ordinal.is_some() { "" } else { entry }.into(), ..Gpu::default() });
    }
    if named.is_empty() { vec![Gpu::default(); count] } else { named }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Readings are words: a name, or `lost`, `denied` or `?`. In a report, `!` marks a failed GPU and `?` a suspect one.
    fn after(inventory: &mut Inventory, readings: &str) -> String {
        let readings = readings.split_whitespace().map(|word| match word {
            "lost" => Reading::Broken("lost".into()),
            "denied" => Reading::Forbidden,
            "?" => Reading::Unclear("unknown".into()),
            name => Reading::Read(Gpu { uuid: format!("GPU-{name}"), ..Gpu::default() }),
        });
        let word = |gpu: &Gpu| {
            let mark = match gpu.health {
                Health::Fine => "",
                Health::Suspect(_) => "?",
                Health::Failed(_) => "!",
            };
            format!("{}{mark}", gpu.uuid.trim_start_matches("GPU-"))
        };
        match inventory.update(readings.collect()) {
            Ok(gpus) => gpus.iter().flatten().map(word).collect::<Vec<_>>().join(" "),
            Err(_) => "failed".into(),
        }
    }

    #[test]
    fn visible_devices_follow_the_rules_of_cuda() {
        let visible = |list: &str, readings| after(&mut Inventory::new(Some(list.into()), None), readings);
        assert_eq!(visible("2, 0", "a b c"), "c a");
        assert_eq!(visible("0,2,-1,1", "a b c"), "a c");
        assert_eq!(visible("1,GPU-b,0", "a b c"), "b");
        assert_eq!(visible("GPU-b,GPU-a,2", "a1 a2 b1"), "b1");
        assert_eq!(visible("MIG-a", "a"), "");
        assert_eq!(visible("0", "denied b"), "b");
    }

    #[test]
    fn a_chosen_device_that_is_dead_at_the_start_costs_no_other_and_may_come_back() {
        for list in ["GPU-a,GPU-b,GPU-c", "0,1,2"] {
            let mut inventory = Inventory::new(Some(list.into()), None);
            let reports = ["? b c d", "lost b c d", "a b c d"].map(|it| after(&mut inventory, it));
            assert_eq!(reports, ["? b c", "! b c", "a b c"], "{list}");
        }
        assert_eq!(after(&mut Inventory::new(Some("GPU-a,GPU-b".into()), None), "b c"), "! b");
        assert_eq!(after(&mut Inventory::new(None, Some(2)), "lost lost"), "! !");
        assert_eq!(after(&mut Inventory::new(None, None), "a lost"), "a !");
    }

    #[test]
    fn a_missing_device_is_not_replaced_by_one_that_was_left_out() {
        for mut inventory in [Inventory::new(Some("0,1".into()), None), Inventory::new(None, Some(2))] {
            let reports = ["a b c", "b c", "c"].map(|it| after(&mut inventory, it));
            assert_eq!(reports, ["a b", "! b", "! !"]);
        }
    }

    #[test]
    fn a_broken_device_is_unhealthy_until_it_answers_again() {
        let mut inventory = Inventory::new(None, None);
        let reports = ["a b", "lost b", "a b", "a ?", "a ?", "a ?", "lost lost"].map(|it| after(&mut inventory, it));
        assert_eq!(reports, ["a b", "a! b", "a b", "a b?", "a b?", "a b!", "a! b!"]);
    }

    #[test]
    fn a_driver_that_answers_nothing_fails_no_device() {
        let mut inventory = Inventory::new(None, None);
        let reports = ["", "a b", "", "denied denied", "? ?", "? ?", "? ?", "a denied"];
        let expected = ["", "a b", "failed", "failed", "a? b?", "a? b?", "a? b?", "a b?"];
        assert_eq!(reports.map(|it| after(&mut inventory, it)), expected);
    }
}
