//! Requested calls and tool definitions, in every provider's and framework's shape.

use serde_json::Value;

use crate::analysis::trace::span::{ModelOutput, Request, name_of, plan};
use crate::analysis::trace::{Name, ParsedPayload, ToolDefinition};

/// Where providers put what a model said or reasoned.
const WORDS: [&str; 6] = ["text", "content", "thinking", "reasoning", "reasoning_content", "output"];

/// The calls that a model's output asks for, in order, and its words beside them.
pub(super) fn answer_in(output: ParsedPayload) -> ModelOutput {
    let (mut requests, mut words) = (Vec::new(), Vec::new());
    search(output.value, output.cut, true, &mut requests, &mut words);
    // LangChain keeps the provider's list beside its own.
    if requests.len() > 1 {
        let mut seen = foldhash::HashSet::default();
        requests.retain(|request| request.id.is_none() || seen.insert((request.id.clone(), request.args.clone())));
    }
    ModelOutput { requests, cut: output.cut, words: plan(words) }
}

/// `cut` says that the output ended inside `value`, and so inside its last part.
fn search(mut value: Value, cut: bool, is_speech: bool, requests: &mut Vec<Request>, words: &mut Vec<String>) {
    if let Some(request) = take_request(&mut value, cut) {
        return requests.push(request);
    }
    let mut search_parts = |parts: &mut dyn ExactSizeIterator<Item = (bool, Value)>| {
        while let Some((is_speech, part)) = parts.next() {
            search(part, cut && parts.len() == 0, is_speech, requests, words);
        }
    };
    match value {
        Value::Array(items) => search_parts(&mut items.into_iter().map(|item| (is_speech, item))),
        Value::Object(fields) => {
            search_parts(&mut fields.into_iter().map(|(key, field)| (WORDS.contains(&&*key), field)))
        }
        Value::String(text) if is_speech => words.push(text),
        _ => {}
    }
}

fn take_request(call: &mut Value, cut: bool) -> Option<Request> {
    let function = call.get("function").unwrap_or(call).as_object()?;
    let key = ["arguments", "args", "input", "tool.args"].into_iter().find(|key| function.contains_key(*key))?;
    let cut = cut && function.keys().next_back().is_some_and(|last| last == key) && !function[key].is_string();
    let tool = ["name", "toolName", "tool.name"].iter().find_map(|key| function.get(*key)).and_then(name_of)?;
    let id = first(call, &["call_id", "tool_id", "toolCallId", "toolUseId", "id"]).and_then(name_of);
    let function = if call.get("function").is_some() { call.get_mut("function")? } else { call };
    let mut args = ParsedPayload::new(function.get_mut(key)?.take());
    args.cut |= cut;
    Some(Request { id, tool, args: args.without_half_value().into() })
}

/// The tools that a definition, or a list of them, describes. Any level may be encoded as a string.
pub(super) fn definitions_in(definitions: Value) -> Vec<(Name, ToolDefinition)> {
    let mut definitions = ParsedPayload::new(definitions).value;
    // pydantic-ai's request parameters.
    match definitions.get_mut("function_tools").map(Value::take).unwrap_or(definitions) {
        Value::Array(list) => list.into_iter().filter_map(|item| definition(&ParsedPayload::new(item).value)).collect(),
        single => definition(&single).into_iter().collect(),
    }
}

fn definition(tool: &Value) -> Option<(Name, ToolDefinition)> {
    let tool = tool.get("function").unwrap_or(tool);
    let schema = first(tool, &["parameters", "inputSchema", "input_schema", "schema", "parameters_json_schema"]);
    let definition = ToolDefinition {
        description: tool["description"].as_str().unwrap_or_default().to_owned(),
        ..schema.map(described_by).unwrap_or_default()
    };
    Some((name_of(&tool["name"])?, definition))
}

/// What a JSON Schema of arguments says. smolagents records only the schema's properties.
pub(super) fn described_by(schema: &Value) -> ToolDefinition {
    const MAX_SCHEMA_BYTES: usize = 64 << 10;
    let bare = schema.as_object().filter(|fields| fields.values().all(|field| field.get("type").is_some()));
    let properties = schema["properties"].as_object();
    ToolDefinition {
        description: String::new(),
        parameters: properties.or(bare).into_iter().flat_map(|parameters| parameters.keys().cloned()).collect(),
        schema: properties.map(|_| schema.to_string()).filter(|schema| schema.len() <= MAX_SCHEMA_BYTES),
    }
}

fn first<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().find_map(|key| object.get(key))
}
