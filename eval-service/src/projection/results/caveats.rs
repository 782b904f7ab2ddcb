//! The limitations that a reader of a run's results must know.

use dsh_eval_core::{
    model::{confinement::Confinement, counts::CellCounts, run::Run},
    report::{compare::TaskScores, scan::CellScan},
    text::{format_count, format_list},
};

/// Returns one sentence or two per limitation. `scan` is `None` if the cells were not scanned.
pub fn list_caveats(
    run: &Run,
    tasks: &[TaskScores],
    counts: &CellCounts,
    scan: Option<&CellScan>,
) -> Vec<String> {
    let mut caveats = Vec::new();

    let unbalanced_count = tasks.iter().filter(|task| is_unbalanced(task)).count();
    if unbalanced_count > 0 {
        caveats.push(format!(
            "Only some conditions have a score in {}, so the means cover different tasks. \
             A pair uses only those that both have.",
            format_count(unbalanced_count, "task")
        ));
    }

    let open_count = counts.total() - counts.done;
    if open_count > 0 {
        caveats.push(format!(
            "{} still to end, so the results will change.",
            format_count(open_count, "cell")
        ));
    }

    let missing_count = counts.done - counts.scored;
    if missing_count > 0 {
        caveats.push(format!(
            "{} ended without a score. Such cells are left out of the means, not counted as 0.",
            format_count(missing_count, "cell")
        ));
    }

    match scan {
        None => caveats.push(
            "Validity, criteria, agreement and spend are given once every cell has ended.".into(),
        ),
        Some(scan) if scan.retried_count > 0 => caveats.push(format!(
            "A person had {} run again, and only the last attempts count.",
            format_count(scan.retried_count, "cell")
        )),
        Some(_) => {}
    }

    if !run.meta.self_judges.is_empty() {
        caveats.push(format!(
            "A judge has the same model as a player, and may favour its answers: {}.",
            format_list(&run.meta.self_judges)
        ));
    }

    if counts.total() < run.meta.planned_cells {
        caveats.push(format!(
            "Only {} of the plan's {} cells were run.",
            counts.total(),
            run.meta.planned_cells
        ));
    }

    match run.meta.confinement {
        Some(Confinement::None) => caveats.push(
            "The subjects were not confined, so they could have read the hidden tests.".into(),
        ),
        None => caveats.push(
            "Another program drove this run, so the service cannot vouch for how the cells ran."
                .into(),
        ),
        Some(_) => {}
    }
    caveats
}

/// Whether some conditions have a score on `task` and others have none.
fn is_unbalanced(task: &TaskScores) -> bool {
    let scored_count = task.cells.iter().filter(|cells| cells.scored > 0).count();
    0 < scored_count && scored_count < task.cells.len()
}
