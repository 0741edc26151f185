//! What to ask for in a store that keeps OpenTelemetry's spans as each instrumentation wrote them.

use super::{Convention, Keys, all_keys};

/// The attributes that mark a tool call, with their values.
pub(crate) const TOOL_MARKS: [(&str, &str); 10] = [
    ("gen_ai.operation.name", "execute_tool"),
    ("openinference.span.kind", "TOOL"),
    ("traceloop.span.kind", "tool"),
    ("mcp.method.name", "tools/call"),
    ("langfuse.observation.type", "tool"),
    ("ai.operationId", "ai.toolCall"),
    ("langsmith.span.kind", "tool"),
    ("langsmith.span.kind", "TOOL"),
    ("mlflow.spanType", "TOOL"),
    ("mlflow.spanType", "\"TOOL\""),
];

/// The names of tool spans that may have no such mark.
pub(crate) const TOOL_SPAN_NAMES: [&str; 2] = ["ai.toolCall", "running tool"];

/// The attributes of a resource that say where a call ran.
pub(crate) const ORIGIN: [&str; 9] = [
    "service.name",
    "service.version",
    "container.id",
    "k8s.pod.name",
    "host.name",
    "host.id",
    "process.working_directory",
    "deployment.environment.name",
    "deployment.environment",
];

/// The attributes that say whether a call ran, and whether it failed.
const OUTCOME: [&str; 10] = [
    "error.type",
    "rpc.response.status_code",
    "rpc.jsonrpc.error_code",
    "gen_ai.tool.status",
    "gen_ai.tool.type",
    "langfuse.observation.level",
    "langfuse.observation.status_message",
    "logfire.span_type",
    "pydantic_ai.tool.failure_stage",
    "pydantic_ai.tool.deferral.name",
];

pub(crate) fn arguments() -> impl Iterator<Item = &'static str> {
    all_keys(|convention| convention.args)
}

pub(crate) fn sessions() -> impl Iterator<Item = &'static str> {
    all_keys(|convention| convention.session)
}

pub(crate) fn users() -> impl Iterator<Item = &'static str> {
    all_keys(|convention| convention.user)
}

/// The attributes that are read of a tool's span. Some come twice.
pub(crate) fn of_tool_spans() -> impl Iterator<Item = &'static str> {
    let fields: [fn(&Convention) -> Keys; 8] = [
        |convention| convention.tool,
        |convention| convention.call_id,
        |convention| convention.args,
        |convention| convention.result,
        |convention| convention.session,
        |convention| convention.user,
        |convention| convention.agent,
        |convention| convention.description,
    ];
    fields.into_iter().flat_map(all_keys).chain(TOOL_MARKS.map(|(key, _)| key)).chain(OUTCOME)
}

#[cfg(test)]
mod tests {
    use super::super::{CONVENTIONS, Kind, RawSpan, mlflow};
    use super::*;

    #[test]
    fn every_convention_has_a_mark_and_every_mark_is_a_tool_call() {
        let marked = TOOL_MARKS.map(|(key, value)| {
            let mut span = RawSpan::default();
            span.attributes.set(key, value);
            mlflow::unquote(&mut span.attributes);
            span
        });
        assert!(marked.iter().all(|span| Kind::of(span) == Some(Kind::Tool)));
        for convention in CONVENTIONS {
            assert!(marked.iter().any(|span| (convention.kind)(span) == Some(Kind::Tool)), "{:?}", convention.args);
        }
    }
}
