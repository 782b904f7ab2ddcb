//! Export and import: bundles, and the files of the original TypeScript implementation.

mod bundles;
mod legacy;
