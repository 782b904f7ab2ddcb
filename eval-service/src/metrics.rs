//! The service's own metrics.

use std::sync::LazyLock;

use axum::response::Response;
use dsh_eval_core::model::cell::Outcome;
use dsh_eval_transport::observe::{self, Labels};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

static ENDED_CELLS: LazyLock<Family<Labels<1>, Counter>> = LazyLock::new(|| {
    observe::register_metric(
        "cells",
        "Cells that this process has taken to their end",
        Family::default(),
    )
});
static ACTIVE_JOBS: LazyLock<Gauge> = LazyLock::new(|| {
    observe::register_metric(
        "jobs",
        "Runs that are starting or running",
        Gauge::default(),
    )
});
static HOME_FREE_BYTES: LazyLock<Gauge> = LazyLock::new(|| {
    observe::register_metric(
        "home_free_bytes",
        "Space left for the home",
        Gauge::default(),
    )
});

/// Counts a cell that has ended with `outcome`.
pub fn count_cell(outcome: Outcome) {
    ENDED_CELLS
        .get_or_create(&[("outcome", <&str>::from(outcome).into())])
        .inc();
}

/// Updates the gauges, and returns the response to `/metrics`.
pub fn render_metrics(job_count: usize, free_bytes: u64) -> Response {
    ACTIVE_JOBS.set(job_count as i64);
    HOME_FREE_BYTES.set(free_bytes as i64);
    observe::render_metrics()
}
