//! OpenLLMetry, by Traceloop.

use super::{Convention, Kind, NumberedRequests, RawSpan};

const FIRST_REQUEST: &str = "gen_ai.completion.0.tool_calls.0.name";

pub(super) const CONVENTION: Convention = Convention {
    kind,
    tool: &["traceloop.entity.name"],
    args: &["traceloop.entity.input"],
    result: &["traceloop.entity.output"],
    session: &[
        "traceloop.association.properties.session_id",
        "traceloop.association.properties.thread_id",
        "traceloop.association.properties.conversation_id",
    ],
    user: &["traceloop.association.properties.user_id"],
    numbered_requests: Some(NumberedRequests {
        prefix: "gen_ai.completion.",
        id: ".id",
        name: ".name",
        args: ".arguments",
    }),
    holds_words: |key| {
        key.starts_with("gen_ai.completion.") && (key.ends_with(".content") || key.ends_with(".reasoning"))
    },
    ..Convention::NONE
};

fn kind(span: &RawSpan) -> Option<Kind> {
    match span.attributes.text("traceloop.span.kind").as_deref() {
        Some("tool") => Some(Kind::Tool),
        Some("agent") => Some(Kind::Agent),
        _ => span.attributes.get(FIRST_REQUEST).map(|_| Kind::Model),
    }
}
