//! The eval plugin, whose tools forward their calls to the service.

use std::sync::Arc;

use anyhow::{Context, Result};
use dsh_eval_proto::{DESCRIPTOR_POOL, SERVICE_NAME, json, refusal, v1::dsh_eval_server};
use dsh_eval_transport::client::AuthorizedChannel;
use prost_reflect::MethodDescriptor;
use serde::Deserialize;
use serde_json::Value;
use tonic::{Code, Status};

use super::{client, text};
use crate::{
    composition::{Plugin, Services},
    registry::{
        Command, Contribution, PromptSection, Refusal, SERVICE_PENDING, Tool, ToolCall, ToolOutput,
        ToolResult,
    },
};

/// The `name` by which a row selects this plugin, and the owner of its tools.
pub const PLUGIN_NAME: &str = "@khorsheed/dsh-eval-tool";

const SECTION_ORDER: i32 = 114;

/// Registers the eval tools, their prompt section and `/eval` while the service is available.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EvalPlugin {
    tools: ToolSelection,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ToolSelection {
    #[default]
    All,
    None,
}

/// A method of `DshEval` that is exposed as a tool.
struct ToolMethod {
    tool_name: String,
    method: MethodDescriptor,
}

impl EvalPlugin {
    /// Parses the row's `config`, which may be null.
    pub fn from_config(config: &Value) -> Result<Self> {
        let plugin = Option::deserialize(config)
            .context("its config takes only `tools: all` or `tools: none`")?;
        Ok(plugin.unwrap_or_default())
    }

    fn list_tool_methods(&self) -> Vec<ToolMethod> {
        if self.tools == ToolSelection::None {
            return Vec::new();
        }
        let service = DESCRIPTOR_POOL
            .get_service_by_name(dsh_eval_server::SERVICE_NAME)
            .expect("the protos define this service");
        let tool_option = DESCRIPTOR_POOL
            .get_extension_by_name("dsheval.v1.tool")
            .expect("the protos define this option");

        let mut tool_methods = Vec::new();
        for method in service.methods() {
            if let Some(tool_name) = method.options().get_extension(&tool_option).as_str() {
                let tool_name = tool_name.to_owned();
                tool_methods.push(ToolMethod { tool_name, method });
            }
        }
        tool_methods
    }
}

impl Plugin for EvalPlugin {
    fn is_built_in(&self) -> bool {
        true
    }

    fn injected_services(&self) -> Vec<String> {
        vec![SERVICE_NAME.into()]
    }

    fn tool_names(&self) -> Vec<String> {
        let tool_methods = self.list_tool_methods().into_iter();
        tool_methods.map(|method| method.tool_name).collect()
    }

    fn create_contribution(&self, services: &Services) -> Contribution {
        let mut contribution = Contribution::default();
        let Some(channel) = services.get_service::<AuthorizedChannel>(SERVICE_NAME) else {
            return contribution;
        };

        for tool_method in self.list_tool_methods() {
            let tool = create_tool(tool_method, channel.as_ref().clone());
            contribution.tools.push(Arc::new(tool));
        }
        if self.tools == ToolSelection::All {
            contribution.sections.push(PromptSection {
                name: "tool:eval".into(),
                order: SECTION_ORDER,
                text: include_str!("guidance.md").into(),
            });
        }
        contribution.commands.push(Command {
            name: "eval".into(),
            description: "Start, follow or cancel an experiment's run".into(),
            hint: "run | status | cancel | finalize | conditions provision".into(),
        });
        contribution
    }
}

fn create_tool(tool_method: ToolMethod, channel: AuthorizedChannel) -> Tool {
    let ToolMethod { tool_name, method } = tool_method;
    let options = method.method_descriptor_proto().options.as_ref();
    let read_only = options
        .is_some_and(|options| options.idempotency_level().as_str_name() == "NO_SIDE_EFFECTS");

    Tool {
        name: tool_name,
        description: json::get_method_comment(&method),
        input_schema: json::build_input_schema(&method.input()).into(),
        output_schema: json::build_output_schema(&method.output()).into(),
        read_only,
        manages_plugins: false,
        owner: PLUGIN_NAME.into(),
        handler: Box::new(move |call| {
            Box::pin(forward_call(channel.clone(), method.clone(), call))
        }),
    }
}

async fn forward_call(
    channel: AuthorizedChannel,
    method: MethodDescriptor,
    call: ToolCall,
) -> ToolResult {
    let message = json::parse_arguments(&method.input(), call.arguments)
        .map_err(|errors| Refusal::new("ARGUMENT_INVALID", errors.to_string()))?;
    let value = client::call_method(channel, &method, message, call.caller)
        .await
        .map_err(|status| convert_status(&status))?;
    Ok(ToolOutput {
        text: text::render_result(&value),
        value,
    })
}

fn convert_status(status: &Status) -> Refusal {
    if let Some(reason) = refusal::get_reason(status) {
        return Refusal::new(&reason, status.message());
    }

    // A status without a reason comes from the transport.
    if status.code() == Code::OutOfRange {
        let message = "the arguments are larger than the limit of 4 MiB";
        return Refusal::new("LIMIT_EXCEEDED", message);
    }
    let message = format!(
        "waiting for {SERVICE_NAME}: the connection to the service was lost during the call, \
         so a write may or may not have happened"
    );
    Refusal::new(SERVICE_PENDING, message)
}
