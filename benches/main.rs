//! Measures the figures in `docs/operations/performance.md` and `docs/operations/reliability.md`.
//! `cargo bench` runs every part, and `cargo bench -- cells load` runs the named ones.
//!
//! It uses the real programs with their default settings, including confinement and durable writes.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod bulk;
mod clients;
mod finished_run;
mod load;
mod measurement;
mod peers;
mod reads;
mod soak;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

use self::finished_run::FinishedRun;

fn main() {
    let parts: [(&str, fn()); 6] = [
        ("cells", measure_cell_throughput),
        ("load", load::measure_load),
        ("large-files", bulk::measure_large_files),
        ("soak", soak::run_soak_test),
        ("peers", peers::compare_with_peers),
        ("scale", measure_scaling),
    ];
    let selected_names: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();

    for (name, run_part) in parts {
        if selected_names.is_empty() || selected_names.iter().any(|selected| selected == name) {
            println!("\n== {name}");
            run_part();
        }
    }
}

fn measure_cell_throughput() {
    for _ in 0..5 {
        FinishedRun::new(1000);
    }
}

fn measure_scaling() {
    let [small, mut medium, mut large] = [1000, 10_000, 100_000].map(FinishedRun::new);
    reads::compare_read_latencies(&small, &large);
    bulk::measure_bulk_commands(&mut medium);
    bulk::measure_bulk_commands(&mut large);
}
