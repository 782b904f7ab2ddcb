//! The `eval-tool` row: one tool for each method of `DshEval`, generated from its descriptor.

mod client;
mod plugin;
mod text;

pub use self::plugin::{EvalPlugin, PLUGIN_NAME};
