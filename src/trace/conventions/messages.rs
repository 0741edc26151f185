//! Requested calls and tool definitions, in every provider's and framework's shape.

use serde_json::Value;

use crate::trace::span::{Request, name_of};
use crate::trace::{Name, Payload, ToolDefinition};

/// The calls that a model's output asks for, in order.
pub(in crate::trace) fn requests_in(output: &Value) -> Vec<Request> {
    let mut requests = Vec::new();
    search(output, &mut requests);
    // LangChain keeps the provider's list beside its own.
    let mut seen = foldhash::HashSet::default();
    requests.retain(|request| request.id.is_none() || seen.insert((request.id.clone(), request.args.value.clone())));
    requests
}

fn search(value: &Value, requests: &mut Vec<Request>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| search(item, requests)),
        Value::Object(fields) => match request(value) {
            Some(request) => requests.push(request),
            None => fields.values().for_each(|field| search(field, requests)),
        },
        _ => {}
    }
}

fn request(call: &Value) -> Option<Request> {
    let function = call.get("function").unwrap_or(call);
    let tool = first(function, &["name", "toolName"]).and_then(name_of)?;
    let args = first(function, &["arguments", "args", "input"])?;
    let id = first(call, &["call_id", "tool_id", "toolCallId", "id"]).and_then(name_of);
    Some(Request { id, tool, args: Payload::new(args.clone()) })
}

/// The tools that a definition, or a list of them, describes. Any level may be encoded as a string.
pub(in crate::trace) fn definitions_in(definitions: Value) -> Vec<(Name, ToolDefinition)> {
    match Payload::new(definitions).value {
        Value::Array(list) => list.into_iter().filter_map(|item| definition(&Payload::new(item).value)).collect(),
        single => definition(&single).into_iter().collect(),
    }
}

fn definition(tool: &Value) -> Option<(Name, ToolDefinition)> {
    let tool = tool.get("function").unwrap_or(tool);
    let schema = first(tool, &["parameters", "inputSchema", "input_schema", "schema"]);
    let parameters = schema.and_then(|schema| schema["properties"].as_object());
    let definition = ToolDefinition {
        description: tool["description"].as_str().unwrap_or_default().to_owned(),
        parameters: parameters.into_iter().flat_map(|parameters| parameters.keys().cloned()).collect(),
    };
    Some((name_of(&tool["name"])?, definition))
}

fn first<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().find_map(|key| object.get(key))
}
