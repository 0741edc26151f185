//! Langfuse's keys on OpenTelemetry spans.

use super::{Convention, Kind, RawSpan};

pub(super) const CONVENTION: Convention = Convention {
    kind,
    tool: &[],
    call_id: &["langfuse.observation.metadata.tool_call_id"],
    args: &["langfuse.observation.input"],
    result: &["langfuse.observation.output"],
    session: &["langfuse.session.id"],
    agent: &[],
    output: &["langfuse.observation.output"],
    numbered_requests: None,
    defines_tools: |_| false,
};

fn kind(span: &RawSpan) -> Option<Kind> {
    match span.attributes.text("langfuse.observation.type")?.as_ref() {
        "tool" => Some(Kind::Tool),
        "generation" => Some(Kind::Model),
        "agent" => Some(Kind::Agent),
        _ => None,
    }
}
