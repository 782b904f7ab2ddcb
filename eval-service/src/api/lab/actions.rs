//! The operations behind the lab's forms.

use dsh_eval_core::{
    error::{Error, Result},
    reason::Reason,
};
use dsh_eval_proto::v1 as proto;

use super::fields::Fields;
use crate::{
    api::{
        paths::{FormAction, encode_component, format_experiment_path},
        requests,
        service::Service,
    },
    design::{draft, edit, provision, requests::PlanEdit},
    ledger::{closure, tickets},
    runner::{
        approval::{self, Proposal, RunOptions},
        control, reopen,
    },
};

/// The author that a closure through the lab records.
const CLOSURE_AUTHOR: &str = "lab";

/// Drafts an experiment, and returns the path of its design page.
pub fn create_draft(service: &Service, form: &Fields) -> Result<String> {
    let get_text = |name| form.get_text(name).replace("\r\n", "\n");

    let copy = proto::NewCondition {
        id: get_text("copy_id"),
        from: get_text("copy_from"),
        model: form.get_optional("copy_model"),
        reasoning: form.get_optional("copy_reasoning"),
        ..Default::default()
    };
    let mut new_conditions = Vec::new();
    if !copy.id.is_empty() || copy.model.is_some() || copy.reasoning.is_some() {
        new_conditions.push(copy);
    }

    let request = requests::to_draft_request(proto::DraftPlanRequest {
        name: get_text("name"),
        question: get_text("question"),
        expectation: get_text("expectation"),
        answered_when: get_text("answered_when"),
        dataset: get_text("dataset"),
        commit: get_text("commit"),
        items: form.list_ids("items"),
        stages: form.list_ids("stages"),
        conditions: form.list_ids("conditions"),
        new_conditions,
        judge_conditions: form.list_ids("judges"),
        judge_samples: form.parse_number("judge_samples")?,
        reps: form.parse_number("reps")?,
        active_minutes: form.parse_number("active_minutes")?,
        turns: form.parse_number("turns")?,
        unit_image: form.get_optional("unit_image"),
        unit_network: get_text("unit_network"),
        request_id: get_text("request_id"),
        ..Default::default()
    });
    let experiment_id = draft::draft_experiment(&service.planner, &request, None)?;
    Ok(format!("{}/design", format_experiment_path(&experiment_id)))
}

/// Applies a form to the experiment or run `id`. Returns the path to navigate to, or `None` to
/// stay on the page.
pub fn execute_action(
    service: &Service,
    id: &str,
    action: FormAction,
    form: &Fields,
) -> Result<Option<String>> {
    match action {
        FormAction::Approve => return approve_run(service, id, form).map(Some),
        FormAction::Close => return close_run(service, id, form).map(Some),
        FormAction::Grade => return grade_ticket(service, id, form).map(Some),
        FormAction::Retry => return retry_cell(service, id, form).map(Some),
        FormAction::Archive => {
            edit::set_archived(&service.store, id, form.get_text("archived") == "true")?;
        }
        FormAction::Cancel => {
            control::cancel_run(&service.runner, id)?;
        }
        FormAction::Edit => edit_plan(service, id, form)?,
        FormAction::Provision => {
            provision::provision_conditions(
                &service.host,
                &service.visibility,
                &form.list_ids("conditions"),
            )?;
        }
        FormAction::Resume => {
            reopen::resume_run(&service.runner, id, form.parse_number("max_tokens")?)?;
        }
    }
    Ok(None)
}

/// The form's approval hash covers the default options, since the person selects options after the
/// page is rendered.
fn approve_run(service: &Service, id: &str, form: &Fields) -> Result<String> {
    let options = RunOptions {
        concurrency: form.parse_number("concurrency")?,
        max_cells: form.parse_number("max_cells")?,
        max_tokens: form.parse_number("max_tokens")?,
        unconfined: form.get_optional("unconfined").is_some(),
        keep_units: form.get_optional("keep_units").is_some(),
        external: false,
    };

    // In this order, a change at any moment fails either the comparison or the start.
    let selected_approval = Proposal::load(&service.runner, id, options)?.approval;
    let default_approval = Proposal::load(&service.runner, id, RunOptions::default())?.approval;
    if default_approval != form.get_text("approval") {
        return Err(Error::aborted(
            Reason::ApprovalStale,
            "the plan, a condition or a harness has changed since this page was shown: \
             load it again",
        ));
    }

    let run = approval::start_run(&service.runner, id, options, &selected_approval)?;
    Ok(format!("{}/run", format_experiment_path(&run.id)))
}

fn close_run(service: &Service, id: &str, form: &Fields) -> Result<String> {
    let exit = serde_json::from_value(form.get_text("exit").into())
        .map_err(|_| closure::create_unknown_exit_error())?;
    let reason = form.get_text("reason");
    let (run_id, _) = closure::close_run(&service.store, id, exit, reason, CLOSURE_AUTHOR)?;
    Ok(format!("{}/results", format_experiment_path(&run_id)))
}

fn edit_plan(service: &Service, id: &str, form: &Fields) -> Result<()> {
    let plan_edit = PlanEdit {
        experiment: id.into(),
        reps: form.parse_number("reps")?,
        active_minutes: form.parse_number("active_minutes")?,
        turns: form.parse_number("turns")?,
        judge_samples: form.parse_number("judge_samples")?,
    };
    control::edit_plan(&service.runner, &plan_edit)
}

fn grade_ticket(service: &Service, id: &str, form: &Fields) -> Result<String> {
    let mut verdicts = Vec::new();
    for index in 0.. {
        let Some(criterion) = form.get_optional(&format!("criterion{index}")) else {
            break;
        };
        // The grader may skip a criterion.
        if let Some(verdict) = form.get_optional(&format!("verdict{index}")) {
            verdicts.push(tickets::GradedCriterion {
                criterion,
                pass: verdict == "pass",
                evidence: form.get_text(&format!("evidence{index}")).into(),
            });
        }
    }

    let ticket = form.get_text("ticket");
    let grader = form.get_text("grader");
    let grade = tickets::GradeRequest {
        run: id.into(),
        ticket: ticket.into(),
        grader: grader.into(),
        verdicts,
    };
    tickets::grade_ticket(&service.store, grade)?;
    Ok(format!(
        "{}/review?grader={}&graded={}",
        format_experiment_path(id),
        encode_component(grader),
        encode_component(ticket)
    ))
}

fn retry_cell(service: &Service, id: &str, form: &Fields) -> Result<String> {
    let cell = form.get_text("cell");
    let request = reopen::RetryRequest {
        run: id.into(),
        cells: vec![cell.into()],
        reason: form.get_text("reason").into(),
    };
    reopen::retry_cells(&service.runner, request)?;
    Ok(format!(
        "{}/cell?cell={}",
        format_experiment_path(id),
        encode_component(cell)
    ))
}
