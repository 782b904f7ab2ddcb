//! A run's results: each condition's score, and the verdict on each pair of conditions.

mod cache;
mod caveats;
mod compute;
mod gate;
mod pairs;
mod tasks;

pub use self::{cache::ResultsCache, tasks::TaskMeans};
