//! A call, as paths see it.

use std::borrow::Cow;

use serde_json::Value;

use super::CanonicalValue;
use super::path::{Path, Root};
use crate::analysis::trace::{Payload, ToolCall, is_placeholder, parse_text};

/// It holds the parsed payloads, so that the call need not keep them.
pub(super) struct CallView<'h> {
    pub(super) call: &'h ToolCall,
    pub(super) args: Cow<'h, Value>,
    /// The result in its MCP envelope, if it has one.
    pub(super) recorded_result: Cow<'h, Value>,
    content: Option<Value>,
}

impl<'h> CallView<'h> {
    pub(super) fn new(call: &'h ToolCall) -> Self {
        let recorded_result = call.result.peek();
        let content = mcp_content(&recorded_result).map(Cow::into_owned);
        Self { call, args: call.args.peek(), recorded_result, content }
    }

    /// The same call, as if it had been given `args`.
    pub(super) fn with_args(self, args: Cow<'h, Value>) -> Self {
        Self { args, ..self }
    }

    /// What the tool returned.
    pub(super) fn result(&self) -> &Value {
        self.content.as_ref().unwrap_or(&self.recorded_result)
    }

    /// Every value at `path`, except those that were withheld.
    pub(super) fn all(&self, path: &Path) -> Vec<Cow<'_, Value>> {
        let call = self.call;
        let name = |name: Option<&str>| name.map(|name| Cow::Owned(name.into())).into_iter().collect();
        let mut found: Vec<Cow<Value>> = match path.root {
            Root::Session => name(Some(&call.session)),
            Root::Service => name(call.origin.service.as_deref()),
            Root::Host => name(call.origin.host.as_deref()),
            Root::Args => query(path, &self.args),
            Root::Result => match (call.result.original(), &path.rest) {
                (Some(text), None) if self.content.is_none() => name(Some(text)),
                _ => Some(query(path, self.result()))
                    .filter(|found| !found.is_empty())
                    .unwrap_or_else(|| query(path, &self.recorded_result)),
            },
            Root::Attributes => call.attributes.as_deref().map(Payload::value).map_or_else(Vec::new, |attributes| {
                let flat = path.dotted_key().and_then(|key| attributes.get(key));
                flat.map_or_else(|| query(path, attributes), |value| vec![Cow::Borrowed(value)])
            }),
        };
        found.retain(|value| !value.as_str().is_some_and(is_placeholder));
        found
    }

    /// The value at `path`, unless the recording was cut inside it.
    pub(super) fn canonical(&self, path: &Path) -> Option<CanonicalValue> {
        let is_cut = match path.root {
            Root::Args => self.call.args.cut,
            Root::Result => self.call.result.cut,
            _ => false,
        };
        let value = match self.all(path).as_slice() {
            [] => return None,
            [value] if is_cut && (path.rest.is_none() || value.is_array() || value.is_object()) => return None,
            [value] => return Some(CanonicalValue::from(value.as_ref())),
            _ if is_cut => return None,
            several => several.iter().map(|value| value.as_ref().clone()).collect::<Value>(),
        };
        Some(CanonicalValue::from(&value))
    }

    /// Whether `path` is there and is not false.
    pub(super) fn is_set(&self, path: &Path) -> bool {
        self.all(path).iter().any(|value| !matches!(value.as_ref(), Value::Null | Value::Bool(false)))
    }
}

fn query<'v>(path: &Path, value: &'v Value) -> Vec<Cow<'v, Value>> {
    match &path.rest {
        Some(_) if path.is_member => member(value, path.last_name()).map(Cow::Borrowed).into_iter().collect(),
        Some(rest) => rest.query(value).into_iter().map(Cow::Borrowed).collect(),
        None if value.is_null() => Vec::new(),
        None => vec![Cow::Borrowed(value)],
    }
}

/// An object's value under `key`. Most objects are small, and comparing a few keys is quicker than hashing one.
pub(super) fn member<'v>(object: &'v Value, key: &str) -> Option<&'v Value> {
    match object.as_object()? {
        small if small.len() <= 8 => small.iter().find(|(own, _)| *own == key).map(|(_, value)| value),
        large => large.get(key),
    }
}

/// An object's values under any of `keys`.
pub(super) fn members<'v>(object: &'v Value, keys: &[&str]) -> impl Iterator<Item = &'v Value> {
    keys.iter().filter_map(move |key| member(object, key))
}

/// What a tool returned, without any MCP envelope.
pub(crate) fn result_of(call: &ToolCall) -> Value {
    CallView::new(call).result().clone()
}

/// What is inside an MCP result, or inside a bare list of content blocks.
pub(super) fn mcp_content(result: &Value) -> Option<Cow<'_, Value>> {
    if let Some(structured) =
        members(result, &["structuredContent", "structured_content"]).find(|value| value.is_object())
    {
        return Some(Cow::Borrowed(structured));
    }
    let blocks = member(result, "content").unwrap_or(result).as_array().filter(|blocks| !blocks.is_empty())?;
    let texts = blocks.iter().map(|block| block["text"].as_str().filter(|_| block["type"] == "text"));
    let text = texts.collect::<Option<Vec<_>>>()?.join("\n");
    Some(Cow::Owned(parse_text(&text).filter(|(_, cut)| !cut).map_or_else(|| text.into(), |(value, _)| value)))
}
