//! Taking the judges' samples of one answer.

use dsh_eval_core::{
    contract::{
        hash::hash_bytes,
        verdict::{Verdict, VerdictSource},
    },
    dataset::rubric::{Criterion, CriterionKind},
    error::Result,
    model::{attempt::Attempt, observed::NoteKind, snapshot::TaskSnapshot, subject::Subject},
    score::SampleKey,
};
use dsh_eval_sandbox::Role;
use serde_json::{Value, json};

use super::{cell_context::CellContext, faults::MAX_CONSECUTIVE_FAULTS};
use crate::{
    harness::report::{RoundOutcome, RoundReport},
    ledger::{note::OrchestratorNote, transaction::CellTransaction},
    scoring::{
        judge::{self, JudgeRequest},
        material,
    },
    store::blobs::StagedBlob,
};

/// Replies without a usable verdict after which a sample counts as taken. Infrastructure faults
/// are not among them.
const MAX_UNUSABLE_REPLIES: u32 = 2;

/// One sample of one judge.
pub struct JudgeSample<'a> {
    judge: &'a Subject,
    /// From 1.
    number: u32,
}

/// Whether sampling is complete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampleStatus {
    /// It is, with or without verdicts.
    Taken,
    /// The job is halted, and a later job takes the sample.
    Deferred,
}

/// Lists the samples that `attempt` still needs.
pub fn list_missing_samples<'a>(
    context: &'a CellContext,
    attempt: &Attempt,
) -> Vec<JudgeSample<'a>> {
    let mut samples = Vec::new();
    if list_judged_criteria(&context.snapshot).is_empty() {
        return samples;
    }

    let spec = &context.job.spec;
    for judge in &spec.judges {
        for number in 1..=spec.judge_samples {
            let sample_key = SampleKey {
                judge_id: judge.id.clone(),
                number,
            };
            if !attempt.evidence.taken_samples.contains(&sample_key) {
                samples.push(JudgeSample { judge, number });
            }
        }
    }
    samples
}

/// Takes `samples` in order, and stores each reply as it arrives.
pub fn take_samples(
    context: &CellContext,
    attempt: &Attempt,
    samples: &[JudgeSample],
) -> Result<SampleStatus> {
    if samples.is_empty() {
        return Ok(SampleStatus::Taken);
    }

    let job = context.job;
    let criteria = list_judged_criteria(&context.snapshot);
    let material = material::load_material(
        &job.host.store,
        &job.spec,
        &context.snapshot,
        attempt,
        &job.resources.blinder,
    )?;
    let prompt = judge::build_prompt(&material, &criteria);

    for sample in samples {
        let question = JudgeRequest {
            task: &context.cell.task,
            sample: sample.number,
            prompt: &prompt,
            criteria: &criteria,
            stop: &job.control.stop,
        };
        if take_sample(context, sample.judge, &question)? == SampleStatus::Deferred {
            return Ok(SampleStatus::Deferred);
        }
    }
    Ok(SampleStatus::Taken)
}

/// One try at a sample, ready to be stored.
struct JudgeReply {
    judge_id: String,
    sample_number: u32,
    try_number: u32,
    prompt: StagedBlob,
    /// The members that identify the judge and the sample, in the note and with the verdicts.
    provenance: Value,
    /// The members of the note that describe the round.
    round_fields: Value,
    report: RoundReport,
    /// The error describes why the reply is unusable.
    verdicts: Result<Vec<Verdict>, String>,
    completes_sample: bool,
}

fn list_judged_criteria(snapshot: &TaskSnapshot) -> Vec<&Criterion> {
    let criteria = snapshot.criteria.iter().flatten();
    criteria
        .filter(|criterion| criterion.kind == CriterionKind::LlmDraft)
        .collect()
}

fn take_sample(
    context: &CellContext,
    judge: &Subject,
    question: &JudgeRequest,
) -> Result<SampleStatus> {
    let job = context.job;
    let launcher = job.resources.get_launcher(&judge.id)?;
    let prompt = job
        .host
        .store
        .blobs
        .stage_content(question.prompt.as_bytes())?;
    let provenance = json!({
        "sample": question.sample,
        "judgeCondition": judge.id,
        "judgeSha": judge.sha,
        "judgeModel": judge.condition.model(),
        "selfJudged": judge.condition.model() == context.launcher.subject.condition.model(),
        "promptSha": hash_bytes(question.prompt),
    });

    let mut unusable_count = 0;
    for try_number in 1..=MAX_CONSECUTIVE_FAULTS {
        let labels = context.create_labels(Role::Judge);
        let (report, verdicts) = judge::request_verdicts(job.host, launcher, labels, question)?;

        let has_replied = !matches!(
            report.outcome,
            RoundOutcome::Fault(_) | RoundOutcome::Misattributed(_) | RoundOutcome::Stopped
        );
        if has_replied && verdicts.is_err() {
            // A judge that never gives a usable reply must pause the run, as an expired key does.
            unusable_count += 1;
            job.count_fault(&judge.id, "gave no usable verdict");
        } else {
            job.track_round_outcome(&judge.id, &report.outcome);
        }

        // The cause of a pause is fixed before the run resumes, so it must not use up the sample.
        let is_deferred = report.outcome == RoundOutcome::Stopped
            || (verdicts.is_err() && job.control.is_halted());
        let is_last_try =
            unusable_count == MAX_UNUSABLE_REPLIES || try_number == MAX_CONSECUTIVE_FAULTS;
        let completes_sample = !is_deferred && (verdicts.is_ok() || is_last_try);

        let reply = JudgeReply {
            judge_id: judge.id.clone(),
            sample_number: question.sample,
            try_number,
            prompt: prompt.clone(),
            provenance: provenance.clone(),
            round_fields: report.to_annotation_fields(&judge.condition, ""),
            report,
            verdicts,
            completes_sample,
        };
        context
            .submit_change(|transaction, _, _| record_reply(transaction, reply))
            .wait()?;

        if is_deferred {
            return Ok(SampleStatus::Deferred);
        }
        if completes_sample {
            break;
        }
    }
    Ok(SampleStatus::Taken)
}

fn record_reply(transaction: &mut CellTransaction, reply: JudgeReply) -> Result<()> {
    let reply_path = format!(
        "judge/{}/sample-{}-try-{}.txt",
        reply.judge_id, reply.sample_number, reply.try_number
    );
    transaction.add_tokens(reply.report.count_tokens())?;
    transaction.attach_file("judge/prompt.md", "judge", &reply.prompt)?;
    transaction.attach_file(&reply_path, "judge", &reply.report.answer)?;

    let mut fields = reply.round_fields;
    for (key, value) in reply.provenance.as_object().into_iter().flatten() {
        fields[key] = value.clone();
    }
    fields["attempt"] = reply.try_number.into();
    transaction.add_note(OrchestratorNote::new(NoteKind::Judge, fields))?;

    match reply.verdicts {
        Ok(verdicts) => {
            let mut payload = reply.provenance;
            payload["verdicts"] = json!(verdicts);
            let source = VerdictSource::LlmDraft;
            transaction.add_verdicts(source, reply.sample_number, &verdicts, &payload)?;
        }
        Err(error) if reply.report.outcome == RoundOutcome::Completed => {
            let fields = json!({
                "judgeCondition": reply.judge_id,
                "sample": reply.sample_number,
                "attempt": reply.try_number,
                "error": error,
            });
            transaction.add_note(OrchestratorNote::new(NoteKind::JudgeParseFailed, fields))?;
        }
        // The `judge` note has the error of a round that did not complete.
        Err(_) => {}
    }

    if reply.completes_sample {
        let sample_key = SampleKey {
            judge_id: reply.judge_id,
            number: reply.sample_number,
        };
        transaction.attempt.evidence.taken_samples.push(sample_key);
    }
    Ok(())
}
