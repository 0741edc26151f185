//! Names the arguments that a span recorded only by position, from its tool's definition.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::analysis::trace::span::{Role, Span};
use crate::analysis::trace::{Name, Payload, ToolDefinition};

pub(super) fn name_arguments(spans: &mut [Span], definitions: &BTreeMap<Name, ToolDefinition>) {
    for span in spans.iter_mut().filter(|span| !span.is_logged()) {
        if let Role::Tool(call) = &mut span.role
            && let Some(definition) = definitions.get(&call.tool)
            && let Some(named) = named(&call.args, &definition.parameters)
        {
            call.args = Payload::from_parts(&named, call.args.original(), call.args.cut);
        }
    }
}

/// `None` if they have their names already.
fn named(arguments: &Payload, parameters: &[String]) -> Option<Value> {
    let is_declared = |key: &str| parameters.iter().any(|parameter| parameter == key);
    match (arguments.peek().into_owned(), parameters) {
        (Value::String(_), _) if arguments.cut => None,
        (bare @ (Value::String(_) | Value::Number(_)), [only]) => Some(Value::from_iter([(only, bare)])),
        // LangChain's name for a lone string.
        (Value::Object(mut given), [only]) if given.len() == 1 && given.contains_key("input") => {
            Some(Value::from_iter([(only, given["input"].take())]))
        }
        (Value::Object(given), _) if given.contains_key("arg0") && !is_declared("arg0") => {
            let name = |key: &str| parameters.get(key.strip_prefix("arg")?.parse::<usize>().ok()?).cloned();
            Some(given.into_iter().map(|(key, value)| (name(&key).unwrap_or(key), value)).collect())
        }
        _ => None,
    }
}
