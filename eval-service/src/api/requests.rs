//! Proto requests as the types of the layers below. They are converted once, on receipt.

use dsh_eval_core::{
    contract::{hash::hash_bytes, verdict::VerdictSource},
    error::{Error, Result},
    reason::Reason,
};
use dsh_eval_proto::v1 as proto;
use prost::Message;

use crate::{
    design::requests::{ConditionRequest, DraftRequest, NewCondition, PlanEdit},
    harness::content::{ContentFiles, NamedFile, SkillFile},
    ledger::{
        operations::CellRef,
        tickets::{GradeRequest, GradedCriterion},
    },
    projection::report_messages::to_source_message,
    runner::{
        approval::RunOptions,
        dataset_check::CheckRequest,
        reopen::{RescoreRequest, RetryRequest},
    },
};

/// Returns the value of the required message field `name`.
pub fn require_field<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| {
        Error::invalid_argument(Reason::ArgumentMissing, format!("`{name}` is missing"))
    })
}

pub fn to_draft_request(message: proto::DraftPlanRequest) -> DraftRequest {
    let is_expected = |source: &VerdictSource| {
        message
            .expected_ns
            .contains(&to_source_message(*source).into())
    };
    let expected_sources = VerdictSource::ALL.into_iter().filter(is_expected).collect();

    DraftRequest {
        request_hash: hash_bytes(message.encode_to_vec()),
        name: message.name,
        question: message.question,
        expectation: message.expectation,
        answered_when: message.answered_when,
        dataset: message.dataset,
        commit: message.commit,
        items: message.items,
        conditions: message.conditions,
        new_conditions: message
            .new_conditions
            .into_iter()
            .map(to_new_condition)
            .collect(),
        judge_conditions: message.judge_conditions,
        judge_samples: message.judge_samples,
        reps: message.reps,
        stages: message.stages,
        seed: message.seed,
        interleave: message.interleave,
        active_minutes: message.active_minutes,
        turns: message.turns,
        expected_ns: expected_sources,
        retry_infrastructure: message.retry_infrastructure,
        unit_image: message.unit_image,
        unit_network: message.unit_network,
        unit_user: message.unit_user,
        egress_command: message.egress_command,
        egress_timeout_ms: message.egress_timeout_ms,
        exports: message.exports,
        notes: message.notes,
        request_id: message.request_id,
    }
}

pub fn to_condition_request(message: proto::CreateConditionRequest) -> ConditionRequest {
    ConditionRequest {
        condition: to_new_condition(message.condition.unwrap_or_default()),
        env_keys: message.env_keys,
        container: message.container,
        content: ContentFiles {
            instructions: message.instructions.map(to_named_file),
            skills: message.skills.into_iter().map(to_skill_file).collect(),
            mcp_config: message.mcp_config.map(to_named_file),
        },
    }
}

pub fn to_plan_edit(message: proto::EditPlanRequest) -> PlanEdit {
    PlanEdit {
        experiment: message.experiment,
        reps: message.reps,
        active_minutes: message.active_minutes,
        turns: message.turns,
        judge_samples: message.judge_samples,
    }
}

pub fn to_run_options(message: proto::RunOptions) -> RunOptions {
    RunOptions {
        concurrency: message.concurrency,
        max_cells: message.max_cells,
        external: message.external,
        unconfined: message.unconfined,
        max_tokens: message.max_tokens,
        keep_units: message.keep_units,
    }
}

/// Converts the required field `cell`.
pub fn to_cell_ref(message: Option<proto::CellRef>) -> Result<CellRef> {
    let message = require_field("cell", message)?;
    Ok(CellRef {
        run: message.run,
        cell: message.cell,
    })
}

pub fn to_grade(message: proto::GradeTicketRequest) -> GradeRequest {
    GradeRequest {
        run: message.run,
        ticket: message.ticket,
        grader: message.grader,
        verdicts: message
            .verdicts
            .into_iter()
            .map(to_graded_criterion)
            .collect(),
    }
}

pub fn to_check_request(message: proto::CheckDatasetRequest) -> CheckRequest {
    CheckRequest {
        dataset: message.dataset,
        items: message.items,
        unconfined: message.unconfined,
    }
}

pub fn to_retry_request(message: proto::RetryCellsRequest) -> RetryRequest {
    RetryRequest {
        run: message.run,
        cells: message.cells,
        reason: message.reason,
    }
}

pub fn to_rescore_request(message: proto::RescoreRunRequest) -> RescoreRequest {
    RescoreRequest {
        run: message.run,
        probes: message.probes,
        judges: message.judges,
        only_missing: message.only_missing,
    }
}

fn to_new_condition(message: proto::NewCondition) -> NewCondition {
    NewCondition {
        id: message.id,
        from: message.from,
        harness: message.harness,
        model: message.model,
        endpoint: message.endpoint,
        reasoning: message.reasoning,
        permissions: message.permissions,
        preset: message.preset,
        scope: message.scope,
    }
}

fn to_named_file(message: proto::Document) -> NamedFile {
    NamedFile {
        name: message.name,
        content: message.content,
    }
}

fn to_skill_file(message: proto::SkillFile) -> SkillFile {
    SkillFile {
        path: message.path,
        content: message.content,
        executable: message.executable,
    }
}

fn to_graded_criterion(message: proto::grade_ticket_request::Verdict) -> GradedCriterion {
    GradedCriterion {
        criterion: message.criterion,
        pass: message.pass,
        evidence: message.evidence,
    }
}
