//! Cursor paging while the listed rows change.

use std::{cell::RefCell, collections::BTreeSet, thread};

use proptest::{prelude::*, sample::select, test_runner::TestRunner};
use serde_json::{Value, json};

use super::config::create_config;
use crate::support::{gate::Gate, *};

#[test]
fn pages_contain_each_row_once_during_concurrent_writes() {
    const MAX_PAGE_SIZE: u32 = 39;
    let deployment = TestDeployment::new();
    deployment.add_dataset(60, &[]);
    let gate = deployment.add_gated_conditions("echo right >answer", &["a", "b"]);
    let initial_experiment_ids: Vec<String> = (0..8)
        .map(|_| deployment.draft_experiment("a", &[]))
        .collect();
    let experiment_id = deployment.draft_experiment("a,b", &["--reps", "3"]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "8"]);
    // The bucket `done` needs more than one page.
    for _ in 0..=MAX_PAGE_SIZE / 8 {
        finish_eight_cells(&deployment, &gate, &run_id);
    }

    let host = RefCell::new(deployment.connect_host());
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 6,
        max_shrink_iters: 0,
        ..create_config()
    });
    let parameters = (3..=MAX_PAGE_SIZE, select(vec![None, Some("done")]));
    let result = runner.run(&parameters, |(page_size, bucket)| {
        let mut host = host.borrow_mut();
        let mut arguments = json!({"run_id": run_id, "bucket": bucket, "limit": 1000});
        let initial_cells = host.collect_pages("eval_cells", arguments.clone(), "cells");

        // Cells finish between the first two pages, and while the remaining pages are read.
        arguments["limit"] = page_size.into();
        let first_page = host.call_tool("eval_cells", arguments.clone());
        arguments["cursor"] = expect_string(&first_page["nextCursor"]).into();
        finish_eight_cells(&deployment, &gate, &run_id);
        let mut cells = expect_array(&first_page["cells"]).to_vec();
        thread::scope(|scope| {
            scope.spawn(|| finish_eight_cells(&deployment, &gate, &run_id));
            cells.extend(host.collect_pages("eval_cells", arguments, "cells"));
        });
        assert_each_listed_once(
            &list_ids(&cells, "missionId"),
            &list_ids(&initial_cells, "missionId"),
        );

        let experiments = thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..3 {
                    deployment.draft_experiment("b", &[]);
                }
            });
            host.collect_pages("eval_cells", json!({"limit": page_size % 3 + 1}), "rows")
        });
        assert_each_listed_once(
            &list_ids(&experiments, "experimentId"),
            &initial_experiment_ids,
        );
        Ok(())
    });
    result.unwrap();
}

/// Releases the eight cells that are blocked at `gate`, and waits until they are done.
fn finish_eight_cells(deployment: &TestDeployment, gate: &Gate, run_id: &str) {
    let count_done_cells = || {
        let status = deployment.run_cli(&["status", run_id]);
        status["buckets"]["done"].as_u64().unwrap()
    };
    let expected_count = count_done_cells() + 8;
    let mut cell_ids = Vec::new();
    wait_until("eight cells are active", || {
        cell_ids = deployment.list_active_cell_ids(run_id);
        cell_ids.len() == 8
    });

    for cell_id in &cell_ids {
        gate.open_for_cell(cell_id);
    }
    wait_until("the released cells are done", || {
        count_done_cells() == expected_count
    });
}

fn list_ids(rows: &[Value], key: &str) -> Vec<String> {
    rows.iter().map(|row| expect_string(&row[key])).collect()
}

/// Asserts that `listed_ids` has no duplicate and includes all `required_ids`.
#[track_caller]
fn assert_each_listed_once(listed_ids: &[String], required_ids: &[String]) {
    let distinct_ids: BTreeSet<&String> = listed_ids.iter().collect();
    assert_eq!(distinct_ids.len(), listed_ids.len(), "{listed_ids:?}");
    for id in required_ids {
        assert!(distinct_ids.contains(id), "{id} is not listed");
    }
}
