//! Names that both export and import use.

/// The key under which a record holds the fields that the TypeScript layout lacks.
pub const EXTENSION_KEY: &str = "dshEval";
pub const EXPERIMENT_SCHEMA: &str = "dsh.eval.experiment/1";
/// Relative to the directory of an attempt's files.
pub const WORKSPACE_DIRECTORY: &str = "archive/workspace";
pub const RESULTS_FILE: &str = "report/results.jsonl";
pub const WEIGHTS_FILE: &str = "report/rubric-weights.json";
