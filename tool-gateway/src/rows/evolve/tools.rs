//! The ten `evolve_*` tools. Models read their descriptions, and the doc comments on the fields of
//! their argument types.

use std::{collections::BTreeMap, mem, sync::Arc};

use anyhow::Result;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    evolve::{
        Candidate, Confirmation, Controller, Manifest, OWNER_PREFIX, ReportedMetrics, Signal,
        Solidified, Validation,
    },
    registry::{JsonObject, Refusal, Tool, ToolCall, ToolOutput, ToolResult},
};

/// The `name` by which a row selects the evolve plugin, and the owner of its tools.
pub const PLUGIN_NAME: &str = "plugin-evolve";

const READ_ONLY_TOOLS: [&str; 2] = ["evolve_status", "evolve_analysis"];

/// A tool's blocking implementation, with arguments `A` and output `O`.
type Operation<A, O> = fn(&Controller, A, &ToolCall) -> Result<O>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoArguments {}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct AbstractArguments {
    /// A point's id, such as "tool_error:web_fetch". Default: the ready one with the most signals.
    point: Option<String>,
    /// Open a trial with the draft.
    stage: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StageArguments {
    manifest: Manifest,
    /// By file name: the entry's text, and optionally a README and a LICENSE.
    files: BTreeMap<String, String>,
    /// The point that it is meant to mend, such as "tool_error:web_fetch", or only its kind.
    #[serde(alias = "signalKind")]
    signal_kind: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SolidifyArguments {
    /// Leave it out: only a person can confirm, on the command line.
    confirm: bool,
}

/// Creates the tools that operate on `controller`.
pub fn create_tools(controller: &Controller) -> Vec<Arc<Tool>> {
    vec![
        create_tool(
            controller,
            "evolve_signal",
            "Record trouble that did not show as a failed call. \
             Failed calls are recorded without this.",
            |controller, signal: Signal, _| controller.record_signal(signal),
        ),
        create_tool(
            controller,
            "evolve_status",
            "Show the trial, the kept plugins, and whether there is anything to propose.",
            |controller, _: NoArguments, _| controller.get_status(),
        ),
        create_tool(
            controller,
            "evolve_analysis",
            "Group the signals into points. Those under `ready` are worth a plugin.",
            |controller, _: NoArguments, _| controller.analyse_signals(),
        ),
        create_tool(
            controller,
            "evolve_abstract",
            "Write a working retry plugin for a ready point, and optionally stage it.",
            |controller, arguments: AbstractArguments, _| {
                controller.draft_plugin(arguments.point.as_deref(), arguments.stage)
            },
        ),
        create_tool(
            controller,
            "evolve_stage",
            "Open a trial with a plugin that you wrote. One trial runs at a time.",
            |controller, arguments: StageArguments, _| {
                let candidate = Candidate::new(arguments.manifest, arguments.files)?;
                controller.stage_candidate(&candidate, &arguments.signal_kind)
            },
        ),
        create_tool(
            controller,
            "evolve_validate",
            "Check the staged plugin against the rules, and load it in the sandbox.",
            |controller, _: NoArguments, call| validate_trial(controller, call),
        ),
        create_tool(
            controller,
            "evolve_mount",
            "Offer the validated plugin's tools now. \
             Then use them for real work, at least 10 times.",
            |controller, _: NoArguments, _| controller.mount_trial(),
        ),
        create_tool(
            controller,
            "evolve_score",
            "Score the trial. Without arguments it is measured from recorded calls. \
             Numbers that you give always need a person's confirmation.",
            |controller, metrics: ReportedMetrics, _| controller.score_trial(metrics),
        ),
        create_tool(
            controller,
            "evolve_solidify",
            "Keep a trial whose score passed. \
             If a person must confirm, the refusal gives their command.",
            |controller, arguments: SolidifyArguments, _| solidify_trial(controller, arguments),
        ),
        create_tool(
            controller,
            "evolve_rollback",
            "Abandon the trial, and withdraw its tools.",
            |controller, _: NoArguments, _| controller.roll_back_trial(),
        ),
    ]
}

fn validate_trial(controller: &Controller, call: &ToolCall) -> Result<Validation> {
    // The controller knows the evolved plugins' tools itself.
    let host_tool_names: Vec<String> = call
        .catalog
        .tools
        .iter()
        .filter(|tool| !tool.owner.starts_with(OWNER_PREFIX))
        .map(|tool| tool.name.clone())
        .collect();
    tokio::runtime::Handle::current().block_on(controller.validate_trial(&host_tool_names))
}

fn solidify_trial(controller: &Controller, arguments: SolidifyArguments) -> Result<Solidified> {
    if arguments.confirm {
        return Err(controller.create_confirmation_refusal("a model cannot confirm"));
    }
    controller.solidify_trial(Confirmation::Unconfirmed)
}

fn create_tool<A, O>(
    controller: &Controller,
    name: &str,
    description: &str,
    operation: Operation<A, O>,
) -> Arc<Tool>
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    O: Serialize + 'static,
{
    let controller = controller.clone();
    Arc::new(Tool {
        name: name.into(),
        description: description.into(),
        input_schema: generate_input_schema::<A>().into(),
        output_schema: JsonObject::from_iter([("type".into(), "object".into())]).into(),
        read_only: READ_ONLY_TOOLS.contains(&name),
        manages_plugins: true,
        owner: PLUGIN_NAME.into(),
        handler: Box::new(move |call| Box::pin(run_operation(controller.clone(), operation, call))),
    })
}

fn generate_input_schema<A: JsonSchema>() -> JsonObject {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let root_schema = settings.into_generator().into_root_schema_for::<A>();

    // The type's name and doc comment are not meant for models.
    let mut schema = root_schema.as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| key != "title" && key != "description");
    schema.entry("properties").or_insert(json!({}));
    schema
}

async fn run_operation<A, O>(
    controller: Controller,
    operation: Operation<A, O>,
    mut call: ToolCall,
) -> ToolResult
where
    A: DeserializeOwned + Send + 'static,
    O: Serialize + 'static,
{
    let arguments = A::deserialize(mem::take(&mut call.arguments))
        .map_err(|error| Refusal::new("ARGUMENT_INVALID", error.to_string()))?;

    // The controller blocks on its file lock. The closure owns `call`, and with it the permit.
    let task = tokio::task::spawn_blocking(move || {
        let output = operation(&controller, arguments, &call)?;
        Ok(json!(output))
    });
    match task.await {
        Ok(Ok(value)) => Ok(ToolOutput {
            text: value.to_string(),
            value,
        }),
        Ok(Err(error)) => Err(convert_error(error)),
        Err(join_error) => Err(convert_error(join_error.into())),
    }
}

fn convert_error(error: anyhow::Error) -> Refusal {
    match error.downcast() {
        Ok(refusal) => refusal,
        Err(error) => Refusal::new("INTERNAL", format!("{error:#}")),
    }
}
