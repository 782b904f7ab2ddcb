//! The row that provides `dshEval`. The service is available while this row is present and the
//! service is healthy.

use dsh_eval_proto::SERVICE_NAME;

use crate::{
    composition::{Plugin, Services},
    registry::Contribution,
};

/// The `name` by which a row selects this plugin.
pub const PLUGIN_NAME: &str = "@khorsheed/dsh-eval";

/// Declares `dshEval`, and registers nothing.
pub struct ProviderPlugin;

impl Plugin for ProviderPlugin {
    fn is_built_in(&self) -> bool {
        true
    }

    fn provided_service(&self) -> Option<&str> {
        Some(SERVICE_NAME)
    }

    fn tool_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn create_contribution(&self, _: &Services) -> Contribution {
        Contribution::default()
    }
}
