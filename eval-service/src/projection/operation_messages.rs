//! The results of operations as proto messages.

use dsh_eval_core::model::harness::HarnessDefinition;
use dsh_eval_proto::v1 as proto;
use dsh_eval_view::validation::to_diagnostic_message;

use crate::{
    harness::check::{HarnessStatus, LoginCommand},
    runner::{control::FinalizeResult, dataset_check::CheckResult},
};

pub fn to_harness_message(harness: &HarnessDefinition) -> proto::Harness {
    proto::Harness {
        name: harness.name.clone(),
        version: harness.version.clone().unwrap_or_default(),
        command: harness.command.clone(),
        read: harness
            .read
            .iter()
            .map(|path| path.display().to_string())
            .collect(),
    }
}

pub fn to_harness_check_message(value: HarnessStatus) -> proto::check_harnesses_response::Check {
    proto::check_harnesses_response::Check {
        name: value.name,
        program: value.program,
        version: value.version,
        problems: value.errors,
        notes: value.notes,
    }
}

pub fn to_login_message(value: LoginCommand) -> proto::PrepareLoginResponse {
    proto::PrepareLoginResponse {
        command: value.command,
        environment: value.environment,
        folder: value.directory,
    }
}

pub fn to_finalized_message(value: FinalizeResult) -> proto::FinalizeRunResponse {
    proto::FinalizeRunResponse {
        run_id: value.run_id,
        released: value.released,
        refused: value.refused,
        skipped: value.skipped,
    }
}

pub fn to_dataset_check_message(value: CheckResult) -> proto::CheckDatasetResponse {
    proto::CheckDatasetResponse {
        set: value.set,
        commit: value.commit,
        task: value.task,
        tasks: value.tasks,
        reference: value.reference,
        idle: value.idle,
        errors: value.errors.iter().map(to_diagnostic_message).collect(),
        warnings: value.warnings.iter().map(to_diagnostic_message).collect(),
    }
}
