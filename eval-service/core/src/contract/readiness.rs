//! Whether a condition can run.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    /// Its lock matches its declaration.
    Ready,
    /// It is declared, but has no matching lock.
    Unready,
    /// It has no valid declaration.
    #[default]
    Missing,
}
