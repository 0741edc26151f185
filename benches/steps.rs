//! Measures the share of an analysis that goes to finding crossings: `cargo bench --bench steps -- FILE...`.

#![allow(unused, reason = "it compiles the analysis to reach a private step, and uses little of it")]

#[path = "../src/analysis/mod.rs"]
mod analysis;

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use analysis::meaning::Manifest;
use analysis::report::Options;
use analysis::trace::Recording;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let (manifest, options) = (Manifest::default(), Options::new(chrono::Utc::now()));
    for path in std::env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        let bytes = std::fs::read(&path)?;
        let history = Recording::read(&bytes)?.into_history();
        let roles: Vec<_> = manifest.interpret(&history).call_meanings.iter().map(|meaning| meaning.role).collect();

        let crossings = median(|| analysis::crossing::find(&history, &roles, manifest.duplicate_window));
        let whole =
            median(|| Recording::read(&bytes).map(|it| analysis::analyze(&it.into_history(), &manifest, &options)));
        let added = crossings.div_duration_f64(whole.saturating_sub(crossings));
        println!("{path}: {} calls in {whole:.2?}; crossings take {crossings:.2?}, and add {added:.2}", roles.len());
    }
    Ok(())
}

fn median<T>(work: impl Fn() -> T) -> Duration {
    let mut times = [(); RUNS].map(|()| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    });
    times.sort();
    times[RUNS / 2]
}
