//! What a full cluster with a deep queue costs the engine's thread, in all and in its longest step. Prints a Markdown table.
//!
//! `cargo bench --bench busy -- WORD` runs only the rows whose name contains the word.

mod engine;
#[path = "../scale/notation.rs"]
mod notation;
mod scenes;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let word = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!("| Scene | 1,000 nodes | 10,000 nodes | Ratio | Longest step on 10,000 |\n|---|--:|--:|--:|--:|");
    for (name, scene) in scenes::SCENES.iter().filter(|(name, _)| name.contains(&word)) {
        let (small, large) = (scene(1_000), scene(10_000));
        let ratio = large.total.div_duration_f64(small.total);
        println!("| {name} | {:.1?} | {:.1?} | {ratio:.1} | {:.1?} |", small.total, large.total, large.longest_step);
    }
}
