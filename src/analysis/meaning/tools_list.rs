//! Signatures from an MCP server's `tools/list` result.

use serde_json::Value;

use super::Signatures;
use super::signature::{Hints, Shape};

const MAX_DEPTH: usize = 3;

impl Signatures {
    /// The tools in a `tools/list` result, with or without its JSON-RPC envelope; `None` for any other document.
    pub(crate) fn listed_in(document: &Value) -> Option<&[Value]> {
        let result = document.get("result").unwrap_or(document);
        let tools = result.get("tools").unwrap_or(result).as_array()?;
        let is_tool = |tool: &Value| {
            tool["name"].is_string()
                && (result.is_object() || schema(tool).is_some() || tool["annotations"].is_object())
        };
        // A request to a model lists tools too.
        let is_transcript = result.get("messages").is_some();
        (!is_transcript && !tools.is_empty() && tools.iter().all(is_tool)).then_some(tools)
    }

    pub(crate) fn add_listed(&mut self, tools: &[Value]) {
        for tool in tools {
            let Some(name) = tool["name"].as_str() else { continue };
            let signature = self.0.entry(name.to_owned()).or_default();
            let hint = |name: &str| tool["annotations"][name].as_bool();
            signature.hints = Hints {
                read_only: hint("readOnlyHint"),
                destructive: hint("destructiveHint"),
                idempotent: hint("idempotentHint"),
            };
            tool["description"].as_str().unwrap_or_default().clone_into(&mut signature.description);
            signature.is_defined = true;
            describe(&mut signature.args, schema(tool).unwrap_or(&Value::Null), MAX_DEPTH);
            describe(&mut signature.result, &tool["outputSchema"], MAX_DEPTH);
        }
    }
}

fn schema(tool: &Value) -> Option<&Value> {
    tool.get("inputSchema").or_else(|| tool.get("input_schema"))
}

/// Adds what a JSON Schema says to a shape.
fn describe(shape: &mut Shape, schema: &Value, depth: usize) {
    let may_be =
        |name: &str| schema["type"] == name || schema["type"].as_array().is_some_and(|all| all.contains(&name.into()));
    shape.text |= may_be("string");
    shape.number |= may_be("number") || may_be("integer");
    shape.flag |= may_be("boolean");
    shape.list |= may_be("array");
    let object = schema.get("items").unwrap_or(schema);
    let properties = object["properties"].as_object().filter(|_| depth > 0).into_iter().flatten();
    for (position, (key, property)) in properties.enumerate() {
        if let Some(field) = shape.field(key, position) {
            let is_required = |required: &Vec<Value>| required.iter().any(|name| name == key);
            field.is_optional = !object["required"].as_array().is_some_and(is_required);
            describe(field, property, depth - 1);
        }
    }
}
