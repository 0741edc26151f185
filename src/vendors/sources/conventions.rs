//! What to search for in a store that keeps OpenTelemetry's spans as each instrumentation wrote them.

/// The attributes that mark a tool call, with their values.
pub(super) const TOOL_MARKS: [(&str, &str); 5] = [
    ("gen_ai.operation.name", "execute_tool"),
    ("openinference.span.kind", "TOOL"),
    ("traceloop.span.kind", "tool"),
    ("mcp.method.name", "tools/call"),
    ("langfuse.observation.type", "tool"),
];

/// The names of tool spans that have no such mark.
pub(super) const TOOL_SPAN_NAMES: [&str; 2] = ["ai.toolCall", "running tool"];

pub(super) const ARGUMENT_KEYS: [&str; 8] = [
    "gen_ai.tool.call.arguments",
    "input.value",
    "traceloop.entity.input",
    "ai.toolCall.args",
    "langfuse.observation.input",
    "tool_arguments",
    "gen_ai.tool.args",
    "gcp.vertex.agent.tool_call_args",
];

pub(super) const SESSION_KEYS: [&str; 14] = [
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "gcp.vertex.agent.session_id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "traceloop.association.properties.conversation_id",
    "ai.telemetry.metadata.sessionId",
    "ai.telemetry.metadata.session_id",
    "ai.telemetry.metadata.threadId",
    "ai.telemetry.metadata.thread_id",
    "ai.telemetry.metadata.conversationId",
    "ai.telemetry.metadata.conversation_id",
    "ai.telemetry.metadata.chatId",
];

/// `text` as 32 hex digits. Some stores drop leading zeros, and some senders write ids as UUIDs.
pub(super) fn otel_trace_id(text: &str) -> Option<String> {
    let hex = uuid::Uuid::try_parse(text).map_or_else(|_| text.to_ascii_lowercase(), |id| id.simple().to_string());
    let valid = (1..=32).contains(&hex.len()) && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    valid.then(|| format!("{hex:0>32}"))
}
