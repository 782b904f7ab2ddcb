//! `dsh-eval review`: grades answers by ticket. A ticket does not reveal its answer's condition.

use anyhow::Result;
use dsh_eval_core::text::format_count;
use dsh_eval_proto::v1::{
    GetTicketRequest, GetTicketResponse, GradeTicketRequest, ListTicketsRequest,
    ListTicketsResponse, get_ticket_response::Criterion, grade_ticket_request::Verdict,
};

use super::arguments::RunArgument;
use crate::{
    client::Session,
    terminal::{self, OutputFormat, TextTable, collapse_whitespace},
};

/// The arguments of `dsh-eval review`.
#[derive(clap::Args)]
pub struct ReviewOptions {
    #[command(flatten)]
    target: RunArgument,
    /// Your name. Each grader's latest verdict counts, and those of several graders are averaged
    #[arg(long, default_value = "operator")]
    grader: String,
    /// List the tickets instead of grading them interactively
    #[arg(long, conflicts_with = "ticket")]
    list: bool,
    /// Show this ticket's answer or, with --pass or --fail, grade it
    #[arg(long)]
    ticket: Option<String>,
    /// The criteria whose statement holds
    #[arg(long, value_name = "ID,…", value_delimiter = ',', requires_all = ["ticket", "evidence"])]
    pass: Vec<String>,
    /// The criteria whose statement does not hold
    #[arg(long, value_name = "ID,…", value_delimiter = ',', requires_all = ["ticket", "evidence"])]
    fail: Vec<String>,
    /// The evidence for the verdicts
    #[arg(long, value_name = "TEXT")]
    evidence: Option<String>,
}

/// Shows or grades one ticket, lists the tickets, or grades them interactively.
pub async fn review_answers(session: &Session, options: ReviewOptions) -> Result<()> {
    match &options.ticket {
        Some(ticket) if options.pass.is_empty() && options.fail.is_empty() => {
            print_ticket(session, &options.target.run, ticket).await
        }
        Some(ticket) => grade_ticket(session, &options, ticket).await,
        None => review_queue(session, &options).await,
    }
}

async fn print_ticket(session: &Session, run_id: &str, ticket: &str) -> Result<()> {
    let answer = fetch_answer(session, run_id, ticket).await?;
    session.output.print_message(&answer, |answer| {
        let mut text = format_answer(answer);
        for criterion in &answer.criteria {
            text += &format!("{}\n", format_criterion(criterion));
        }
        text
    });
    Ok(())
}

async fn grade_ticket(session: &Session, options: &ReviewOptions, ticket: &str) -> Result<()> {
    session.require_person()?;

    let mut verdicts = Vec::new();
    for (criterion_ids, pass) in [(&options.pass, true), (&options.fail, false)] {
        for criterion_id in criterion_ids {
            verdicts.push(Verdict {
                criterion: criterion_id.clone(),
                pass,
                evidence: options.evidence.clone().unwrap_or_default(),
            });
        }
    }

    let request = GradeTicketRequest {
        run: options.target.run.clone(),
        ticket: ticket.into(),
        grader: options.grader.clone(),
        verdicts,
    };
    let response = session.call_method(request).await?;
    session.output.print_message(&response, |response| {
        format!("Recorded {}.", format_count(response.recorded, "verdict"))
    });
    Ok(())
}

async fn review_queue(session: &Session, options: &ReviewOptions) -> Result<()> {
    let request = ListTicketsRequest {
        run: options.target.run.clone(),
        grader: options.grader.clone(),
        ..Default::default()
    };
    let queue = session.call_method(request).await?;

    if options.list || session.output == OutputFormat::Json {
        session.output.print_message(&queue, format_queue);
        return Ok(());
    }
    grade_interactively(session, queue, &options.grader).await
}

async fn grade_interactively(
    session: &Session,
    mut queue: ListTicketsResponse,
    grader: &str,
) -> Result<()> {
    session.require_person()?;
    queue.tickets.retain(|entry| !entry.graded);
    let ticket_count = queue.tickets.len();
    let run_id = &queue.run_id;

    for (ticket_number, entry) in (1..).zip(&queue.tickets) {
        let answer = fetch_answer(session, run_id, &entry.ticket).await?;
        terminal::print_line(&format!(
            "\n══ {ticket_number} of {ticket_count} ══\n{}",
            format_answer(&answer)
        ));

        let grading = prompt_for_verdicts(&answer.criteria)?;
        if !grading.verdicts.is_empty() {
            let request = GradeTicketRequest {
                run: run_id.clone(),
                ticket: answer.ticket,
                grader: grader.into(),
                verdicts: grading.verdicts,
            };
            session.call_method(request).await?;
        }
        if grading.has_quit {
            return Ok(());
        }
    }

    terminal::print_line(&format!(
        "\nThat was the last one. Give the verdict with: dsh-eval close {run_id}"
    ));
    Ok(())
}

async fn fetch_answer(session: &Session, run_id: &str, ticket: &str) -> Result<GetTicketResponse> {
    let request = GetTicketRequest {
        run: run_id.into(),
        ticket: ticket.into(),
    };
    session.call_method(request).await
}

/// The grader's input for one answer.
#[derive(Default)]
struct Grading {
    verdicts: Vec<Verdict>,
    has_quit: bool,
}

/// The grader's input for one criterion.
enum GraderInput {
    Verdict(Verdict),
    Skip,
    Quit,
}

fn prompt_for_verdicts(criteria: &[Criterion]) -> Result<Grading> {
    // The criteria that a probe has judged are asked about only if there are no others.
    let are_all_probed = criteria.iter().all(|criterion| criterion.probed);

    let mut grading = Grading::default();
    for criterion in criteria {
        if criterion.probed && !are_all_probed {
            continue;
        }
        match prompt_for_verdict(criterion)? {
            GraderInput::Verdict(verdict) => grading.verdicts.push(verdict),
            GraderInput::Skip => {}
            GraderInput::Quit => {
                grading.has_quit = true;
                break;
            }
        }
    }
    Ok(grading)
}

/// Repeats each prompt until the reply is valid. The end of the input counts as quitting.
fn prompt_for_verdict(criterion: &Criterion) -> Result<GraderInput> {
    terminal::print_line(&format_criterion(criterion));

    let pass = loop {
        match terminal::read_reply("Does it hold? [y]es, [n]o, [s]kip, [q]uit:")?.as_deref() {
            Some("y") => break true,
            Some("n") => break false,
            Some("s") => return Ok(GraderInput::Skip),
            Some("q") | None => return Ok(GraderInput::Quit),
            Some(_) => {}
        }
    };
    let evidence = loop {
        match terminal::read_reply("What did you see?")? {
            None => return Ok(GraderInput::Quit),
            Some(reply) if reply.is_empty() => {}
            Some(reply) => break reply,
        }
    };

    Ok(GraderInput::Verdict(Verdict {
        criterion: criterion.id.clone(),
        pass,
        evidence,
    }))
}

fn format_queue(queue: &ListTicketsResponse) -> String {
    let mut table = TextTable::new(&["TICKET", "TASK", ""]);
    for entry in &queue.tickets {
        let state = if entry.graded { "graded" } else { "" };
        table.add_row(&[&entry.ticket, &entry.task, state]);
    }
    table.into_text()
}

fn format_criterion(criterion: &Criterion) -> String {
    let suffix = if criterion.defect { " (a defect)" } else { "" };
    collapse_whitespace(&format!(
        "{}{suffix}: {}",
        criterion.id, criterion.statement
    ))
}

fn format_answer(answer: &GetTicketResponse) -> String {
    let mut text = format!("Ticket {}\n", answer.ticket);
    text += &format_quotation(&format!("Task {}", answer.task), &answer.prompt);
    for part in &answer.parts {
        text += &format_quotation(&part.title, &part.text);
    }
    text + "\n"
}

/// Prefixes each line of `content`, so that it cannot be mistaken for this program's output.
fn format_quotation(title: &str, content: &str) -> String {
    let mut text = format!("\n{title}\n");
    for line in content.lines() {
        text += &format!("│ {line}\n");
    }
    text
}
