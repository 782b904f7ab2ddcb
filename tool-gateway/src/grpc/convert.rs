//! Conversions from the gateway's types to proto messages.

use dsh_eval_proto::gateway as proto;

use crate::{
    composition::{CompositionStatus, PresetState, PresetStatus, RowState, RowStatus},
    registry::{Catalog, Command, JsonObject, PromptSection, Tool},
};

impl From<&Catalog> for proto::Catalog {
    fn from(catalog: &Catalog) -> Self {
        let tools = catalog.tools.iter().map(|tool| tool.as_ref().into());
        Self {
            tools: tools.collect(),
            sections: catalog.sections.iter().map(Into::into).collect(),
            commands: catalog.commands.iter().map(Into::into).collect(),
            wants_outcomes: catalog.observer.is_some(),
        }
    }
}

impl From<&Tool> for proto::Tool {
    fn from(tool: &Tool) -> Self {
        Self {
            name: tool.name.clone(),
            description: tool.description.clone(),
            input_schema_json: serialize_schema(&tool.input_schema),
            output_schema_json: serialize_schema(&tool.output_schema),
            read_only: tool.read_only,
            origin: Some(proto::Origin {
                channel: "plugin".into(),
                owner: tool.owner.clone(),
            }),
        }
    }
}

impl From<&PromptSection> for proto::Section {
    fn from(section: &PromptSection) -> Self {
        Self {
            name: section.name.clone(),
            order: section.order,
            text: section.text.clone(),
        }
    }
}

impl From<&Command> for proto::Command {
    fn from(command: &Command) -> Self {
        Self {
            name: command.name.clone(),
            description: command.description.clone(),
            hint: command.hint.clone(),
        }
    }
}

impl From<CompositionStatus> for proto::GetStatusResponse {
    fn from(status: CompositionStatus) -> Self {
        Self {
            ready: status.is_ready(),
            rows: status.rows.into_iter().map(Into::into).collect(),
            presets: status.presets.into_iter().map(Into::into).collect(),
            reload_error: status.reload_error,
        }
    }
}

impl From<RowStatus> for proto::Row {
    fn from(row: RowStatus) -> Self {
        let detail = row.state.detail().map(str::to_owned);
        let mut waiting_for = Vec::new();
        let state = match row.state {
            RowState::Active => proto::row::State::Active,
            RowState::Disabled => proto::row::State::Disabled,
            RowState::Broken { .. } => proto::row::State::Broken,
            RowState::Refused { .. } => proto::row::State::Refused,
            RowState::Pending {
                missing_services, ..
            } => {
                waiting_for = missing_services;
                proto::row::State::Pending
            }
        };

        Self {
            id: row.id,
            name: row.plugin_name,
            state: state.into(),
            waiting_for,
            detail,
            tools: row.tool_names,
            preset: row.preset,
        }
    }
}

impl From<PresetStatus> for proto::Preset {
    fn from(preset: PresetStatus) -> Self {
        let (state, detail) = match preset.state {
            PresetState::Ready => (proto::preset::State::Ready, None),
            PresetState::Pending { detail } => (proto::preset::State::Pending, Some(detail)),
            PresetState::Broken { detail } => (proto::preset::State::Broken, Some(detail)),
        };
        let tools = preset.catalog.tools.iter().map(|tool| proto::preset::Tool {
            name: tool.name.clone(),
            owner: tool.owner.clone(),
        });

        Self {
            id: preset.id,
            state: state.into(),
            detail,
            reachable: preset.is_reachable,
            tools: tools.collect(),
        }
    }
}

fn serialize_schema(schema: &JsonObject) -> String {
    serde_json::to_string(schema).expect("a JSON object is serializable")
}
