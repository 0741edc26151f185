//! The HTTP headers that repeat parts of a tool call. A server refuses a call whose headers and body disagree.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const MAX_DEPTH: usize = 8;

/// The arguments that a tool's schema marks with `x-mcp-header`: the keys that lead to each, and its header.
#[derive(Default)]
pub(super) struct HeaderParams(Vec<(Vec<String>, String)>);

impl HeaderParams {
    pub fn of(schema: &Value) -> Self {
        let (mut marked, mut pending) = (Vec::new(), vec![(Vec::new(), schema)]);
        while let Some((keys, schema)) = pending.pop() {
            marked.extend(schema["x-mcp-header"].as_str().map(|name| (keys.clone(), format!("mcp-param-{name}"))));
            let properties = schema["properties"].as_object().filter(|_| keys.len() < MAX_DEPTH).into_iter().flatten();
            pending.extend(properties.map(|(key, schema)| ([&keys[..], std::slice::from_ref(key)].concat(), schema)));
        }
        Self(marked)
    }

    pub fn headers(&self, tool: &str, arguments: &Value) -> Vec<(String, String)> {
        let header = |(keys, name): &(Vec<String>, String)| {
            let text = match keys.iter().try_fold(arguments, |value, key| value.get(key))? {
                Value::String(text) => encoded(text),
                value @ (Value::Number(_) | Value::Bool(_)) => value.to_string(),
                _ => return None,
            };
            Some((name.clone(), text))
        };
        self.0.iter().filter_map(header).chain([self::name(tool)]).collect()
    }
}

/// The header that names a request's tool or task.
pub(super) fn name(subject: &str) -> (String, String) {
    ("mcp-name".into(), encoded(subject))
}

fn encoded(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text.trim() == text
        && !text.starts_with("=?base64?")
        && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_plain { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }
}
