//! The ledger: every change to a cell or a run, each inside one store transaction.

pub mod closure;
#[cfg(test)]
pub mod fixture;
pub mod note;
pub mod operations;
mod queue;
mod summary;
#[cfg(test)]
mod tests;
pub mod tickets;
pub mod transaction;
