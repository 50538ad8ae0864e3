//! Cuts a resource into the parts that bars and the map draw. The parts never overlap, and add up to the total.

use stook_core::{NodeView, ONE, Resource, Total, Usage};
use stook_wire::words::usage_figure;

/// In the order of drawing. Each is also a class in the style sheet.
pub const PARTS: [&str; 5] = ["used", "reserved", "stranded", "free", "unavailable"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Split([i128; PARTS.len()]);

/// A part that is not empty, with its start and length in percent.
pub struct Stripe {
    pub part: &'static str,
    pub start: f32,
    pub length: f32,
}

impl Split {
    /// Outside use can grow into what is reserved, so that part is what the others leave.
    pub fn of(usage: &Usage) -> Self {
        let mut left = usage.total.0;
        let parts = [usage.stranded.0, usage.free.0 - usage.stranded.0, usage.unavailable.0, usage.used.0];
        let [stranded, free, unavailable, used] = parts.map(|part| {
            let part = part.clamp(0, left);
            left -= part;
            part
        });
        Self([used, left, stranded, free, unavailable])
    }

    pub fn on_node(view: &NodeView, resource: &Resource) -> Option<Self> {
        view.usage.iter().find(|(other, _)| other == resource).map(|(_, usage)| Self::of(usage))
    }

    /// `None` for a device that has failed.
    pub fn of_devices(view: &NodeView) -> impl Iterator<Item = Option<Self>> {
        let shared = view.usage.iter().any(|(name, usage)| *name == Resource::Gpu && usage.used > usage.used_in_groups);
        view.node.gpus.iter().zip(&view.gpus).map(move |(gpu, usage)| {
            // A device does not say whose its use is. Where there is outside use, take it to be what exceeds the device.
            let excess = usage.used.0 + usage.reserved.0 + usage.free.0 - ONE;
            let inside = if shared { excess.max(0) } else { usage.used.0 };
            let usage = Usage {
                total: Total(ONE.into()),
                used: usage.used.into(),
                reserved: usage.reserved.into(),
                used_in_groups: Total(inside.into()),
                unavailable: Total((inside - excess).max(0).into()),
                free: usage.free.into(),
                stranded: usage.stranded.into(),
            };
            (!gpu.health.is_failed()).then(|| Self::of(&usage))
        })
    }

    pub fn total(&self) -> Total {
        Total(self.0.iter().sum())
    }

    pub fn parts(&self) -> impl Iterator<Item = (&'static str, Total)> + use<> {
        PARTS.into_iter().zip(self.0.map(Total))
    }

    pub fn has(&self, part: &str) -> bool {
        self.parts().any(|(name, amount)| name == part && amount > Total::ZERO)
    }

    /// The part that stands for the whole where there is room for one colour.
    pub fn largest(&self) -> &'static str {
        self.parts().min_by_key(|(_, amount)| -amount.0).map_or("free", |(part, _)| part)
    }

    pub fn stripes(&self) -> Vec<Stripe> {
        let percent = |amount: i128| (amount * 1000 / self.total().0) as f32 / 10.0;
        let mut before = 0;
        let stripe = |(part, Total(amount))| {
            let start = percent(before);
            before += amount;
            Stripe { part, start, length: ((percent(before) - start) * 10.0).round() / 10.0 }
        };
        self.parts().filter(|(_, amount)| amount.0 > 0).map(stripe).collect()
    }

    /// For people who cannot see the drawing: `6 used, 2 free`.
    pub fn worded(&self, resource: &Resource) -> String {
        let parts = self.parts().filter(|(_, amount)| amount.0 > 0);
        parts.map(|(part, amount)| format!("{} {part}", usage_figure(resource, amount))).collect::<Vec<_>>().join(", ")
    }
}

impl std::iter::Sum for Split {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self(std::array::from_fn(|part| sum.0[part] + next.0[part])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(figures: [i128; 7]) -> [i128; 5] {
        let [total, used, reserved, used_in_groups, free, stranded, unavailable] = figures.map(Total);
        Split::of(&Usage { total, used, reserved, used_in_groups, free, stranded, unavailable }).0
    }

    #[test]
    fn nothing_is_counted_twice() {
        assert_eq!(parts([66, 44, 56, 40, 6, 2, 0]), [44, 16, 2, 4, 0]);
        assert_eq!(parts([8, 0, 2, 0, 0, 0, 6]), [0, 2, 0, 0, 6], "a drained node has nothing free");
        assert_eq!(parts([8, 6, 4, 0, 0, 0, 0]), [6, 2, 0, 0, 0], "outside use has grown into a reservation");
        assert_eq!(parts([16, 6, 4, 0, 8, 0, 0]), [6, 2, 0, 8, 0], "which takes nothing from another node");
    }
}
