//! Lists that a convention spreads over numbered keys.

use std::collections::BTreeMap;

use crate::analysis::trace::span::{Attribute, Attributes, Request};
use crate::analysis::trace::{Name, ParsedPayload, ToolDefinition};

/// Keys such as `{prefix}0.tool_calls.1{name}`.
pub(super) struct NumberedRequests {
    pub(super) prefix: &'static str,
    pub(super) id: &'static str,
    pub(super) name: &'static str,
    pub(super) args: &'static str,
}

impl NumberedRequests {
    pub(super) fn read(&self, attributes: &Attributes) -> Vec<Request> {
        let calls = items(attributes, self.prefix, [self.id, self.name, self.args]);
        let request = |[id, name, args]: [Option<&Attribute>; 3]| {
            Some(Request {
                id: id.and_then(Attribute::text).map(Name::from),
                tool: name?.text()?.into(),
                args: args.map(|args| ParsedPayload::arguments(args.value())).unwrap_or_default().into(),
            })
        };
        calls.filter(|(stem, _)| stem.contains(".tool_calls.")).filter_map(|(_, parts)| request(parts)).collect()
    }
}

/// Older OpenLLMetry's tool definitions.
pub(super) fn definitions(attributes: &Attributes) -> impl Iterator<Item = (Name, ToolDefinition)> {
    let functions = items(attributes, "llm.request.functions.", [".name", ".description", ".parameters"]);
    functions
        .filter_map(|(_, [name, description, schema])| Some((name?.text()?.into(), definition(description, schema))))
}

pub(super) fn definition(description: Option<&Attribute>, schema: Option<&Attribute>) -> ToolDefinition {
    ToolDefinition {
        description: description.and_then(Attribute::text).unwrap_or_default().into_owned(),
        ..schema
            .map(|schema| super::messages::described_by(&ParsedPayload::new(schema.value()).value))
            .unwrap_or_default()
    }
}

/// For each stem between `prefix` and one of `suffixes`, in order, the attribute with each suffix.
fn items<'s, 'a, const N: usize>(
    attributes: &'s Attributes<'a>,
    prefix: &str,
    suffixes: [&str; N],
) -> impl Iterator<Item = (&'s str, [Option<&'s Attribute<'a>>; N])> {
    let mut items = BTreeMap::new();
    for (key, value) in &attributes.0 {
        let Some(key) = key.strip_prefix(prefix) else { continue };
        for (part, stem) in
            suffixes.iter().enumerate().filter_map(|(part, suffix)| Some((part, key.strip_suffix(suffix)?)))
        {
            // Shorter first, so that item 10 follows item 9.
            items.entry((stem.len(), stem)).or_insert([None; N])[part] = Some(value);
        }
    }
    items.into_iter().map(|((_, stem), parts)| (stem, parts))
}
