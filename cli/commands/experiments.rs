//! Looks up an experiment by its id, or by the id of one of its runs.

use anyhow::{Result, bail};
use dsh_eval_proto::v1::{ExperimentDetail, GetExperimentRequest, get_experiment_response::View};

use crate::client::Session;

/// The number of digits in the timestamp of a run id, `run-YYYYMMDDhhmmss-xxxx`.
const RUN_TIMESTAMP_LENGTH: usize = 14;

/// Fetches an experiment with the run that `id` names, or else with its newest run.
pub async fn fetch_detail(session: &Session, id: &str) -> Result<ExperimentDetail> {
    let request = GetExperimentRequest {
        limit: Some(1),
        ..build_request(id)
    };
    match session.call_method(request).await?.view {
        Some(View::Detail(detail)) => Ok(detail),
        _ => bail!("the service sent no experiment"),
    }
}

/// Returns the id of the run that `id` names, or else of that experiment's newest run.
pub async fn resolve_run_id(session: &Session, id: &str) -> Result<String> {
    let detail = fetch_detail(session, id).await?;
    let Some(run) = detail.run else {
        let experiment = detail.experiment.unwrap_or_default();
        let experiment_id = experiment.experiment_id();
        bail!("{experiment_id} has no run yet: start one with `dsh-eval run {experiment_id}`");
    };
    Ok(run.run_id)
}

/// Builds the request for the experiment or run `id`.
pub fn build_request(id: &str) -> GetExperimentRequest {
    let run_id = if is_run_id(id) { id } else { "" };
    GetExperimentRequest {
        experiment: id.into(),
        run_id: run_id.into(),
        ..Default::default()
    }
}

/// The id of an experiment named "run" has the same shape, but a date of 8 digits.
fn is_run_id(id: &str) -> bool {
    let parts: Vec<&str> = id.split('-').collect();
    matches!(parts[..], ["run", timestamp, _] if timestamp.len() == RUN_TIMESTAMP_LENGTH)
}
