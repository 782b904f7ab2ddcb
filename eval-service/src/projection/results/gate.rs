//! The regression gate: whether a candidate condition is worse than a baseline.

use dsh_eval_core::{
    error::{Error, Result},
    model::run::Run,
    reason::Reason,
    report::gate::{self, Decision},
    text::{format_list, quote_text},
};
use dsh_eval_proto::v1::{self as proto, results::Verdict};

use super::tasks::TaskTable;
use crate::{projection::report_messages::to_decision_message, store::Db};

/// Applies `rule` to `run`, whose full results are `results`.
pub fn evaluate_gate(
    db: &Db,
    run: &Run,
    results: &proto::Results,
    rule: &proto::GateRule,
) -> Result<proto::Gate> {
    let rule = parse_rule(run, rule)?;

    // Pairs follow plan order.
    let first_id = &run.meta.conditions[rule.candidate.min(rule.baseline)].id;
    let second_id = &run.meta.conditions[rule.candidate.max(rule.baseline)].id;
    let pair = results
        .pairs
        .iter()
        .find(|pair| pair.a == *first_id && pair.b == *second_id);

    let (decision, reason) = match pair {
        Some(pair) if pair.verdict() == Verdict::Invalid => {
            (Decision::Unusable, pair.reason.clone())
        }
        _ if !results.complete => (
            Decision::Unusable,
            "not every cell of the plan has run".into(),
        ),
        _ => gate::evaluate_gate(&TaskTable::load(db, run)?.scores, &rule),
    };
    Ok(proto::Gate {
        decision: to_decision_message(decision).into(),
        reason,
    })
}

fn parse_rule(run: &Run, rule: &proto::GateRule) -> Result<gate::GateRule> {
    let candidate = find_condition_index(run, &rule.candidate)?;
    let baseline = find_condition_index(run, &rule.baseline)?;
    if candidate == baseline || !(0.0..1.0).contains(&rule.margin) {
        return Err(Error::invalid_argument(
            Reason::GateInvalid,
            "a gate needs two different conditions, and a margin from 0 to below 1, \
             such as 0.05 for five points",
        ));
    }

    Ok(gate::GateRule {
        candidate,
        baseline,
        margin: rule.margin,
        max_missing: rule.max_missing,
    })
}

fn find_condition_index(run: &Run, id: &str) -> Result<usize> {
    let conditions = &run.meta.conditions;
    if let Some(index) = conditions.iter().position(|condition| condition.id == id) {
        return Ok(index);
    }

    let existing_ids = format_list(conditions.iter().map(|condition| &condition.id));
    let message = format!(
        "{} has no condition {}; it has {existing_ids}",
        run.id,
        quote_text(id)
    );
    Err(Error::not_found(Reason::ConditionNotFound, message))
}
