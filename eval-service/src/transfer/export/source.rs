//! The run that is exported, and the dataset layers that go with it.

use std::collections::BTreeMap;

use dsh_eval_core::{
    dataset::{
        descriptor::{GRADING, VERIFY, VISIBLE},
        rubric::Criterion,
    },
    error::{Error, Result},
    model::{experiment::Experiment, run::Run, snapshot::RunSpec},
    reason::Reason,
    text::quote_text,
};
use dsh_eval_proto::v1::ExportRunRequest;

use crate::{store::Db, transfer::context::TransferContext};

const ALL_LAYERS: [&str; 3] = [VISIBLE, VERIFY, GRADING];

/// The criteria of every task of a run, by task id.
pub type CriteriaByTask = BTreeMap<String, Vec<Criterion>>;

/// What every part of a bundle is read from.
pub struct ExportSource<'a> {
    pub context: TransferContext<'a>,
    pub db: &'a Db,
    pub experiment: Experiment,
    pub run: Run,
    pub spec: RunSpec,
    pub layers: Vec<&'static str>,
}

/// Returns the requested layers, or the visible one by default. A hidden layer must be confirmed.
pub fn select_layers(request: &ExportRunRequest) -> Result<Vec<&'static str>> {
    if request.layers.is_empty() {
        return Ok(vec![VISIBLE]);
    }

    for layer in &request.layers {
        if !ALL_LAYERS.contains(&layer.as_str()) {
            let message = format!(
                "{} is no layer that a run keeps: choose from {}",
                quote_text(layer),
                ALL_LAYERS.join(", ")
            );
            return Err(Error::invalid_argument(Reason::LayerUndeclared, message));
        }
        if layer != VISIBLE && !request.confirmed.contains(layer) {
            let message = format!(
                "{layer} is a hidden layer, and whoever gets the bundle could pass the tasks \
                 with it: confirm that with --confirm-hidden"
            );
            return Err(Error::failed_precondition(Reason::LayerGuarded, message));
        }
    }

    let mut layers = ALL_LAYERS.to_vec();
    layers.retain(|layer| request.layers.iter().any(|requested| requested == layer));
    Ok(layers)
}
