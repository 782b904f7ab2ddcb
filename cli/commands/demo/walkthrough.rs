//! The steps of the demo, in which this program acts as both the agent and the person.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use dsh_eval_proto::{
    gateway::{CallToolRequest, tool_gateway_client::ToolGatewayClient},
    json::{from_proto_value, to_proto_value},
    v1::{AddConditionsRequest, AddDatasetRequest, ReviewRunRequest, RunOptions, StartRunRequest},
};
use dsh_eval_transport::{
    client::{self, AuthorizedChannel},
    token::{Role, TokenSource},
};
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use crate::{
    authoring::create_repository,
    client::Session,
    commands::{harness, report, run},
    documents::read_document,
    server_pair::ServerPair,
    terminal::{self, OutputFormat},
};

static TASK_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/tasks");
static SUBJECT_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/subjects");

/// The person's connection to the service, and the agent's connection to the gateway.
pub struct Walkthrough {
    session: Session,
    gateway: ToolGatewayClient<AuthorizedChannel>,
}

impl Walkthrough {
    /// Connects to `servers` with the tokens in `home`.
    pub async fn connect(servers: &ServerPair, home: &Path, output: OutputFormat) -> Result<Self> {
        let locate_token =
            |role: Role| TokenSource::SuppliedFile(role, home.join(role.file_name()));
        let channel = client::create_endpoint(&servers.gateway.url)?
            .connect()
            .await?;
        let agent_token = locate_token(Role::Agent).read_token()?;
        Ok(Self {
            session: Session::new(&servers.service.url, locate_token, output),
            gateway: ToolGatewayClient::new(client::authorize_channel(channel, &agent_token)?),
        })
    }

    /// The person's connection to the service.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Runs all steps. The example's files are written into `directory`.
    pub async fn run_steps(&mut self, directory: &Path) -> Result<()> {
        self.print_text(
            "The two subjects here are scripts that replay prepared answers, not models. \
             Everything else is real.",
        );

        self.print_text(
            "\n1. A person registers a git repository of tasks, a harness and one condition.",
        );
        self.register_examples(directory).await?;

        self.print_text(
            "\n2. An agent looks at what there is, and drafts an experiment. It cannot start it.",
        );
        let experiment_id = self.draft_experiment().await?;

        self.print_text(
            "\n3. The person reviews it and approves. Each answer is scored by hidden tests.\n",
        );
        let run_id = self.run_experiment(&experiment_id).await?;

        self.print_text(
            "\n4. The agent follows the cells, reads the results and a failed answer, \
             and writes its analysis.",
        );
        let failed_cell_id = self.find_failed_cell(&run_id).await?;
        let answer_handle = self.read_answer(&experiment_id, &failed_cell_id).await?;
        self.write_analysis(&experiment_id, &answer_handle).await?;

        self.print_text("\n5. The person reads the result: dsh-eval report\n");
        report::print_overview(&self.session, &experiment_id).await
    }

    /// Prints `text` with its blank lines, unless the output is JSON.
    pub fn print_text(&self, text: &str) {
        if self.session.output == OutputFormat::Json {
            return;
        }
        for line in text.split('\n') {
            terminal::print_line(line);
        }
    }

    async fn register_examples(&self, directory: &Path) -> Result<()> {
        let repository = directory.join("tasks.git");
        create_repository(&repository, &TASK_FILES)?;
        let request = AddDatasetRequest {
            id: "examples".into(),
            repository: repository.to_string_lossy().into_owned(),
            branch: String::new(),
        };
        self.session.call_method(request).await?;

        let subjects_directory = directory.join("subjects");
        fs::create_dir(&subjects_directory)?;
        SUBJECT_FILES.extract(&subjects_directory)?;
        harness::add_harness(&self.session, &subjects_directory.join("harness.yaml")).await?;

        let request = AddConditionsRequest {
            conditions: vec![read_document(&subjects_directory.join("hasty.yaml"))?],
            replace: false,
        };
        self.session.call_method(request).await?;
        Ok(())
    }

    /// Returns the experiment's id.
    async fn draft_experiment(&mut self) -> Result<String> {
        let library = self.call_tool("eval_conditions", json!({})).await?;
        let dataset = &library["datasets"][0];
        let base_condition = &library["conditions"][0]["id"];
        self.print_text(&format!(
            "   eval_conditions: dataset {} with {} tasks, and condition {base_condition}",
            dataset["id"], dataset["items"]
        ));

        let arguments = json!({
            "name": "Careful or hasty",
            "question": "Does the careful script solve more tasks than the hasty one?",
            "dataset": dataset["id"],
            "conditions": [base_condition],
            "new_conditions": [{"id": "careful", "from": base_condition, "model": "careful"}],
        });
        let draft = self.call_tool("eval_plan_draft", arguments).await?;
        self.print_text(&format!(
            "   eval_plan_draft: {} cells, waiting for {}",
            draft["review"]["cells"], draft["approveCommand"]
        ));
        Ok(get_string(&draft, "experimentId").into())
    }

    /// Approves the experiment, waits for the end of its run, and returns the run's id.
    async fn run_experiment(&self, experiment_id: &str) -> Result<String> {
        // The subjects are the bundled scripts, so they may run without confinement.
        let options = Some(RunOptions {
            unconfined: true,
            ..Default::default()
        });
        let request = ReviewRunRequest {
            experiment: experiment_id.into(),
            options,
        };
        let review = self.session.call_method(request).await?;
        self.print_text(run::format_review(&review).trim_end());

        let request = StartRunRequest {
            experiment: experiment_id.into(),
            options,
            approval: review.approval.unwrap_or_default(),
        };
        let run_id = self.session.call_method(request).await?.run_id;
        let last_update = run::watch_run(&self.session, &run_id).await?;
        ensure!(
            run::has_results(&last_update),
            "the run gave no score. {}",
            last_update.status_detail()
        );
        Ok(run_id)
    }

    /// Returns the id of a cell that scored 0.
    async fn find_failed_cell(&mut self, run_id: &str) -> Result<String> {
        let status = self
            .call_tool("eval_run_status", json!({"run_id": run_id}))
            .await?;
        self.print_text(&format!(
            "   eval_run_status: {}, {} of {} cells done",
            get_string(&status, "status"),
            status["progress"]["done"],
            status["progress"]["total"]
        ));

        let arguments = json!({"run_id": run_id, "condition": "hasty"});
        let listing = self.call_tool("eval_cells", arguments).await?;
        let cells = listing["cells"].as_array().map_or_default(Vec::as_slice);
        let failed_cells: Vec<&Value> = cells.iter().filter(|cell| cell["score"] == 0).collect();
        self.print_text(&format!(
            "   eval_cells: {} of hasty's {} cells scored 0",
            failed_cells.len(),
            listing["matched"]
        ));

        let failed_cell = failed_cells.first().context("no hasty answer failed")?;
        Ok(get_string(failed_cell, "missionId").into())
    }

    /// Prints the solution of a cell, and returns the answer's handle.
    async fn read_answer(&mut self, experiment_id: &str, cell_id: &str) -> Result<String> {
        let arguments = json!({
            "experiment": experiment_id,
            "answer": cell_id,
            "file": "solution.sh",
        });
        let file = self.call_tool("eval_experiment_get", arguments).await?;

        let answer_handle = get_string(&file, "answer");
        self.print_text(&format!(
            "   eval_experiment_get: solution.sh of {answer_handle}"
        ));
        for line in get_string(&file, "content").lines() {
            self.print_text(&format!("       {line}"));
        }
        Ok(answer_handle.into())
    }

    async fn write_analysis(&mut self, experiment_id: &str, answer_handle: &str) -> Result<()> {
        let arguments = json!({"experiment": experiment_id});
        let experiment = self.call_tool("eval_experiment_get", arguments).await?;
        let conclusion = get_string(&experiment["results"], "answer");

        let content = format!(
            "# Careful or hasty\n\n\
             {conclusion}\n\n\
             For a typical miss, see solution.sh of {answer_handle}.\n"
        );
        let arguments = json!({
            "experiment": experiment_id,
            "path": "analysis/summary.md",
            "content": content,
        });
        let analysis = self.call_tool("eval_analysis_write", arguments).await?;
        let saved_path = get_string(&analysis, "relativePath");
        self.print_text(&format!("   eval_analysis_write: saved {saved_path}"));
        Ok(())
    }

    /// Calls a tool through the gateway, as an agent host would.
    async fn call_tool(&mut self, name: &str, arguments: Value) -> Result<Value> {
        let mut request = CallToolRequest {
            name: name.into(),
            ..Default::default()
        };
        let fields = &mut request.arguments.get_or_insert_default().fields;
        if let Value::Object(members) = arguments {
            for (key, value) in members {
                fields.insert(key, to_proto_value(value));
            }
        }

        let response = self.gateway.call_tool(request).await?.into_inner();
        ensure!(!response.is_error, "{name} was refused: {}", response.text);
        Ok(from_proto_value(response.value.unwrap_or_default()))
    }
}

fn get_string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}
