//! Generates tools.md, from the schemas that the gateway derives from the protos.

use dsh_eval_proto::{
    DESCRIPTOR_POOL,
    json::{build_input_schema, get_method_comment},
    v1::dsh_eval_server::SERVICE_NAME,
};
use serde_json::Value;

use super::markdown::{Page, format_code_list, format_heading_link, format_prose};

pub fn render_page() -> String {
    let tools = list_tools();

    let mut page = Page::new("Tools");
    page.add_paragraph(
        "These are the tools that the gateway offers to a model, with the descriptions that the \
         model reads. [Tool behaviour and endpoints](tool-conventions.md) covers what they have in \
         common, and [`dsh_eval.proto`](../../proto/dsheval/v1/dsh_eval.proto) defines their \
         results.",
    );
    let mut rows = Vec::new();
    for tool in &tools {
        let link = format_heading_link(&tool.name, &tool.name);
        rows.push([link, format!("`DshEval.{}`", tool.method_name)]);
    }
    page.add_table(["Tool", "gRPC method"], &rows);

    for tool in &tools {
        page.add_heading(2, &format!("`{}`", tool.name));
        page.add_paragraph(&format_prose(&tool.description));
        add_arguments(&mut page, "Argument", &tool.input_schema);
    }
    page.into_text()
}

struct Tool {
    name: String,
    method_name: String,
    description: String,
    input_schema: Value,
}

fn list_tools() -> Vec<Tool> {
    let service = DESCRIPTOR_POOL.get_service_by_name(SERVICE_NAME).unwrap();
    let tool_option = DESCRIPTOR_POOL
        .get_extension_by_name("dsheval.v1.tool")
        .unwrap();

    let mut tools = Vec::new();
    for method in service.methods() {
        let options = method.options();
        tools.push(Tool {
            name: options.get_extension(&tool_option).as_str().unwrap().into(),
            method_name: method.name().into(),
            description: get_method_comment(&method),
            input_schema: build_input_schema(&method.input()).into(),
        });
    }
    tools
}

/// Adds a table of the properties of `object_schema`, and then one for each nested object.
fn add_arguments(page: &mut Page, name_header: &str, object_schema: &Value) {
    let properties = object_schema["properties"].as_object().unwrap();
    let required_names = object_schema["required"]
        .as_array()
        .map_or_default(Vec::as_slice);

    let mut rows = Vec::new();
    for (name, schema) in properties {
        let mut type_text = format_type(schema);
        if required_names
            .iter()
            .any(|required_name| required_name == name)
        {
            type_text += ", required";
        }
        let description = format_prose(schema["description"].as_str().unwrap());
        rows.push([format!("`{name}`"), type_text, description]);
    }
    page.add_table([name_header, "Type", "Description"], &rows);

    for (name, schema) in properties {
        let value_schema = schema.get("items").unwrap_or(schema);
        if value_schema.get("properties").is_some() {
            page.add_paragraph(&format!("An object in `{name}` has these fields:"));
            add_arguments(page, "Field", value_schema);
        }
    }
}

fn format_type(schema: &Value) -> String {
    if let Some(names) = format_enum_names(schema) {
        return format!("one of {names}");
    }
    if let Some(names) = format_enum_names(&schema["items"]) {
        return format!("list of {names}");
    }
    match schema["type"].as_str() {
        Some("array") => format!("list of {}s", format_type(&schema["items"])),
        Some(type_name) => type_name.into(),
        None => "any value".into(),
    }
}

fn format_enum_names(schema: &Value) -> Option<String> {
    let values = schema["enum"].as_array()?;
    let names = values.iter().map(|value| value.as_str().unwrap());
    Some(format_code_list(names))
}
