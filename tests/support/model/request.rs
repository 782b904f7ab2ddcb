//! Accessors for the body of a request to a model.

use serde_json::Value;

/// A tool that a request makes available to the model.
pub struct OfferedTool {
    pub namespace: Option<String>,
    pub name: String,
}

/// Returns the text of the last message of a plain chat request.
pub fn get_prompt(request: &Value) -> &str {
    request["messages"]
        .as_array()
        .and_then(|messages| messages.last()?["content"].as_str())
        .unwrap_or_default()
}

/// Lists the tools of a request, with namespaces flattened.
pub fn list_offered_tools(request: &Value) -> Vec<OfferedTool> {
    let mut offered_tools = Vec::new();
    for tool in request["tools"].as_array().into_iter().flatten() {
        let name = tool["name"]
            .as_str()
            .or(tool["function"]["name"].as_str())
            .unwrap_or_default();

        if tool["type"] == "namespace" {
            for member in list_offered_tools(tool) {
                offered_tools.push(OfferedTool {
                    namespace: Some(name.into()),
                    name: member.name,
                });
            }
        } else {
            offered_tools.push(OfferedTool {
                namespace: None,
                name: name.into(),
            });
        }
    }
    offered_tools
}
