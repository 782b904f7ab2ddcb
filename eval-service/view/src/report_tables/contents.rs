//! Builds the tables of a report from a run's results.

use dsh_eval_core::text::format_count;
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{
        Cell, ExperimentRow, Results,
        results::{Criterion, Verdict},
    },
};

use super::table::{Field, Table};

/// Builds a table row from values of mixed types.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(Field::from($value)),*] };
}

/// Builds every table of a report, in reading order. Some may have no rows.
pub fn build_tables(run: &ExperimentRow, results: &Results) -> Vec<Table> {
    vec![
        build_summary_table(run, results),
        build_conditions_table(run, results),
        build_pairs_table(results),
        build_notes_table(results),
        build_validity_table(results),
        build_differences_table(results),
        build_criteria_table("criteria", "Criteria", results, &results.criteria),
        build_criteria_table("defects", "Defects found", results, &results.defects),
        build_agreement_table(results),
        build_spend_table(results),
        build_spend_pairs_table(results),
    ]
}

/// Builds the table of a run's cells, which a report includes only on request.
pub fn build_cells_table(cells: &[Cell]) -> Table {
    let header = ["Task", "Condition", "Rep", "Outcome", "Score", "Detail"];
    let mut table = Table::new("cells", "Cells", &header);
    for cell in cells {
        table.rows.push(row![
            &cell.task,
            &cell.condition,
            cell.rep,
            cell.outcome().to_json_name(),
            cell.score,
            cell.detail(),
        ]);
    }
    table
}

fn build_summary_table(run: &ExperimentRow, results: &Results) -> Table {
    let gate = results
        .gate
        .as_ref()
        .map_or_default(|gate| format!("{}: {}", gate.decision().to_json_name(), gate.reason));
    let run_status = format!("{} ({})", run.run_id(), run.status().to_json_name());
    let properties = [
        ("Question", results.question()),
        ("Answer", &results.answer),
        ("Gate", &gate),
        ("Experiment", run.experiment_id()),
        ("Run", &run_status),
        ("Dataset", &format_dataset(run)),
    ];

    let mut table = Table::new("summary", "", &[]);
    for (label, value) in properties {
        if !value.is_empty() {
            table.rows.push(row![label, value]);
        }
    }
    table
}

fn format_dataset(run: &ExperimentRow) -> String {
    let snapshot = run.snapshot.clone().unwrap_or_default();
    let mut name_parts = vec![snapshot.registry(), snapshot.dataset_id()];
    name_parts.retain(|part| !part.is_empty());

    format!(
        "{} at {:.7}, {} × {}",
        name_parts.join("/"),
        snapshot.commit(),
        format_count(run.items, "task"),
        format_count(run.reps, "rep")
    )
}

fn build_conditions_table(run: &ExperimentRow, results: &Results) -> Table {
    let header = [
        "Condition",
        "Mean",
        "95% low",
        "95% high",
        &format!("pass@{}", run.reps),
        &format!("pass^{}", run.reps),
        "Scored",
        "Failed",
        "Missing",
    ];
    let mut table = Table::new("conditions", "Scores", &header);
    for condition in &results.conditions {
        table.rows.push(row![
            &condition.id,
            condition.mean,
            condition.lo,
            condition.hi,
            condition.pass_any,
            condition.pass_all,
            condition.scored,
            condition.failed,
            condition.missing,
        ]);
    }
    table
}

fn build_pairs_table(results: &Results) -> Table {
    let header = [
        "A",
        "B",
        "A − B",
        "95% low",
        "95% high",
        "Tasks",
        "p",
        "Verdict",
        "Differs in",
    ];
    let mut table = Table::new("pairs", "Pairs", &header);
    for pair in &results.pairs {
        let verdict = match pair.verdict() {
            Verdict::A => format!("{} is better", pair.a),
            Verdict::B => format!("{} is better", pair.b),
            verdict => verdict.to_json_name().to_owned(),
        };
        table.rows.push(row![
            &pair.a,
            &pair.b,
            pair.difference,
            pair.lo,
            pair.hi,
            pair.tasks,
            pair.p,
            verdict,
            pair.factors.join(", "),
        ]);
    }
    table
}

fn build_notes_table(results: &Results) -> Table {
    let mut table = Table::new("notes", "Notes", &[]);
    for pair in &results.pairs {
        // The summary already shows the answer.
        if pair.reason != results.answer {
            table.rows.push(row![&pair.reason]);
        }
    }
    for caveat in &results.caveats {
        table.rows.push(row![caveat]);
    }
    table
}

fn build_validity_table(results: &Results) -> Table {
    let mut table = Table::new("validity", "Validity", &["Check", "Status", "Detail"]);
    for check in &results.validity {
        let status = check.status().to_json_name();
        table.rows.push(row![&check.id, status, check.detail()]);
    }
    table
}

fn build_differences_table(results: &Results) -> Table {
    let header = ["Task", "Best", "Its mean", "Worst", "Its mean"];
    let mut table = Table::new("differences", "Where they differ most", &header);
    for difference in &results.differences {
        table.rows.push(row![
            &difference.task,
            &difference.best,
            difference.high,
            &difference.worst,
            difference.low,
        ]);
    }
    table
}

/// Builds a table with a row for each of `criteria`, and a column for each condition's mean.
fn build_criteria_table(
    name: &'static str,
    title: &'static str,
    results: &Results,
    criteria: &[Criterion],
) -> Table {
    let mut table = Table::new(name, title, &["Criterion", "Tasks"]);
    for condition in &results.conditions {
        table.header.push(condition.id.clone());
    }

    for criterion in criteria {
        let tasks = if criterion.tasks > 1 {
            format!("{} and {} more", criterion.task, criterion.tasks - 1)
        } else {
            criterion.task.clone()
        };

        let mut row = row![&criterion.id, tasks];
        for condition in &results.conditions {
            let score = criterion
                .conditions
                .iter()
                .find(|score| score.condition == condition.id);
            row.push(Field::Number(score.map(|score| score.mean)));
        }
        table.rows.push(row);
    }
    table
}

fn build_agreement_table(results: &Results) -> Table {
    let header = [
        "Rater",
        "With",
        "Units",
        "Agreement",
        "AC1",
        "95% low",
        "95% high",
    ];
    let mut table = Table::new("agreement", "Judge agreement", &header);
    for raters in &results.agreement {
        table.rows.push(row![
            &raters.a,
            &raters.b,
            raters.units,
            raters.agreement,
            raters.ac1,
            raters.lo,
            raters.hi,
        ]);
    }
    table
}

fn build_spend_table(results: &Results) -> Table {
    let header = ["Condition", "Measure", "Per cell", "Per success", "Cells"];
    let mut table = Table::new("spend", "Spend", &header);
    for spend in &results.spend {
        table.rows.push(row![
            &spend.condition,
            spend.measure().to_json_name(),
            spend.per_cell,
            spend.per_success,
            spend.cells,
        ]);
    }
    table
}

fn build_spend_pairs_table(results: &Results) -> Table {
    let header = ["A", "B", "Measure", "A − B", "95% low", "95% high", "Tasks"];
    let mut table = Table::new("spend-pairs", "Spend by pair", &header);
    for pair in &results.spend_pairs {
        for (unit, estimate) in [("cell", pair.per_cell), ("success", pair.per_success)] {
            let Some(estimate) = estimate else {
                continue;
            };
            table.rows.push(row![
                &pair.a,
                &pair.b,
                format!("{} per {unit}", pair.measure().to_json_name()),
                estimate.difference,
                estimate.lo,
                estimate.hi,
                pair.tasks,
            ]);
        }
    }
    table
}
