//! The core crate's report types as proto messages.

use dsh_eval_core::{
    contract::verdict::VerdictSource,
    model::status::ExperimentStatus,
    report::{
        agreement::AgreementRow,
        criteria::{CriterionRow, Share},
        forecast::Forecast,
        gate::Decision,
        spend::{Estimate, Measure, SpendPair, SpendRow},
        summary::{PairSummary, PairVerdict},
        validity::{Check, Status},
    },
};
use dsh_eval_proto::v1::{self as proto, results};

pub fn to_status_message(value: ExperimentStatus) -> proto::ExperimentStatus {
    match value {
        ExperimentStatus::Draft => proto::ExperimentStatus::Draft,
        ExperimentStatus::PendingApproval => proto::ExperimentStatus::PendingApproval,
        ExperimentStatus::Running => proto::ExperimentStatus::Running,
        ExperimentStatus::Judging => proto::ExperimentStatus::Judging,
        ExperimentStatus::Done => proto::ExperimentStatus::Done,
        ExperimentStatus::Void => proto::ExperimentStatus::Void,
        ExperimentStatus::Stalled => proto::ExperimentStatus::Stalled,
        ExperimentStatus::Refused => proto::ExperimentStatus::Refused,
        ExperimentStatus::Cancelled => proto::ExperimentStatus::Cancelled,
    }
}

pub fn to_source_message(value: VerdictSource) -> proto::VerdictSource {
    match value {
        VerdictSource::Script => proto::VerdictSource::Script,
        VerdictSource::LlmDraft => proto::VerdictSource::LlmDraft,
        VerdictSource::HumanFinal => proto::VerdictSource::HumanFinal,
    }
}

pub fn to_decision_message(value: Decision) -> proto::gate::Decision {
    match value {
        Decision::Pass => proto::gate::Decision::Pass,
        Decision::Regression => proto::gate::Decision::Regression,
        Decision::Unusable => proto::gate::Decision::Unusable,
    }
}

pub fn to_forecast_message(value: Forecast) -> proto::Forecast {
    proto::Forecast {
        cells: value.cells,
        detectable: value.detectable,
        minutes: value.minutes,
        tokens: value.tokens,
        cost: value.cost,
        summary: value.summary,
    }
}

pub fn to_agreement_message(value: AgreementRow) -> results::Agreement {
    results::Agreement {
        a: value.a,
        b: value.b,
        units: value.units,
        agreement: value.agreement,
        ac1: value.ac1,
        lo: value.lo,
        hi: value.hi,
    }
}

pub fn to_criterion_message(value: CriterionRow) -> results::Criterion {
    results::Criterion {
        id: value.id,
        task: value.task,
        tasks: value.tasks,
        conditions: value.conditions.into_iter().map(to_share_message).collect(),
    }
}

pub fn to_spend_message(value: SpendRow) -> results::Spend {
    results::Spend {
        condition: value.condition,
        measure: to_measure_message(value.measure).into(),
        cells: value.cells,
        per_cell: value.per_cell,
        per_success: value.per_success,
    }
}

pub fn to_spend_pair_message(value: SpendPair) -> results::SpendPair {
    results::SpendPair {
        a: value.a,
        b: value.b,
        measure: to_measure_message(value.measure).into(),
        tasks: value.tasks,
        per_cell: Some(to_estimate_message(value.per_cell)),
        per_success: value.per_success.map(to_estimate_message),
    }
}

pub fn to_check_message(value: Check) -> results::Check {
    results::Check {
        id: value.id,
        status: to_check_status_message(value.status).into(),
        detail: value.detail,
    }
}

pub fn to_pair_message(value: PairSummary) -> results::Pair {
    results::Pair {
        a: value.a,
        b: value.b,
        tasks: value.tasks,
        difference: value.difference,
        lo: value.lo,
        hi: value.hi,
        p: value.p,
        verdict: to_verdict_message(value.verdict).into(),
        reason: value.reason,
        more_tasks: value.more_tasks,
        factors: value.factors,
    }
}

fn to_measure_message(value: Measure) -> results::Measure {
    match value {
        Measure::Tokens => results::Measure::Tokens,
        Measure::Seconds => results::Measure::Seconds,
        Measure::Cost => results::Measure::Cost,
        Measure::ToolCalls => results::Measure::ToolCalls,
    }
}

fn to_check_status_message(value: Status) -> results::Status {
    match value {
        Status::Ok => results::Status::Ok,
        Status::Violated => results::Status::Violated,
        Status::Unverifiable => results::Status::Unverifiable,
    }
}

fn to_verdict_message(value: PairVerdict) -> results::Verdict {
    match value {
        PairVerdict::A => results::Verdict::A,
        PairVerdict::B => results::Verdict::B,
        PairVerdict::Undecided => results::Verdict::Undecided,
        PairVerdict::Invalid => results::Verdict::Invalid,
    }
}

fn to_share_message(value: Share) -> results::criterion::Share {
    results::criterion::Share {
        condition: value.condition,
        mean: value.mean,
        answers: value.answers,
    }
}

fn to_estimate_message(value: Estimate) -> results::Estimate {
    results::Estimate {
        difference: value.difference,
        lo: value.lo,
        hi: value.hi,
    }
}
