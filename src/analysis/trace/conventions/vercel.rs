//! The Vercel AI SDK's own keys.

use super::{Attributes, Convention, Kind, RawSpan};

pub(super) const CONVENTION: Convention = Convention {
    kind,
    tool: &["ai.toolCall.name"],
    call_id: &["ai.toolCall.id"],
    args: &["ai.toolCall.args", "ai.toolCall.input"],
    result: &["ai.toolCall.result", "ai.toolCall.output"],
    // The SDK has no session of its own. These are the names that applications give theirs.
    session: &[
        "ai.telemetry.metadata.sessionId",
        "ai.telemetry.metadata.session_id",
        "ai.telemetry.metadata.conversationId",
        "ai.telemetry.metadata.conversation_id",
        "ai.telemetry.metadata.threadId",
        "ai.telemetry.metadata.thread_id",
        "ai.telemetry.metadata.chatId",
    ],
    user: &["ai.telemetry.metadata.userId", "ai.telemetry.metadata.user_id"],
    agent: &["ai.telemetry.functionId"],
    output: &["ai.response.toolCalls"],
    holds_words: |key| matches!(key, "ai.response.text" | "ai.response.reasoning"),
    defines_tools: |key| key == "ai.prompt.tools",
    ..Convention::NONE
};

fn kind(span: &RawSpan) -> Option<Kind> {
    match span.attributes.text("ai.operationId").as_deref().unwrap_or(&span.name) {
        "ai.toolCall" => Some(Kind::Tool),
        "ai.generateText.doGenerate" | "ai.streamText.doStream" => Some(Kind::Model),
        "ai.generateText" | "ai.streamText" => Some(Kind::Agent),
        _ => None,
    }
}

/// The provider ran the tool, and the span was made afterwards. To any other SDK, an extension is an ordinary timed call.
pub(super) fn was_run_by_provider(span: &Attributes) -> bool {
    let is_of_this_sdk = || {
        span.name(&["otel.scope.name", "otel.library.name"]).is_some_and(|scope| matches!(&*scope, "ai" | "gen_ai"))
            || span.get("ai.operationId").is_some()
    };
    span.text("gen_ai.tool.type").is_some_and(|kind| kind == "extension") && is_of_this_sdk()
}
