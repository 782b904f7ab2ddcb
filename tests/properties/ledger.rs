//! The ledger's invariants under random sequences of operations.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};
use serde_json::Value;

use super::config::create_config;
use crate::support::{fixtures::create_verdict, *};

const CELL_STATES: [&str; 7] = [
    "pending",
    "ws-ready",
    "stage-1",
    "judged",
    "archived",
    "releasable",
    "released",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum LedgerOperation {
    AdvanceOneState,
    SkipStates,
    Annotate { pass: bool },
    Archive,
    Fail { outcome: &'static str },
    Retry,
}

#[test]
fn ledger_keeps_its_edges_and_counts_under_random_operations() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(2, &[]);
    deployment.add_shell_conditions("", &["a"]);
    deployment.write_file("work/answer", "right");
    let operations = prop_oneof![
        5 => Just(LedgerOperation::AdvanceOneState),
        1 => Just(LedgerOperation::SkipStates),
        2 => any::<bool>().prop_map(|pass| LedgerOperation::Annotate { pass }),
        2 => Just(LedgerOperation::Archive),
        1 => select(vec!["failed", "infrastructure"])
            .prop_map(|outcome| LedgerOperation::Fail { outcome }),
        1 => Just(LedgerOperation::Retry),
    ];
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 4,
        max_shrink_iters: 0,
        ..create_config()
    });

    let result = runner.run(&vec((0..2usize, operations), 25), |steps| {
        let run_id = deployment.start_run(&deployment.draft_experiment("a", &[]), &["--external"]);
        let mut cells_before = deployment.list_cells(&run_id);
        for (cell_index, operation) in steps {
            let cell_before = &cells_before[cell_index];
            let command_line = format_operation(operation, &run_id, cell_before);
            let mut command = deployment.create_operator_command(&split_arguments(&command_line));
            let output = command.output().unwrap();
            let output_text = format_output(&output);
            prop_assert!(output.status.code() < Some(2), "{output_text}");
            prop_assert!(!output_text.contains("INTERNAL"), "{output_text}");

            let cells = deployment.list_cells(&run_id);
            let cell = &cells[cell_index];
            prop_assert_eq!(
                select_ledger_fields(&cells_before[1 - cell_index]),
                select_ledger_fields(&cells[1 - cell_index])
            );
            if output.status.success() {
                prop_assert_ne!(operation, LedgerOperation::SkipStates);
            } else {
                prop_assert_eq!(
                    select_ledger_fields(cell_before),
                    select_ledger_fields(cell),
                    "a refused command changed the cell: {}",
                    command_line
                );
            }
            if cell["attempt"] == cell_before["attempt"] {
                prop_assert!(get_state_index(cell) >= get_state_index(cell_before));
            }

            let counts = deployment.run_cli(&["report", &run_id])["conditions"][0].take();
            let scored_cells = cells.iter().filter(|cell| !cell["score"].is_null());
            prop_assert_eq!(&counts["scored"], scored_cells.count());
            let open_cells = cells.iter().filter(|cell| cell["outcome"].is_null());
            prop_assert_eq!(&counts["open"], open_cells.count());
            cells_before = cells;
        }
        Ok(())
    });
    result.unwrap();
}

/// Returns the `dsh-eval` command line that applies `operation` to `cell`.
fn format_operation(operation: LedgerOperation, run_id: &str, cell: &Value) -> String {
    let target = format!("{run_id} {}", expect_string(&cell["missionId"]));
    let format_transition = |distance: usize| {
        let state = CELL_STATES[(get_state_index(cell) + distance) % CELL_STATES.len()];
        format!("cell transition {target} {state}")
    };
    match operation {
        LedgerOperation::AdvanceOneState => format_transition(1),
        LedgerOperation::SkipStates => format_transition(3),
        LedgerOperation::Annotate { pass } => {
            format!(
                "cell annotate {target} script {}",
                create_verdict("C", pass)
            )
        }
        LedgerOperation::Archive => format!("cell archive {target} --workspace work"),
        LedgerOperation::Fail { outcome } => format!("cell fail {target} {outcome} --reason r"),
        LedgerOperation::Retry => format!("retry {target} --reason r"),
    }
}

fn get_state_index(cell: &Value) -> usize {
    CELL_STATES
        .iter()
        .position(|state| cell["state"] == *state)
        .unwrap()
}

/// Returns the fields of `cell` that only a ledger operation changes.
fn select_ledger_fields(cell: &Value) -> [&Value; 5] {
    ["state", "attempt", "outcome", "score", "annotations"].map(|key| &cell[key])
}
