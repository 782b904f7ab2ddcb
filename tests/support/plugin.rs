//! Script plugins for the gateway.

use serde_json::json;

use super::{deployment::TestDeployment, mcp::McpHost};

/// Returns the source of a plugin with one tool for each name and JavaScript function body.
/// A body can use `args`, `ctx` and the module variable `count`.
pub fn create_plugin_source(tools: &[(&str, &str)]) -> String {
    let mut registrations = String::new();
    for (name, body) in tools {
        registrations += &format!(
            "ctx.tools.register(defineTool({{name: '{name}', description: '', parameters: {{}}, \
             async execute(args) {{ {body} }} }}));\n"
        );
    }
    format!(
        "import {{ defineTool }} from '@deepseek-ai/dsh-tools';\n\
         export const inject = ['tools'];\n\
         let count = 0;\n\
         export function apply(ctx) {{\n{registrations}}}"
    )
}

/// Writes each plugin file, and the patch `rows.yml` with one root row for each, whose id is
/// the file's name.
pub fn write_plugins(deployment: &TestDeployment, files: &[(&str, &str)]) {
    let mut rows = Vec::new();
    for (file_name, source) in files {
        let path = deployment.write_file(file_name, source);
        rows.push(json!({"id": file_name, "name": path, "config": {"setting": "configured"}}));
    }
    deployment.write_file("rows.yml", json!([{"insert": rows}]).to_string());
}

/// Connects a host to a gateway that loads `files` as root rows.
pub fn connect_host_with_plugins(deployment: &TestDeployment, files: &[(&str, &str)]) -> McpHost {
    write_plugins(deployment, files);
    deployment.connect_host_with_flags(&["--patch", "rows.yml"])
}
