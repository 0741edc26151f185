//! OpenInference, as Phoenix and Arize record it.

use super::{Convention, Kind, NumberedRequests, RawSpan};

pub(super) const CONVENTION: Convention = Convention {
    kind,
    tool: &["tool.name"],
    call_id: &["tool.id", "tool_call.id"],
    args: &["input.value"],
    result: &["output.value"],
    session: &["session.id"],
    agent: &["agent.name"],
    output: &[],
    numbered_requests: Some(NumberedRequests {
        prefix: "llm.output_messages.",
        id: ".tool_call.id",
        name: ".tool_call.function.name",
        args: ".tool_call.function.arguments",
    }),
    defines_tools: |key| key.starts_with("llm.tools."),
};

fn kind(span: &RawSpan) -> Option<Kind> {
    match span.attributes.text("openinference.span.kind")?.as_ref() {
        "TOOL" => Some(Kind::Tool),
        // The LangChain instrumentation calls any span an agent that has "agent" in its name.
        "AGENT" if span.attributes.get("tool.name").is_some() => Some(Kind::Tool),
        "AGENT" => Some(Kind::Agent),
        "LLM" => Some(Kind::Model),
        _ => None,
    }
}
