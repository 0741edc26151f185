//! Names the arguments that a span recorded only by position, from its tool's definition.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::trace::span::{Role, Span};
use crate::trace::{Name, ToolDefinition};

pub(super) fn name_arguments(spans: &mut [Span], definitions: &BTreeMap<Name, ToolDefinition>) {
    for span in spans.iter_mut().filter(|span| !span.is_logged()) {
        if let Role::Tool(call) = &mut span.role
            && let Some(definition) = definitions.get(&call.tool)
            && !(call.args.cut && call.args.value.is_string())
        {
            name(&mut call.args.value, &definition.parameters);
        }
    }
}

fn name(arguments: &mut Value, parameters: &[String]) {
    let is_declared = |key: &str| parameters.iter().any(|parameter| parameter == key);
    match (&mut *arguments, parameters) {
        (Value::String(_) | Value::Number(_), [only]) => *arguments = Value::from_iter([(only, arguments.take())]),
        // LangChain's name for a lone string.
        (Value::Object(given), [only]) if given.len() == 1 && given.contains_key("input") => {
            *arguments = Value::from_iter([(only, given["input"].take())]);
        }
        (Value::Object(given), _) if given.contains_key("arg0") && !is_declared("arg0") => {
            let named = |key: &str| parameters.get(key.strip_prefix("arg")?.parse::<usize>().ok()?).cloned();
            *given =
                std::mem::take(given).into_iter().map(|(key, value)| (named(&key).unwrap_or(key), value)).collect();
        }
        _ => {}
    }
}
