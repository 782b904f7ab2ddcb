//! Encodes a model's turn in the wire format of each API.
//!
//! Every turn reports 70 uncached input tokens, 30 cached input tokens and 5 output tokens.

use serde_json::{Value, json};

/// The API that a request was sent to.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    ChatCompletions,
    Messages,
    Responses,
}

impl Api {
    /// Identifies the API by the last segment of a request's path.
    pub fn from_path(path: &str) -> Option<Self> {
        match path.rsplit('/').next()? {
            "completions" => Some(Self::ChatCompletions),
            "messages" => Some(Self::Messages),
            "responses" => Some(Self::Responses),
            _ => None,
        }
    }
}

/// A model's call of a tool.
pub struct ToolCall {
    pub namespace: Option<String>,
    pub name: String,
    pub arguments_json: String,
}

/// One response of the model: `tool_call` if there is one, and `text` otherwise.
pub struct Turn {
    pub id: String,
    pub model: Value,
    pub text: String,
    pub tool_call: Option<ToolCall>,
}

impl Turn {
    /// Encodes the body of a chat completion that is not streamed.
    pub fn to_completion(&self) -> Value {
        json!({
            "model": self.model,
            "choices": [{"message": {"content": self.text}, "finish_reason": "stop"}],
            "usage": create_chat_usage(),
        })
    }

    /// Encodes the body of a streamed response as server-sent events.
    pub fn to_event_stream(&self, api: Api) -> String {
        let events = match api {
            Api::ChatCompletions => self.to_completion_chunks(),
            Api::Messages => self.to_message_events(),
            Api::Responses => self.to_response_events(),
        };

        let mut stream = String::new();
        for event in events {
            if let Some(event_type) = event["type"].as_str() {
                stream += &format!("event: {event_type}\n");
            }
            stream += &format!("data: {event}\n\n");
        }
        if api == Api::ChatCompletions {
            stream += "data: [DONE]\n\n";
        }
        stream
    }

    fn to_completion_chunks(&self) -> Vec<Value> {
        let choice = match &self.tool_call {
            Some(call) => json!({
                "index": 0,
                "delta": {"tool_calls": [{
                    "index": 0,
                    "id": self.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments_json},
                }]},
                "finish_reason": "tool_calls",
            }),
            None => json!({"index": 0, "delta": {"content": self.text}, "finish_reason": "stop"}),
        };
        vec![json!({
            "id": self.id,
            "model": self.model,
            "choices": [choice],
            "usage": create_chat_usage(),
        })]
    }

    fn to_message_events(&self) -> Vec<Value> {
        let (block, delta, stop_reason) = match &self.tool_call {
            Some(call) => (
                json!({"type": "tool_use", "id": self.id, "name": call.name, "input": {}}),
                json!({"type": "input_json_delta", "partial_json": call.arguments_json}),
                "tool_use",
            ),
            None => (
                json!({"type": "text", "text": ""}),
                json!({"type": "text_delta", "text": self.text}),
                "end_turn",
            ),
        };
        let message = json!({
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "usage": {"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": 0},
        });
        vec![
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({
                "type": "message_delta",
                "delta": {"stop_reason": stop_reason},
                "usage": {"output_tokens": 5},
            }),
            json!({"type": "message_stop"}),
        ]
    }

    fn to_response_events(&self) -> Vec<Value> {
        let item = match &self.tool_call {
            Some(call) => json!({
                "type": "function_call",
                "call_id": self.id,
                "namespace": call.namespace,
                "name": call.name,
                "arguments": call.arguments_json,
            }),
            None => json!({
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": self.text}],
            }),
        };
        let usage = json!({
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 30},
            "output_tokens": 5,
            "total_tokens": 105,
        });
        vec![
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": self.id, "usage": usage}}),
        ]
    }
}

fn create_chat_usage() -> Value {
    json!({
        "prompt_tokens": 100,
        "completion_tokens": 5,
        "total_tokens": 105,
        "prompt_cache_hit_tokens": 30,
        "prompt_tokens_details": {"cached_tokens": 30},
    })
}
