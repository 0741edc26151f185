//! LangSmith's keys on OpenTelemetry spans.

use super::{Convention, Kind};

pub(super) const CONVENTION: Convention = Convention {
    kind: |span| Kind::named(&span.attributes.text("langsmith.span.kind")?),
    args: &["gen_ai.prompt"],
    result: &["gen_ai.completion"],
    user: &["langsmith.metadata.user_id"],
    session: &["langsmith.metadata.thread_id", "langsmith.metadata.session_id", "langsmith.metadata.conversation_id"],
    output: &["gen_ai.completion"],
    ..Convention::NONE
};
