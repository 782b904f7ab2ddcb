//! Compares dsh-eval with other evaluation tools on the same work.
//!
//! `DSH_EVAL_INSPECT`, `DSH_EVAL_HARBOR` and `DSH_EVAL_MLFLOW` hold the paths of those programs.

mod comparison;
mod harbor;
mod inspect;
mod mlflow;
mod process;

pub fn compare_with_peers() {
    let peers = [
        (
            "DSH_EVAL_INSPECT",
            inspect::compare_with_inspect as fn(&str),
        ),
        ("DSH_EVAL_HARBOR", harbor::compare_with_harbor),
        ("DSH_EVAL_MLFLOW", mlflow::compare_with_mlflow),
    ];
    for (variable, run_comparison) in peers {
        match std::env::var(variable) {
            Ok(program) => run_comparison(&program),
            Err(_) => println!("{variable} is not set"),
        }
    }
}
