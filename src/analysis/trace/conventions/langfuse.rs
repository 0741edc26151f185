//! Langfuse's keys on OpenTelemetry spans.

use super::{Convention, Kind, RawSpan};

pub(super) const CONVENTION: Convention = Convention {
    kind,
    call_id: &["langfuse.observation.metadata.tool_call_id"],
    args: &["langfuse.observation.input"],
    result: &["langfuse.observation.output"],
    session: &["langfuse.session.id"],
    user: &["langfuse.user.id"],
    output: &["langfuse.observation.output"],
    error: |span| {
        let failed = span.text("langfuse.observation.level").is_some_and(|level| level == "ERROR");
        failed.then(|| span.name(&["langfuse.observation.status_message"]).unwrap_or_default())
    },
    ..Convention::NONE
};

fn kind(span: &RawSpan) -> Option<Kind> {
    Kind::named(&span.attributes.text("langfuse.observation.type")?)
}
