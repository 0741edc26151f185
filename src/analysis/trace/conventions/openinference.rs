//! OpenInference, as Phoenix and Arize record it.

use super::{Convention, Kind, NumberedRequests, RawSpan, keys};

pub(super) const CONVENTION: Convention = Convention {
    kind,
    tool: &["tool.name"],
    call_id: &["tool.id", "tool_call.id"],
    args: &["input.value"],
    result: &["output.value"],
    session: &["session.id"],
    agent: &["agent.name"],
    numbered_requests: Some(NumberedRequests {
        prefix: "llm.output_messages.",
        id: ".tool_call.id",
        name: ".tool_call.function.name",
        args: ".tool_call.function.arguments",
    }),
    holds_words: |key| key.starts_with("llm.output_messages.") && (key.ends_with(".content") || key.ends_with(".text")),
    defines_tools: |key| key.starts_with("llm.tools."),
    description: &["tool.description"],
    ..Convention::NONE
};

fn kind(span: &RawSpan) -> Option<Kind> {
    match span.attributes.text(keys::OPENINFERENCE_KIND)?.as_ref() {
        "TOOL" => Some(Kind::Tool),
        // The LangChain instrumentation calls any span an agent that has "agent" in its name.
        "AGENT" if span.attributes.get("tool.name").is_some() => Some(Kind::Tool),
        "AGENT" => Some(Kind::Agent),
        "LLM" => Some(Kind::Model),
        _ => None,
    }
}
