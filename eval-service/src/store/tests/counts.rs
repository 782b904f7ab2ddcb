use dsh_eval_core::model::{
    cell::{Bucket, Cell, Outcome},
    cell_state::CellState,
    counts::CellCounts,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::store::{
    counts::{CellFilter, TaskFilter},
    testing::{TASKS, TestStore},
};

/// Amounts are multiples of 1/4, so that their floating-point sums are exact.
fn randomize_cell(cell: &mut Cell, rng: &mut StdRng) {
    let states = [CellState::Pending, CellState::Stage(1), CellState::Answered];
    let outcomes = [
        None,
        Some(Outcome::Completed),
        Some(Outcome::Timeout),
        Some(Outcome::Cancelled),
    ];
    let scores = [None, Some(0.0), Some(0.25), Some(1.0)];

    cell.state = states.choose(rng).unwrap().clone();
    cell.outcome = *outcomes.choose(rng).unwrap();
    cell.score = cell.outcome.and(*scores.choose(rng).unwrap());
    cell.summary.spent.tokens = Some(rng.random_range(0..1000).into());
    cell.summary.spent.seconds = *scores.choose(rng).unwrap();
    cell.summary.spent.cost = *scores.choose(rng).unwrap();
}

/// Recomputes the summed fields of `stored` from `cells`.
fn recount_cells(stored: &CellCounts, cells: &[Cell]) -> CellCounts {
    let mut counts = CellCounts {
        task: stored.task.clone(),
        condition: stored.condition.clone(),
        revision: stored.revision,
        changed_at: stored.changed_at,
        ..CellCounts::default()
    };
    for cell in cells {
        let is_in_task = stored.task.is_empty() || stored.task == cell.task;
        if !is_in_task || stored.condition != cell.condition {
            continue;
        }

        counts.ready += u32::from(cell.bucket() == Bucket::Ready);
        counts.active += u32::from(cell.bucket() == Bucket::Active);
        counts.done += u32::from(cell.bucket() == Bucket::Done);
        counts.finished += u32::from(cell.is_finished());
        counts.failed += u32::from(cell.outcome == Some(Outcome::Timeout));
        if let Some(score) = cell.score {
            counts.scored += 1;
            counts.passed += u32::from(score == 1.0);
            counts.score_sum += score;
            let spent = cell.summary.spent;
            counts.spent.tokens += spent.tokens.unwrap_or(0.0);
            counts.spent.seconds += spent.seconds.unwrap_or(0.0);
            counts.spent.dollars += spent.cost.unwrap_or(0.0);
        }
    }
    counts
}

#[test]
fn counts_equal_a_recount_after_random_changes() {
    let fixture = TestStore::from_fixture();
    let run = fixture.begin_run("new");
    let mut cells = fixture.insert_cells(run);
    let mut rng = StdRng::seed_from_u64(1);

    let result = fixture.store.write(move |db| {
        for step in 1..=1000 {
            let index = rng.random_range(0..cells.len());
            let before = cells[index].clone();
            randomize_cell(&mut cells[index], &mut rng);
            db.update_cell(&before, &cells[index], step)?;

            for counts in [
                db.list_condition_counts(run)?,
                db.list_all_task_counts(run)?,
            ]
            .concat()
            {
                assert_eq!(counts, recount_cells(&counts, &cells), "step {step}");
            }
            assert_eq!(db.get_run_counts(run)?.revision, step);

            let mut expected_tasks = TASKS.to_vec();
            expected_tasks.retain(|task| {
                let mut task_cells = cells.iter().filter(|cell| cell.task == *task);
                task_cells.any(|cell| cell.outcome.is_some() && cell.score.is_none())
            });
            let filter = TaskFilter {
                condition: None,
                cell_filter: CellFilter::Missing,
            };
            assert_eq!(db.list_tasks_after(run, "", filter, 10)?, expected_tasks);
            assert_eq!(db.filter_tasks(run, &TASKS, filter)?, expected_tasks);
        }
        Ok(())
    });
    result.unwrap();
}
