//! The exit codes of `dsh-eval`, which docs/reference/programs.md lists.

use std::process::ExitCode;

use dsh_eval_proto::v1::gate::Decision;

const GATE_REGRESSION: u8 = 3;
const GATE_UNDECIDED: u8 = 4;

/// Returns 0 if `is_success`, and otherwise 1.
pub fn from_success(is_success: bool) -> ExitCode {
    if is_success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Returns the exit code that reports a gate's `decision`.
pub fn from_gate_decision(decision: Decision) -> ExitCode {
    match decision {
        Decision::Pass => ExitCode::SUCCESS,
        Decision::Regression => ExitCode::from(GATE_REGRESSION),
        _ => ExitCode::from(GATE_UNDECIDED),
    }
}
