//! The best-fit kernel at each vector width, beside the same code without vectors and beside just reading its columns.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use fearless_simd::{Simd, dispatch, prelude::*};
use stook_core::placement::kernel::{self, Lanes, Level, LiveBlock, Term};

/// Free GPU, memory and CPU, below these powers of two.
const BITS: [u32; 3] = [17, 53, 20];

fn column(blocks: usize, mut value: impl FnMut() -> i64) -> Vec<Lanes> {
    (0..blocks).map(|_| Lanes(std::array::from_fn(|_| value()))).collect()
}

/// The hardware's limit for a scan: every value is loaded, and little else is done.
#[inline(always)]
fn read<S: Simd>(simd: S, columns: [&[Lanes]; 4]) -> i64 {
    let mut seen = [S::i64s::splat(simd, 0); 4];
    for block in 0..columns[0].len() {
        for (seen, column) in seen.iter_mut().zip(columns) {
            column[block].0.chunks_exact(S::i64s::LEN).for_each(|lanes| *seen |= S::i64s::from_slice(simd, lanes));
        }
    }
    (seen[0] | seen[1] | seen[2] | seen[3]).reduce_max()
}

fn scan(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("kernel");
    for nodes in [1_000_usize, 10_000, 100_000] {
        let (count, mut random, mut ranks) = (nodes.div_ceil(64), fastrand::Rng::with_seed(1), 0..);
        let columns = BITS.map(|bits| column(count, || random.i64(0..1 << bits)));
        let base = column(count, || ranks.next().unwrap_or_default());
        let term =
            |(column, bits): (_, u32)| Term { column, gathered: false, ask: 1_i64 << (bits - 2), headroom: 64 - bits };
        let terms: Vec<_> = columns.iter().map(Vec::as_slice).zip(BITS).map(term).collect();
        let all: Vec<_> =
            (0..count as u32).map(|number| LiveBlock { number, position: number, members: !0, best: 0 }).collect();

        group.throughput(Throughput::Elements(nodes as u64));
        for (name, level) in [("scalar", Level::fallback())].into_iter().chain(kernel::levels()) {
            let mut blocks = all.clone();
            group.bench_function(BenchmarkId::new(name, nodes), |bencher| {
                bencher.iter(|| {
                    blocks.copy_from_slice(&all);
                    kernel::scan(level, black_box(&terms), &base, black_box(&mut blocks));
                });
            });
        }
        group.bench_function(BenchmarkId::new("just-reading", nodes), |bencher| {
            let columns = [&columns[0][..], &columns[1], &columns[2], &base];
            bencher.iter(|| dispatch!(Level::new(), simd => read(simd, black_box(columns))));
        });
    }
}

criterion_group!(benches, scan);
criterion_main!(benches);
