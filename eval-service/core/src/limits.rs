//! The stated limits. `docs/reference/limits.md` lists them for users.

pub const MAX_ID_BYTES: usize = 100;
pub const MAX_NAME_CHARS: usize = 200;
/// A question, an expectation or notes.
pub const MAX_PROSE_BYTES: usize = 16 << 10;
pub const MAX_CONDITION_BYTES: usize = 64 << 10;
/// Subjects and judges together.
pub const MAX_CONDITIONS: usize = 32;
pub const MAX_STAGES: usize = 32;
pub const MAX_ITEMS: usize = 100_000;
pub const MAX_CELLS: u64 = 1_000_000;
pub const MAX_CONCURRENCY: u32 = 256;
pub const MAX_RETRIES: i64 = 10;
pub const MAX_JUDGE_SAMPLES: i64 = 25;
/// One week.
pub const MAX_ACTIVE_MINUTES: f64 = 10_080.0;
pub const MAX_ANALYSIS_BYTES: usize = 1 << 20;
pub const MAX_ANALYSIS_PATH_BYTES: usize = 255;
pub const MAX_ANALYSES: u32 = 1000;
pub const MAX_ANNOTATION_BYTES: usize = 1 << 20;
pub const MAX_SUBMITTED_FILES: usize = 1000;
/// The files of one import, and the size of a record among them.
pub const MAX_IMPORTED_FILES: usize = 10_000_000;
pub const MAX_RECORD_BYTES: u64 = 1 << 30;
/// What one round may print.
pub const MAX_OUTPUT_BYTES: u64 = 256 << 20;
pub const MAX_WORKSPACE_BYTES: u64 = 4 << 30;
pub const MAX_WORKSPACE_ENTRIES: u64 = 500_000;
pub const MAX_DIRECTORY_DEPTH: usize = 100;
/// Leaves room for a sandbox's own directory within the system's limit on paths.
pub const MAX_PATH_BYTES: usize = 3000;
