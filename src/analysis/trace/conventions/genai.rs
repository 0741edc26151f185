//! OpenTelemetry's GenAI and MCP conventions, and the dialects of pydantic-ai, Google's ADK, Strands and any-agent.

use super::{Convention, Kind, Name, RawSpan};

/// Formats with fields of their own are translated to these keys.
pub(in crate::analysis::trace) mod keys {
    pub(in crate::analysis::trace) const OPERATION: &str = "gen_ai.operation.name";
    pub(in crate::analysis::trace) const CALL_ID: &str = "gen_ai.tool.call.id";
    pub(in crate::analysis::trace) const ARGS: &str = "gen_ai.tool.call.arguments";
    pub(in crate::analysis::trace) const RESULT: &str = "gen_ai.tool.call.result";
    pub(in crate::analysis::trace) const EVENT_RESULT: &str = "gen_ai.choice.message";
    pub(in crate::analysis::trace) const SESSION: &str = "gen_ai.conversation.id";
    pub(in crate::analysis::trace) const USER: &str = "user.id";
    pub(in crate::analysis::trace) const INPUT: &str = "gen_ai.input.messages";
    pub(in crate::analysis::trace) const AGENT: &str = "gen_ai.agent.name";
    pub(in crate::analysis::trace) const OUTPUT: &str = "gen_ai.output.messages";
    pub(in crate::analysis::trace) const DEFINITIONS: &str = "gen_ai.tool.definitions";
    pub(in crate::analysis::trace) const DESCRIPTION: &str = "gen_ai.tool.description";
    pub(in crate::analysis::trace) const OPENINFERENCE_KIND: &str = "openinference.span.kind";

    /// The operation for a vendor's word for a kind of span.
    pub(in crate::analysis::trace) fn operation(kind: &str) -> Option<&'static str> {
        match kind.to_ascii_lowercase().as_str() {
            "tool" => Some("execute_tool"),
            "llm" | "generation" => Some("chat"),
            "agent" => Some("invoke_agent"),
            _ => None,
        }
    }
}

pub(super) const CONVENTION: Convention = Convention {
    kind,
    tool: &["gen_ai.tool.name"],
    call_id: &[keys::CALL_ID],
    args: &[
        keys::ARGS,
        "tool_arguments",
        "gen_ai.tool.args",
        "gcp.vertex.agent.tool_call_args",
        "gen_ai.tool.message.content",
    ],
    result: &[keys::RESULT, "tool_response", "gcp.vertex.agent.tool_response", "gen_ai.output", keys::EVENT_RESULT],
    session: &[keys::SESSION, "gcp.vertex.agent.session_id"],
    user: &[keys::USER, "enduser.id"],
    agent: &[keys::AGENT, "agent_name", "gen_ai.agent.id"],
    output: &[keys::OUTPUT, "gcp.vertex.agent.llm_response", "gen_ai.output", "gen_ai.choice.message"],
    numbered_requests: None,
    holds_words: |_| false,
    defines_tools: |key| key == keys::DEFINITIONS || key == "model_request_parameters",
    description: &[keys::DESCRIPTION],
    error: |span| {
        span.name(&["error.type", "rpc.response.status_code", "rpc.jsonrpc.error_code"])
            .filter(|code| !matches!(&**code, "0" | "OK"))
            .or_else(|| span.text("gen_ai.tool.status").filter(|status| status == "error").map(|_| Name::new()))
    },
};

fn kind(span: &RawSpan) -> Option<Kind> {
    let text = |key| span.attributes.text(key);
    if text("logfire.span_type").is_some_and(|kind| kind == "pending_span" || kind == "log")
        || text("pydantic_ai.tool.failure_stage").is_some_and(|stage| stage == "validation")
        || text("pydantic_ai.tool.deferral.name").is_some()
        // ADK adds a span that sums up a turn's parallel calls.
        || text("gen_ai.tool.name").is_some_and(|tool| tool == "(merged tools)")
    {
        return Some(Kind::NotRun);
    }
    if text("mcp.method.name").is_some_and(|method| method == "tools/call") {
        return Some(Kind::Tool);
    }
    // A span's name is its operation and then its subject, but a bare word proves little.
    let by_name = || match span.name.split_once(' ') {
        Some(("running", "tool")) => "execute_tool",
        Some(("agent", "run")) => "invoke_agent",
        Some((operation @ ("execute_tool" | "invoke_agent"), _)) => operation,
        _ if span.name == "call_llm" => "call_llm",
        _ => "",
    };
    match text(keys::OPERATION).as_deref().unwrap_or_else(by_name) {
        "execute_tool" => Some(Kind::Tool),
        "chat" | "generate_content" | "text_completion" | "call_llm" => Some(Kind::Model),
        "invoke_agent" => Some(Kind::Agent),
        _ => None,
    }
}
