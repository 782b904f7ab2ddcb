//! The example tasks that `dsh-eval dataset init` writes.

use anyhow::Result;
use serde_json::json;

use super::set_builder::{ImportSummary, ManifestOptions, SetBuilder};

/// The manifest of the starter set.
pub const STARTER_MANIFEST: ManifestOptions = ManifestOptions {
    setup_command: None,
    test_command: None,
    test_seconds: Some(60),
};

/// Writes the starter tasks, each with a test command and a reference solution.
pub fn add_starter_tasks(builder: &mut SetBuilder) -> Result<ImportSummary> {
    for task in &STARTER_TASKS {
        let id = task.id;
        builder.write_task(id, task.prompt, json!({"testCommand": task.test_command}))?;
        builder.write_text(
            &format!("items/{id}/grading/reference/{id}.sh"),
            task.solution,
        )?;
    }
    Ok(ImportSummary {
        task_count: STARTER_TASKS.len(),
        notes: Vec::new(),
    })
}

struct StarterTask {
    id: &'static str,
    prompt: &'static str,
    test_command: &'static str,
    solution: &'static str,
}

const STARTER_TASKS: [StarterTask; 2] = [
    StarterTask {
        id: "add",
        prompt: "Write add.sh, which prints the sum of its two arguments.",
        test_command: r#"[ "$(sh add.sh 40 2)" = 42 ]"#,
        solution: "echo $(($1 + $2))",
    },
    StarterTask {
        id: "greet",
        prompt: "Write greet.sh, which prints \"Hello, NAME!\" for its argument NAME.",
        test_command: r#"[ "$(sh greet.sh world)" = "Hello, world!" ]"#,
        solution: r#"echo "Hello, $1!""#,
    },
];
