//! What the free part of one device is worth.
//!
//! Each size of fraction has a price, and a sliver is worth the dearest set of fractions that fits in it. The prices
//! are those of the linear program that packs the coming fractions into the fewest new devices. They are found by
//! trial: a size for which the best packings leave too few places gets dearer, and one with places to spare cheaper.

use crate::placement::{Share, WHOLE};

/// A device is divided into this many steps. Asks and slivers both round down, so what fits still does.
pub const STEPS: usize = 100;
/// One device or one ask, in `Trade`.
pub const UNIT: i64 = 1024;
/// The price at which fractions are worth a new device.
const DEVICE: i64 = 100_000;
const ROUNDS: i64 = 64;

pub fn steps(share: Share) -> usize {
    usize::from(share) / (usize::from(WHOLE) / STEPS)
}

/// By size in steps, below a whole device.
pub struct Trade {
    pub slivers: [i64; STEPS],
    pub asks: [i64; STEPS],
}

/// By size in steps, on the scale of `Share`.
#[derive(Debug, Clone)]
pub struct Slivers([Share; STEPS + 1]);

impl Default for Slivers {
    fn default() -> Self {
        Self(std::array::from_fn(|size| if size == STEPS { WHOLE } else { 0 }))
    }
}

/// For each size of sliver, the most that fits in it, and the size of one ask of that packing or 0.
type Packings = [(i64, usize); STEPS + 1];

impl Slivers {
    /// The fewer arrivals were `seen`, the more an untouched device is kept for an ask that has not come yet.
    pub fn new(market: &Trade, seen: u64) -> Self {
        let sizes = (1..STEPS).filter(|size| market.asks[*size] > 0);
        let mut prices: Vec<_> = sizes.map(|size| (size, size as i64 * DEVICE / STEPS as i64)).collect();
        let mut slivers = Self::default();
        if prices.is_empty() {
            return slivers;
        }
        let mut sums = [0; STEPS + 1];
        for round in 0..ROUNDS {
            let packings = dearest(&prices);
            let places = market.places(&packings);
            for (size, price) in &mut prices {
                let lack = UNIT - (places[*size] * UNIT / market.asks[*size]).min(9 * UNIT);
                let stride = DEVICE * (*size as i64 + 10) / 400 / (round + 4);
                *price = (*price + stride * lack / UNIT).clamp(0, DEVICE);
            }
            // The prices swing about the answer, so the later rounds are averaged.
            if round >= ROUNDS / 2 {
                sums.iter_mut().zip(packings).for_each(|(sum, (worth, _))| *sum += worth);
            }
        }
        let whole = i64::from(WHOLE);
        let trusted = whole - whole / 64 - (WHOLE as u64 / (seen + 2)) as i64;
        for (worth, sum) in slivers.0[..STEPS].iter_mut().zip(sums) {
            *worth = (sum * trusted / sums[STEPS].max(DEVICE * ROUNDS / 2)) as Share;
        }
        slivers
    }

    pub fn worth(&self, free: Share) -> i64 {
        self.0[steps(free)].into()
    }

    /// Which of the devices loses the least by giving `share`. Of equals it is the tightest.
    pub fn cheapest(&self, free: &[Share], share: Share) -> Option<usize> {
        let roomy = free.iter().enumerate().filter(|(_, free)| **free >= share);
        roomy.min_by_key(|(_, free)| (self.worth(**free) - self.worth(**free - share), **free)).map(|(at, _)| at)
    }
}

fn dearest(prices: &[(usize, i64)]) -> Packings {
    let mut packings = [(0, 0); STEPS + 1];
    for &(size, price) in prices {
        for free in size..=STEPS {
            let worth = packings[free - size].0 + price;
            if worth > packings[free].0 {
                packings[free] = (worth, size);
            }
        }
    }
    packings
}

impl Trade {
    /// The places for each size, if every sliver is packed so, and more new devices are the better that pays.
    fn places(&self, packings: &Packings) -> [i64; STEPS] {
        let volume = self.asks.iter().zip(0..).map(|(asks, size)| asks * size).sum::<i64>() / STEPS as i64;
        let eagerness = (UNIT + (packings[STEPS].0 - DEVICE) * 10 * UNIT / DEVICE).clamp(0, 16 * UNIT);
        let (mut places, mut open) = ([0; STEPS], [volume * eagerness / UNIT; STEPS + 1]);
        open[..STEPS].copy_from_slice(&self.slivers);
        for (free, (_, size)) in packings.iter().enumerate().rev().filter(|(_, (_, size))| *size > 0) {
            places[*size] += open[free];
            open[free - size] += open[free];
        }
        places
    }
}
